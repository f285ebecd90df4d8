"""Having the program's children checked too. This file imports no torch."""

import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from functools import wraps
from multiprocessing import spawn
from typing import Any

_START = os.path.join(os.path.dirname(__file__), "start.py")


def follow(settings: str) -> None:
    """A forked child needs nothing."""
    spawn.get_preparation_data = _with_start(spawn.get_preparation_data, settings)
    _follow_ranks(settings)


class _StartInChild:
    def __init__(self, settings: str) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (_START, {"SETTINGS": self._settings})


def _with_start(prepare: Callable[[str], dict[str, Any]], settings: str) -> Any:
    """A spawned child unpickles this data before anything else, and ignores unknown keys."""

    @wraps(prepare)
    def prepare_with_start(name: str) -> dict[str, Any]:
        return {**prepare(name), "torchloupe": _StartInChild(settings)}

    return prepare_with_start


def _follow_ranks(settings: str) -> None:
    """torchrun, accelerate and Lightning start each rank as a program with its own LOCAL_RANK."""
    popen: Any = subprocess.Popen
    start, own_rank = popen.__init__, os.environ.get("LOCAL_RANK")

    @wraps(start)
    def start_checked(self: object, args: Any, *rest: Any, **options: Any) -> None:
        is_rank = (options.get("env") or {}).get("LOCAL_RANK", own_rank) != own_rank
        if is_rank and type(args) in (list, tuple) and [*args[:1]] == [sys.executable]:
            at = 2 if "-u" in args[1:2] else 1
            if args[at:] and (args[at] == "-m" or not str(args[at]).startswith("-")):
                args = [*args[:at], _START, settings, *args[at:]]
        start(self, args, *rest, **options)

    popen.__init__ = start_checked
