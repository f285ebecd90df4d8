"""Rows, in their JSON form, as plain text. The command line adds source lines and colour."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import wording

JsonRow = dict[str, Any]

# Control characters, and those that break lines or reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SIGNATURE = re.compile(r"\w*\[[\d?, ]*\]")
_WIDEST_COLUMN = 32
# For output that is not Unicode, as a pipe on Windows is not.
_IN_ASCII = {
    "─": "-",
    "·": "|",
    "…": "..",
    "←": "<-",
    "→": "->",
    "×": "x",
    "μ": "mean",
    "σ": "std",
    "⚠": "!",
    **dict(zip("▁▂▃▄▅▆▇█", "_.,-~=*#", strict=True)),
}


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def encodable(text: str) -> str:
    """As standard output can take it."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    for symbol, plain in _IN_ASCII.items():
        if not symbol.encode(encoding, "ignore"):
            text = text.replace(symbol, plain)
    return text.encode(encoding, "backslashreplace").decode(encoding)


def place(row: JsonRow) -> str:
    source = row["source"]
    return wording.place(source["file"], source["line"]) if source else ""


def heading(finding: JsonRow) -> str:
    """`error[size-mismatch]`."""
    severity, code = finding["data"]["severity"], finding["data"]["code"]
    return f"{severity}[{code}]" if code else str(severity)


def places(finding: JsonRow) -> list[dict[str, Any]]:
    """The related ones, after the finding's own line if that is not among them."""
    related, own = list(finding["data"]["related"]), finding["source"]
    if own is None or any(own.items() <= each.items() for each in related):
        return related
    return [{**own, "label": "", "span": None}, *related]


def evidence(finding: JsonRow) -> list[JsonRow]:
    """Its children, without the first, which is the fix, and without the places."""
    return [row for row in finding["children"][1:] if row["kind"] != "place"]


def columns(
    rows: list[JsonRow], clean: Callable[[str], str] = printable, widest: int = _WIDEST_COLUMN
) -> Iterator[tuple[str, str]]:
    """For each row, its label and any shape, padded to line up, and the rest of its detail."""
    cells = []
    for row in rows:
        first, _, rest = row["detail"].partition("  ")
        parts = (first, rest) if _SIGNATURE.fullmatch(first) else ("", row["detail"])
        cells.append([clean(each) for each in (row["label"], *parts)])
    labels, shapes = (
        max((len(each[at]) for each in cells if len(each[at]) <= widest), default=0)
        for at in (0, 1)
    )
    for label, shape, rest in cells:
        yield f"{label:{labels}}  " + (f"{shape:{shapes}}  " if shape else ""), rest


def _finding(row: JsonRow, indent: str) -> Iterator[str]:
    yield printable(f"{indent}{heading(row)}  {row['label']}")
    found = [(wording.place(each["file"], each["line"]), each["label"]) for each in places(row)]
    width = max((len(where) for where, _ in found), default=0)
    for where, label in found:
        yield printable(f"{indent}  {where:{width}}  {label}".rstrip())
    yield from _aligned(evidence(row), indent + "  ")
    if fix := row["data"]["fix"]:
        yield printable(f"{indent}  fix: {fix}")


def _aligned(rows: list[JsonRow], indent: str) -> Iterator[str]:
    for row, (start, rest) in zip(rows, columns(rows), strict=True):
        yield (indent + start + wording.spaced(rest, printable(place(row)))).rstrip()
        yield from _aligned(row["children"], indent + "  ")


def lines(
    rows: list[JsonRow],
    indent: str = "",
    finding: Callable[[JsonRow, str], Iterable[str]] = _finding,
) -> Iterator[str]:
    for row in rows:
        if row["kind"] == "finding":
            yield from finding(row, indent)
            continue
        mark = "! " if row["kind"] == "error" else ""
        yield indent + printable(wording.spaced(mark + row["label"], row["detail"], place(row)))
        yield from lines(row["children"], indent + "  ", finding)
