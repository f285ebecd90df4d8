"""For each name given, a fork hides it from Torchloupe, looks, and prints the recording level."""

import builtins
import os
import sys
import traceback
import warnings

import torch
import torch._dynamo
from torch import nn


def hide(path):
    """Torch itself goes on using it."""
    *parents, name = path.split(".")[1:]
    owner = torch
    for part in parents:
        owner = getattr(owner, part, None)
    if "._C." not in path and not name.startswith("_"):
        return delattr(owner, name)
    stock = getattr

    def hiding(found, attribute, *default):
        is_ours = sys._getframe(1).f_globals["__name__"].startswith("torchloupe")
        if found is owner and attribute == name and is_ours:
            return stock(object(), name, *default)
        return stock(found, attribute, *default)

    builtins.getattr = hiding


def look(path):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    hide(path)
    import torchloupe
    from torchloupe.recording.record import RECORD

    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        torchloupe.record("ops")
    assert any("torchloupe: recording is at" in str(w.message) for w in told) == (
        RECORD.level != "ops"
    )
    y = model(torch.ones(3, 2))[1:]
    y.sum().backward(retain_graph=True)
    optimizer.step()
    shown = str(torchloupe.show(y))
    assert shown.startswith("y  f32[2, 2]"), shown
    answers = [torchloupe.lineage(y), torchloupe.findings(), torchloupe.calls(model)]
    assert "Linear" in str(torchloupe.show(model)) and all(map(str, answers))
    return RECORD.level


for given in sys.argv[1:]:
    if child := os.fork():
        os.waitpid(child, 0)
        continue
    try:
        print(given, look(given), flush=True)
    except BaseException:
        print(given, traceback.format_exc(limit=-3), file=sys.stderr, flush=True)
    os._exit(0)
