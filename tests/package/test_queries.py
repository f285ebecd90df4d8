"""The table of queries, and those who follow it."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import torchloupe
from harness.rows import ask, of_kind, with_scene
from torchloupe.cli.options import parse
from torchloupe.queries import QUERIES
from torchloupe.views import answers


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_answers_in_the_forms_that_it_has_and_refuses_the_others(name):
    layer = nn.Linear(2, 2)
    y = layer(torch.ones(2))
    query = QUERIES[name]
    target = "layer" if "module" in query.offers else "id(y)" if name == "whois" else "y"
    target = "y, y" if name == "diff" else target
    for given, function in ((target, query.of_target), (None, query.of_process)):
        rows = ask(name, given)
        assert rows and bool(of_kind(rows, "error")) == (function is None)
    assert y.requires_grad


def test_each_query_with_help_is_a_flag_of_both_commands():
    asked = [(name, query.argument) for name, query in QUERIES.items() if query.help]
    words = [word for name, argument in asked for word in (f"--{name}", argument) if word]
    assert parse(["attach", "localhost:1", *words]).queries == asked
    given = parse(["run", *words, __file__, "--memory"])
    assert (given.queries, given.program) == (asked, [__file__, "--memory"])


def test_the_targets_on_offer_suit_the_query():
    layer = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(layer.parameters())
    x = torch.ones(2)
    y = layer(x)
    offered = with_scene(
        lambda scene: {
            name: {each["expression"] for each in answers.choices(scene, name)}
            for name in ("hooks", "calls", "lineage", "grad")
        }
    )
    variables = {"layer": layer, "optimizer": optimizer, "x": x, "y": y}
    assert {name: found & set(variables) for name, found in offered.items()} == {
        "hooks": set(variables),
        "calls": {"layer"},
        "lineage": {"y"},
        "grad": {"x", "y"},
    }


def test_the_python_functions_are_queries_with_documentation():
    assert set(torchloupe.__all__) - set(QUERIES) == {"record"}
    assert all(getattr(torchloupe, name).__doc__ for name in torchloupe.__all__)


def test_neither_the_table_nor_the_api_imports_torch():
    check = "import sys, torchloupe.queries; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
