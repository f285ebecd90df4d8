"""Reading an expression's value off live variables, the record and the code that made it.

Facts are worked out at once, as far back as the nearest live object or recorded call. What came
before that is followed only when it is asked for.
"""

import ast
import builtins
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from torch import nn

from ...inspection.bytecode import trees
from ...inspection.bytecode.result_flow import is_computed
from ...inspection.bytecode.trees import Computed
from ...inspection.names import expressions
from ...inspection.python.objects import MISSING, instance_dict, is_a, is_atom
from ...inspection.reading import check_cancelled
from ..history import History
from . import attribute_writes, comprehensions, containers, moments
from .calls import CallReader, class_of
from .constructor_arguments import Constructors
from .containers import item_of
from .loaders import element_of
from .moments import Moment
from .results import with_result
from .value import KEPT, MAX_ITEMS, MAX_OPTIONS, Items, Value, of_items, of_object, one_of

MAX_DEPTH = 40
MAX_WORK = 60_000  # Statements walked over. After that, only what is live is known.

_OPERATORS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "//": "floor_divide",
    "%": "remainder",
    "**": "pow",
    "@": "matmul",
    "&": "bitwise_and",
    "|": "bitwise_or",
    "^": "bitwise_xor",
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "UNARY_NEGATIVE": "neg",
    "UNARY_INVERT": "invert",
    "UNARY_NOT": "not",
    "BUILD_SLICE": "slice",
    "GET_ITER": "builtins.iter",
}
_PROPERTIES = ("shape", "ndim", "dtype", "device", "T", "mT", "data")


class Tracer:
    """`close` must be called, since the values that it keeps refer back to it."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.top_levels: dict[str, Moment] = {}  # By file: where its global variables are known.
        self._values: dict[tuple[ast.expr, Moment], Value] = {}
        self._depth = self._work = 0
        self._kept: list[Any] = []
        self._token = KEPT.set(self._kept)

    @property
    def calls(self) -> CallReader:
        return CallReader(self, self.history)

    def can_afford(self, work: int) -> bool:
        self._work += work
        return self._work <= MAX_WORK

    def close(self) -> None:
        KEPT.reset(self._token)
        while self._kept:
            self._kept.pop().cache_clear()
        self._values.clear()
        self.top_levels.clear()

    def value(self, tree: ast.expr, moment: Moment) -> Value:
        offset = getattr(tree, "col_offset", -1)
        moment = moment.back_to(offset) if 0 <= offset < moment.offset else moment
        if (tree, moment) not in self._values:
            check_cancelled()
            blank = Value(trees.text(tree), (moment.run.body.code, moment.offset))
            self._work += 3
            if self._depth > MAX_DEPTH:
                return blank
            self._values[tree, moment] = blank  # For a value that a loop makes from itself.
            self._depth += 1
            try:
                self._values[tree, moment] = self._read(tree, moment, blank)
            except RecursionError:
                pass
            finally:
                self._depth -= 1
        return self._values[tree, moment]

    def attempt(self, moment: Moment) -> Value:
        """The operator, subscript or assignment to an item that is being run, with its operands."""
        body, statement = moment.run.body, moment.statement
        tree, target = body.expression_at(moment.offset), statement.target
        if moment.offset == statement.end and isinstance(target, ast.Subscript) and statement.value:
            args = tuple(
                self.value(each, moment) for each in (target.value, target.slice, statement.value)
            )
            return Value(
                f"{trees.text(target)} = {args[2].text}",
                (body.code, moment.offset),
                "setitem",
                args=args,
            )
        if (
            statement.kind == "branch"
            and statement.value
            and (tree is None or is_computed(tree, "item"))
        ):
            tested = self.value(statement.value, moment)
            is_test = tested.kind == "tensor" and "_IF_" in statement.jump
            return Value(tested.text, tested.site, "builtins.bool" * is_test, args=(tested,))
        return self.value(tree, moment) if isinstance(tree, ast.Subscript | Computed) else Value()

    def is_module(self, tree: ast.expr, moment: Moment) -> bool:
        """Only where that needs no search: a global, or an attribute of `self`."""
        run, path = moment.run, trees.path(tree)
        if not path or any(trees.is_within(path, each) for each in moments.assigned_in(run.body)):
            return False
        found = expressions.evaluate(tree, run.variables, self.history.snapshot.walker)
        return "[" not in path and is_a(found, nn.Module)

    def _read(self, tree: ast.expr, moment: Moment, blank: Value) -> Value:
        read = partial(self.value, moment=moment)
        if isinstance(tree, ast.Constant):
            return replace(of_object(tree.value, blank.text, blank.site), op="constant")
        if isinstance(tree, ast.Name):
            return self._variable(tree.id, moment, blank)
        if isinstance(tree, ast.Attribute):
            return self._attribute(tree, moment, blank)
        if isinstance(tree, ast.Subscript):
            return self._subscript(read(tree.value), read(tree.slice), blank)
        if isinstance(tree, ast.Tuple | ast.List):
            made = of_items(dict(enumerate(map(read, tree.elts))), blank.text, blank.site)
            return replace(made, op=type(tree).__name__.lower())
        if isinstance(tree, ast.Call):
            return self.calls.result(tree, moment, blank)
        return self._computed(tree, moment, blank) if isinstance(tree, Computed) else blank

    def _variable(self, name: str, moment: Moment, blank: Value) -> Value:
        run, code = moment.run, moment.run.body.code
        if name in run.bound:
            return run.bound[name].called(name, blank.site)
        if run.outer is not None and run.bound:
            return self.value(ast.Name(name, ast.Load()), run.outer)
        is_local = name in code.co_varnames + code.co_cellvars
        live = run.variables.get(name, MISSING if is_local else vars(builtins).get(name, MISSING))
        known = _unless_changed(of_object(live, name, blank.site), name, moment.changed, blank)
        if is_local or code.co_name == "<module>":
            return self._assigned(name, known, moment, lambda: run.parameters().get(name))
        around = run.outer if name in code.co_freevars else self.top_levels.get(code.co_filename)
        if around is None or known.held is MISSING or name in moments.assigned_in(run.body):
            return known
        return known.coming_from(lambda: self._variable(name, around, blank).earlier())

    def _assigned(
        self,
        path: str,
        known: Value,
        moment: Moment,
        at_start: Callable[[], Value | None],
        by_calls: Callable[[frozenset[str]], set[str]] | None = None,
    ) -> Value:
        def value_after(end: Moment | None) -> Value:
            if end is None:
                return at_start() or Value()
            if (tree := moments.assigned_value(end.statement, path)) is not None:
                return self.value(tree, end)
            return containers.after_change(self, path, end)

        def earlier() -> Value | None:
            # Assigning to the items of a tensor changes nothing that is known of it.
            paths = {path} if known.kind else {path, f"{path}[]"}
            ends = moments.last_assignments(self, paths, moment)
            since = (moments.assigned_since(end, moment) for end in ends if end)
            ends = [] if by_calls and any(by_calls(each) & paths for each in since) else ends
            found = one_of([value_after(end) for end in ends[:MAX_OPTIONS]], known)
            found = None if ends[MAX_OPTIONS:] else found
            if found is not None and found.site:
                return found
            if found is not None and (last := next(filter(None, ends), None)):
                found = replace(found, text=path, site=(last.run.body.code, last.offset))
            return self.calls.by_graph(known) or found

        if known.held is not MISSING:
            return known.coming_from(earlier)
        found = earlier()
        return known if found is None else found.called(known.text, known.site)

    def _attribute(self, tree: ast.Attribute, moment: Moment, blank: Value) -> Value:
        owner, name, path = self.value(tree.value, moment), tree.attr, trees.path(tree)
        if name in _PROPERTIES and (owner.kind or (owner.held is MISSING and not owner.items())):
            return with_result(replace(blank, op=name, args=(owner,)))
        stored = self.attribute(owner, name, blank)
        by_calls = partial(attribute_writes.by_calls, trees.path(tree.value), class_of(owner), name)
        current = _unless_changed(stored, path, moment.changed | by_calls(moment.changed), blank)
        if {path, f"{path}[]"}.isdisjoint(moments.assigned_in(moment.run.body)):
            return current
        known = of_object(current.held, blank.text, blank.site)
        return self._assigned(path, known, moment, lambda: current, by_calls)

    def attribute(self, owner: Value, name: str, blank: Value) -> Value:
        if owner.held is MISSING and owner.cls is not None and owner.item(name) is None:
            return Constructors(self.calls).first_assigned(owner, name) or blank
        if owner.held is MISSING:
            return item_of(owner, name, blank)
        tree = ast.Attribute(ast.Name("owner", ast.Load()), name, ast.Load())
        live = expressions.evaluate(tree, {"owner": owner.held}, self.history.snapshot.walker)
        found = of_object(live, blank.text, blank.site)
        if live is MISSING or is_a(owner.held, ModuleType):
            return found
        if (item := owner.item(name)) is not None and item.held is live:
            return item.called(blank.text, blank.site)
        for op, registry in (("parameter", "_parameters"), ("buffer", "_buffers")):
            if is_a(owner.held, nn.Module) and name in instance_dict(owner.held).get(registry, ()):
                return replace(found, op=op, owner=owner.held)
        found = replace(found, op="attribute", owner=owner.held)
        return found.coming_from(lambda: Constructors(self.calls).first_assigned(owner, name))

    def _subscript(self, whole: Value, index: Value, blank: Value) -> Value:
        key = index.plain
        if not whole.kind and is_atom(key):
            if whole.held is not MISSING and whole.items() is None:  # A ModuleList, or a long list.
                tree = ast.Subscript(ast.Name("whole", ast.Load()), ast.Constant(key), ast.Load())
                live = expressions.evaluate(
                    tree, {"whole": whole.held}, self.history.snapshot.walker
                )
                return of_object(live, blank.text, blank.site)
            if whole.items() is not None or whole.item(key) is not None:
                return item_of(whole, key, blank)
        if not whole.kind and index.held is MISSING and not index.items() and whole.items():
            # A number picks one of the items, and a slice does not.
            is_slice = index.maker.op == "slice" or not index.options
            return blank if is_slice else one_of(whole.elements or [], blank) or blank
        if type(key) is slice and (elements := whole.elements) is not None:
            is_whole = all(n is None or type(n) is int for n in (key.start, key.stop, key.step))
            if is_whole and key.step != 0:
                return of_items(dict(enumerate(elements[key])), blank.text, blank.site)
        if type(key) is str:
            return blank
        if not whole.kind and (whole.held is not MISSING or whole.maker.op in ("list", "tuple")):
            return blank
        return with_result(replace(blank, op="getitem", args=(whole, index)))

    def _computed(self, tree: Computed, moment: Moment, blank: Value) -> Value:
        symbol, detail = tree.symbol, tree.detail
        if symbol == "either":
            places = {part: moment.back_to(getattr(part, "col_offset", -1)) for part in tree.parts}
            possible = [
                p for p, at in places.items() if at.offset < 0 or moments.is_possible(self, at)
            ]
            return one_of([self.value(each, moment) for each in possible], blank) or blank
        if symbol == "grown" and detail is None:
            return comprehensions.inlined(self.calls, tree, moment, blank)
        parts = [self.value(each, moment) for each in tree.parts]
        if symbol == "item" and detail is not None:
            if detail == "loop":
                return element_of(self.calls, parts[0], replace(blank, site=parts[0].site))
            text = parts[0].text + f"[{detail}]" * parts[0].is_variable
            return item_of(parts[0], detail, replace(blank, text=text, site=parts[0].site))
        if symbol == "LIST_TO_TUPLE" or detail == "INTRINSIC_LIST_TO_TUPLE":
            return replace(parts[0], op="tuple")
        if symbol == "IS_OP" and parts[1].is_none:
            is_known = parts[0].held is not MISSING or parts[0].kind or parts[0].items()
            return replace(blank, held=parts[0].is_none != bool(detail)) if is_known else blank
        if (items := _built_items(tree, parts)) is not None:
            is_list = parts[0].maker.op == "list" if parts else False
            return replace(of_items(items, blank.text, blank.site), op="list" * is_list)
        op = _OPERATORS.get(detail if symbol == "compare" else symbol.removesuffix("="))
        if op is None or (symbol == "*" and len(parts) == 1):
            return blank
        # `+=` keeps a tensor's shape and dtype.
        is_in_place = symbol.endswith("=") and parts[0].kind == "tensor"
        return with_result(replace(blank, op=op + "_" * is_in_place, args=tuple(parts)))


def _unless_changed(live: Value, path: str, changed: frozenset[str], blank: Value) -> Value:
    is_container = live.held is not MISSING and not live.kind and not is_a(live.held, nn.Module)
    is_refilled = is_container and f"{path}[]" in changed
    return blank if path in changed or is_refilled else live


def _built_items(tree: Computed, parts: list[Value]) -> Items | None:
    """Of a list, tuple or dict that is spelled out, or joined from others."""
    name = tree.detail if tree.symbol == "grown" else tree.symbol
    keys: Any
    if name in ("BUILD_MAP", "BUILD_CONST_KEY_MAP"):
        is_paired = name == "BUILD_MAP"
        keys = tuple(each.plain for each in parts[::2]) if is_paired else parts[-1].plain
        values = parts[1::2] if is_paired else parts[:-1]
        is_plain = keys is not MISSING and all(map(is_atom, keys))
        return dict(zip(keys, values, strict=True)) if is_plain else None
    if name not in ("LIST_APPEND", "LIST_EXTEND", "DICT_MERGE", "DICT_UPDATE", "+", "+="):
        return None
    first = parts[0].items()
    second = {0: parts[1]} if name == "LIST_APPEND" else parts[1].items()
    if first is None or second is None or len(first) + len(second) > MAX_ITEMS:
        return None
    if name.startswith("DICT"):
        return first | second
    return dict(enumerate([*first.values(), *second.values()]))
