"""The logic of reading an accelerator, on every machine."""

import math
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

import torchloupe
from harness.rows import ask, of_kind, text, with_scene
from harness.scripted_device import ScriptedDevice
from torchloupe.comparison.fingerprints import fingerprint
from torchloupe.inspection import thread_state
from torchloupe.inspection.devices import access
from torchloupe.inspection.tensors.statistics import statistics
from torchloupe.threads import start_hidden
from torchloupe.views.editor import variables
from torchloupe.views.pictures import viewer

# The variables of these frames are what is looked at.
# ruff: noqa: F841


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(access, "PATIENCE", 0.05)
    monkeypatch.setattr(access, "_MOST_COPIED", 1 << 20)
    return ScriptedDevice(monkeypatch)


def test_variables_shows_values(device):
    loss, large = device.put(torch.tensor(2.5)), device.put(torch.arange(100_000))
    thread = thread_state.of_this_thread()
    assert variables.line(loss, thread) == "f32[]  = 2.5"
    assert variables.line([loss], thread) == "[f32[] = 2.5]"
    assert variables.line(large, thread) == "i64[100000]  [0, 1, 2, …, 99997, 99998, 99999]"
    assert dict(each[:2] for each in variables.children(loss, thread))["values"] == "2.5"


def test_a_busy_stream_is_waited_for_once_and_unread_tensors_listed(device, monkeypatch, recording):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(20)))
    spoilt = model(torch.full([2], math.nan))[0]
    for each in (spoilt, *model.parameters()):
        device.put(each)
    device.is_busy, now = True, [0.0]

    class Clock:
        monotonic = staticmethod(lambda: now[0])
        sleep = staticmethod(lambda seconds: now.__setitem__(0, now[0] + seconds))

    monkeypatch.setattr(access, "time", Clock)
    answer = text(ask("findings"))
    assert now[0] == pytest.approx(access.PATIENCE, abs=0.005)
    assert "No findings" not in answer and device.ops == 0
    assert "the values of spoilt, " in answer and "still busy" in answer
    assert "some tensors could not be read" in text(ask())
    device.is_busy = False
    assert ask("show", "spoilt", 0)[0]["data"]["nan"] == 1


def test_any_unreadable_tensor_is_listed():
    freed = torch.ones(4, requires_grad=True) * 2
    freed.untyped_storage().resize_(0)
    answer = text(ask("findings"))
    assert "the values of freed: its storage was freed" in answer and "No findings" not in answer


def test_a_failed_device_gives_its_reason_and_the_cpu_is_still_read(device):
    pair = [device.put(torch.ones(2)), torch.ones(2)]
    device.has_failed = True
    there, here = of_kind(torchloupe.show(pair).to_dict()["rows"], "tensor")
    assert "the device has failed (CUDA error: device-side assert" in there["data"]["reason"]
    assert here["data"]["mean"] == 1


def test_nothing_is_read_during_a_capture(device):
    x = device.put(torch.ones(2))
    device.capturing = True
    assert "being captured" in ask("show", "x", 0)[0]["data"]["reason"]
    assert device.ops == 0


@pytest.mark.parametrize("shape", [(30, 40), (400, 500), (1500, 2000)])
@pytest.mark.parametrize("trouble", ["none", "is_full", "drops_nan"])
def test_figures_are_right_on_a_device_that_is_full_or_drops_nan(device, trouble, shape):
    here = torch.randn(shape)
    here[7, 9] = math.nan
    there = device.put(here.clone())
    setattr(device, trouble, True)
    device.computes_exactly = trouble != "drops_nan"

    def read(scene, tensor):
        thread, window = scene.snapshot.thread, [0, 0, *shape]
        tile = viewer.tile(scene, tensor, viewer.View(), window, [10, 10])["values"]
        return statistics(tensor, thread), fingerprint(tensor, thread).digest, tile

    assert with_scene(lambda scene: read(scene, there)) == with_scene(lambda s: read(s, here))
    assert device.ops or trouble != "none" or shape == (30, 40)


def test_reads_take_turns_on_a_single_threaded_device(device):
    device.is_single_threaded = True
    x, thread, means = device.put(torch.ones(9)), thread_state.of_this_thread(), []

    def read():
        means.extend(statistics(x, thread).mean for _ in range(10))

    for reader in [start_hidden("test", read) for _ in range(4)]:
        reader.join()
    assert (device.overlaps, means) == (0, [1] * 40)


def test_no_read_overlaps_a_thread_of_the_program_that_is_in_an_op(device):
    device.is_single_threaded = True
    x, op, begun = device.put(torch.ones(9)), threading.Lock(), threading.Lock()
    op.acquire(), begun.acquire()
    worker = threading.Thread(target=lambda: (begun.release(), op.acquire()))
    worker.start()
    begun.acquire()
    reason = ask("show", "x", 0)[0]["data"]["reason"]
    op.release()
    worker.join()
    assert "another thread is at test_scripted.py" in reason
    assert ask("show", "x", 0)[0]["data"]["mean"] == 1


def test_cuda_is_never_initialised():
    """Every road into CUDA passes `_lazy_init`, with or without a device."""
    program = """if True:
        import threading, torch
        from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
        from harness.looking import look
        import torchloupe

        def main():
            mode = FakeTensorMode()
            fake = FakeTensor(mode, torch.empty(3, device="meta"), torch.device("cpu"))
            fake.fake_device = torch.device("cuda:0")
            model = torch.nn.Linear(2, 2)
            entered = set()
            threading.setprofile(lambda frame, *_: entered.add(frame.f_code.co_name))
            torchloupe.record("modules")
            loss = model(torch.ones(2)).sum()
            loss.backward()
            print(look() > 20, "statistics" in entered, "_lazy_init" in entered)
            print(torch.cuda.is_initialized())
        main()
    """
    tests = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tests, text=True)
    assert output.split() == ["True", "True", "False", "False"]
