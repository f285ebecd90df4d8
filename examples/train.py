"""Trains a small two-branch CNN on made-up data. Set a breakpoint on the line marked `stop`."""

import torch
from torch import nn


class TwoBranches(nn.Module):
    def __init__(self, classes=5):
        super().__init__()
        self.left = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.right = nn.Conv2d(3, 6, 3)
        self.head = nn.Linear(10, classes)

    def forward(self, images):
        joined = torch.cat([self.left(images), self.right(images).relu()], dim=1)
        return self.head(joined.mean(dim=(2, 3)))


class Recorder:
    """Keeps the latest output of each module that it is hooked to, by the module's id."""

    def __init__(self):
        self.outputs = {}

    def save(self, module, args, output):
        if id(module) not in self.outputs:
            print(f"recording module {id(module)}")
        self.outputs[id(module)] = output.detach().clone()


def make_batch(size):
    return {"images": torch.randn(size, 3, 8, 8), "labels": torch.randint(5, (size,))}


def main():
    torch.manual_seed(0)
    model = TwoBranches()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    recorder = Recorder()
    model.left[1].register_forward_hook(recorder.save)
    model.right.register_forward_hook(recorder.save)

    for step in range(3):
        batch = make_batch(16)
        logits = model(batch["images"])
        loss = nn.functional.cross_entropy(logits, batch["labels"])
        optimizer.zero_grad()
        loss.backward()  # stop
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
