"""Standard output: its width, its colours and the characters that it takes."""

import os
import re
import shutil
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from .. import terminal

_UNLIMITED = 10_000  # A pipe's width, so that `grep` finds a whole sentence.
_NARROWEST = 40
_LEAST_ROOM = 24
# A shape, a call's arguments or an arrow's note, in which a line should not break.
_PHRASE = re.compile(r"\[[^][]{,24}\]|\([^()]{,20}\)|← \S+ from here|line \d+")
_GLUE = "\ufdd0"  # Stands for a space. Unicode reserves it for such uses.


class Screen:
    def __init__(self) -> None:
        self.width = max(_NARROWEST, shutil.get_terminal_size((_UNLIMITED, 0)).columns)
        colours = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self._console = Console(force_terminal=colours, force_jupyter=False)
        self._colours = colours and not self._console.legacy_windows

    def wrapped(self, start: Text, text: Text) -> Iterator[str]:
        """`text` hangs beside `start`, or below it where that leaves too little room."""
        if text and self.width - start.cell_len < min(text.cell_len, _LEAST_ROOM):
            margin = " " * (len(start) - len(start.plain.lstrip()))
            yield from self.wrapped(Text(margin[: self.width // 4]), start[len(margin) :])
            start = Text(margin[: self.width // 4] + "  ")
        text = text.copy()
        text.plain = _PHRASE.sub(lambda match: match[0].replace(" ", _GLUE), text.plain)
        for line in text.wrap(self._console, max(self.width - start.cell_len, _LEAST_ROOM)):
            yield self.line(Text.assemble(start, line)).replace(_GLUE, " ")
            start = Text(" " * start.cell_len)

    def line(self, text: Text) -> str:
        text.rstrip()
        if not self._colours:
            return text.plain
        with self._console.capture() as captured:
            self._console.print(text, end="", soft_wrap=True)
        return captured.get()


def clean(text: str) -> str:
    """As it will be printed, so that it can be measured."""
    return terminal.encodable(terminal.printable(text))


def write(text: str) -> None:
    try:
        print(terminal.encodable(text), flush=True)
    except BrokenPipeError:  # As in `| head`; the program runs on.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
