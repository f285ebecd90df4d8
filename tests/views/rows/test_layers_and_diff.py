"""Layers over time, and two things side by side, in one program."""

import array
import copy
import math

import pytest
import torch
from torch import nn

import torchloupe
from harness.rows import ask, of_kind, text, with_scene
from torchloupe.views.pictures.layer_map import layer_map

# The variables of these frames are what is looked at.


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(40, 1)
        self.first = nn.Linear(6, 40)
        self.act = nn.ReLU()

    def forward(self, x):
        return self.head(self.act(self.first(x)))


def test_layers_come_in_running_order_with_true_figures(record):
    record("values")
    torch.manual_seed(0)
    model, x = Net(), torch.randn(64, 6)
    model.first.bias.data[:10] = -100
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(4):
        before = copy.deepcopy(model.head.state_dict())
        hidden = model.first.forward(x).relu().detach()
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
    rows = torchloupe.layers(model).to_dict()["rows"]
    _, act, head = layers = [row["data"] for row in of_kind(rows, "layer")]
    assert [each["name"] for each in layers] == ["model.first", "model.act", "model.head"]
    assert act["activation"] == pytest.approx(hidden.square().mean().sqrt().item(), 1e-5)
    assert (act["dead"], act["gradient"]) == (0.25, None)
    gradient = math.hypot(*(p.grad.norm() for p in model.head.parameters()))
    assert head["gradient"] == pytest.approx(gradient, 1e-5)
    assert head["update"] == pytest.approx(
        0.05 * gradient / math.hypot(*(w.norm() for w in before.values())), 0.3
    )
    assert len(head["trends"]["gradient"]) == 4 and "learning rate  0.05" in text(rows)

    drawn = with_scene(lambda scene: layer_map(scene, model))
    assert drawn["losses"][-1] == loss.item() and drawn["steps"] == [0, 1, 2, 3]
    values = torch.tensor(array.array("f", drawn["values"])).view(4, 3, 4)
    assert values[2, :, -1].tolist() == pytest.approx([layers[0]["gradient"], -1, gradient], 1e-5)


def test_without_values_it_says_what_to_do(recording):
    model = Net()
    model(torch.ones(6))
    for answer in (torchloupe.layers(model), torchloupe.diff(model, model)):
        assert 'recording level "values"' in str(answer)


def test_the_latest_calls_of_two_modules_or_of_their_parts(record):
    record("values")
    reference, x = Net(), torch.randn(5, 6)
    port = copy.deepcopy(reference)
    reference(x), port(x)
    assert "The calls are identical" in str(torchloupe.diff(reference, port))
    port.act = nn.LeakyReLU()
    reference(x), port(x)
    answer = torchloupe.diff(reference, port).to_dict()
    first = of_kind(answer["rows"], "difference")[0]["data"]
    assert (answer["target"], first["name"], first["other"]) == (
        "(reference, port)",
        "reference.act",
        "port.act",
    )
    assert "identical" in text(ask("diff", "reference.first, port.first"))
    assert (
        of_kind(ask("diff", "reference.head, port.head"), "difference")[0]["data"]["phase"]
        == "input"
    )


def test_two_tensors_are_compared_exactly():
    a = torch.randn(700, 900)
    a[0, 0] = math.nan
    b = a.t().contiguous().t()
    assert "identical" in str(torchloupe.diff(a, b))
    b[650, 3] = torch.nextafter(a[650, 3], torch.tensor(9.0))
    (row,) = torchloupe.diff(a, b).to_dict()["rows"]
    assert (row["data"]["count"], row["data"]["index"]) == (1, [650, 3])
    true = (a.double() - b.double()).nan_to_num().norm() / a.double().nan_to_num().norm()
    assert row["data"]["error"] == pytest.approx(true.item())
    assert torchloupe.diff(a, b[1:]).to_dict()["rows"][0]["data"]["error"] is None


def test_two_state_dicts_are_compared_by_key_through_wrappers():
    own = Net().state_dict()
    other = {f"module.{key}": value.clone() for key, value in own.items()}
    other["module.head.bias"] += 1
    other["extra"] = torch.ones(1)
    rows = ask("diff", "own, other")
    assert [row["label"] for row in of_kind(rows, "difference")] == ["head.bias"]
    assert "Only in other  1\n  extra" in text(rows)
    assert "two modules, two tensors or two state dicts" in text(ask("diff", "own, 1"))
    assert "a comma between them" in text(ask("diff", "own"))
