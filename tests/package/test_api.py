"""The Python API: in a script, in pdb and in the Debug Console."""

import io
import json
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import torchloupe
from harness.cli import write_program
from harness.debuggee import PATIENCE
from harness.rows import ask, of_kind


def test_answers_are_those_of_the_command_line(recording):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    model[0].register_forward_hook(lambda *_: None)
    y = model(torch.ones(1, 2))
    logged = [id(model[0].weight)]
    asked = [("show", "y"), ("hooks", "model"), ("lineage", "y"), ("calls", "model[0]")]
    for query, target in [*asked, ("whois", "logged")]:
        answer = getattr(torchloupe, query)(eval(target))
        assert answer.to_dict() == {"query": query, "target": target, "rows": ask(query, target)}
    assert y is not logged


def test_queries_about_the_whole_process(recording):
    model = nn.Sequential(nn.Linear(300, 300), nn.Linear(300, 1))
    model[1].register_forward_hook(lambda *_: None)
    optimizer = torch.optim.SGD(model[1].parameters(), lr=0.1)
    model(torch.ones(300)).backward()
    optimizer.step()
    assert "on model[1]" in str(torchloupe.hooks())
    found = of_kind(torchloupe.findings().to_dict()["rows"], "finding")
    assert any("model[0].weight" in row["data"]["names"] for row in found)
    assert torchloupe.findings().to_dict()["rows"]  # Still the function, not the subpackage.
    assert "model" in str(torchloupe.memory())


def test_names_come_from_the_callers_frames():
    def helper(given):
        return torchloupe.whois(id(given))

    model = nn.Sequential(nn.Linear(2, 2))
    (row,) = helper(model[0].bias).to_dict()["rows"]
    assert row["data"]["names"] == ["given", "model[0].bias"]
    assert str(torchloupe.show(torch.ones(2))).startswith("the given Tensor  f32[2]  all 1")


def test_an_answer_keeps_nothing_alive():
    x = torch.ones(2, requires_grad=True) * 2
    alive = weakref.ref(x)
    answers = [torchloupe.show(x), torchloupe.lineage(x), torchloupe.whois(id(x))]
    del x
    assert alive() is None
    assert all(map(str, answers))


def test_the_callers_modes_do_not_see_a_query():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **kwargs or {})

    seen, x = [], torch.tensor([1.0, 3.0])
    with Watch():
        (row,) = torchloupe.show(x).to_dict()["rows"]
    assert row["data"]["mean"] == 2 and not seen


def test_answers_are_strict_json():
    layer = nn.Linear(1, 1)
    layer.weight.grad = torch.full((1, 1), float("nan"))
    huge = torch.tensor([-1.7e308, 1.7e308], dtype=torch.float64)
    for answer in (torchloupe.show(layer), torchloupe.show(huge)):
        assert json.loads(json.dumps(answer.to_dict(), allow_nan=False)) == answer.to_dict()


def test_wrong_arguments_say_what_is_wanted():
    for query in (torchloupe.hooks, torchloupe.lineage, torchloupe.calls, torchloupe.whois):
        (row,) = query(2.5).to_dict()["rows"]
        assert row["kind"] == "error" and "float" in row["data"]["reason"]
    with pytest.raises(ValueError, match="off, modules, values, ops"):
        torchloupe.record("all")


PROGRAM = """
import torch

def main():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    step(model[0], torch.ones(2))

def step(layer, x):
    scale = 1
    y = layer(x)
    {stop}
    print("scale is", scale)

main()
"""


def test_in_pdb(tmp_path):
    program = write_program(tmp_path, PROGRAM.format(stop="breakpoint()"))
    typed = [
        "import torchloupe",
        "scale = 7",
        "torchloupe.show(y)",
        "torchloupe.whois(id(layer.bias))",
        "torchloupe.lineage(y)",
        "continue",
    ]
    done = subprocess.run(
        [sys.executable, "-X", "utf8", program],
        input="\n".join(typed) + "\n",
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    for expected in ("y  f32[3]", "layer.bias", "model[0].bias (in main)", "Lineage of y"):
        assert expected in done.stdout
    assert "scale is 7" in done.stdout


def test_in_the_debug_console(debug):
    program = debug(PROGRAM.format(stop="pass  # stop")).wait()
    program.evaluate("import torchloupe")
    program.evaluate("scale = 7")
    shown = program.evaluate("torchloupe.show(y)")["result"]
    assert shown.startswith("y  f32[3]") and "← layer" in shown
    assert "model[0].bias" in program.evaluate("torchloupe.whois(id(layer.bias))")["result"]
    assert "scale is 7" in program.finish()


def test_an_answer_prints_on_a_pipe_that_is_not_unicode(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(torchloupe.show(torch.ones(1, requires_grad=True) * torch.arange(3)), flush=True)
    assert b"mean 1 std 1  <- mul" in sys.stdout.buffer.getvalue()
