"""Places in notebook cells, as the editor shows them.

The editor numbers a cell's lines from its top, or from that of the script that holds it as a `# %%`
section. A kernel may have dropped the blank lines that it starts with.
"""

import linecache
from typing import Any

from ... import wording
from ...protocol import SidecarError
from .request import Request


def set_cells(request: Request) -> None:
    cells = {}
    for cell in request.need("cells", list):
        match cell:
            case {"file": str(file), "shownAs": str(shown_as), "above": int(above)}:
                cells[file] = shown_as, above - _blank_lines_kept(file)
            case _:
                raise SidecarError("A cell needs a file, a shownAs and an above.")
    wording.shown_cells = cells


def _blank_lines_kept(file: str) -> int:
    """ipykernel keeps them only while a debugger is attached. IPython caches what it compiled."""
    match linecache.cache.get(file):
        case (_, _, list(lines), _):
            return next((index for index, line in enumerate(lines) if line.strip()), 0)
    return 0


def lines_above(file: str) -> int:
    """How many lines of its document come before this cell. 0 for any other file."""
    return wording.shown_cells.get(file, (file, 0))[1]


def as_shown(result: Any) -> Any:
    """A method's result, with each place in a cell moved. A place is a map that has a `file`."""
    if not wording.shown_cells:
        return result
    if isinstance(result, list | tuple):
        return [as_shown(each) for each in result]
    if not isinstance(result, dict):
        return result
    moved = {key: as_shown(value) for key, value in result.items()}
    file = moved.get("file")
    if type(file) is str and file in wording.shown_cells:
        moved["file"], shift = wording.shown_cells[file]
        moved.update({key: moved[key] + shift for key in ("line", "firstLine") if key in moved})
        if span := moved.get("span"):
            moved["span"] = [span[0] + shift, span[1], span[2] + shift, span[3]]
    return moved
