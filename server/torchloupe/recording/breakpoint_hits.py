"""Why a model breakpoint has stopped a thread. A hit lasts as long as its stop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .record import Call, NanOrigin, Op


@dataclass(frozen=True, eq=False)
class ModuleHit:
    moment: str  # "before", "after" or "backward".
    name: str
    call: Call
    values: list[tuple[str, Any]]


@dataclass(frozen=True, eq=False)
class NonFiniteHit:
    value: str  # "NaN" or "Inf".
    op: Op | None  # In forward, the op that returned it; in backward, the node's forward op.
    node: str | None  # In backward.
    nan_origin: NanOrigin | None
    values: list[tuple[str, Any]]
    arrived: bool = False  # The node was given a gradient that already held one.
    why: str = ""  # `log of a negative number`, if it is known.


@dataclass(frozen=True, eq=False)
class WarningHit:
    code: str
    message: str
    roots: Sequence[Any]  # Of the backward that is about to begin, if any.


@dataclass(frozen=True, eq=False)
class DifferenceHit:
    message: str
    rows: list[dict[str, Any]]  # The difference, in its JSON form.
    values: list[tuple[str, Any]]


Hit = ModuleHit | NonFiniteHit | WarningHit | DifferenceHit

HITS: dict[int, Hit] = {}  # By the thread's ident.
