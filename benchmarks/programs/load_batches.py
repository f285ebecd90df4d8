"""Prints the CPU time of a worker whose transform is made of modules, so that it is recorded."""

import json
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self):
        self.transform = nn.Sequential(nn.AvgPool2d(2), nn.InstanceNorm2d(3))

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return self.transform(torch.rand(3, 128, 128)), time.process_time()


if __name__ == "__main__":
    found = {}
    for method in ("fork", "spawn"):
        loader = DataLoader(Images(), batch_size=20, num_workers=1, multiprocessing_context=method)
        times = torch.cat([clock for _, clock in loader]).tolist()
        found[f"Until its first item, {method}"] = times[0]
        found[f"1,000 items, {method}"] = times[-1] - times[0]
    print(json.dumps(found))
