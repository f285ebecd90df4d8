"""Where a strided tensor's elements lie in its storage. The recorder calls this too."""

import torch

from .torch_private import TensorBase


def span(tensor: torch.Tensor) -> int:
    """How many elements of the storage lie from its first to its last. It is not empty."""
    steps = zip(TensorBase.size(tensor), TensorBase.stride(tensor), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)


def without_repeats(plain: torch.Tensor) -> torch.Tensor:
    """A view with each expanded axis cut to one element. Unlike any kernel, this checks the tensor
    against the size of its storage, and raises RuntimeError if that was freed or shrunk."""
    sizes, strides = list(plain.shape), plain.stride()
    if 0 in strides:
        sizes = [size if step else min(size, 1) for size, step in zip(sizes, strides, strict=True)]
    return plain.as_strided(sizes, strides)
