"""A port that is nearly right. Stop on the last line, and compare `reference` with `port`."""

import torch
from torch import nn


class Reference(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.up = nn.Linear(16, 64)
        self.act = nn.GELU(approximate="tanh")
        self.down = nn.Linear(64, 16)

    def forward(self, x):
        return self.down(self.act(self.up(self.norm(x))))


torch.manual_seed(0)
reference = Reference()
port = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))
port.load_state_dict(dict(zip(port.state_dict(), reference.state_dict().values(), strict=True)))

x = torch.randn(4, 16)
expected, found = reference(x), port(x)
print("close:", torch.allclose(expected, found))  # stop
