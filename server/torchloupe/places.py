"""How a place in source is written. The file may be on another machine, of another system."""

import re

_CELL = re.compile(r"[\\/]ipykernel_\d+[\\/]\d+\.py$|^<ipython-input-")


def short(file: str, line: int) -> str:
    """`train.py:48`. A notebook cell's file has a number for a name, which tells nobody much."""
    name = "cell" if _CELL.search(file) else re.split(r"[\\/]", file)[-1]
    return f"{name}:{line}"
