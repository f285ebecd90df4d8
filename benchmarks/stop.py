"""What the user waits for at a stop in GPT-2, in wall time at the client, against debugpy's own."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from tests.harness.debuggee import Debuggee

from .measuring import MISSING_PEER, duration, medians, ratio, seconds, table, target

PROGRAM = Path(__file__).parent / "programs" / "gpt2_stops.py"
STOPS = 7
WORK = {
    "module": ("Expand the model", "debugpy's `variables`", 0.2),
    "tensor": ("Expand a tensor", "debugpy's `variables`", 0.2),
    "panel": ("From the stop to a filled panel", "debugpy's `scopes` and `variables`", 1),
    "norms": ("The same, until the gradient norms are in", "the same", None),
    "lineage": ("Lineage of the loss", "torchviz and its layout", 0.1),
}

Rows = list[dict[str, Any]]


def run() -> str:
    with TemporaryDirectory() as directory:
        # Without Torchloupe's providers, so that `variables` is stock debugpy's.
        program = Debuggee(PROGRAM, Path(directory), settings={"variables": False})
        try:
            program.wait()
            first = _wall(lambda: _fill_panel(program))
            rounds = [_one_stop(program) for _ in range(STOPS)]
            times = medians(rounds)
            if find_spec("torchviz") and shutil.which("dot"):
                times["peer lineage"] = _torchviz(program)
        finally:
            program.close()
    rows = []
    for key, (label, other, most) in WORK.items():
        ours, theirs = times[key], times.get(f"peer {key}")
        if theirs is None:
            rows.append([label, duration(ours), f"{other}: {MISSING_PEER}", "", ""])
        else:
            verdict = ratio(ours / theirs), target(ours / theirs, most) if most else ""
            rows.append([label, duration(ours), f"{other}: {duration(theirs)}", *verdict])
    rows.append(["A session's first panel, which loads the views", duration(first), "", "", ""])
    return table("At a stop", ["Work", "Torchloupe", "Peer", "Ratio", "Target"], rows)


def _wall(work: Callable[[], object]) -> float:
    return seconds(work, time.perf_counter)


def _one_stop(program: Debuggee) -> dict[str, float]:
    ask, request, times = program.channel.ask, program.dap.request, {}
    program.step()
    rows: Rows = []
    times["panel"] = _wall(lambda: rows.extend(_fill_panel(program)))
    slow = [row["handle"] for row in rows if row["pending"]]
    times["norms"] = times["panel"] + _wall(lambda: [ask("refine", handle=h) for h in slow])
    variables: Rows = []

    def stock_panel() -> None:
        scope = request("scopes", frameId=program.frame)["scopes"][0]
        variables.extend(
            request("variables", variablesReference=scope["variablesReference"])["variables"]
        )

    times["peer panel"] = times["peer norms"] = _wall(stock_panel)
    for key, name in (("module", "model"), ("tensor", "logits")):
        handle = next(row["handle"] for row in rows if row["label"] == name)
        reference = next(each["variablesReference"] for each in variables if each["name"] == name)
        times[key] = _wall(lambda h=handle: ask("children", handle=h))
        times[f"peer {key}"] = _wall(lambda r=reference: request("variables", variablesReference=r))
    program.step()  # Nothing is cached at a new stop, and its graph has never been walked.
    query = {"frame": program.frame, "query": "lineage", "target": "loss"}
    times["lineage"] = _wall(lambda: _fill(program, ask("query", **query)["rows"]))
    return times


def _fill_panel(program: Debuggee) -> Rows:
    """Findings are left out: the editor asks for them once the rest is shown."""
    rows = program.channel.ask("panel", frame=program.frame)["rows"]
    return _fill(program, [row for row in rows if row["label"] != "Findings"])


def _fill(program: Debuggee, rows: Rows) -> Rows:
    """Every row that the editor would show, with its statistics. A module's row is left pending:
    its gradient norm reads every gradient in the model."""
    shown = []
    for row in rows:
        if row["pending"] and row["kind"] != "module":
            row = program.channel.ask("refine", handle=row["handle"])
        shown.append(row)
        if row["open"] and row["expandable"]:
            shown += _fill(program, program.channel.ask("children", handle=row["handle"]))
    return shown


def _torchviz(program: Debuggee) -> float:
    program.evaluate(
        "import json, time, torchviz\n"
        "start = time.perf_counter()\n"
        "source = torchviz.make_dot(loss, dict(model.named_parameters())).source\n"
        "drawn = json.dumps([time.perf_counter() - start, source])"
    )
    arguments = {"expression": "drawn", "frameId": program.frame, "format": {"rawString": True}}
    taken, source = json.loads(program.dap.request("evaluate", **arguments)["result"])
    layout = {"input": source.encode(), "capture_output": True, "check": True}
    layouts = (_wall(lambda: subprocess.run(["dot", "-Tsvg"], **layout)) for _ in range(5))
    return taken + median(layouts)
