"""Finding a private name, which this version of torch may lack."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..reading import Unreadable

TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep
TensorBase: Any = torch.Tensor.__base__

# By a recording level: a private name that it needs, and that this torch lacks.
LACKING: dict[str, str] = {}


def need(path: str) -> Any:
    """`torch._C.<path>`, unless the path starts at `torch`."""
    found: Any = torch if path.startswith("torch.") else torch._C
    for part in path.removeprefix("torch.").split("."):
        found = getattr(found, part, None)
        if found is None:
            raise Unreadable(f"torch {torch.__version__} does not expose this (no {path})")
    return found


def private(path: str, *, level: str | None = None, otherwise: Any = None) -> Any:
    """The same, to be bound at import. If it is missing, the recording `level` is too, and a call
    raises Unreadable unless there is another way."""
    try:
        return need(path)
    except Unreadable:
        if level is not None:
            LACKING.setdefault(level, path)
        return otherwise or (lambda *_: need(path))


without_torch_function = private(
    "DisableTorchFunction", level="modules", otherwise=private("DisableTorchFunctionSubclass")
)


@contextmanager
def quiet() -> Iterator[None]:
    """Keeps `__torch_function__` and autograd out of a read on a thread of our own."""
    with without_torch_function(), torch.no_grad():
        yield
