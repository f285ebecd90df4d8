import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 64))
        self.adapter = nn.Linear(64, 64)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        features = self.body(x)
        return self.head(features + 0 * self.adapter(features))


def main():
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    kept = []
    for _ in range(5):
        logits = model(torch.randn(128, 256))
        loss = logits.square().mean()
        kept.append(torch.zeros(512, 512))
        optimizer.zero_grad()  # stop
        loss.backward()
        optimizer.step()


main()
