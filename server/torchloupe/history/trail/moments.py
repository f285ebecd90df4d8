"""Walking back through one run of a function, along the ways that it can have taken.

A way is ruled out if it skips a recorded module call, makes one that was not recorded, or takes a
branch against a condition whose value is known.
"""

import ast
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, NamedTuple, Protocol

from ...inspection.bytecode import result_flow, trees
from ...inspection.bytecode.body import Body, Statement
from ...inspection.bytecode.result_flow import is_computed, preceding_statements
from ...inspection.python.objects import MISSING, is_atom
from ...inspection.reading import check_cancelled
from ...recording.call_record import Call
from .value import Value

MAX_STEPS = 600
_GUARDS = 12  # How many statements above an assignment are searched for the `if` around it.
# These change their object, so for what is known of it they are as good as an assignment.
_RESHAPERS = ("squeeze_", "unsqueeze_", "transpose_", "t_", "resize_", "resize_as_", "set_")
_FILLERS = ("append", "extend", "insert", "pop", "update", "clear", "reverse", "sort", "remove")
_SETTERS = ("register_buffer", "register_parameter", "register_module", "add_module")


@dataclass(eq=False)
class FunctionRun:
    body: Body
    variables: dict[str, Any]  # Of one that has returned: its globals and closure.
    parameters: Callable[[], dict[str, Value]]
    parent: Call | None  # The module call within which it ran.
    calls: list[Call]  # The module calls that its code made within that one, oldest first.
    is_forward: bool = False  # Of the parent. Then all of the calls are this run's.
    is_repeated: bool = False  # The calls may be those of another run of the same code.
    outer: "Moment | None" = None  # In the function around it, whose variables it shares.
    bound: dict[str, Value] = field(default_factory=dict)  # For one turn of a comprehension.

    def tree_of(self, call: Call) -> ast.expr | None:
        return self.body.expression_at(call.site[1])

    @cached_property
    def module_calls(self) -> set[ast.expr | None]:
        return {self.body.expression_at(each) for each in {call.site[1] for call in self.calls}}


@dataclass(frozen=True)
class Moment:
    """Just after the instruction at `offset` began."""

    run: FunctionRun
    offset: int
    time: float = math.inf  # Module calls from this time on came later.
    changed: frozenset[str] = frozenset()  # What has been assigned to since.
    is_exact: bool = False  # Whether the last module call before `time` is the last before here.
    is_looped: bool = False  # Whether the code here may have run again before `time`.

    @property
    def statement(self) -> Statement:
        return self.run.body.at(self.offset)

    @property
    def earlier_calls(self) -> int:
        return bisect_left(self.run.calls, self.time, key=lambda call: call.time)

    @property
    def last_call(self) -> Call | None:
        count = self.earlier_calls
        return self.run.calls[count - 1] if count else None

    def back_to(self, offset: int) -> "Moment":
        """An earlier part of the same expression."""
        time, upper, run = self.time, self.offset, self.run
        for at in reversed(range(self.earlier_calls) if self.is_exact else ()):
            made_at = getattr(run.tree_of(run.calls[at]), "col_offset", -1)
            if not offset < made_at <= upper:
                break
            time, upper = run.calls[at].time, made_at - 1
        changed = self.changed
        if offset < self.statement.start:
            changed |= assigned(run.body.between(offset, self.offset)[:-1])
        return replace(self, offset=offset, time=time, changed=changed)


class Knowledge(Protocol):
    def value(self, tree: ast.expr, moment: Moment) -> Value: ...

    def is_module(self, tree: ast.expr, moment: Moment) -> bool: ...

    def can_afford(self, work: int) -> bool: ...


def assigned(statements: Iterable[Statement]) -> frozenset[str]:
    """`name[]` stands for the items of a list, dict or tensor, and `name()` for whatever a call of
    it may assign. `owner.name=` is set by the likes of `setattr`, and `owner.*=` may be any."""
    return frozenset().union(*map(_assigned_by, statements))


@lru_cache(maxsize=8192)
def _assigned_by(statement: Statement) -> frozenset[str]:
    filled = [trees.receiver(call) for call in statement.methods(*_FILLERS)]
    filled += [statement.target.value] if isinstance(statement.target, ast.Subscript) else []
    items = (f"{path}[]" for path in map(trees.path, filled) if path)
    calls = (_assigned_by_call(each, statement) for each in statement.calls)
    return frozenset(filter(None, (statement.stored, _reshaped(statement), *items, *calls)))


def _assigned_by_call(call: ast.Call, statement: Statement) -> str:
    path, method = callee_path(call, statement.code), trees.attribute(call)
    if path == "setattr" and call.args:
        owner, given = trees.path(call.args[0]), call.args[1:]
    elif method in _SETTERS:
        owner, given = path.rpartition(".")[0], call.args
    else:
        return path and f"{path}()"
    name = given[0].value if given and isinstance(given[0], ast.Constant) else None
    return owner and f"{owner}.{name if type(name) is str else '*'}="


def callee_path(call: ast.Call, code: CodeType) -> str:
    """`super().forward` is spelled `self.forward`."""
    receiver = trees.receiver(call)
    if isinstance(receiver, ast.Call) and trees.path(receiver.func) == "super" and code.co_argcount:
        return f"{code.co_varnames[0]}.{trees.attribute(call)}"
    return trees.path(call.func)


def assigned_since(end: Moment, read: Moment) -> frozenset[str]:
    """From the end of one statement to a place within another."""
    statement = read.statement
    earlier = (each for each in statement.calls if each.col_offset < read.offset)
    between = assigned_between(read.run.body, end.statement, statement)
    return between.union(filter(None, (_assigned_by_call(each, statement) for each in earlier)))


@lru_cache(maxsize=256)
def assigned_in(body: Body) -> frozenset[str]:
    return assigned(body.statements)


@lru_cache(maxsize=4096)
def assigned_between(body: Body, first: Statement, last: Statement) -> frozenset[str]:
    return assigned(result_flow.on_the_way(body, first, last))


def assigned_value(statement: Statement, path: str) -> ast.expr | None:
    """None if the statement changes it in a way that cannot be followed."""
    return statement.value if path in (statement.stored, _reshaped(statement)) else None


def _reshaped(statement: Statement) -> str:
    is_call = statement.kind == "discard" and trees.attribute(statement.value) in _RESHAPERS
    return trees.path(trees.receiver(statement.value)) if is_call else ""


def last_assignments(known: Knowledge, paths: set[str], moment: Moment) -> list[Moment | None]:
    """The ends of the statements that may last have changed one of them. None stands for the
    function's start. The list is empty if they cannot all be known."""
    if paths.isdisjoint(assigned_in(moment.run.body)):
        return [None]
    start = moment.back_to(moment.statement.start - 1)
    for is_exact in dict.fromkeys((moment.is_exact, False)):
        found = _Walk(known, moment, is_exact).to_assignments(paths, start.time)
        if found:
            possible = [
                end
                for end in found
                if end is None or not found[1:] or (is_possible(known, end) and not _is_stale(end))
            ]
            return possible or found
    return []


def _is_stale(end: Moment) -> bool:
    """Whether the way from a statement above all loops skips a module call that came after it."""
    run, call = end.run, end.last_call
    is_the_only_run = run.is_forward or run.body.code.co_name == "<module>"
    if call is None or not end.is_exact or not is_the_only_run or call.site[1] <= end.offset:
        return False
    later = (each for each in run.body.statements if each.start > end.offset)
    return all(goal.start > end.offset for each in later for goal in each.following)


def returns(known: Knowledge, end: Moment) -> list[Moment]:
    found = [replace(end, offset=s.end) for s in end.run.body.statements if s.kind == "return"]
    return [each for each in found if is_possible(known, each)] if found[1:] else found


def is_possible(known: Knowledge, moment: Moment) -> bool:
    """Whether nothing in the statement, or just above it, shows that it did not run."""
    walk, statement = _Walk(known, moment, moment.is_exact), moment.statement
    way: _Way | None = walk.start(moment.time)
    for _ in range(_GUARDS):
        if way is None or (way := walk.before(statement, way)) is None:
            return False
        above = preceding_statements(moment.run.body)[statement]
        if any(each.start >= statement.start for each in above):  # A loop begins here.
            break
        if not any(walk.may_go(each, statement, way) for each in above):
            return not above
        if above[1:]:
            break
        statement = above[0]
    return True


class _Way(NamedTuple):
    """What a walk has gone back over, as in `Moment`."""

    time: float
    changed: frozenset[str]
    is_looped: bool


class _Walk:
    def __init__(self, known: Knowledge, start: Moment, is_exact: bool) -> None:
        self._known, self._start, self._run, self._is_exact = known, start, start.run, is_exact

    def start(self, time: float) -> _Way:
        return _Way(time, self._start.changed, self._start.is_looped)

    def to_assignments(self, paths: set[str], time: float) -> list[Moment | None]:
        body, preceding = self._run.body, preceding_statements(self._run.body)
        found: dict[object, Moment | None] = {}
        pending = deque([(self._start.statement, self.start(time))])
        seen: set[tuple[Statement, _Way]] = set()
        while pending:
            check_cancelled()
            statement, later = pending.popleft()
            if not self._known.can_afford(1) or (self._is_exact and len(seen) > MAX_STEPS):
                return []
            if statement is body.statements[0]:
                skips_a_call = replace(self._start, time=later.time).last_call is not None
                found |= (
                    {} if self._is_exact and skips_a_call and self._run.is_forward else {None: None}
                )
            elif not preceding[statement] and self._may_be_assigned_before(statement, paths):
                return []
            for above in preceding[statement]:
                way = later
                if above.start >= statement.start:  # Into an earlier turn of a loop.
                    loop = assigned(body.between(statement.start, above.end))
                    way = _Way(way.time, way.changed | loop, is_looped=True)
                if (above, way) in seen or not self.may_go(above, statement, way):
                    continue
                seen.add((above, way))
                if (earlier := self.before(above, way)) is None:
                    continue
                if paths.isdisjoint(_assigned_by(above)):
                    pending.append((above, earlier))
                else:
                    # It is one assignment, however many turns a loop below it has taken since.
                    end = self._end_of(above, way)
                    same = found.get((above, way.time)) or end
                    found[above, way.time] = replace(
                        end,
                        changed=end.changed | same.changed,
                        is_looped=end.is_looped or same.is_looped,
                    )
        return list(found.values())

    def _may_be_assigned_before(self, handler: Statement, paths: set[str]) -> bool:
        """Any statement may precede a handler. That of `with` all but always raises again."""
        body = self._run.body
        count = sum(not paths.isdisjoint(_assigned_by(each)) for each in body.statements)
        given = body.code.co_varnames[: body.code.co_argcount + body.code.co_kwonlyargcount]
        count += any("." in path or path in given for path in paths)
        return count > 1 and not is_computed(handler.value, "WITH_EXCEPT_START")

    def before(self, statement: Statement, way: _Way) -> _Way | None:
        """As the statement began, given the way to its end. None if it did not run."""
        for tree in reversed(statement.calls) if self._is_exact else ():
            moment = replace(self._start, time=way.time)
            if (call := moment.last_call) is not None and self._run.tree_of(call) is tree:
                way = _Way(call.time, way.changed, is_looped=False)
            elif tree in self._run.module_calls or self._known.is_module(tree.func, moment):
                return None
        return way

    def may_go(self, branch: Statement, goal: Statement, way: _Way) -> bool:
        if "_IF_" not in branch.jump or branch.value is None or len(set(branch.following)) < 2:
            return True
        if not self._known.can_afford(len(self._run.body.statements) // 20):
            return True
        tested = self._known.value(branch.value, self._end_of(branch, way))
        if "NONE" in branch.jump:
            is_known = tested.held is not MISSING or bool(tested.kind or tested.items())
            jumps = tested.is_none != ("NOT_NONE" in branch.jump)
        else:
            is_known = is_atom(tested.held) and ("TRUE" in branch.jump or "FALSE" in branch.jump)
            jumps = is_known and bool(tested.held) == ("TRUE" in branch.jump)
        return not is_known or jumps == (goal is branch.following[0])

    def _end_of(self, statement: Statement, way: _Way) -> Moment:
        between = assigned_between(self._run.body, statement, self._start.statement)
        changed = way.changed | _assigned_by(statement) | between
        return Moment(self._run, statement.end, way.time, changed, self._is_exact, way.is_looped)
