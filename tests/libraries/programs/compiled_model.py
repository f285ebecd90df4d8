"""A compiled model in training."""

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    model = torch.compile(model, backend="aot_eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(2, 3, 4):
        loss = model(x).square().mean()
        loss.backward()  # stop
        optimizer.step()  # stop
        optimizer.zero_grad()
    print("loss", loss.item())  # stop


main()
