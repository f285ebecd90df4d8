"""Places in source files, and whose files they are."""

import os
from dataclasses import dataclass
from types import CodeType

from .. import places
from .torch_private import TORCH_DIRECTORY

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# The sidecar's copy has no files.
_TORCHLOUPE = os.path.dirname(os.path.dirname(globals().get("__file__", "<frozen /./."))) + os.sep
_DEBUGGERS = tuple(f"{os.sep}{name}{os.sep}" for name in ("debugpy", "pydevd", "_pydevd_bundle"))
_PDB = tuple(_STANDARD_LIBRARY + name for name in ("bdb.py", "pdb.py", "cmd.py", "runpy.py"))


@dataclass(frozen=True)
class Source:
    file: str
    line: int

    def __str__(self) -> str:
        return places.short(self.file, self.line)


def at_instruction(code: CodeType, offset: int) -> Source:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    return Source(code.co_filename, next(lines, code.co_firstlineno))


def is_library(file: str) -> bool:
    return (
        file.startswith((_STANDARD_LIBRARY, "<frozen "))
        or "site-packages" in file
        or "dist-packages" in file
        or is_machinery(file)
    )


def is_torch(file: str) -> bool:
    return file.startswith(TORCH_DIRECTORY)


def is_debugger(file: str) -> bool:
    return file in _PDB or any(part in file for part in _DEBUGGERS)


def is_torchloupe(file: str) -> bool:
    return file.startswith((_TORCHLOUPE, "<frozen _torchloupe"))


def is_machinery(file: str) -> bool:
    """Torch, a debugger or Torchloupe: code whose variables are no names for the user."""
    return file.startswith((TORCH_DIRECTORY, _TORCHLOUPE, "<frozen ")) or is_debugger(file)
