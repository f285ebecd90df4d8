"""An optimizer's groups, numbered as its `state_dict` numbers them, without calling it."""

from dataclasses import dataclass
from typing import Any

import torch

from ..python.objects import instance_dict, is_a


@dataclass(frozen=True, eq=False)
class Slot:
    index: int  # In the state_dict, where it runs across groups.
    group: int
    position: int
    parameter: torch.Tensor
    state: dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Group:
    number: int
    options: dict[str, Any]
    slots: list[Slot]


def groups(optimizer: torch.optim.Optimizer) -> list[Group]:
    stored = instance_dict(innermost(optimizer))
    state = stored["state"] if is_a(stored.get("state"), dict) else {}
    # By id: `state[p]` would insert a key, and a lookup would call the parameter's __hash__.
    states = {id(p): own for p, own in dict.items(state) if is_a(own, dict)}
    found, indices, start = [], dict[int, int](), 0
    for number, group in enumerate(_as_list(stored.get("param_groups"))):
        if not is_a(group, dict):
            continue
        held = _as_list(dict.get(group, "params"))
        indices.update({id(p): at for at, p in enumerate(held, start) if id(p) not in indices})
        start += len(held)
        slots = [
            Slot(indices[id(p)], number, position, p, states.get(id(p), {}))
            for position, p in enumerate(held)
        ]
        options = {k: v for k, v in dict.items(group) if type(k) is str and k != "params"}
        found.append(Group(number, options, slots))
    return found


def slots(optimizer: torch.optim.Optimizer) -> list[Slot]:
    return [slot for group in groups(optimizer) for slot in group.slots]


def parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """Those of its slots, which take far longer to make."""
    held = _as_list(instance_dict(innermost(optimizer)).get("param_groups"))
    return [p for group in held if is_a(group, dict) for p in _as_list(dict.get(group, "params"))]


def innermost(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """Accelerate and Lightning wrap the real optimizer in one that only forwards to it."""
    for _ in range(8):
        stored = instance_dict(optimizer)
        if "param_groups" in stored:
            break
        inner = [value for value in stored.values() if is_a(value, torch.optim.Optimizer)]
        if len(inner) != 1:
            break
        optimizer = inner[0]
    return optimizer


def _as_list(value: object) -> list[Any]:
    return list(list.__iter__(value)) if is_a(value, list) else []
