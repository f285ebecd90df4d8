"""Numbers, shapes, places and lists as the user reads them."""

import math
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_SHORT_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_CELL = re.compile(r"[\\/]ipykernel_\d+[\\/]\d+\.py$|^<ipython-input-")

#: By a cell's file in the kernel: the file that the editor shows, and what it adds to each line.
shown_cells: dict[str, tuple[str, int]] = {}


def shape(sizes: Sequence[int | str] | None) -> str:
    return "[?]" if sizes is None else f"[{', '.join(map(str, sizes))}]"


def signature(dtype: str, sizes: Sequence[int | str] | None) -> str:
    """`f32[8, 128]`."""
    for long, short in _SHORT_TYPES.items():
        if dtype.startswith(long):
            return short + dtype[len(long) :] + shape(sizes)
    return dtype + shape(sizes)


def place(file: str, line: int) -> str:
    """`train.py:48`, for a file of any system. A notebook cell's has only a number for a name."""
    file, shift = shown_cells.get(file, (file, 0))
    name = "cell" if _CELL.search(file) else re.split(r"[\\/]", file)[-1]
    return f"{name}:{line + shift}"


def number(value: complex, digits: int = 3) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if isinstance(value, float) and 10**digits <= abs(value) < 1e6:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


def exact(value: complex) -> str:
    """The shortest text that Python reads as this number."""
    if isinstance(value, complex):
        return f"{exact(value.real)}{'' if value.imag < 0 else '+'}{exact(value.imag)}j"
    return repr(value).removesuffix(".0") if math.isfinite(value) else number(value)


def digits_to_tell_apart(low: float, high: float) -> int:
    if low == high or not math.isfinite(high - low):
        return 3
    return min(17, max(3, 2 + int(math.log10(max(abs(low), abs(high)) / (high - low)))))


def amount(count: int) -> str:
    """`81.9M`."""
    for limit, unit in ((10**9, "B"), (10**6, "M")):
        if count >= limit:
            return f"{count / limit:.1f}{unit}"
    return f"{count:,}"


def byte_size(count: int) -> str:
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << shift:
            return f"{count / (1 << shift):.4g} {unit}"
    return counted(count, "byte")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def ordinal(position: int) -> str:
    return _ORDINALS[position] if position < len(_ORDINALS) else f"number {position + 1}"


def listed(texts: Iterable[str], most: int = 3, last: str = " and ") -> str:
    """`a, b and 4 more`."""
    parts = list(texts)
    if len(parts) > most + 1:
        parts = [*parts[:most], f"{len(parts) - most:,} more"]
    return last.join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def spaced(*parts: object) -> str:
    """The columns of a row's detail; false parts are left out."""
    return "  ".join(str(part) for part in parts if part)


def unknown_code(code: str, known: Iterable[str]) -> str:
    guess = "".join(f"did you mean {c}? " for c in get_close_matches(code.lower(), list(known), 1))
    return f"{code!r} is unknown; {guess}`torchloupe explain` lists the codes"


def with_article(noun: str) -> str:
    return f"{'an' if noun[:1].lower() in 'aeio' else 'a'} {noun}"


def percent(share: float) -> str:
    return f"{number(100 * share, 2)}%"
