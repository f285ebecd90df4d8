"""The tensor viewer's answers. Only the cells that the editor has room for are sent."""

import array
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ... import wording
from ...inspection.python.objects import is_a, type_name
from ...inspection.reading import Unreadable
from ...inspection.tensors import (
    colour_range,
    exact_numbers,
    finite,
    metadata,
    pixels,
    slicing,
    statistics,
)
from ...inspection.tensors.colour_range import Spread
from ...inspection.tensors.slicing import MAX_PANELS, AxisIndex, Grid
from ...inspection.tensors.values import PlainArray, reading_values
from ..rows.values.tensor_text import statistics_text
from ..scene import Scene

MAX_CELLS = 1 << 20
MAX_NUMBERS = 10_000
MODES = ("heatmap", "image", "table", "histogram")
LAYOUTS = ("CHW", "HWC", "HW")


@dataclass(frozen=True)
class View:
    """What the user chose. A mode or a layout of None is detected."""

    gradient: bool = False
    slice: str = ""
    mode: str | None = None
    layout: str | None = None


@dataclass(eq=False)
class _Colours:
    """One tensor's, for one stop. The first picture settles them."""

    tensor: torch.Tensor  # Held, so that its id stays true.
    spread: Spread
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Shown:
    tensor: torch.Tensor
    values: PlainArray
    colours: _Colours
    mode: str
    layout: str
    grid: Grid

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.array.shape)


def plan(scene: Scene, value: Any, view: View) -> dict[str, Any]:
    """What will be drawn, from the metadata and a sample."""
    with _showing(scene, value, view) as shown:
        grid = shown.grid
        roles = zip(("panels", "channels", "rows", "columns"), grid.roles, strict=True)
        return {
            "heading": metadata.describe(shown.tensor).heading,
            "mode": shown.mode,
            "layout": shown.layout,
            "shape": list(shown.shape),
            "picks": list(map(slicing.pick_text, grid.picks, shown.shape)),
            "slice": slicing.text_of(grid.picks, shown.shape),
            "whole": math.prod(slicing.sizes(grid.picks)) == math.prod(shown.shape),
            **{role: _axis(axis, grid.span(axis)) for role, axis in roles},
            "classes": list(shown.colours.spread.classes),
            "notes": _notes(shown),
        }


def _axis(axis: int | None, span: range) -> dict[str, int | None]:
    return {"axis": axis, "start": span.start, "step": span.step, "count": len(span)}


def tile(
    scene: Scene, value: Any, view: View, window: list[int], room: list[int]
) -> dict[str, Any]:
    """The window (top, left, height, width) of every panel, in at most `room` rows and columns."""
    with _showing(scene, value, view) as shown:
        part = _window(shown, window)
        factors = [-(-size // most) for size, most in zip(part.shape[2:], room, strict=True)]
        if shown.mode == "image":
            factors = [max(factors)] * 2
        counts = [-(-size // factor) for size, factor in zip(part.shape[2:], factors, strict=True)]
        if math.prod([*part.shape[:2], *counts]) > MAX_CELLS:
            raise Unreadable(f"A picture holds {MAX_CELLS:,} cells at most. Ask for fewer.")
        cells = pixels.shrink(part, factors[0], factors[1], shown.colours.spread.middle).reshape(-1)
        # Through a list, because `.numpy()` needs NumPy and can pin the program's storage.
        packed = array.array("f" if cells.dtype is torch.float32 else "d", cells.tolist())
        if sys.byteorder == "big":
            packed.byteswap()
        return {
            "cell": factors,
            "size": counts,
            "bytes": packed.itemsize,
            "values": packed.tobytes(),
            "scale": _scale(cells, shown),
        }


def numbers(scene: Scene, value: Any, view: View, window: list[int]) -> list[list[str]]:
    """The window of the first panel, as text."""
    with _showing(scene, value, view) as shown:
        part = _window(shown, window)[0, 0]
        if part.numel() > MAX_NUMBERS:
            raise Unreadable(f"A table holds {MAX_NUMBERS:,} numbers at most. Ask for fewer.")
        return [list(map(wording.exact, row)) for row in exact_numbers.as_list(part)]


def cell(scene: Scene, value: Any, view: View, panel: int, window: list[int]) -> list[str]:
    """For each channel, the exact value that a cell covering this window shows."""
    with _showing(scene, value, view) as shown:
        part, middle = _window(shown, window), shown.colours.spread.middle
        if not 0 <= panel < len(part):
            raise Unreadable("The panel lies outside the slice.")
        elements = (pixels.element_shown(channel, middle) for channel in part[panel])
        return [wording.exact(exact_numbers.as_list(each)) for each in elements]


def figures(
    scene: Scene, value: Any, view: View, span: tuple[float, float] | None = None
) -> dict[str, Any]:
    """The statistics of what the view shows, and its histogram over `span`, or else over the values
    that are no outliers."""
    with _showing(scene, value, view) as shown:
        part = pixels.sliced(shown.values.array, shown.grid.picks)
        read = partial(statistics.statistics, part, scene.snapshot.thread, histogram=True)
        found, spread = read(span=span), shown.colours.spread
        bounds = [float(each) for each in (found.minimum, found.maximum) if each is not None]
        usual = colour_range.widened(spread, torch.tensor(bounds, dtype=torch.float64))
        if span is None and bounds and (bounds[0] < usual[0] or bounds[1] > usual[1]):
            span = max(bounds[0], usual[0]), min(bounds[1], usual[1])
            span = span if span[0] <= span[1] else None
            found = read(span=span)
        return {
            "text": statistics_text(found, metadata.describe(shown.tensor)),
            "nan": found.nan,
            "inf": found.inf,
            "range": bounds,
            "span": list(span or bounds),
            "histogram": list(found.histogram),
            "sampled": found.sampled,
        }


def first_non_finite(scene: Scene, value: Any, view: View) -> dict[str, Any] | None:
    """Searches the whole tensor, and gives a slice that shows what it found."""
    with _showing(scene, value, view) as shown:
        found = finite.first_non_finite(shown.values.array)
        if found is None:
            return None
        what, index = found
        picks = slicing.moved_to(shown.grid, index, shown.shape)
        grid = replace(shown.grid, picks=picks)
        panel, _, row, column = (
            0 if axis is None else grid.span(axis).index(index[axis]) for axis in grid.roles
        )
        text, where = f"The first {what} is at {list(index)}.", slicing.text_of(picks, shown.shape)
        return {"text": text, "slice": where, "panel": panel, "row": row, "column": column}


@contextmanager
def _showing(scene: Scene, value: Any, view: View) -> Iterator[_Shown]:
    if not is_a(value, torch.Tensor):
        raise Unreadable(f"This is {wording.with_article(type_name(value))}. Name a tensor.")
    tensor = _gradient(value) if view.gradient else value
    with reading_values(tensor, scene.snapshot.thread) as values:
        if not values.array.numel():
            raise Unreadable(f"It has no elements: its shape is {list(values.array.shape)}.")
        picks = slicing.parse(view.slice, tuple(values.array.shape))
        colours: _Colours = scene.memo(
            f"colours of {id(tensor)}",
            lambda: _Colours(tensor, colour_range.spread_of(values.array)),
        )
        detected = None if colours.spread.classes else _image_layout(values.array, picks)
        yield _Shown(tensor, values, colours, *_arrangement(picks, detected, view))


def _gradient(tensor: torch.Tensor) -> torch.Tensor:
    found = metadata.gradient(tensor)
    if found is not None:
        return found
    if metadata.is_leaf(tensor) is None:
        raise Unreadable("This view was written to, and reading its .grad could change its graph.")
    raise Unreadable('Its .grad is None. The command "Why Is .grad None?" gives the reason.')


def _image_layout(array: torch.Tensor, picks: tuple[AxisIndex, ...]) -> str | None:
    dtype = metadata.dtype_name(array.dtype)
    whole = slicing.image_layout(list(array.shape), dtype)
    within = whole and slicing.layout_within(picks, whole)
    return within or slicing.image_layout(slicing.sizes(picks), dtype)


def _arrangement(
    picks: tuple[AxisIndex, ...], detected: str | None, view: View
) -> tuple[str, str, Grid]:
    mode = view.mode or ("image" if detected else "heatmap")
    if mode == "histogram":
        return mode, "HW", Grid(picks, None, None, None, None, truncated=False)
    layout = "HW"
    if mode == "image":
        layout = view.layout or detected or slicing.fitting_layout(slicing.sizes(picks))
    return mode, layout, slicing.arrange(picks, layout, 1 if mode == "table" else MAX_PANELS)


def _window(shown: _Shown, window: list[int]) -> torch.Tensor:
    if shown.mode == "histogram":
        raise Unreadable("A histogram has no cells. Choose another mode.")
    top, left, height, width = window
    part = pixels.laid_out(shown.values.array, shown.grid)
    part = part[:, :, top : top + height, left : left + width]
    if not part.numel():
        raise Unreadable("The window lies outside the slice.")
    return part


def _scale(cells: torch.Tensor, shown: _Shown) -> list[float]:
    """The values at the two ends of the colours."""
    colours = shown.colours
    low, high = colours.span = colours.span or colour_range.widened(colours.spread, cells)
    if shown.mode == "image" and shown.values.array.dtype is torch.uint8:
        return [0.0, 255.0]
    if shown.mode == "image" and low >= 0 and high <= 1:
        return [0.0, 1.0]
    return [low, high]


def _notes(shown: _Shown) -> list[str]:
    values, notes = shown.values, []
    if values.caveat:
        notes.append(f"Values {values.caveat}.")
    elif not values.same_layout:
        notes.append("Only the stored values are shown, so these indices are not the tensor's.")
    if values.array.is_complex() and shown.mode != "table":
        notes.append("Magnitudes are shown.")
    if shown.grid.truncated:
        notes.append(f"{MAX_PANELS} panels at most: slice axis {shown.grid.panel} for the others.")
    return notes
