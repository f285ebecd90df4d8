import time

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.gate = nn.Sigmoid()

    def forward(self, x):
        gated = self.gate(self.linear(x))
        gated += x
        return gated


large = torch.zeros(2, 1500, 2000)
large[1, 1234, 567] = float("nan")
cube = torch.arange(24.0).reshape(2, 3, 4).requires_grad_()
(cube * 10).sum().backward()
red = torch.zeros(5, 3, 8, 8)
red[:, 0] = 1
model = nn.Sequential(nn.Linear(3, 4), Block(), nn.Linear(4, 1))
odd = {"<b>x</b>": torch.ones(2, 3, requires_grad=True)}
loss = model(odd["<b>x</b>"]).sum()
cube.data.neg_()  # stop
time.sleep(600)
loss.backward()
