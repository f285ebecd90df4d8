"""What the user waits for at a stop in GPT-2, in wall time at the client, against debugpy's own."""

import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.harness.debuggee import Debuggee

from .measuring import MISSING_PEER, duration, medians, ratio, seconds, table, target

PROGRAM = Path(__file__).parent / "programs" / "gpt2_stops.py"
SHORT_PROGRAM = """
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(4)).sum().backward()
optimizer.step()
print("started")  # stop
"""
STOPS = 7
STOCK = "debugpy's `scopes` and `variables`"
WORK = {
    "module": ("Expand the model", "debugpy's `variables`", 0.2),
    "tensor": ("Expand a tensor", "debugpy's `variables`", 0.2),
    "rows": ("From the stop to the panel's rows", STOCK, 1),
    "panel": ("To the whole panel, with findings and gradient norms", STOCK, None),
    "first": ("A session's first rows", STOCK, 4),
    "first panel": ("Its first whole panel", STOCK, None),
    "findings": ("From the stop to its findings", "a training step", 0.25),
    "lineage": ("Lineage of the loss", "torchviz, without a layout", None),
    "start": ("From launch until torch is imported and a step is done", "debugpy alone", None),
}

Rows = list[dict[str, Any]]


def run() -> str:
    with TemporaryDirectory() as directory:
        # Without Torchloupe's providers, so that `variables` is stock debugpy's.
        program = Debuggee(PROGRAM, Path(directory), settings={"variables": False}, fresh=True)
        try:
            program.wait()
            first = _panel(program)[1]
            times = medians([_one_stop(program) for _ in range(STOPS)])
            times |= {"first": first["rows"], "first panel": first["panel"]}
            for key in ("panel", "first", "first panel"):
                times[f"peer {key}"] = times["peer rows"]
            times["peer findings"] = float(program.evaluate("min(step_times)")["result"])
            if find_spec("torchviz"):
                times["peer lineage"] = _torchviz(program)
        finally:
            program.close()
        times |= medians([_start(Path(directory)) for _ in range(5)])
    rows = []
    for key, (label, other, most) in WORK.items():
        ours, theirs = times[key], times.get(f"peer {key}")
        if theirs is None:
            rows.append([label, duration(ours), f"{other}: {MISSING_PEER}", "", ""])
        else:
            verdict = ratio(ours / theirs), target(ours / theirs, most) if most else ""
            rows.append([label, duration(ours), f"{other}: {duration(theirs)}", *verdict])
    return table("At a stop", ["Work", "Torchloupe", "Peer", "Ratio", "Target"], rows)


def _start(directory: Path) -> dict[str, float]:
    times = {}
    for key, sidecar in (("peer start", False), ("start", True)):
        start = time.perf_counter()
        program = Debuggee(SHORT_PROGRAM, directory, sidecar=sidecar, fresh=True)
        try:
            program.wait()
            times[key] = time.perf_counter() - start
        finally:
            program.close()
    return times


def _wall(work: Callable[[], object]) -> float:
    return seconds(work, time.perf_counter)


def _one_stop(program: Debuggee) -> dict[str, float]:
    ask, request = program.channel.ask, program.dap.request
    program.step()
    rows, times = _panel(program)
    variables: Rows = []

    def stock_panel() -> None:
        scope = request("scopes", frameId=program.frame)["scopes"][0]
        variables.extend(
            request("variables", variablesReference=scope["variablesReference"])["variables"]
        )

    times["peer rows"] = _wall(stock_panel)
    for key, name in (("module", "model"), ("tensor", "logits")):
        handle = next(row["handle"] for row in rows if row["label"] == name)
        reference = next(each["variablesReference"] for each in variables if each["name"] == name)
        times[key] = _wall(lambda h=handle: ask("children", handle=h))
        times[f"peer {key}"] = _wall(lambda r=reference: request("variables", variablesReference=r))
    program.step()  # Nothing is cached at a new stop, and its graph has never been walked.
    query = {"frame": program.frame, "query": "lineage", "target": "loss"}
    times["lineage"] = _wall(lambda: _fill(program, ask("query", **query)["rows"]))
    return times


def _panel(program: Debuggee) -> tuple[Rows, dict[str, float]]:
    """In the editor's order: the rows, then the findings, then the gradient norms."""
    start, times = time.perf_counter(), {}
    top = program.channel.ask("panel", frame=program.frame)["rows"]
    rows = _fill(program, [row for row in top if row["label"] != "Findings"])
    times["rows"] = time.perf_counter() - start
    _fill(program, [row for row in top if row["label"] == "Findings"])
    times["findings"] = time.perf_counter() - start
    for row in rows:
        if row["pending"]:
            program.channel.ask("refine", handle=row["handle"])
    return rows, {**times, "panel": time.perf_counter() - start}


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
    draw = "torchviz.make_dot(loss, dict(model.named_parameters())).source"
    program.evaluate("import timeit, torchviz")
    taken = program.evaluate(f"min(timeit.repeat({draw!r}, number=1, globals=locals()))")
    return float(taken["result"])
