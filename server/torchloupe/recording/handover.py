"""Whether a value can only have passed straight from one call to the next.

Without a graph, the record has just ids, and ids are reused. An id that two calls share is the same
tensor if the code between them could not have made another.
"""

import dis
from functools import lru_cache
from types import CodeType

_INERT = (
    *("LOAD_", "STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL", "PUSH_NULL", "PRECALL"),
    *("KW_NAMES", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "UNPACK_SEQUENCE", "BUILD_LIST"),
    *("BUILD_TUPLE", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "POP_TOP", "POP_ITER", "END_FOR"),
    *("FOR_ITER", "JUMP_", "SWAP", "COPY", "ROT_", "DUP_TOP"),
)
_MAKES_A_TENSOR = frozenset({"T", "mT", "H", "mH", "data", "real", "imag", "grad"})


@lru_cache(maxsize=256)
def goes_straight(code: CodeType, after: int, until: int | None, *, loops: bool) -> bool:
    """Whether every way from the call at `after` to the one at `until`, or to the return, only moves
    values about. Without `loops`, the two calls need not be known to share one frame."""
    instructions = list(dis.get_instructions(code))
    place = {op.offset: at for at, op in enumerate(instructions)}

    def at(offset: int) -> int:
        return max(index for start, index in place.items() if start <= offset)

    def successors(index: int) -> list[int]:
        op = instructions[index]
        found = [place[op.argval]] if op.opcode in dis.hasjrel or op.opcode in dis.hasjabs else []
        ends = op.opname.startswith(("RETURN_", "RAISE_", "RERAISE", "JUMP_FOR", "JUMP_BACK"))
        return found if ends or op.opname == "JUMP_ABSOLUTE" else [*found, index + 1]

    start = at(after)
    returns = {i for i, op in enumerate(instructions) if op.opname == "RETURN_VALUE"}
    goals = returns if until is None else {at(until)}
    # Reaching the first call again would have made another call, which the record would show.
    reached, pending = set(), [start + 1]
    while pending:
        index = pending.pop()
        if index not in reached and index < len(instructions):
            reached.add(index)
            pending += [] if index in goals or index == start else successors(index)
    between: set[int] = set()
    while leading := {
        index
        for index in reached - between - goals - {start}
        if not (between | goals).isdisjoint(successors(index))
    }:
        between |= leading
    for index in between:
        op = instructions[index]
        if not op.opname.startswith(_INERT) or (not loops and successors(index) != [index + 1]):
            return False
        if op.opname == "LOAD_ATTR" and op.argval in _MAKES_A_TENSOR:
            return False
    return not goals.isdisjoint(reached)
