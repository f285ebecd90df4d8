"""The boxes and arrows of the lineage graph."""

import graphlib
import sys

import pytest
import torch
from torch import nn

from harness.faults import needs_saved_tensors
from harness.rows import with_scene
from torchloupe.inspection.reading import Unreadable
from torchloupe.views.pictures import diagram

pytestmark = pytest.mark.usefixtures("recording")


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid())
        self.right = nn.Linear(3, 6)
        self.head = nn.Linear(10, 1)

    def forward(self, x, spoil=False):
        left = self.left(x)
        if spoil:
            left += 1
        return self.head(torch.cat([left, self.right(x)], 1))


class Drawn:
    def __init__(self, expression, chosen=None, frame=None):
        def work(scene):
            return diagram.diagram(scene, expression, scene.look_up(expression), chosen or {})

        found = with_scene(work, frame or sys._getframe(1))
        self.boxes, self.notes = {box["id"]: box for box in found["boxes"]}, found["notes"]
        self.labelled = {box["label"]: box for box in found["boxes"]}
        self.arrows = {
            (self.boxes[arrow["from"]]["label"], self.boxes[arrow["to"]]["label"], arrow["label"])
            for arrow in found["arrows"]
        }
        # What the layout relies on: unique ids, no cycle, and no arrow at an open box.
        assert len(self.boxes) == len(found["boxes"])
        order = graphlib.TopologicalSorter()
        for arrow in found["arrows"]:
            assert not self.boxes[arrow["from"]]["open"] and not self.boxes[arrow["to"]]["open"]
            order.add(arrow["to"], arrow["from"])
        order.prepare()

    def marked(self):
        return {box["label"] for box in self.boxes.values() if box["findings"]}


def test_modules_are_boxes_with_shapes_between_them():
    model, x = Branches(), torch.ones(2, 3, requires_grad=True)
    score = model(x)
    drawn = Drawn("score")
    assert drawn.arrows == {
        ("x", "left", "[2, 3]"),
        ("x", "right", "[2, 3]"),
        ("left", "cat", "[2, 4]"),
        ("right", "cat", "[2, 6]"),
        ("cat", "head", "[2, 10]"),
        ("head", "score", ""),
    }
    assert drawn.marked() == set()
    assert drawn.labelled["score"]["detail"] == f"f32{list(score.shape)}"
    line = Branches.forward.__code__.co_firstlineno + 1
    assert drawn.labelled["left"]["source"] == {"file": __file__, "line": line}
    labels = [place["label"] for place in drawn.labelled["left"]["places"]]
    assert labels == ["called", "built", "defined"]


def test_a_box_stays_open_at_the_next_step():
    model = Branches()
    score = model(torch.ones(2, 3))
    chosen = {Drawn("score").labelled["head"]["id"]: True}
    score = model(torch.ones(5, 3))
    assert {("cat", "addmm", "[5, 10]"), ("bias", "addmm", "[1]")} <= (
        Drawn("score", chosen).arrows
    )
    assert score.requires_grad


@needs_saved_tensors
def test_a_finding_marks_the_innermost_box_that_shows():
    model = Branches()
    score = model(torch.ones(2, 3), spoil=True)
    closed = Drawn("score")
    assert closed.marked() == {"left"}
    (finding,) = closed.labelled["left"]["findings"]
    assert "in place" in finding["message"]
    opened = Drawn("score", {closed.labelled["left"]["id"]: True})
    assert [opened.labelled[label]["detail"] for label in opened.marked()] == ["Sigmoid"]
    with pytest.raises(RuntimeError, match="inplace"):
        score.sum().backward()


def test_a_finding_about_a_parameter_marks_the_box_that_uses_it():
    model = Branches()
    optimizer = torch.optim.SGD([*model.left.parameters(), *model.head.parameters()], lr=0.1)
    score = model(torch.ones(2, 3))
    score.sum().backward(retain_graph=True)
    assert Drawn("score").marked() == {"right"}
    optimizer.step()


def test_a_long_recurrence_fits_one_screen_and_opens_within_the_limit():
    cell, state = nn.Linear(2, 2), torch.ones(2)
    for _ in range(300):
        state = cell(state).tanh()
    drawn, chosen = Drawn("state"), {}
    assert len(drawn.boxes) <= diagram.AT_FIRST
    for _ in range(3):
        chosen |= dict.fromkeys(drawn.boxes, True)
        drawn = Drawn("state", chosen)
    assert len(drawn.boxes) <= 2 * diagram.MAX_BOXES + 2
    assert len(drawn.notes) == 1 and "300 boxes at most" in drawn.notes[0]


def test_without_a_record_ops_name_the_module_whose_weights_they_use(record):
    record("off")
    model = Branches()
    score = model(torch.ones(2, 3))
    drawn = Drawn("score")
    assert "uses model.head" in [box["detail"] for box in drawn.boxes.values()]
    assert drawn.notes[0].startswith("No recorded call") and score.requires_grad


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (torch.ones(2), "does not require grad"),
        (nn.Parameter(torch.ones(2)), "leaf"),
        (3, "an int"),
    ],
)
def test_what_has_no_graph_says_why(value, reason):
    with pytest.raises(Unreadable, match=reason):
        Drawn("value")


def test_gpt2_fits_one_screen():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=6, n_embd=16, n_head=2, vocab_size=50)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.arange(7)[None]
    loss = model(tokens, labels=tokens).loss
    drawn = Drawn("loss")
    assert len(drawn.boxes) <= diagram.AT_FIRST and loss.requires_grad
    assert {(f"h[{at}]", f"h[{at + 1}]", "[1, 7, 16]") for at in range(5)} <= drawn.arrows
