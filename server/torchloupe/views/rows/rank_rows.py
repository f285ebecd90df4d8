"""One expression across the ranks of a job.

Each rank gives a sample by itself and the client carries them to one rank, so no collective runs.
"""

from typing import Any

import torch
from torch import nn

from ... import wording
from ...comparison import distances, fingerprints
from ...history import run_counts
from ...inspection.names import contained
from ...inspection.names.qualified import Name
from ...inspection.nn import distributed, modules
from ...inspection.python.objects import derives_from, is_a, is_atom, literal
from ...inspection.reading import Unreadable, reason_for
from ...inspection.tensors import metadata, statistics
from ..scene import Scene
from .row import Row, counted_section, error, note
from .values import object_rows
from .values.tensor_text import statistics_text

MAX_TENSORS = 5_000
OPEN_ROWS = 3

_SUMMARIES = {
    "diverged": "DDP replicas have diverged",
    "differs": "Different",
    "unknown": "Not compared",
    "same": "The same on every rank that answered",
}

Sample = dict[str, Any]
ByRank = list[tuple[int | None, Sample | None]]  # Each rank, and what it has under one name.


def sample(scene: Scene, expression: str) -> Sample:
    try:
        value, name = scene.evaluate(expression)
        held, complete = _held(scene, value, name)
        replicas = distributed.replicas(scene.snapshot.modules)
        items = {
            path: _reading(scene, each, replicas.get(id(each)))
            for path, each in list(held.items())[:MAX_TENSORS]
        }
    except Exception as failure:
        return {"reason": reason_for(failure)}
    complete = complete and len(held) <= MAX_TENSORS
    return {"items": items, "complete": complete, "moment": _moment(scene)}


def compare(expression: str, samples: list[Any]) -> tuple[str, list[Row]]:
    title = f"{expression.strip()} across ranks"
    try:
        return title, _rows(expression.strip(), samples)
    except (AttributeError, KeyError, TypeError):
        return title, [error(expression, "the samples are not ones that this Torchloupe made")]


def _held(scene: Scene, value: Any, name: Name) -> tuple[dict[str, Any], bool]:
    if is_a(value, nn.Module):
        return {path: member.value for path, member in modules.named_tensors(value)}, True
    if is_a(value, torch.Tensor) or is_atom(value):
        return {name.expression: value}, True
    found = contained.held_tensors(value)
    paths = (path for path in found.found if is_a(path[-1].member.value, torch.Tensor))
    held = {object_rows.name_along(scene, name, p).expression: p[-1].member.value for p in paths}
    return held or {name.expression: value}, found.complete


def _reading(scene: Scene, value: Any, replicas: list[int] | None) -> Sample:
    if not is_a(value, torch.Tensor):
        text = object_rows.summary(value)
        return {"text": text, "digest": literal(value), "inexact": None}
    info, thread = metadata.describe(value), scene.snapshot.thread
    reading: Sample = {"replicas": replicas, "is_shard": derives_from(value, "DTensor")}
    try:
        figures = statistics_text(statistics.statistics(value, thread), info)
        found = fingerprints.fingerprint(value, thread)
    except Unreadable as reason:
        text = wording.spaced(info.heading, f"no values: {reason}")
        return {**reading, "text": text, "digest": None, "inexact": None}
    text = wording.spaced(info.heading, figures, f"#{found.digest[:8]}")
    reading |= {"shape": wording.shape(info.shape), "projection": found.projection}
    reading["elements"] = metadata.element_count(info.shape)
    return {**reading, "text": text, "digest": found.digest, "inexact": found.inexact}


def _moment(scene: Scene) -> str:
    """Replicas can be expected to agree only between ranks on which this is the same."""
    snapshot = scene.snapshot
    steps = _runs(snapshot.optimizers, "optimizer step")
    if steps and not snapshot.optimizer_steps and not scene.history.late:
        return f"after {steps}"
    wrappers = [m for m in snapshot.modules if derives_from(m, "DistributedDataParallel")]
    calls = _runs(wrappers, "forward call")
    return f"at {snapshot.scope.source}" + (calls and f" after {calls}")


def _runs(owners: list[Any], noun: str) -> str:
    count, exact = sum(map(run_counts.runs, owners)), all(map(run_counts.is_exact, owners))
    return f"{'' if exact else 'at least '}{wording.counted(count, noun)}" if count else ""


def _rows(expression: str, given: list[Any]) -> list[Row]:
    samples, absent = [], []
    for each in sorted(given, key=lambda each: (each["rank"] is None, each["rank"] or 0)):
        own = each.get("sample") or {"reason": each.get("reason") or "it gave no answer"}
        if "reason" in own:
            absent.append(note(_rank(each["rank"]), f"not compared: {own['reason']}"))
        else:
            samples.append((each["rank"], own))
    moments = {rank: own["moment"] for rank, own in samples}
    paths = dict.fromkeys(path for _, own in samples for path in own["items"])
    made = [
        _item_row(path, [(rank, own["items"].get(path)) for rank, own in samples], moments)
        for path in paths
    ]
    if not all(own["complete"] for _, own in samples):
        absent.append(note("Not all compared", "it holds too much; ask about a part of it"))
    if samples and not made:
        return [note(expression, "holds no parameters or buffers"), *absent]
    if len(samples) == 1 and list(paths) != [expression]:
        return [note(expression, f"only {_rank(samples[0][0])} has answered"), *absent]
    if list(paths) == [expression]:
        made[0].open = True
        return made + absent
    return [row for verdict in _SUMMARIES for row in _group(verdict, made)] + absent


def _group(verdict: str, made: list[Row]) -> list[Row]:
    rows = [row for row in made if row.data["verdict"] == verdict]
    for row in rows[:OPEN_ROWS] if verdict == "diverged" else ():
        row.open = True
    return counted_section(
        _SUMMARIES[verdict],
        rows,
        lambda row: row,
        detail=f"{len(rows):,} of {len(made):,}",
        open=verdict in ("diverged", "differs"),
        tone="error" if verdict == "diverged" else None,
    )


def _item_row(path: str, readings: ByRank, moments: dict[int | None, str]) -> Row:
    verdict, detail = _verdict(readings, moments)
    ranks = [
        Row("value", _rank(rank), _text(own, readings[0]), data={"rank": rank})
        for rank, own in readings
    ]
    tone = {"diverged": "error", "unknown": "muted"}.get(verdict)
    return Row("value", path, detail, data={"verdict": verdict}, children=lambda: ranks, tone=tone)


def _text(own: Sample | None, first: tuple[int | None, Sample | None]) -> str:
    if own is None:
        return "absent"
    rank, other = first[0], first[1] or {}
    comparable = own.get("projection") and other.get("projection") and own["elements"] > 1
    if not comparable or own["digest"] == other["digest"] or own["shape"] != other["shape"]:
        return str(own["text"])
    size = distances.in_words(other["projection"], own["projection"], own["elements"])
    return f"{own['text']}  differs from {_rank(rank)} {size}".rstrip()


def _verdict(readings: ByRank, moments: dict[int | None, str]) -> tuple[str, str]:
    present = [(rank, own) for rank, own in readings if own is not None]
    if len(present) < len(readings):
        missing = [_rank(rank) for rank, own in readings if own is None]
        return "differs", f"absent on {wording.listed(missing)}"
    known = [(rank, own) for rank, own in present if own["digest"] is not None]
    if len({own["digest"] for _, own in known}) > 1:
        return _difference(known, moments)
    if len(present) < 2:
        return "unknown", f"only {_rank(present[0][0])} has answered"
    if len(known) < len(present):
        return "unknown", "its values could not be compared on every rank"
    doubt = next((own["inexact"] for _, own in known if own["inexact"]), None)
    return "same", f"the same on {len(known)} ranks" + (f" ({doubt})" if doubt else "")


def _difference(
    known: list[tuple[int | None, Sample]], moments: dict[int | None, str]
) -> tuple[str, str]:
    if any(own.get("is_shard") for _, own in known):
        return "differs", "each rank shows its own shard"
    first: dict[tuple[int, ...], tuple[int | None, Sample]] = {}  # Of each group of replicas.
    differing: dict[int | None, list[int | None]] = {}
    for rank, own in known:
        if own.get("replicas"):
            leader, expected = first.setdefault(tuple(own["replicas"]), (rank, own))
            if own["digest"] != expected["digest"]:
                differing.setdefault(leader, []).append(rank)
    for leader, others in differing.items():
        if in_step := [rank for rank in others if moments[rank] == moments[leader]]:
            ranks = wording.listed(map(_rank, in_step))
            return "diverged", f"diverged: {ranks} against {_rank(leader)}, {moments[leader]}"
    for leader, (other, *_) in differing.items():
        places = f"{_rank(leader)} is {moments[leader]} and {_rank(other)} {moments[other]}"
        return "differs", f"differs, but {places}; stop them at the same point to tell more"
    return "differs", f"{len({own['digest'] for _, own in known})} different values"


def _rank(rank: int | None) -> str:
    return "a process with no rank" if rank is None else f"rank {rank}"
