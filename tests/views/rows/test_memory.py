"""Memory by name. Other tests' tensors may still live, so totals are checked in test_stops.py."""

import gc
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from harness.faults import needs_saved_tensors
from harness.rows import ask, of_kind
from inspection.programs.kinds import Wrapper, build

SAVED = "Saved for backward"


@pytest.fixture(autouse=True)
def clean_slate():
    gc.collect()
    ask("memory", depth=0)  # Or the holders of another test's report would be listed as gone.


def sizes(rows, field="bytes"):
    """By group, then by holder."""
    assert not of_kind(rows, "error")
    (cpu,) = [row for row in rows if row["label"] == "cpu"]
    for row in of_kind(rows, "memory"):
        if row["children"] and len(row["children"]) < 2000:
            assert row["data"]["bytes"] == sum(each["data"]["bytes"] for each in row["children"])
    return {
        group["label"]: {row["label"]: row["data"][field] for row in group["children"]}
        for group in cpu["children"]
    }


def test_groups_count_each_storage_once():
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8), nn.BatchNorm1d(8))
    model[1].weight = model[0].weight
    alias = model[0].weight.detach().t()  # noqa: F841
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    model(torch.ones(2, 8)).sum().backward()
    optimizer.step()
    found = sizes(ask("memory", depth=3))
    weights = 4 * (64 + 3 * 8)
    assert found["Parameters"]["model"] == found["Gradients"]["model"] == weights
    assert found["Optimizer state"]["optimizer"] == weights
    assert found["Buffers"]["model"] == 4 * 16 + 8
    assert "alias" not in found.get("Other tensors", {})


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: torch.ones(100)[:1], 400),
        (lambda: torch.ones(100)[:0], 400),
        (lambda: torch.ones(1).expand(10**9), 4),
        (lambda: [original := torch.ones(10), original[2:], original.view(2, 5)], 40),
        (lambda: Wrapper(torch.ones(3)), 12),
        (lambda: build("coo"), 2 * (16 + 4)),
        (lambda: build("nested"), 12),
        (lambda: build("quantized"), 2),
        (lambda: build("conjugate"), 16),
        (lambda: build("hostile"), 8),
        (lambda: build("partly_freed"), 16),
        *((lambda name=name: build(name), None) for name in ("freed", "meta", "fake")),
    ],
)
def test_what_a_tensor_keeps_alive(make, size):
    held = make()  # noqa: F841
    other = torch.ones(1)  # noqa: F841
    assert sizes(ask("memory", depth=2))["Other tensors"].get("held", 0) == (size or 0)


@needs_saved_tensors
def test_activations_by_holder_and_module(recording):
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 16), nn.GELU())
    data = torch.ones(1000, 4)
    loss = model(data[:8]).sum()
    rows = ask("memory", depth=4)
    holder = next(row for row in of_kind(rows, "memory") if row["label"] == "loss")
    by_module = {row["label"]: row["data"]["bytes"] for row in holder["children"]}
    assert by_module == {"model[1]": 4 * 8 * 32, "model[3]": 4 * 8 * 16}
    assert sizes(rows)["Other tensors"]["data"] == 16_000
    loss.backward()
    assert sizes(ask("memory", depth=2), "growth")[SAVED]["loss"] == -4 * 8 * (32 + 16)


@needs_saved_tensors
@pytest.mark.parametrize(
    ("start", "keep", "holder"),
    [
        (lambda: 0, lambda kept, loss: kept + loss, "kept"),
        (list, lambda kept, loss: [*kept, loss], "kept"),
        (dict, lambda kept, loss: {**kept, len(kept): {"loss": loss}}, "kept"),
        (
            lambda: SimpleNamespace(total=0),
            lambda kept, loss: SimpleNamespace(total=kept.total + loss),
            "kept.total",
        ),
    ],
)
def test_graphs_count_under_what_keeps_them_and_not_the_latest_loss(start, keep, holder):
    weight, kept = torch.ones(100, requires_grad=True), start()
    for step in range(1, 4):
        loss = weight.tanh().sum()
        kept = keep(kept, loss)
        rows = ask("memory", depth=2)
        assert sizes(rows)[SAVED][holder] == 400 * step
    assert sizes(rows, "growth")[SAVED][holder] == 400
    assert "loss" not in sizes(rows)[SAVED]


@needs_saved_tensors
def test_graphs_that_only_a_hook_keeps():
    def record(layer):
        outputs = []
        layer.register_forward_hook(lambda module, args, output: outputs.append(output))

    layer, x = nn.Tanh(), torch.ones(10, requires_grad=True)
    record(layer)
    layer(x), layer(x)
    assert sizes(ask("memory", depth=2))[SAVED]["hooks on layer"] == 80


def test_views_of_one_storage_are_not_counted_as_one_tensor():
    parts = [*torch.ones(6).split(2), torch.ones(1)]  # noqa: F841
    (row,) = [row for row in of_kind(ask("memory", depth=2), "memory") if row["label"] == "parts"]
    assert row["detail"].endswith("2 storages")


def test_growth_names_the_holder():
    class Trainer:
        def __init__(self):
            self.history, self.scratch, self.steady = [], torch.ones(50), torch.ones(5)

    trainer = Trainer()
    trainer.history += [{"x": torch.ones(2)} for _ in range(3000)]
    ask("memory", depth=0)
    trainer.history.append(torch.ones(100))
    del trainer.scratch
    rows = ask("memory", depth=2)
    growth = sizes(rows, "growth")["Other tensors"]
    assert [growth[f"trainer.{name}"] for name in ("history", "scratch", "steady")] == [
        400,
        -200,
        0,
    ]
    assert sizes(rows)["Other tensors"]["trainer.history"] == 3000 * 8 + 400


def test_what_only_a_hook_holds():
    def record(layer):
        outputs = []
        layer.register_forward_hook(lambda module, args, output: outputs.append(output))

    model = nn.Sequential(nn.ReLU())
    record(model[0])
    model(torch.ones(10)), model(torch.ones(10))
    assert sizes(ask("memory", depth=2))["Other tensors"]["hooks on model[0]"] == 80


def test_a_tensor_that_no_variable_reaches_is_counted():
    ask("memory", depth=0)
    hidden = iter([torch.ones(1000)])  # noqa: F841
    assert sizes(ask("memory", depth=2), "growth")["Other tensors"]["no name"] == 4000


def test_a_long_list_of_data_is_added_up_with_each_storage_once():
    whole, graph = torch.zeros(3000), torch.ones(7, requires_grad=True).exp()
    samples = [torch.zeros(2) for _ in range(5000)]
    samples += [*whole.unbind(), samples[0], torch.zeros(9)[:1], torch.ones(3).to_sparse()]
    samples += [torch.frombuffer(memory := bytearray(800), dtype=torch.uint8, count=8)]
    samples += [torch.frombuffer(memory, dtype=torch.uint8)]
    del whole
    found = sizes(ask("memory", depth=3))
    assert found["Other tensors"]["samples"] == 5000 * 8 + 3000 * 4 + 9 * 4 + 3 * (8 + 4) + 800
    assert found[SAVED]["graph"] == graph.nbytes
