"""Making one of torch's functions report its calls, with no frame of ours around it.

A wrapper would show in tracebacks and anomaly-mode stacks, use up recursion depth, and miss callers
that had imported the function by name. So the function is compiled again from its source, with the
same file and lines and three calls added, and the function object is given that code.
"""

import ast
import copy
import gc
import inspect
import linecache
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

from .callbacks import Callbacks

# torch.compile traces the first branch, which is the function as torch wrote it.
_TEMPLATE = """
if torch.compiler.is_dynamo_compiling():
    return
_recorded = "callbacks".begin({parameters})
try:
    return
except BaseException:
    "callbacks".fail(_recorded, {first})
    raise
"""
_RETURN = '"callbacks".finish(_recorded, {first})'


def instrument(module: str, name: str, callbacks: Callbacks) -> Callable[[], None] | None:
    """Returns what undoes it, or None if torch's function or its source is not to be found."""
    function = _find(module, name)
    if function is None:
        return None
    original = function.__code__
    try:
        function.__code__ = _compile(original, name, callbacks, "torch" in function.__globals__)
    except Exception:
        return None
    return lambda: setattr(function, "__code__", original)


def _find(module: str, name: str) -> FunctionType | None:
    """Beneath any decorators, and whatever a library has put in its place."""
    found: Any = sys.modules.get(module)
    namespace = getattr(found, "__dict__", {})
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if found is None:
        return None

    def is_torchs(value: object) -> bool:
        return (
            type(value) is FunctionType
            and value.__globals__ is namespace
            and value.__qualname__ == name
            and value.__code__.co_name == name.rpartition(".")[2]
        )

    found = inspect.unwrap(found, stop=is_torchs)
    candidates = [found] if is_torchs(found) else gc.get_referrers(namespace)
    return next(filter(is_torchs, candidates), None)


@cache
def _compile(original: CodeType, name: str, callbacks: Callbacks, sees_torch: bool) -> CodeType:
    file, line = original.co_filename, original.co_firstlineno
    source = "".join(inspect.getblock(linecache.getlines(file)[line - 1 :]))
    owner = name.rpartition(".")[0]
    tree = ast.parse("\n" * (line - 2) + (f"class {owner}:\n" if owner else "\n") + source)
    definition = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    _add_calls(definition, _TEMPLATE if sees_torch else "import torch" + _TEMPLATE)
    code: CodeType = compile(tree, file, "exec", dont_inherit=True)
    for part in name.split("."):
        code = next(c for c in code.co_consts if type(c) is CodeType and c.co_name == part)
    if not {*original.co_names} <= {*code.co_names}:
        raise ValueError(f"{file} has changed since it was imported")
    constants = [callbacks if each == "callbacks" else each for each in code.co_consts]
    return code.replace(co_consts=tuple(constants))


def _add_calls(definition: ast.FunctionDef, template: str) -> None:
    names = [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    body = definition.body[ast.get_docstring(definition) is not None :] or definition.body
    body = [*body, _at(body[-1].end_lineno, ast.Return())]
    added: Any = ast.parse(template.format(parameters=", ".join(names), first=names[0]))
    *_, compiled, _, recorded = definition.body = _at(body[0].lineno, added).body
    compiled.body, recorded.body = copy.deepcopy(body), body
    pending: list[ast.AST] = [*body]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return):
            call = _at(node.lineno, ast.parse(_RETURN.format(first=names[0]), mode="eval").body)
            call.args.append(node.value or _at(node.lineno, ast.Constant(None)))
            node.value = call
        elif not isinstance(node, ast.FunctionDef):
            pending += ast.iter_child_nodes(node)


def _at(line: int | None, tree: Any) -> Any:
    """Added code takes the line of its neighbour, so that a debugger has no new line to stop on."""
    for node in ast.walk(tree):
        if "lineno" in node._attributes:  # The rest, such as `Load`, all trees share.
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return tree
