"""What is kept of one training step. This file imports no torch; docs/run-files.md describes it."""

import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

KINDS = ("call", "input", "weights", "output", "loss", "gradient", "update")
NO_LAYER = -1
# A tensor's norm, its projection, and one more figure: the share of an output's units that are 0,
# the norm of an update, or the loss itself.
NUMBERS = struct.Struct("<34f")

Settings = dict[str, str]  # Each as its `repr`.


class Layer(NamedTuple):
    name: str  # `model.h[3].attn`
    root: int  # The number of the outermost layer that it was found under; its own if it is that.
    path: str  # From there: `h.3.attn`.
    type_name: str
    size: int  # The elements of its parameters, with those of the layers inside it.
    children: int
    file: str  # Where it was built, or "".
    line: int


class Entry(NamedTuple):
    """Something that happened. Each but a call has NUMBERS."""

    kind: str
    layer: int
    call: int  # The place of the call that it happened in, among the step's entries; or -1.
    key: str  # The argument, result or parameter. Of a call: `train` or `eval`.
    shape: tuple[int, ...]  # Of a call: its first input's.
    dtype: str
    grad: bool  # Whether the outermost call ran with grad on.


@dataclass(eq=False)
class StepRecord:
    number: int
    seed: str
    entries: list[Entry] = field(default_factory=list)
    # For each entry: NUMBERS as bytes, empty for a call. On a GPU, a tensor until it is needed.
    numbers: list[Any] = field(default_factory=list)
    # By an entry's place: a hash of the RNG state at the entry before, if numbers were drawn since.
    draws: dict[int, int] = field(default_factory=dict)
    # By layer. Those of NO_LAYER are the optimizer's.
    settings: dict[int, Settings] = field(default_factory=dict)
    left_out: int = 0  # Outermost calls for which the step had no room.
