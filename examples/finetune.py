"""Fine-tunes a small network, with a mistake for Torchloupe to find. Stop at the line marked so."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
        self.mix = nn.Conv2d(16, 16, 1)
        self.head = nn.Linear(16, 1000)

    def forward(self, images):
        features = self.stem(images)
        features = features + self.mix(features)
        return self.head(features.mean(dim=(2, 3)))


def keep_features(module, args, output):
    seen.append(output.detach())


def main():
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model.head = nn.Linear(16, 5)  # A new task has new classes.
    model.stem.register_forward_hook(keep_features)

    for step in range(10):
        images = torch.rand(32, 3, 24, 24)
        labels = torch.randint(5, (32,))
        logits = model(images)
        loss = nn.functional.cross_entropy(logits, labels)
        model.zero_grad()
        loss.backward()
        optimizer.step()  # stop
        print(f"step {step}: loss {loss.item():.3f}")


seen = []

if __name__ == "__main__":
    main()
