"""Explaining a crash in GPT-2's last layer, and what recording adds to building a model."""

import gc

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import torchloupe

from .measuring import duration, interleaved, medians, ratio, seconds, table, target


def run() -> str:
    torchloupe.record("modules")
    model, tokens = GPT2LMHeadModel(GPT2Config(use_cache=False)), torch.randint(50_000, (1, 16))
    forward = seconds(lambda: model(tokens))
    model.lm_head = nn.Linear(512, 10)
    try:
        model(tokens)
    except RuntimeError:
        first = seconds(_explain)
        later = interleaved({"": _explain}, rounds=5)[""]
    rows = [["One forward", duration(forward), "", ""]]
    for label, time in (("The first explanation", first), ("A later one", later)):
        limit = "≤ 500 ms" + ", missed" * (time > 0.5)
        rows.append([label, duration(time), ratio(time / forward), limit])
    times = medians([{level: _building(level) for level in ("off", "modules")} for _ in range(9)])
    cost = times["modules"] / times["off"]
    rows.append(["Building 2,000 small layers", duration(times["off"]), "", ""])
    rows.append(["The same, recorded", duration(times["modules"]), ratio(cost), target(cost, 1.5)])
    return table("Crash", ["Work", "Time", "Ratio", "Target"], rows)


def _explain() -> None:
    assert "lm_head" in str(torchloupe.explain())


def _building(level: str) -> float:
    torchloupe.record(level)
    gc.collect()  # Or a full collection would fall on one level more often than on the other.
    return seconds(_build)


def _build() -> None:
    nn.Sequential(*(layer for _ in range(1_000) for layer in (nn.Linear(32, 32), nn.ReLU())))
