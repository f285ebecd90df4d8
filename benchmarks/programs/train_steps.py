"""Runs under debugpy with the sidecar loaded, and times one step in each way of recording."""

import json
import sys
import time
import warnings
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

recorder = sys.modules["_torchloupe.recording.recorder"]


def patches_at(level):
    recorder.choose_level(level)
    return [(owner, name, vars(owner)[name]) for owner, name, _ in recorder._PATCHES]


STOCK, RECORDING = patches_at("off"), patches_at("modules")


def switch(way):
    """Turning recording off would also empty the record, and a long run has a full one."""
    recorder.choose_level("ops" if way == "ops" else "modules")
    for owner, name, function in RECORDING if way in ("modules", "ops") else STOCK:
        setattr(owner, name, function)


def timed(step, count):
    start = time.process_time()
    for _ in range(count):
        step()
    return (time.process_time() - start) / count


def measure(step, *, rounds, counts, fill):
    """Seconds for "off", and for each other way its median ratio to the "off" on either side."""

    def turn(way):
        switch(way)
        with torch.autograd.detect_anomaly() if way == "anomaly" else nullcontext():
            return timed(step, counts.get(way, counts["off"]))

    switch("modules")
    timed(step, fill)
    plain, ratios = [turn("off")], {way: [] for way in rounds}
    for number in range(max(rounds.values())):
        for way in [way for way, count in rounds.items() if number < count]:
            taken = turn(way)
            plain.append(turn("off"))
            ratios[way].append(2 * taken / (plain[-2] + plain[-1]))
    return {"off": median(plain), **{way: median(values) for way, values in ratios.items()}}


def stepper(model, inputs, loss):
    def step():
        model.zero_grad()
        loss(model(inputs)).backward()

    return step


def main():
    warnings.simplefilter("ignore")
    tiny = nn.Sequential(*(layer for _ in range(20) for layer in (nn.Linear(32, 32), nn.ReLU())))
    # distilgpt2's architecture. Its weights would need a download, and do not change the work.
    gpt = GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False)).train()
    batch, tokens = torch.randn(8, 32), torch.randint(50_000, (2, 64))

    def next_token_loss(output):
        return nn.functional.cross_entropy(
            output.logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()
        )

    small, large = stepper(tiny, batch, torch.sum), stepper(gpt, tokens, next_token_loss)
    results = {
        "tiny": measure(
            small,
            rounds={"modules": 61, "ops": 9, "anomaly": 9},
            counts={"off": 25, "ops": 10, "anomaly": 5},
            fill=250,
        ),
        "distilgpt2": measure(
            large, rounds={"modules": 15, "ops": 5, "anomaly": 3}, counts={"off": 1}, fill=1
        ),
    }
    if find_spec("torchlens"):  # Last, because it patches torch for good.
        import torchlens

        for name, model, inputs in (("tiny", tiny, batch), ("distilgpt2", gpt, tokens)):
            # It runs the model once more, beside the program's own step.
            extra = min(timed(lambda m=model, x=inputs: torchlens.trace(m, x), 1) for _ in range(2))
            results[name]["torchlens"] = 1 + extra / results[name]["off"]
    Path(sys.argv[1]).write_text(json.dumps(results))


main()
print("measured")  # stop
