"""A torch that lacks one of the private names that are used costs a feature, and says so."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torchloupe

PACKAGE = Path(torchloupe.__file__).parent
PROGRAM = Path(__file__).parent / "programs" / "without_a_name.py"
_USE = re.compile(r'(?<![\w.])(?:need|private)\(\s*"([\w.]+)"')
USED = {name for file in PACKAGE.rglob("*.py") for name in _USE.findall(file.read_text("utf-8"))}
# What is left of recording without each.
LEVELS = {
    "torch._C._get_tracing_state": "off",
    "torch._C.DisableTorchFunction": "off",
    "torch.optim.Optimizer.profile_hook_step": "off",
    "torch._C._DisableAutocast": "modules",
    "torch._C._functorch.is_functorch_wrapped_tensor": "modules",
    "torch.utils._python_dispatch.TorchDispatchMode": "values",
    "torch._C._FunctionBase": "ops",
    "torch.TypedStorage": "ops",
    "torch.nn.functional.ctc_loss": "ops",
}

pytestmark = pytest.mark.skipif(os.name == "nt", reason="forks")


def levels_without(names):
    done = subprocess.run([sys.executable, PROGRAM, *names], capture_output=True, text=True)
    levels = dict(line.split() for line in done.stdout.splitlines())
    assert list(levels) == list(names), done.stderr
    return levels


def test_recording_falls_back_to_the_level_that_works():
    assert levels_without(LEVELS) == LEVELS


@pytest.mark.full
def test_each_name_in_turn():
    names = sorted(name if name.startswith("torch.") else f"torch._C.{name}" for name in USED)
    assert len(levels_without(names)) > 30
