"""`torchloupe record`, `diff` and `run --against`, as a user runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli import run_cli, write_program
from harness.rows import of_kind
from torchloupe.cli.main import main

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "released" / "run_1.loupe"
SOURCE = """
    import os, sys, torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        def forward(self, x):
            hidden = self.linear(x)
            return hidden if "no residual" in sys.argv and step else x + hidden

    torch.manual_seed(0)
    model = nn.Sequential(Block(), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1000):
        optimizer.zero_grad()
        model(torch.randn(3, 4)).sum().backward()
        if step == 2 and "killed" in sys.argv:
            os.kill(os.getpid(), 9)
        assert step < 1 or "fails" not in sys.argv
        optimizer.step()
    """


def test_record_twice_then_diff_and_stop_there(tmp_path):
    write_program(tmp_path, SOURCE)

    def torchloupe(*words):
        return run_cli(*words, cwd=tmp_path)

    assert torchloupe("record", "-o", "a.loupe", "--steps", 3, "program.py").status == 0
    good = (tmp_path / "a.loupe").read_bytes()
    killed = torchloupe("record", "-o", "a.loupe", "program.py", "no residual", "killed")
    assert killed.status == 137 and "earlier a.loupe was kept" in killed.err
    assert (tmp_path / "a.loupe").read_bytes() == good

    done = torchloupe("diff", "--json", "a.loupe", "a.new.loupe")
    rows = json.loads(done.out)["rows"]
    first = of_kind(rows, "difference")[0]["data"]
    assert (done.status, first["name"], first["phase"], first["step"]) == (
        1,
        "model[0]",
        "forward",
        1,
    )
    assert "it has 2 whole steps" in done.out

    options = ["--json", "--exit", "--against", "a.loupe", "--show", "hidden", "--layers", "model"]
    (stop,) = torchloupe("run", *options, "program.py", "no residual").stops
    assert stop["function"] == "forward" and stop["reason"].startswith("model[0], step 1")
    assert stop["answers"][0]["rows"][0]["data"]["shape"] == [3, 4]
    assert of_kind(stop["answers"][1]["rows"], "layer")[0]["data"]["name"] == "model[0].linear"


def test_the_step_in_which_a_run_fails_is_not_saved(tmp_path):
    write_program(tmp_path, SOURCE)
    failed = run_cli("record", "-o", "a.loupe", "program.py", "fails", cwd=tmp_path)
    assert failed.status == 1 and "wrote 1 step to" in failed.err
    assert "was cut short" in run_cli("diff", "a.loupe", "a.loupe", cwd=tmp_path).out


def test_diff_opens_version_1_without_torch():
    script = (
        "import sys; from torchloupe.cli.main import main; main(); print('torch' in sys.modules)"
    )
    words = [sys.executable, "-c", script, "diff", VERSION_1, VERSION_1]
    lines = subprocess.check_output(words, text=True).splitlines()
    assert lines == ["The runs are identical  over 3 steps", "False"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("diff absent.loupe absent.loupe", "there is no file absent.loupe"),
        ("diff ranks.loupe ranks.loupe", "such as ranks.rank0.loupe"),
        ("diff program.py program.py", "not a recorded run"),
        ("diff . .", "there is no file"),
        ("run --against program.py program.py", "not a recorded run"),
        ("record program.py", "required: -o"),
        ("record -o program.py program.py", "a new file, or a recorded run to replace"),
        ("record -o absent/a.loupe program.py", "a folder that exists"),
        ("record -o a.loupe program.py", "nothing was recorded"),
    ],
)
def test_a_wrong_call_or_file(tmp_path, monkeypatch, capsys, arguments, message):
    write_program(tmp_path, "pass")
    (tmp_path / "ranks.rank0.loupe").write_bytes(VERSION_1.read_bytes())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as raised:
        sys.exit(main(arguments.split()))
    assert raised.value.code == 2 and message in capsys.readouterr().err
    assert sorted(os.listdir()) == ["program.py", "ranks.rank0.loupe"]
