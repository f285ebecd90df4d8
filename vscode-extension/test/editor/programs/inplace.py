import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())
hidden = model(torch.ones(2, 4))
hidden += 1
loss = hidden.sum()
time.sleep(600)  # stop
