"""Comparing two recorded runs, a step at a time."""

from collections.abc import Callable, Iterator
from itertools import islice

from ... import wording
from ...recording.runs.step_record import StepRecord
from ...terminal import JsonRow
from . import difference_report
from .difference_report import row
from .first_difference import RunComparison
from .run_file import BadRunFile, RunReader


def compare(paths: tuple[str, str], on_step: Callable[[int], None]) -> tuple[bool, list[JsonRow]]:
    """Whether they agree, and the rows."""
    comparison, readers, left_out = _compare(paths, (0, 0), on_step)
    notes = []
    cause = comparison.cause
    if cause is not None and comparison.steps == 1 and (skips := _resumed(paths)):
        comparison, readers, left_out = _compare(paths, skips, on_step)
        later, earlier = paths[:: -1 if skips[0] else 1]
        detail = f"it starts with the weights that {earlier} had at step {max(skips)}"
        notes.append(row("note", f"{later} is compared from there", detail))
    else:
        skips = 0, 0
        notes += _same_batch(comparison, paths)
    counts = [reader.count - skip for reader, skip in zip(readers, skips, strict=True)]
    for reader, count in zip(readers, counts, strict=True):
        if count > min(counts):
            extra = wording.counted(count - min(counts), "more step")
            notes.append(row("note", f"{reader.path} has {extra}", "not compared"))
        if not reader.has_ended:
            detail = f"it has {wording.counted(reader.count, 'whole step')}"
            notes.append(row("note", f"The run of {reader.path} was cut short", detail))
    if left_out:
        notes.append(
            row("note", "Not compared", f"{left_out:,} calls for which a step had no room")
        )
    if comparison.first is not None:
        own, other = (reader.about for reader in readers)
        differing = [key for key in own if other.get(key, own[key]) != own[key]]
        notes += [row("note", key, f"{own[key]} against {other[key]}") for key in differing]
    rows = difference_report.rows(comparison, paths, has_steps=True)
    return difference_report.agree(comparison), rows + notes


def _compare(
    paths: tuple[str, str], skips: tuple[int, int], on_step: Callable[[int], None]
) -> tuple[RunComparison, list[RunReader], int]:
    readers = [RunReader(path) for path in paths]
    comparison, left_out = RunComparison(readers[0].layers, readers[1].layers), 0
    runs = [islice(each.steps(), skip, None) for each, skip in zip(readers, skips, strict=True)]
    for first, second in zip(*runs, strict=False):
        on_step(first.number)
        comparison.add_step(first, second)
        left_out += max(first.left_out, second.left_out)
        if comparison.is_over:
            break
    for reader, rest in zip(readers, runs, strict=True):
        for step in rest:  # So that damage is found, and the steps are counted.
            on_step(step.number)
        if not reader.count:
            raise BadRunFile(f"{reader.path} has no whole step; record the run for longer")
    return comparison, readers, left_out


def _resumed(paths: tuple[str, str]) -> tuple[int, int] | None:
    """How many steps of each to skip, if one run began at a checkpoint of the other's."""
    for later in (1, 0):
        start = _weights(next(RunReader(paths[later]).steps()))
        steps = enumerate(RunReader(paths[1 - later]).steps())
        if skip := next((at for at, step in steps if start and _weights(step) == start), 0):
            return (skip, 0) if later else (0, skip)
    return None


def _weights(step: StepRecord) -> set[bytes]:
    """Those that the step went on to update."""
    trained = {(each.layer, each.key) for each in step.entries if each.kind == "update"}
    pairs = zip(step.entries, step.numbers, strict=True)
    return {n[:-4] for e, n in pairs if e.kind == "weights" and (e.layer, e.key) in trained}


def _same_batch(comparison: RunComparison, paths: tuple[str, str]) -> Iterator[JsonRow]:
    cause = comparison.cause
    if cause is not None and cause.pair.entries[1].kind == "input" and not cause.is_between_layers:
        own, place = cause.pair.steps[1], cause.pair.places[1]
        steps = (step for step in RunReader(paths[0]).steps() if own.numbers[place] in step.numbers)
        if (found := next(steps, None)) is not None:
            there = f"the batch that {paths[0]} has at step {found.number}"
            detail = f"{paths[1]} has at step {own.number} {there}"
            yield row("note", "The data comes in another order", detail)
