"""The command line's breakpoints on lines: their conditions, `--skip`, and one stop a statement.

The debugger calls `is_hit` as a breakpoint's condition, so a hit that is passed over costs no
round trip. This file imports no torch.
"""

import dis
import json
import sys
from functools import cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

_NO_WAY_ON = ("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_EXPRESSIONS = ("<lambda>", "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

_breaks: list[dict[str, Any]] = []
_skips = 0
_failure: str | None = None


def configure(settings: str) -> None:
    """A break has the fields of client/statements.py's two classes."""
    global _breaks, _skips
    _breaks, _skips = json.loads(settings)


def is_hit(*numbers: int) -> bool:
    frame = sys._getframe(1)  # The condition's own, which has the program's globals.
    below = frame.f_back
    while below is not None and below.f_globals is not frame.f_globals:
        below = below.f_back
    if below is None:
        return True
    hit = any(_begins(below, _breaks[n]) and _holds(below, _breaks[n]) for n in numbers)
    return hit and (_failure is not None or not _is_skipped())


def outcome() -> str:
    """For a stop of any kind but a crash."""
    return json.dumps({"failure": _failure, "skipped": _failure is None and _is_skipped()})


def _is_skipped() -> bool:
    global _skips
    _skips -= 1
    return _skips >= 0


def _begins(frame: FrameType, asked: dict[str, Any]) -> bool:
    if not asked["first"] <= frame.f_lineno <= asked["last"]:
        return False
    if frame.f_code.co_name in _EXPRESSIONS and not asked["is_part"]:
        return False
    later = _later_offsets(frame.f_code, asked["first"], asked["last"], asked["is_with"])
    return frame.f_lasti not in later


@cache
def _later_offsets(code: CodeType, first: int, last: int, is_with: bool) -> set[int]:
    """Of the instructions on these lines that are only reached from within them."""
    ranges = [(a, b) for a, b, line in code.co_lines() if line and first <= line <= last]
    inside = {offset for start, end in ranges for offset in range(start, end, 2)}
    steps = list(dis.get_instructions(code))
    prologue = next((each.offset for each in steps if each.opname == "RESUME"), -1)
    inside = {offset for offset in inside if offset > prologue}
    if is_with:
        return inside - {min(inside, default=0)}
    ways = [(a.offset, b.offset) for a, b in pairwise(steps) if not a.opname.startswith(_NO_WAY_ON)]
    ways += [
        (each.offset, each.argval) for each in steps if each.opcode in dis.hasjrel + dis.hasjabs
    ]
    entered = {end for start, end in ways if start not in inside}
    return inside & {end for _, end in ways} - entered


def _holds(frame: FrameType, asked: dict[str, Any]) -> bool:
    global _failure
    if (condition := asked["condition"]) is None:
        return True
    try:
        # A copy, so that `:=` cannot write to the frame.
        return bool(eval(_compiled(condition), {**frame.f_globals, **frame.f_locals}))
    except Exception as error:
        place = f"{asked['file']}:{asked['first']}"
        _failure = f"the condition `{condition}` at {place} raised {type(error).__name__}: {error}"
        return True


@cache
def _compiled(condition: str) -> CodeType:
    return compile(condition, "<condition>", "eval", dont_inherit=True)
