"""The statement that a `--break` line means."""

import ast
import warnings
from dataclasses import dataclass

from .dap import DebuggerError


@dataclass(frozen=True)
class LineBreak:
    file: str  # When attaching, at first as the user wrote it, and "" is the program's own script.
    line: int
    condition: str | None = None


@dataclass(frozen=True)
class StatementLines:
    """The lines that run as one step: all of a simple statement, or a compound one's header."""

    first: int
    last: int
    is_with: bool = False  # Then its lines run again as the block ends.
    is_part: bool = False  # A later line of a statement, which may belong to a lambda.


def statement_at(source: bytes, asked: LineBreak) -> StatementLines:
    """The one on that line, or else the next below it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Python will say so, unless it is newer than ours.
        return StatementLines(asked.line, asked.line, is_part=True)
    nodes = [node for node in ast.walk(tree) if _runs(node)]
    found = [each for each in map(_lines_of, nodes) if each.last >= asked.line]
    if not found:
        raise DebuggerError(
            f"no code follows {asked.file}:{asked.line}; give --break an earlier line"
        )
    nearest = min(found, key=lambda each: each.first)
    starts = {each.lineno for each in ast.walk(tree) if isinstance(each, ast.expr)}
    if nearest.first < asked.line and asked.line in starts:
        return StatementLines(asked.line, asked.line, is_part=True)
    return nearest


def _runs(node: ast.AST) -> bool:
    match node:
        case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
            return False
        case ast.Expr(value=ast.Constant(value=str())):
            return False
    return isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case)


def _lines_of(node: ast.AST) -> StatementLines:
    pending, lines = [node], []
    while pending:
        each = pending.pop()
        is_compound = each is node and (hasattr(each, "body") or isinstance(each, ast.Match))
        if hasattr(each, "lineno"):
            lines += [each.lineno, each.lineno if is_compound else vars(each)["end_lineno"]]
        blocks = ast.stmt | ast.ExceptHandler | ast.match_case
        pending += [part for part in ast.iter_child_nodes(each) if not isinstance(part, blocks)]
    return StatementLines(min(lines), max(lines), isinstance(node, ast.With | ast.AsyncWith))
