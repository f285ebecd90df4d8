"""The debugger's own Variables, Watch, hover and console, through real debugpy."""

from pathlib import Path

import pytest

from harness.debuggee import Debuggee
from harness.looking import crawl
from inspection.programs.kinds import KINDS

PROGRAMS = Path(__file__).parents[1] / "inspection" / "programs"

PROGRAM = """
import collections, dataclasses, functools, torch
from torch import nn

@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    step: int

class Boasting:
    def __init__(self, held):
        self.held = held
    def __repr__(self):
        return f"mine: {self.held}"

def main():
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16))
    model = nn.Sequential(layer, nn.ReLU())
    out = model(torch.ones(2, 16))
    vector = layer.parametrizations.weight[0]._u
    before = vector.tolist()
    small, faulty = torch.tensor([1.0, 2.5]), torch.arange(20.0).log().sqrt()
    large = torch.zeros(300, 300)
    freed = nn.Parameter(torch.ones(64))
    storage = freed.untyped_storage()
    storage.resize_(0)
    listed, keyed = [small, (freed,)], collections.defaultdict(dict, {freed: 1})
    batch, pair = Batch(freed, 3), collections.namedtuple("Pair", "a b")(freed, small)
    method, bound = freed.register_hook, functools.partial(print, freed)
    safe, unsafe = Boasting(small), Boasting([freed])
    count, optimizer = 3, torch.optim.SGD([small], lr=0.5)
    print("same" if vector.tolist() == before else "changed")  # stop
    print("same" if vector.tolist() == before else "changed", model[1].inplace)

main()
"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    debuggee = Debuggee(PROGRAM, tmp_path_factory.mktemp("pane"))
    try:
        debuggee.wait()
        debuggee.lines = crawl(debuggee, debuggee.frame, 5)
        yield debuggee
    finally:
        debuggee.close()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("small", "f32[2]  [1, 2.5]"),
        ("faulty", "f32[20]  ⚠ 1 NaN  0…1.72  μ 1.38 σ 0.411"),
        ("large", "f32[300, 300]  [{0}, {0}, …, {0}, {0}]".format("[0, 0, 0, …, 0, 0, 0]")),
        ("freed", "f32[64]  no values: its storage was freed or shrunk, as FSDP does between uses"),
        ("storage", "UntypedStorage of 0 bytes on cpu"),
        ("model", "Sequential  272 params  train"),
        ("layer/weight", "not read: its parametrizations recompute it on each access"),
        ("out/shape", "[2, 16]"),
        ("out/grad_fn", "ReluBackward0  → f32[2, 16]"),
        ("out/grad_fn/next_functions[0][0]", "AddmmBackward0  → f32[2, 16]"),
        ("out/raw attributes/ndim", "2"),
        ("listed", "[f32[2] [1, 2.5], (f32[64],)]"),
        ("keyed", "defaultdict(f32[64]: 1)"),
        ("keyed/f32[64]", "1"),
        ("batch", "Batch(x=f32[64], step=3)"),
        ("pair", "Pair(a=f32[64], b=f32[2] [1, 2.5])"),
        ("safe", "mine: tensor([1.0000, 2.5000])"),
        ("unsafe", "Boasting(held=[f32[64]])"),
        ("count", "3"),
        ("optimizer", "SGD  1 tensor  lr 0.5"),
    ],
)
def test_line(stopped, path, text):
    assert stopped.lines[tuple(path.split("/"))]["value"] == text


def test_shape_comes_first_and_raw_attributes_last(stopped):
    names = [path[1] for path in stopped.lines if len(path) == 2 and path[0] == "out"]
    assert names[:4] == ["shape", "dtype", "device", "values"]
    assert names[-1] == "raw attributes"


def test_children_can_be_watched(stopped):
    for path in [("model", "1"), ("layer", "bias"), ("out", "grad_fn", "next_functions[0][0]")]:
        line = stopped.lines[path]
        assert stopped.evaluate(line["evaluateName"], "watch")["result"] == line["value"]


def test_the_console_keeps_torchs_text_where_that_is_safe(stopped):
    assert stopped.evaluate("small")["result"] == "tensor([1.0000, 2.5000])"
    assert stopped.evaluate("[small]", "clipboard")["result"] == "[tensor([1.0000, 2.5000])]"
    assert stopped.evaluate("small", "hover")["result"] == "f32[2]  [1, 2.5]"
    assert "freed" in stopped.evaluate("freed")["result"]
    assert stopped.evaluate("method")["result"] == "<bound method Tensor.register_hook of f32[64]>"
    assert stopped.evaluate("bound")["result"].startswith("partial(")


def test_the_setting_turns_it_off_and_on(stopped):
    stopped.channel.ask("configure", variables=False)
    assert stopped.evaluate("[small]", "watch")["result"] == "[tensor([1.0000, 2.5000])]"
    assert stopped.evaluate("small", "watch")["result"] == "tensor([1.0000, 2.5000])"
    stopped.channel.ask("configure", variables=True)
    assert stopped.evaluate("small", "watch")["result"] == "f32[2]  [1, 2.5]"


def test_an_attribute_can_be_set_and_nothing_else_has_changed(stopped):
    relu = stopped.lines["model", "1"]["variablesReference"]
    stopped.dap.request("setVariable", variablesReference=relu, name="inplace", value="True")
    assert stopped.finish().split("\n")[-2] == "same True"


@pytest.mark.full
def test_the_stock_pane_has_both_faults(debug):
    debuggee = debug(PROGRAM, settings={"variables": False}, fresh=True).wait()
    reference = debuggee.evaluate("layer", "watch")["variablesReference"]
    debuggee.dap.request("variables", variablesReference=reference)
    assert debuggee.evaluate("vector.tolist() == before")["result"] == "False"
    debuggee.dap.send("evaluate", expression="freed", frameId=debuggee.frame, context="watch")
    assert debuggee.process.wait(200) < 0


def test_every_kind_of_tensor(debug):
    debuggee = debug(PROGRAMS / "kinds.py").wait()
    lines = crawl(debuggee, debuggee.frame, 3)
    for name, (_, expected) in KINDS.items():
        assert lines["kinds", repr(name), "shape"]["value"].startswith("[")
        if isinstance(expected, str) and name != "unfolded":
            assert expected in lines["kinds", repr(name), "values"]["value"]
    assert "alive" in debuggee.finish()
