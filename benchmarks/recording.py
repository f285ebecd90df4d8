"""The cost of recording on forward plus backward, under debugpy, against debugpy alone."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.debuggee import Debuggee

from .measuring import MISSING_PEER, duration, ratio, table, target

PROGRAM = Path(__file__).parent / "programs" / "train_steps.py"
WAYS = {
    "modules": "`modules`",
    "ops": "`ops`",
    "anomaly": "`detect_anomaly`",
    "torchlens": "torchlens",
}
TARGETS = {("distilgpt2", "modules"): 1.03, ("tiny", "modules"): 1.6, ("distilgpt2", "ops"): 1.3}


def run() -> str:
    with TemporaryDirectory() as directory:
        results = Path(directory, "results.json")
        program = Debuggee(PROGRAM, Path(directory), arguments=[str(results)])
        try:
            program.wait().finish()
        finally:
            program.close()
        measured = json.loads(results.read_text())

    def cell(model: str, way: str) -> str:
        value, most = measured[model].get(way), TARGETS.get((model, way))
        if value is None:
            return MISSING_PEER
        return ratio(value) + (f" (target {target(value, most)})" if most else "")

    models = "distilgpt2", "tiny"
    rows = [["debugpy alone", *(duration(measured[model]["off"]) for model in models)]]
    rows += [[label, *(cell(model, way) for model in models)] for way, label in WAYS.items()]
    return table("Recording", ["Way", "distilgpt2", "Tiny MLP"], rows)
