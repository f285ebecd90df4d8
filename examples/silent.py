"""It runs, and its loss stalls near 0.8. `torchloupe check examples/silent.py` says why."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4), nn.Softmax(dim=1))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

for _ in range(40):
    features = torch.randn(64, 8)
    loss = criterion(model(features), features[:, :4].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()  # stop
    optimizer.step()
print(f"loss {loss.item():.2f}")
