"""Places in source files, and whose files they are."""

import os
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from ... import wording
from ..torch_private import TORCH_DIRECTORY

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# The sidecar's copy has no files.
_TORCHLOUPE = str(Path(globals().get("__file__", "<frozen /a/b/c")).parents[2]) + os.sep
_DEBUGGERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("debugpy", "pydevd", "_pydevd_bundle"))
_PDB = tuple(_STANDARD_LIBRARY + name for name in ("bdb.py", "pdb.py", "cmd.py", "runpy.py"))


@dataclass(frozen=True)
class Source:
    file: str
    line: int

    def __post_init__(self) -> None:
        # `python -m debugpy train.py` compiles the script under that relative name.
        if not self.file.startswith("<") and not os.path.isabs(self.file):
            object.__setattr__(self, "file", _absolute(self.file))

    def __str__(self) -> str:
        return wording.place(self.file, self.line)


class Span(NamedTuple):
    """Columns count bytes of UTF-8 from 0, and the last is not a part of it."""

    line: int
    column: int
    end_line: int
    end_column: int


@cache
def _absolute(file: str) -> str:
    # The program may have changed directory, even before Torchloupe was loaded.
    directories = (_FIRST_DIRECTORY, os.environ.get("PWD", ""), _directory())
    paths = (os.path.normpath(os.path.join(each, file)) for each in directories)
    return next(filter(os.path.isfile, paths), file)


def _directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted.
        return ""


_FIRST_DIRECTORY = _directory()


def at_instruction(code: CodeType, offset: int) -> Source:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    return Source(code.co_filename, next(lines, code.co_firstlineno))


def span_of(code: CodeType, offset: int) -> Span | None:
    """Of the expression that the instruction computes. Python 3.10 keeps no columns."""
    positions: Any = getattr(code, "co_positions", tuple)()
    found = next(islice(positions, offset // 2, None), None) if offset >= 0 else None
    if found is None or None in found or found[2] == found[3] == 0:
        return None
    line, end_line, column, end_column = found
    return Span(line, column, end_line, end_column)


def is_library(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file
    return installed or file.startswith(_STANDARD_LIBRARY) or is_machinery(file)


def is_standard_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "-packages" not in file


def is_torch(file: str) -> bool:
    return file.startswith(TORCH_DIRECTORY)


def is_debugger(file: str) -> bool:
    return file in _PDB or any(part in file for part in _DEBUGGERS)


def is_torchloupe(file: str) -> bool:
    return file.startswith((_TORCHLOUPE, "<frozen _torchloupe"))


def is_machinery(file: str) -> bool:
    """Torch, a debugger or Torchloupe: code whose variables are no names for the user."""
    return file.startswith((TORCH_DIRECTORY, _TORCHLOUPE, "<frozen ")) or is_debugger(file)
