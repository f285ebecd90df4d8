"""A test of the user's, run by pytest."""

import pytest
import torch
from torch import nn


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


@pytest.mark.parametrize("rate", [0.1, 0.2])
def test_a_step_lowers_the_loss(model, rate):
    x = torch.randn(3, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    loss = model(x).square().mean()
    loss.backward()  # stop
    optimizer.step()
    assert model(x).square().mean() < loss  # stop
