"""The code of cells.ipynb, for the Interactive Window."""

# %%
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(3, 4)

    def forward(self, x):
        return self.body(x).sigmoid()

    def flatten(self, features):
        scaled = features * 2
        return scaled.t().view(8)


offset = torch.zeros(7)

# %%

model = Net()
hidden = model(torch.ones(2, 3))
hidden += 1
loss = hidden.sum()
print(loss)  # stop
model.flatten(hidden)
