"""A faulty program and its correction in one text: `«wrong¦right»`."""

import re
import textwrap

import pytest

from harness.stepping import stops
from torchloupe.inspection import torch_private

_CHOICE = re.compile("«(.*?)¦(.*?)»")

needs_saved_tensors = pytest.mark.skipif(
    not torch_private.has("_autograd.SavedTensor.data"),
    reason="this torch shows saved tensors only by running their hooks",
)

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.act, self.head = nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.act(self.body(x)))

x = torch.randn(3, 4)
"""


def check(program, code, severity, words, names=(), *, line=None, level="modules"):
    """The finding at the last stop says all the words, and the corrected program raises no alarm
    at any line, nor any finding of that code at the stop."""
    source = NET + textwrap.dedent(program)
    stop = stops(_CHOICE.sub(r"\1", source), level=level)[-1]
    found = [row for row in stop.findings if row["data"]["code"] == code]
    assert found, [row["label"] for row in stop.rows]
    row = found[0]
    assert row["data"]["severity"] == severity, row["label"]
    assert [word for word in words if word not in row["label"]] == [], row["label"]
    assert set(names) <= set(row["data"]["names"]), row["data"]["names"]
    if line is not None:
        assert row["source"], row["label"]
        assert line in source.splitlines()[row["source"]["line"] - 3], row["label"]
    assert _CHOICE.search(source), "give the correction too"
    corrected = stops(_CHOICE.sub(r"\2", source), level=level, every_line=True)
    alarms = [(each.line, row["label"]) for each in corrected for row in each.alarms]
    assert not alarms, alarms
    last = [each for each in corrected if each.line.endswith("# stop")][-1]
    assert [row["label"] for row in last.findings if row["data"]["code"] == code] == []
