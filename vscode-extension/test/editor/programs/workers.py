import torch
from torch.utils.data import DataLoader, TensorDataset

if __name__ == "__main__":
    loader = DataLoader(TensorDataset(torch.arange(32.0)), batch_size=4, num_workers=2)
    for (batch,) in loader:
        print(batch.sum())  # stop
