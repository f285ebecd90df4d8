"""Which part of a tensor a picture shows, and which of its axes go where. No values are read."""

import re
from dataclasses import dataclass

from ..reading import Unreadable

MAX_PANELS = 64
MAX_TEXT = 1_000

AxisIndex = int | range  # What is taken from one axis.

_INTEGER = r"\s*([+-]?\d{1,18})?\s*"
_RANGE = re.compile(rf"{_INTEGER}:{_INTEGER}(?::{_INTEGER})?")
_EXAMPLE = "Write indices and ranges, as in [0, :, 2:10]"


@dataclass(frozen=True)
class Grid:
    """A slice as panels of rows and columns. Each role names its axis, if it has one."""

    picks: tuple[AxisIndex, ...]
    panel: int | None
    channel: int | None
    row: int | None
    column: int | None
    truncated: bool  # Whether there were more panels than are shown.

    @property
    def roles(self) -> tuple[int | None, int | None, int | None, int | None]:
        return self.panel, self.channel, self.row, self.column

    def span(self, axis: int | None) -> range:
        pick = None if axis is None else self.picks[axis]
        return pick if isinstance(pick, range) else range(1)


def parse(text: str, shape: tuple[int, ...]) -> tuple[AxisIndex, ...]:
    """One pick for each axis. The text is never evaluated."""
    if len(text) > MAX_TEXT:
        raise Unreadable(f"The slice is longer than {MAX_TEXT:,} characters. {_EXAMPLE}.")
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    parts = [part.strip() for part in text.removesuffix(",").split(",")] if text else []
    given = len(parts) - parts.count("...")
    if parts.count("...") > 1:
        raise Unreadable("A slice can hold `...` only once.")
    if given > len(shape):
        raise Unreadable(f"The slice has {given} indices, but the shape is {list(shape)}.")
    gap = parts.index("...") if "..." in parts else len(parts)
    parts[gap : gap + 1] = [":"] * (len(shape) - given)
    return tuple(_pick(part, axis, shape[axis]) for axis, part in enumerate(parts))


def _pick(part: str, axis: int, size: int) -> AxisIndex:
    if part and re.fullmatch(_INTEGER, part):
        if not -size <= int(part) < size:
            raise Unreadable(f"Index {part} is outside axis {axis}, whose size is {size:,}.")
        return int(part) % size
    match = _RANGE.fullmatch(part)
    if match is None:
        raise Unreadable(f"{part[:40]!r} is no index or range. {_EXAMPLE}.")
    start, stop, step = (None if each is None else int(each) for each in match.groups())
    if step is not None and step <= 0:
        raise Unreadable("A step must be positive, as in torch.")
    found = range(size)[start:stop:step]
    if not found:
        raise Unreadable(f"{part} takes nothing from axis {axis}, whose size is {size:,}.")
    # A huge step over one element would overflow the stride.
    return found if len(found) > 1 else range(found.start, found.start + 1)


def pick_text(pick: AxisIndex, size: int) -> str:
    if isinstance(pick, int):
        return str(pick)
    stop = "" if pick.stop >= size else pick.stop
    return f"{pick.start or ''}:{stop}" + (f":{pick.step}" if pick.step > 1 else "")


def text_of(picks: tuple[AxisIndex, ...], shape: tuple[int, ...]) -> str:
    return f"[{', '.join(map(pick_text, picks, shape))}]"


def sizes(picks: tuple[AxisIndex, ...]) -> list[int]:
    return [len(pick) for pick in picks if isinstance(pick, range)]


def image_layout(shape: list[int], dtype: str) -> str | None:
    """`CHW` or `HWC`, if the shape is more likely that of images than of features."""
    if len(shape) < 3 or dtype.startswith("complex"):
        return None
    first, middle, last = shape[-3:]
    counts = (1, 3, 4) if dtype == "uint8" else (1, 3) if len(shape) > 3 else (3,)
    for layout, channels, sides in (("CHW", first, (middle, last)), ("HWC", last, (first, middle))):
        if channels in counts and min(sides) > 4 and max(sides) <= 4 * min(sides):
            return layout
    return None


def layout_within(picks: tuple[AxisIndex, ...], whole: str) -> str | None:
    """That of a slice of images. One channel of them is still an image."""
    last = dict(zip(whole, picks[-3:], strict=True))
    if isinstance(last["H"], int) or isinstance(last["W"], int):
        return None
    if isinstance(last["C"], int):
        return "HW"
    return whole if len(last["C"]) in (1, 3, 4) else None


def fitting_layout(shape: list[int]) -> str:
    """For a slice that the user wants as an image, whatever it looks like."""
    if len(shape) >= 3 and shape[-3] in (1, 3, 4):
        return "CHW"
    return "HWC" if len(shape) >= 3 and shape[-1] in (1, 3, 4) else "HW"


def arrange(picks: tuple[AxisIndex, ...], layout: str, panels: int) -> Grid:
    """The last axes form the picture, and the one before them its panels. Each earlier one is
    held at its first index."""
    free = {axis: pick for axis, pick in enumerate(picks) if isinstance(pick, range)}
    axes = list(free)
    roles = {letter: axes.pop() for letter in reversed(layout) if axes}
    if "C" in layout and (len(roles) < 3 or len(free[roles["C"]]) not in (1, 3, 4)):
        raise Unreadable(
            f"A slice of shape {sizes(picks)} is no {layout} image, which has 1, 3 or 4 channels. "
            "Choose another layout, or slice the channels."
        )
    panel = axes.pop() if axes and panels > 1 else None
    shown = list(picks)
    for axis in axes:
        shown[axis] = free[axis].start
    if panel is not None:
        shown[panel] = free[panel][:panels]
    truncated = panel is not None and len(free[panel]) > panels
    return Grid(tuple(shown), panel, roles.get("C"), roles.get("H"), roles.get("W"), truncated)


def moved_to(grid: Grid, index: tuple[int, ...], shape: tuple[int, ...]) -> tuple[AxisIndex, ...]:
    """The grid's picks, changed as little as it takes to show this element."""
    picks = list(grid.picks)
    for axis, (pick, at) in enumerate(zip(grid.picks, index, strict=True)):
        if isinstance(pick, int):
            picks[axis] = at
        elif at not in pick and axis == grid.channel:
            start = min(at, shape[axis] - len(pick))
            picks[axis] = range(start, start + len(pick))
        elif at not in pick:
            picks[axis] = range(at - at % MAX_PANELS if axis == grid.panel else 0, shape[axis])
    return tuple(picks)
