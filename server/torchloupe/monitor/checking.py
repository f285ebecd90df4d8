"""The checked program's process, which has no debugger. This file imports no torch."""

import json
import os
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from .. import child_errors, import_watch
from . import children

if TYPE_CHECKING:
    from .reporter import Reporter


class _Process:
    def __init__(self, settings: str) -> None:
        self.reporter: Reporter | None = None
        self.top_level: FrameType | None = None  # The program's own frame.
        self._settings = json.loads(settings)
        import_watch.when_torch_is_imported(self._start)
        children.follow(settings)

    def _start(self, late: bool) -> None:
        """This runs inside the program's `import torch`, so it never raises."""
        try:
            import_watch.require_supported_torch()
            from .reporter import Reporter

            self.reporter = Reporter(self._settings, late=late)
        except Exception as error:
            print(f"torchloupe: nothing is checked. {error}", file=sys.stderr)

    def watch_errors(self) -> None:
        child_errors.watch(self.crashed)

    def crashed(self) -> None:
        if self.reporter is not None and (error := sys.exc_info()[1]) is not None:
            self.reporter.at_error(error)

    def note_top_level(self, main: ModuleType, frame: FrameType, *_: Any) -> None:
        if frame.f_globals is vars(main):
            self.top_level = frame
            sys.setprofile(None)


def watch_child(settings: str) -> None:
    _Process(settings).watch_errors()


def run_program(settings: str, words: list[str]) -> None:
    """As `python` would. `words` are a script or `-m MODULE`, then its arguments."""
    process, main = _Process(settings), ModuleType("__main__")
    vars(main).update(__builtins__=sys.modules["builtins"])
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=process.watch_errors)
    try:
        run = _prepare(main, words)
        sys.setprofile(partial(process.note_top_level, main))
        run()
    except SystemExit:
        process.crashed()
        raise
    except BaseException as error:
        process.crashed()
        sys.exit(_print_uncaught(error))
    if process.reporter is not None and process.top_level is not None:
        process.reporter.at_end([process.top_level])


def _prepare(main: ModuleType, words: list[str]) -> Callable[[], object]:
    as_main = vars(runpy)["_run_module_as_main"]  # What the interpreter itself calls.
    first = [] if getattr(sys.flags, "safe_path", False) else [sys.path.pop(0)]
    sys.argv[:], file = words, os.path.abspath(words[0])
    if words[0] == "-m":
        sys.path[:0] = [os.getcwd() for _ in first]
        return partial(as_main, sys.argv.pop(1))
    if os.path.isdir(file) or file.endswith((".zip", ".pyz")):
        sys.path.insert(0, file)
        return partial(as_main, "__main__", False)
    sys.path[:0] = [os.path.dirname(os.path.realpath(file)) for _ in first]
    loader = SourceFileLoader("__main__", file)
    vars(main).update(__file__=file, __cached__=None, __loader__=loader)
    code = compile(loader.get_data(file), file, "exec", dont_inherit=True)
    return partial(exec, code, vars(main))


def _print_uncaught(error: BaseException) -> int:
    """Without the frames of this file. Returns the exit status."""
    link = error.__traceback__
    while link is not None and link.tb_frame.f_globals is globals():
        link = link.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, link
    with suppress(Exception):
        sys.excepthook(type(error), BaseException.with_traceback(error, link), link)
    return 130 if isinstance(error, KeyboardInterrupt) else 1
