"""Accelerate's prepared model and optimizer, and the forward that offloading replaces."""

import torch
from accelerate import Accelerator, cpu_offload
from torch import nn


def main():
    torch.manual_seed(0)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=2)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters())
    model, optimizer = accelerator.prepare(model, optimizer)
    for x in torch.randn(3, 3, 4):
        with accelerator.accumulate(model):
            loss = model(x).square().mean()
            accelerator.backward(loss)  # stop
            optimizer.step()  # stop
            optimizer.zero_grad()
    offloaded = cpu_offload(nn.Sequential(nn.Linear(4, 2)), torch.device("cpu"))
    offloaded[0].register_forward_hook(lambda module, args, output: None)
    out = offloaded(x)
    print("loss", loss.item(), out.sum().item())  # stop


main()
