"""The panel, modules, optimizers, expressions and hovers."""

import base64
import copy
import re
import sys
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from harness.rows import ask, of_kind, text, walk, with_scene
from torchloupe.views.editor import hover
from torchloupe.views.rows import outline

Pair = namedtuple("Pair", "first second")


@dataclass
class Batch:
    x: torch.Tensor
    extra: dict


def section(rows, label):
    return next(row for row in rows if row["label"] == label)["children"]


def hover_on(expression):
    return with_scene(lambda scene: hover.markdown(scene, expression, False), sys._getframe(1))


def test_variables_come_first_and_every_label_evaluates_to_its_tensor():
    layer = nn.Linear(2, 2)
    batch = Batch(torch.ones(1), {"it's": [torch.ones(2)], id(layer): torch.ones(3)})
    pair = Pair(torch.ones(4), 0)
    weight = layer.weight
    rows = section(ask(), "Tensors")
    assert [row["label"] for row in rows] == [
        "weight",
        "batch.x",
        "batch.extra[id(layer)]",
        'batch.extra["it\'s"][0]',
        "pair.first",
    ]
    variables = {"layer": layer, "batch": batch, "pair": pair, "weight": weight}
    assert [id(eval(row["label"], variables)) for row in rows] == [r["data"]["id"] for r in rows]
    assert rows[0]["detail"].startswith("f32[2, 2]  = layer.weight")


def test_inside_a_module_its_own_tensors_are_listed():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(1))
            self.cache = [torch.ones(2)]

        def forward(self, x):
            return ask()

    labels = [row["label"] for row in section(Net()(torch.ones(3)), "Tensors")]
    assert labels == ["x", "self.scale", "self.cache[0]"]


def test_a_long_list_is_one_row_and_says_what_it_leaves_out():
    outputs = [torch.ones(1)] * (outline.MAX_LIST + 500)
    (row,) = section(ask(), "Tensors")
    assert f"list of {len(outputs):,}" in row["detail"]
    assert ask("show", "outputs")[0]["children"][-1]["label"] == "500 more"


def test_a_large_member_does_not_hide_its_siblings():
    out = {"loss": torch.ones(1), "cache": [torch.ones(n) for n in range(20)]}
    rows = section(ask(), "Tensors")
    assert [row["label"] for row in rows] == ['out["loss"]', 'out["cache"]']
    assert f"holds {len(out['cache'])} tensors" in rows[1]["detail"]


def test_what_a_framework_holds_many_times_or_in_private_does_not_crowd_the_panel():
    class Trainer:
        def __init__(self):
            self.model = nn.Linear(2, 2)
            self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
            self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 1)
            self.parts = [self.model, self.optimizer]
            self._data = torch.utils.data.TensorDataset(torch.ones(3))
            self._best = {"loss": torch.ones(1)}

    trainer = Trainer()
    rows = [row for row in walk(ask()) if row["kind"] in ("tensor", "module", "optimizer")]
    assert [row["label"] for row in rows] == [
        'trainer._best["loss"]',
        "trainer.model",
        "trainer.optimizer",
    ]
    assert trainer and "f32[3]" in text(ask("show", "trainer._data", 2))


def test_a_module_links_to_the_users_own_forward():
    class Net(nn.Module):
        def forward(self, x):
            return x

    own, stock = Net(), nn.ReLU()
    own.forward = stock.forward = copy.copy  # As a library replaces it.
    line = Net.forward.__code__.co_firstlineno
    assert ask("show", "own", 0)[0]["source"] == {"file": __file__, "line": line}
    assert ask("show", "stock", 0)[0]["source"] is None


def test_a_modules_counts_modes_and_ties():
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    model[2].weight = model[0].weight
    model[1].requires_grad_(False).eval()
    (row,) = ask("show", "model", 2)
    assert row["data"]["parameters"] == sum(p.numel() for p in model.parameters())
    assert row["detail"] == "Sequential  26 params, 6 frozen  train (1 inside in eval)  1 tied"
    tensors = {each["data"]["name"]: each for each in of_kind([row], "tensor")}
    assert tensors["model[2].weight"]["data"]["tied"] == ["model[0].weight"]
    assert "frozen" in tensors["model[1].bias"]["detail"]
    assert "buffer" in tensors["model[1].running_var"]["detail"]


def test_slots_are_numbered_as_the_state_dict_numbers_them():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    groups = [{"params": model[1].parameters()}, {"params": model[0].parameters()}]
    optimizer = torch.optim.Adam(groups, lr=torch.tensor(0.25))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    model[1](torch.ones(2)).sum().backward()
    optimizer.step()
    (row,) = ask("show", "optimizer", 2)
    saved = scheduler.optimizer.state_dict()
    slots = of_kind([row], "slot")
    assert [(s["data"]["group"], s["data"]["index"]) for s in slots] == [
        (at, index) for at, group in enumerate(saved["param_groups"]) for index in group["params"]
    ]
    assert [s["data"]["name"] for s in slots] == [
        f"model[{at}].{name}" for at in (1, 0) for name in ("weight", "bias")
    ]
    assert {s["data"]["index"]: s["data"]["state"] for s in slots if s["data"]["state"]} == {
        index: list(state) for index, state in saved["state"].items()
    }
    assert len(optimizer.state) == 2
    assert row["detail"] == "Adam  2 groups  4 tensors  lr 0.25"


class Touchy:
    def __init__(self, touched):
        self.touched, self.stored = touched, [torch.ones(2)]

    @property
    def computed(self):
        self.touched.append("property")

    def __getattr__(self, name):
        self.touched.append(name)

    def __getitem__(self, key):
        self.touched.append(key)


@pytest.mark.parametrize(
    "expression",
    ["it.computed", "it.other", "it[0]", "it.touched.append(1)", "table['new']", "layer.weight"],
)
def test_a_hover_never_runs_the_programs_code(expression):
    it, table = Touchy([]), defaultdict(lambda: torch.ones(1))
    layer = parametrizations.spectral_norm(nn.Linear(9, 9))
    layer.parametrizations.weight[0].register_forward_hook(lambda *_: it.touched.append("norm"))
    assert hover_on(expression) is None
    assert "f32" in hover_on("it.stored[-1]")
    assert not it.touched and not table


def test_a_tensors_hover(recording):
    model = nn.Sequential(nn.Linear(4, 50))
    batch = {"y": model(torch.randn(3, 4))}
    alias = batch["y"]
    shown = hover_on('batch["y"]')
    assert f"μ {alias.mean().item():.3g} · σ {alias.std().item():.3g}" in shown
    assert "`model[0]`" in shown and "also `alias`" in shown
    assert {"showLineage", "showHooks"} < set(re.findall(r"command:torchloupe\.(\w+)", shown))
    picture = base64.b64decode(re.search(r"base64,([^)]+)", shown)[1])
    assert len(ElementTree.fromstring(picture)[0]) > 5


def test_hovers_on_modules_and_ids():
    model = nn.Sequential(nn.Linear(4, 2))
    logged, count = id(model[0]), 12
    assert "10 params · train" in hover_on("model[0]")
    assert f"= {logged}\n\n→ model&#91;0&#93;" in hover_on("logged")
    assert count and hover_on("count") is None


def test_the_programs_text_stays_text():
    x = torch.ones(1)
    table = {"` [a](command:b) <img src=c> \x1b[2J": x}
    outside_code = re.sub(r"(`+).*?\1(?!`)", "", hover_on("x"))
    assert "command:b" not in outside_code and "<img" not in outside_code
    assert table and "\x1b" not in text(ask())


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("layer.", "not a Python expression"),
        ("missing", "no variable missing"),
        ("layer.nothing", "layer has no attribute nothing"),
        ("items[3]", "items has no item 3"),
        ("(" * 500 + "1" + ")" * 500, "expression"),
    ],
)
def test_a_wrong_expression_is_one_row_with_a_reason(expression, reason):
    layer, items = nn.ReLU(), [1]  # noqa: F841
    (row,) = ask("show", expression)
    assert row["kind"] == "error"
    assert reason in row["data"]["reason"]
