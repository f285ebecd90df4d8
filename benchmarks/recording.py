"""The cost of recording under debugpy, against debugpy alone.

A step of the MLP is forward and backward. The others, and all at `values`, end with AdamW's step.
"""

import json
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness import debuggee

from .measuring import MISSING_PEER, duration, megabytes, ratio, table, target

PROGRAM = Path(__file__).parent / "programs" / "train_steps.py"
WAYS = {
    "modules": "`modules`",
    "values": "`values`, first 200 training steps",
    "ops": "`ops`",
    "anomaly": "`detect_anomaly`",
    "torchlens": "torchlens",
}
MODELS = {"distilgpt2": "distilgpt2", "transformer": "Tiny transformer", "mlp": "Tiny MLP"}
TARGETS = {
    "modules": {"distilgpt2": 1.03, "transformer": 1.1, "mlp": 1.25},
    "values": {"distilgpt2": 1.05, "mlp": 2.5},
    "ops": {"distilgpt2": 1.3, "mlp": 5},
}
MOST_MEMORY = 50e6


def run(device: str = "cpu") -> str:
    measured = {
        model: measure(model, WAYS, device)
        for model in MODELS
        if model != "distilgpt2" or find_spec("transformers")
    }

    def cell(model: str, way: str) -> str:
        value, most = measured[model].get(way), TARGETS.get(way, {}).get(model)
        if value is None:
            return MISSING_PEER
        return ratio(value) + (f" ({target(value, most)})" if most else "")

    def memory(model: str) -> str:
        size = measured[model]["memory"]
        return f"{megabytes(size)} (≤ {megabytes(MOST_MEMORY)}{', missed' * (size > MOST_MEMORY)})"

    rows = [["debugpy alone", *(duration(each["off"]) for each in measured.values())]]
    rows += [[label, *(cell(model, way) for model in measured)] for way, label in WAYS.items()]
    rows.append(["The record at `values`, after those steps", *map(memory, measured)])
    return table(f"Recording on {device}", ["Way", *map(MODELS.__getitem__, measured)], rows)


def measure(model: str, ways: Iterable[str], device: str = "cpu") -> dict[str, float]:
    debuggee.PATIENCE = 3600  # All the steps come before the only stop.
    with TemporaryDirectory() as directory:
        results = Path(directory, "results.json")
        arguments = [str(results), device, model, *ways]
        program = debuggee.Debuggee(PROGRAM, Path(directory), arguments=arguments, fresh=True)
        try:
            program.wait().finish()
        finally:
            program.close()
        measured: dict[str, float] = json.loads(results.read_text())
    return measured
