import time

import torch
from torch import nn


def shift(tensor):
    torch.Tensor.add_(tensor, 1)


model = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())
hidden = model(torch.ones(2, 4))
for change in [shift]:
    change(hidden)
loss = hidden.sum()
time.sleep(600)  # stop
loss.backward()
