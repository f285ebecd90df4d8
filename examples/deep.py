"""A deep net whose gradient vanishes on its way back. Pass a learning rate to try another."""

import sys

import torch
from torch import nn

torch.manual_seed(0)
blocks = [nn.Sequential(nn.Linear(16, 16), nn.Sigmoid()) for _ in range(8)]
model = nn.Sequential(*blocks, nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]) if sys.argv[1:] else 0.02)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)

for _ in range(40):
    x = torch.randn(32, 16)
    loss = nn.functional.mse_loss(model(x), x[:, :1] + 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
print(f"loss {loss.item():.2f}")  # stop
