"""Replies count a cell's lines as the editor does."""

import linecache

import pytest

from torchloupe import wording
from torchloupe.protocol import SidecarError
from torchloupe.sidecar.channel import cell_places
from torchloupe.sidecar.channel.request import Request
from torchloupe.sidecar.stop_state import StopState

CELL = "/tmp/ipykernel_1/2.py"


@pytest.fixture
def set_cells(monkeypatch):
    monkeypatch.setattr(wording, "shown_cells", {})
    return lambda *cells: cell_places.set_cells(
        Request(1, "cells", {"cells": list(cells)}, StopState(), "rows")
    )


def test_places_in_a_cell_move_and_others_stay(set_cells):
    set_cells({"file": CELL, "shownAs": "/app/net.py", "above": 10})
    other = {"file": "/app/data.py", "line": 2, "span": None}
    reply = {"related": [{"file": CELL, "line": 2, "span": [2, 4, 3, 9]}, other]}
    moved = {"file": "/app/net.py", "line": 12, "span": [12, 4, 13, 9]}
    assert cell_places.as_shown(reply) == {"related": [moved, other]}
    assert reply["related"][0]["line"] == 2
    assert wording.place(CELL, 2) == "net.py:12"


@pytest.mark.parametrize(("compiled", "line"), [(["x\n"], 1), (["\n", " \n", "x\n"], 3)])
def test_blank_lines_count_once_whether_or_not_the_kernel_kept_them(
    set_cells, monkeypatch, compiled, line
):
    monkeypatch.setitem(linecache.cache, CELL, (0, None, compiled, CELL))
    set_cells({"file": CELL, "shownAs": CELL, "above": 2})
    assert wording.place(CELL, line) == "cell:3"


def test_a_malformed_cell_is_refused(set_cells):
    with pytest.raises(SidecarError, match="A cell needs"):
        set_cells({"file": CELL, "shownAs": CELL, "above": "2"})
