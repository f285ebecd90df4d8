import time
from pathlib import Path

import torch
from torch import nn

MARKUP = "$(bug) [run](command:workbench.action.quit) <b>bold</b> **x**"
x = torch.zeros(9)


def count(limit):
    total = limit + 1
    return total


def other():
    x = "another function's variable"
    return x


def main():
    many = [torch.full((2,), float(index)) for index in range(1000)]
    layer = nn.Linear(2, 3)
    odd = {MARKUP: layer, MARKUP + "!": nn.ReLU()}
    größe = ("😀", torch.zeros(5, 7))
    x = torch.ones(2, 3)
    x = x.reshape(6)
    broken = torch.tensor([1.0, float("nan")])
    limit = 3
    address = id(broken)
    print("😀😀😀", größe[1])
    count(limit)  # stop
    while not Path(__file__).with_name("go").exists():
        time.sleep(0.05)
    print(len(many), len(odd), x, address)


main()
