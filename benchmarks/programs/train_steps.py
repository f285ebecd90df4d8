"""Runs under debugpy with the sidecar loaded, and times one step in each way of recording.

Its arguments are the file for the results, the device, the model, and the ways.
"""

import gc
import json
import sys
import time
import warnings
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from types import CodeType, FunctionType, ModuleType

import models
import torch

recorder = sys.modules["_torchloupe.recording.recorder"]
find = sys.modules["_torchloupe.recording.instrument"]._find
FUNCTIONS = list(filter(None, (find(module, name) for module, name, _ in recorder._INSTRUMENTED)))
STEPS, TURNS = 200, 20
RESULTS, DEVICE, MODEL, *WAYS = sys.argv[1:]
IS_SLOW = (MODEL, DEVICE) == ("distilgpt2", "cpu")


def codes_at(level):
    recorder.choose_level(level)
    return [function.__code__ for function in FUNCTIONS]


STOCK, RECORDING = codes_at("off"), codes_at("modules")


def switch(way):
    """The level stays as it is for an unrecorded turn, since changing it empties the record."""
    is_level = way in ("modules", "values", "ops")
    if is_level:
        recorder.choose_level(way)
    else:
        recorder.ops.pop_mode()
    for function, code in zip(FUNCTIONS, RECORDING if is_level else STOCK, strict=True):
        function.__code__ = code


def now():
    if DEVICE == "cpu":
        return time.process_time()
    getattr(torch, DEVICE).synchronize()
    return time.perf_counter()


def timed(step, count):
    start = now()
    for _ in range(count):
        step()
    return (now() - start) / count


def measure(step, way):
    """The seconds of an unrecorded step, and the median ratio to those on either side."""

    def turn(way):
        switch(way)
        with torch.autograd.detect_anomaly() if way == "anomaly" else nullcontext():
            return timed(step, 1 if IS_SLOW else 10)

    switch("off" if way == "anomaly" else way)
    # A long run has a full record, and is past the first steps, at which `ops` samples all values.
    timed(step, 8 if IS_SLOW else 250 if way == "modules" else 70)
    plain, ratios = [turn("off")], []
    for _ in range((5 if IS_SLOW else 11) * (1 if way != "modules" else 2 if IS_SLOW else 9)):
        taken = turn(way)
        plain.append(turn("off"))
        ratios.append(2 * taken / (plain[-2] + plain[-1]))
    return {"off": median(plain), way: median(ratios)}


def measure_values(step):
    """From an empty record: summaries thin out, so the mean counts."""
    switch("modules")
    timed(step, 2)
    recorder.RECORD.clear()
    taken = {"off": 0.0, "values": 0.0}
    for way in [*taken] * TURNS:
        switch(way)
        taken[way] += timed(step, 1 if IS_SLOW and way == "off" else STEPS // TURNS)
    return {"values": taken["values"] / taken["off"], "memory": size_of(recorder.RECORD)}


def size_of(record):
    seen, pending, total = set(), [record], 0
    while pending:
        each = pending.pop()
        is_shared = isinstance(each, type | ModuleType | FunctionType | CodeType)
        if id(each) not in seen and not is_shared:
            seen.add(id(each))
            total += sys.getsizeof(each) + (each.nbytes if isinstance(each, torch.Tensor) else 0)
            pending += gc.get_referents(each)
    return total


def main():
    warnings.simplefilter("ignore")
    model, inputs, loss = getattr(models, MODEL)(DEVICE)
    optimizer = None

    def step():
        (optimizer or model).zero_grad()
        loss(model(inputs)).backward()
        if optimizer is not None:
            optimizer.step()

    def adamw():
        """`foreach` is the default on a GPU. The loop that the CPU gets would hide our cost."""
        return torch.optim.AdamW(model.parameters(), lr=1e-4, foreach=not IS_SLOW)

    optimizer, results = None if MODEL == "mlp" else adamw(), {}
    for way in [each for each in WAYS if each not in ("values", "torchlens")]:
        results = measure(step, way) | results
    if "values" in WAYS:
        optimizer = optimizer or adamw()
        results |= measure_values(step)
    switch("off")
    if "torchlens" in WAYS and find_spec("torchlens"):  # Last, because it patches torch for good.
        import torchlens

        # It runs the model once more, beside the program's own step.
        extra = min(timed(lambda: torchlens.trace(model, inputs), 1) for _ in range(2))
        results["torchlens"] = 1 + extra / results["off"]
    Path(RESULTS).write_text(json.dumps(results))


main()
print("measured")  # stop
