"""What the program calls a model, at the moment that it first runs."""

import sys
from typing import Any

from ..inspection.names.qualified import Names
from ..inspection.own_thread import read_aside
from ..inspection.python import scopes
from ..inspection.python.scopes import Scope
from ..inspection.python.sources import is_library, is_machinery


def of(module: Any) -> str | None:
    frames = [f for f in scopes.stack(sys._getframe()) if not is_machinery(f.f_code.co_filename)]

    def search() -> str | None:
        stack = sorted(map(Scope, frames), key=lambda each: is_library(each.source.file))
        name = Names(stack[0], stack[1:]).lasting(module)
        return None if name is None else name.expression

    return read_aside(search, frames) if frames else None
