"""For the command line: the program starts and ends as it would under plain `python`."""

import os
import re
import sys
from types import TracebackType

from ..pydevd_private import debugger

_STARTS_PROGRAM = re.compile(r"[\\/](debugpy|pydevd)[\\/]|[\\/]runpy\.py$|^<frozen runpy>$")


def correct_import_path() -> None:
    """Before it starts. debugpy neither follows a script's link, nor makes `-m` absolute."""

    def correct(script: str) -> None:
        if sys.path[:1] == [os.path.dirname(script)]:
            sys.path[0] = os.path.dirname(os.path.realpath(script))

    if sys.path[:1] == [""]:
        sys.path[0] = os.getcwd()
    debugger.before_script(correct)


def shorten_tracebacks() -> None:
    """An uncaught error loses the debugger's frames. The program's own hook still prints it."""
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, link: TracebackType | None) -> None:
        while link is not None and _STARTS_PROGRAM.search(link.tb_frame.f_code.co_filename):
            link = link.tb_next
        earlier(kind, BaseException.with_traceback(error, link), link)

    if getattr(earlier, "__code__", None) is not hook.__code__:
        sys.excepthook = hook
        if sys.__excepthook__ is earlier:  # Libraries compare them, to see if there is a hook.
            sys.__excepthook__ = hook
