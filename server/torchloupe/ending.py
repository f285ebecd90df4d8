"""Ending the program at once, for `--exit` and `--steps`."""

import os
import sys
from contextlib import suppress


def end_now(status: int) -> None:
    """Runs none of the program's handlers, which might save over a good checkpoint."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)
