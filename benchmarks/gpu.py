"""The recording benchmark on this machine's GPU, in wall time."""

import sys

import torch

from . import recording


def run() -> str:
    found = [name for name in ("cuda", "mps") if getattr(torch, name).is_available()]
    if not found:
        sys.exit("This torch sees no GPU. Run this with a Python whose torch has CUDA or MPS.")
    return recording.run(found[0])
