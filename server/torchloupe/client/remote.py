"""Asking about a process that we did not start, whose files may be on another machine."""

import json
import os
from dataclasses import replace

from .connection import evaluate
from .dap import DapClient, DebuggerError
from .statements import LineBreak

# A relative name is tried in the program's directory, beside its script, where it lies for us (if
# this is the same machine), and then along the program's import path.
_FIND = (
    "(lambda os, sys, name, ours: next((os.path.abspath(path) for path in"
    " [name or sys.argv[0], os.path.join(os.path.dirname(sys.argv[0]), name), ours,"
    " *(os.path.join(root, name) for root in sys.path if type(root) is str)]"
    " if os.path.isfile(path)), None))(__import__('os'), __import__('sys'), {}, {})"
)


def locate(dap: DapClient, asked: LineBreak) -> LineBreak:
    """The same breakpoint, under the path that its file has for the program."""
    ours = os.path.abspath(asked.file) if os.path.isfile(asked.file) else ""
    path = _value(dap, _FIND.format(quoted(asked.file), quoted(ours)))
    if not isinstance(path, str):
        raise DebuggerError(
            f"it has no file {asked.file or 'that it was started from'}; "
            "give --break the path that the file has on the program's machine"
        )
    return replace(asked, file=path)


def read(dap: DapClient, path: str) -> bytes:
    expression = f"__import__('pathlib').Path({quoted(path)}).read_bytes().hex()"
    return bytes.fromhex(str(_value(dap, expression)))


def has_torch(dap: DapClient) -> bool:
    return _value(dap, "'torch' in __import__('sys').modules") is True


def quoted(text: str) -> str:
    # As numbers, because pydevd rewrites parts of an expression, even inside its strings.
    return f"''.join(map(chr, {list(map(ord, text))}))"


def _value(dap: DapClient, expression: str) -> object:
    return json.loads(evaluate(dap, f"__import__('json').dumps({expression})"))
