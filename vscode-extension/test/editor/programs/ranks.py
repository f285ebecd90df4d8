import os
import sys

import torch
import torch.distributed as dist
from torch import nn


def main():
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    own = torch.full((3,), 10.0 + rank)
    if rank == 1:
        model.module.bias.data += 1
    dist.all_reduce(own)  # stop
    dist.destroy_process_group()


main()
