import threading
import time

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
        self.act = nn.ReLU()
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        feed_forward_hidden_states_before_the_head = self.act(self.body(self.act(x)) * 2)
        many = [torch.zeros(16, 128, 768, 2) for _ in range(2)]  # noqa: F841
        return self.head(feed_forward_hidden_states_before_the_head)


def prefetch(ready):
    batch = torch.ones(7)
    ready.set()
    while batch is not None:
        time.sleep(0.01)


def main():
    model = Net()
    for step in range(3):
        loss = model(torch.randn(3, 4, requires_grad=True)).sum()
        if step == 2:
            loss.backward()  # stop
    ready = threading.Event()
    threading.Thread(target=prefetch, args=[ready], daemon=True).start()
    ready.wait()
    model(torch.randn(3, 4))


main()
