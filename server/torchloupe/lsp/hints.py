"""Where a variable's current value may be shown without saying something false.

A hint beside `x = ...` claims that this very assignment made the value. It is placed only if no
other binding of `x` can be the latest one at the stopped line. A variable that gets no hint that
way gets one where the stopped statement reads it.
"""

import ast
from collections.abc import Iterable, Iterator

from .cursor import Expression, expression_of, identifier_span
from .frame import FrameInSource
from .lexical_scopes import LexicalScope, bound_name, lines_of

_Loop = ast.For | ast.AsyncFor | ast.While
_With = ast.With | ast.AsyncWith


def hint_sites(frame: FrameInSource) -> list[Expression]:
    """The expressions to show a hint after, in the order of the source."""
    body = getattr(frame.scope.node, "body", None) if frame.scope else None
    if frame.scope is None or not isinstance(body, list):
        return []
    flow = _ReachingBindings(frame, frame.scope)
    statement = flow.run_to_stop(body)
    if statement is None:
        return []
    sites: dict[str, Expression] = {}
    for node in (*flow.sole_bindings(), *_reads(statement)):
        if frame.document.scopes.of.get(node) is not frame.scope or node.lineno <= frame.above:
            continue
        if not isinstance(node, ast.Subscript) and not identifier_span(node, frame.document):
            continue
        expression = expression_of(frame, node)
        if expression and expression.lookup == "frame":
            sites.setdefault(expression.text, expression)
    return sorted(sites.values(), key=lambda site: site.end)


class _ReachingBindings:
    """For each name, the bindings that may be the latest. In doubt it keeps too many."""

    def __init__(self, frame: FrameInSource, scope: LexicalScope) -> None:
        self._scopes, self._line = frame.document.scopes, frame.line
        self._scope = scope
        self._latest: dict[str, set[ast.AST]] = {
            name: {node for node in nodes if isinstance(node, ast.arg)}
            for name, nodes in scope.bindings.items()
        }

    def sole_bindings(self) -> Iterator[ast.Name | ast.arg]:
        shared = {
            name
            for scope in self._scopes.all
            for name in scope.declared_global | scope.declared_nonlocal
            if scope is self._scope or scope.owner_of(name) is self._scope
        }
        for name, nodes in self._latest.items():
            if len(nodes) == 1 and name not in shared:
                (node,) = nodes
                if isinstance(node, ast.arg) or (
                    isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                ):
                    yield node

    def run_to_stop(self, block: list[ast.stmt]) -> ast.stmt | None:
        """Follow the block up to the stopped line, and return the innermost statement there."""
        here = [statement for statement in block if self._line in lines_of(statement)]
        if not here:
            return None
        for statement in block[: block.index(here[0])]:
            self._may_bind([statement])
            self._bind(_targets(statement))
        if len(here) > 1:
            self._may_bind(here)
            return here[0]
        return self._enter(here[0])

    def _enter(self, statement: ast.stmt) -> ast.stmt | None:
        blocks = list(_blocks(statement))
        inner = next((b for b in blocks if any(self._line in lines_of(s) for s in b)), None)
        if not blocks:
            # Its targets are bound last, unless a line break lets the debugger stop among them.
            targets = _targets(statement)
            waiting = targets if len({t.lineno for t in targets}) == 1 else []
            self._may_bind(p for p in ast.iter_child_nodes(statement) if p not in waiting)
            return statement
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return statement
        if inner is None or inner[0].lineno == statement.lineno:
            is_plain_test = isinstance(statement, ast.If) and inner is None
            self._may_bind(_header(statement) if is_plain_test else [statement])
            return statement

        is_body = inner is getattr(statement, "body", None)
        runs_first = isinstance(statement, ast.If) or (is_body and not isinstance(statement, _Loop))
        self._may_bind(_header(statement) if runs_first else [statement])
        if is_body and isinstance(statement, ast.For | ast.AsyncFor):
            self._bind([statement.target])
        elif isinstance(statement, _With):
            self._bind(item.optional_vars for item in statement.items if item.optional_vars)
        return self.run_to_stop(inner)

    def _may_bind(self, parts: Iterable[ast.AST]) -> None:
        for name, node in self._bindings(parts):
            self._latest[name].add(node)

    def _bind(self, targets: Iterable[ast.AST]) -> None:
        for target in targets:
            bindings = list(self._bindings([target]))
            for name, _ in bindings:
                self._latest[name] = set()
            self._may_bind(node for _, node in bindings)

    def _bindings(self, parts: Iterable[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
        for part in parts:
            nodes = list(ast.walk(part))
            # `x: int` makes `x` a local, but gives it no value.
            declared = {n.target for n in nodes if isinstance(n, ast.AnnAssign) and not n.value}
            for node in nodes:
                name = bound_name(node)
                if name and self._scopes.of.get(node) is self._scope and node not in declared:
                    yield name, node


def _targets(statement: ast.stmt) -> list[ast.expr]:
    """What a statement is sure to have bound once it is over."""
    if isinstance(statement, ast.Assign):
        return statement.targets
    if isinstance(statement, ast.AugAssign | ast.AnnAssign) and statement.value:
        return [statement.target]
    return []


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    clauses = [*getattr(statement, "handlers", []), *getattr(statement, "cases", [])]
    for owner in (statement, *clauses):
        for field in ("body", "orelse", "finalbody"):
            if block := getattr(owner, field, None):
                yield block


def _header(statement: ast.stmt) -> list[ast.AST]:
    clause = ast.stmt | ast.ExceptHandler | ast.match_case
    return [part for part in ast.iter_child_nodes(statement) if not isinstance(part, clause)]


def _reads(statement: ast.stmt) -> list[ast.Name | ast.Attribute | ast.Subscript]:
    """The whole paths that a statement reads: `a.b`, but neither its `a` nor the `f` of `f()`."""
    nodes = [node for part in _header(statement) for node in ast.walk(part)]
    partial = {n.value for n in nodes if isinstance(n, ast.Attribute | ast.Subscript)}
    partial |= {n.func for n in nodes if isinstance(n, ast.Call)}
    reads = [
        node
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        and isinstance(node.ctx, ast.Load)
        and node not in partial
    ]
    return sorted(reads, key=lambda node: (node.lineno, node.col_offset))
