"""How far apart two tensors are, from their projections. This file imports no torch.

Stops, ranks, steps and runs are all compared this way. inspection/tensors/projection.py makes
the numbers.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .. import wording

Projection = Sequence[float]  # The tensor's norm, then the projected numbers.
FLOOR = 1e-6  # A smaller relative error is lost in the projection's own rounding.


class Distance(NamedTuple):
    absolute: float  # The norm of the difference.
    relative: float  # Over the first tensor's norm; if that is 0, over the second's.


def distance(first: Projection, second: Projection) -> Distance:
    absolute, norms = math.dist(first[1:], second[1:]), [first[0], second[0]]
    if all(map(math.isfinite, norms)):
        absolute = max(absolute, abs(norms[0] - norms[1]))
    elif math.isnan(norms[0]) != math.isnan(norms[1]) or any(map(math.isfinite, norms)):
        return Distance(math.inf, math.inf)
    else:  # The projections are of the other values, and of where these are.
        norms = [math.hypot(*first[1:]), math.hypot(*second[1:])]
    return Distance(absolute, absolute / (norms[0] or norms[1] or 1))


def is_exact(projection: Projection, elements: int) -> bool:
    return elements < len(projection)


def lone_value(projection: Projection) -> float:
    """That of a tensor with one element."""
    return math.copysign(projection[0], projection[1])


def in_words(first: Projection, second: Projection, elements: int) -> str:
    """`by about 0.012 (0.4%)`, for two tensors of one shape that are known to differ. Nothing
    if their norms are not finite."""
    if elements == 1:
        values = lone_value(first), lone_value(second)
        digits = min(7, wording.digits_to_tell_apart(*sorted(values)))
        if len({wording.number(each, digits) for each in values}) > 1:
            return " → ".join(wording.number(each, digits) for each in values)
    if math.isnan(first[0]) != math.isnan(second[0]):
        return "to NaN" if math.isnan(second[0]) else "from NaN"
    if not (math.isfinite(first[0]) and math.isfinite(second[0])):
        return ""
    found = distance(first, second)
    if found.relative < FLOOR:
        return "by less than a millionth"
    about = "" if is_exact(first, elements) else "about "
    share = wording.percent(found.relative) if first[0] else "from all 0"
    return f"by {about}{wording.number(found.absolute, 2)} ({share})"
