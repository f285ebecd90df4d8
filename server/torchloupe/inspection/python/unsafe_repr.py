"""Whether Python's own `repr` of an object could crash, hang or change the program."""

import gc
from collections.abc import Iterator
from itertools import chain, islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from .. import torch_private
from ..nn import modules
from ..tensors import metadata, values
from .members import Member, Via
from .objects import is_a, is_atom
from .walk import Limits, Walk

MAX_SEARCHED = 5_000
MAX_IN_ONE = 1_000

STORAGES = torch_private.STORAGES
PRINTED_BY_TORCH = (torch.Tensor, nn.Module, *STORAGES)
_NOT_OPENED = (torch.Tensor, type, ModuleType, FunctionType, FrameType)


def search(start: object) -> tuple[bool, bool]:
    """Whether the object holds tensors, storages or modules, and whether one is unsafe to print."""
    walk = Walk([start], Limits(MAX_SEARCHED), _referents, stops_at=is_atom)
    found = [each for each in walk.objects.values() if issubclass(type(each), PRINTED_BY_TORCH)]
    return bool(found), any(map(_is_hazard, found))


def _is_hazard(value: object) -> bool:
    if is_a(value, torch.Tensor):
        return not (
            (type(value) is torch.Tensor or type(value) is nn.Parameter)
            and metadata.is_dense(value)
            and not metadata.may_be_stale_view(value)
            and values.within_storage(value)
        )
    if is_a(value, nn.Module):
        return any(map(modules.parametrized, modules.descendants(value)))
    return True  # A storage prints every byte.


def _referents(value: Any) -> Iterator[Member]:
    """Not only its members: a `repr` can print whatever the object refers to."""
    if issubclass(type(value), _NOT_OPENED):
        held = []
    elif type(value) is list or type(value) is tuple:
        held = list(value[:MAX_IN_ONE])
    elif type(value) is dict:
        held = list(chain.from_iterable(islice(value.items(), MAX_IN_ONE // 2)))
    else:
        held = gc.get_referents(value)[:MAX_IN_ONE]
    return (Member(Via.ELEMENT, at, each) for at, each in enumerate(held))
