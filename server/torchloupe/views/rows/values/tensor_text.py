"""A tensor's statistics and values as one line of text."""

from typing import Any

from .... import wording
from ....inspection.tensors.metadata import TensorInfo
from ....inspection.tensors.statistics import Statistics


def statistics_text(found: Statistics, info: TensorInfo) -> str:
    if not found.count:
        return "empty"
    faults = [f"⚠ {n:,} {what}" for n, what in ((found.nan, "NaN"), (found.inf, "Inf")) if n]
    return wording.spaced(*faults, _spread(found, info), found.caveat and f"({found.caveat})")


def _spread(found: Statistics, info: TensorInfo) -> str:
    low, high, mean = found.minimum, found.maximum, found.mean
    if low is None or high is None or mean is None:
        return ""
    if low == high:
        value = str(bool(low)).lower() if info.dtype == "bool" else _not_rounder_than_it_is(low)
        if found.nan or found.inf:
            return f"the rest {value}"
        return f"= {value}" if found.count == 1 else f"all {value}"
    if info.dtype == "bool":
        true = round(mean * found.count)
        return f"{mean:.0%} true" if 0.01 < mean < 0.99 else f"{true:,} of {found.count:,} true"
    digits = wording.digits_to_tell_apart(low, high)
    span = f"{wording.number(low, digits)}…{wording.number(high, digits)}"
    std = "" if found.std is None else f" σ {wording.number(found.std)}"
    return f"{span}  μ {wording.number(mean, digits)}{std}"


def _not_rounder_than_it_is(value: float) -> str:
    """0.99999994 must not read as 1. The margin is for 0.1, which no float is exactly."""
    text = wording.number(value, 5)
    is_round = text == wording.number(value, 3) and not isinstance(value, int)
    return (
        wording.number(value, 8)
        if is_round and abs(float(text) - value) > 5e-8 * abs(value)
        else text
    )


def nested_text(values: Any) -> str:
    if isinstance(values, list):
        return f"[{', '.join(map(nested_text, values))}]"
    return "…" if values is ... else wording.exact(values)
