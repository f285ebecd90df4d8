"""Prints the CPU time of a query about something very large, through the Python API alone.

For `memory` it also prints that of a bare loop over the sizes, and the growth of the peak in bytes.
"""

import resource
import sys
import time
from statistics import median

import torch
from torch import nn

import torchloupe


class Block(nn.Module):
    """Ten parameters."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.q, self.k, self.v, self.out = (nn.Linear(4, 4) for _ in range(4))

    def forward(self, x):
        y = self.norm(x)
        return x + self.out((self.q(y) * self.k(y)).softmax(1) * self.v(y)).tanh() / 2


def timed(work, rounds=3):
    times = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return median(times)


def findings(parameters):
    model = nn.Sequential(*(Block() for _ in range(parameters // 10)))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
    print(timed(torchloupe.findings, 5))


def hooked(modules):
    """Side by side, since a walk of the graph ends 4,096 nodes deep."""
    rows = (nn.Sequential(*(nn.Linear(2, 2) for _ in range(9))) for _ in range(modules // 10))
    model = nn.ModuleList(rows)
    for each in model.modules():
        each.register_forward_hook(lambda *_: None)
    return model, torch.stack([each(torch.ones(1, 2)) for each in model]).sum()


def lineage(modules):
    _model, loss = hooked(modules)
    print(timed(lambda: torchloupe.lineage(loss)))


def hooks(modules):
    model, _loss = hooked(modules)
    print(timed(lambda: torchloupe.hooks(model)))


def memory(count):
    torchloupe.memory()  # So that its imports are not counted.
    samples = [torch.zeros(1) for _ in range(count)]
    bare = timed(lambda: sum(each.numel() * each.element_size() for each in samples))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    taken = timed(torchloupe.memory, 1)
    print(taken, bare, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak))


torchloupe.record("modules")
globals()[sys.argv[1]](int(sys.argv[2]))
