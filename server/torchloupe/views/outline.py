"""Rows unfolded into the JSON that the command line and the Python API give out."""

from collections.abc import Iterator
from typing import Any

from .rows import Row, note

MAX_DEPTH = 64
MAX_ROWS = 50_000
MAX_LIST = 2_000


def unfold(
    rows: list[Row], depth: int | None, *, first_level: bool = False
) -> list[dict[str, Any]]:
    """`depth` levels below `rows`; with None, the rows that the editor would show open, and with
    `first_level` also the children of `rows` themselves."""
    return _Outline().unfold(
        rows, depth if depth is None else min(depth, MAX_DEPTH), first_level, 0
    )


class _Outline:
    def __init__(self) -> None:
        self._room = MAX_ROWS

    def unfold(
        self, rows: list[Row], depth: int | None, forced: bool, level: int
    ) -> list[dict[str, Any]]:
        finished = [row for row in map(Row.refined, _without_pages(rows)) if row.kind != "nothing"]
        self._room -= len(finished)
        result = []
        for row in finished:
            wanted = (forced or row.open) and level < MAX_DEPTH if depth is None else depth > 0
            children = []
            if wanted and row.children is not None:
                full = [
                    note(
                        "Not expanded", f"an answer has at most {MAX_ROWS:,} rows; lower the depth"
                    )
                ]
                if self._room > 0:
                    below = None if depth is None else depth - 1
                    children = self.unfold(row.expand(), below, False, level + 1)
                else:
                    children = [{**each.public_fields(), "children": []} for each in full]
            result.append({**row.public_fields(), "children": children})
        return result


def _without_pages(rows: list[Row]) -> Iterator[Row]:
    pending, shown = rows[::-1], 0
    while pending:
        row = pending.pop()
        if row.kind != "page":
            shown += 1
            yield row
        elif shown < MAX_LIST:
            pending += row.expand()[::-1]
        else:
            rest = row.data["count"] + sum(
                each.data["count"] for each in pending if each.kind == "page"
            )
            pending = [each for each in pending if each.kind != "page"]
            yield note(
                f"{rest:,} more",
                f"a list prints its first {MAX_LIST:,} rows; ask for an item or a slice",
            )
