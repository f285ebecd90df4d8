"""Torchloupe on a real GPU: `make test-gpu`. Without one, these are skipped."""

import math
import os
import textwrap

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import torchloupe
from harness.cli import run_cli, write_program
from harness.looking import look, look_away
from harness.rows import ask, of_kind
from torchloupe.comparison.fingerprints import fingerprint
from torchloupe.inspection.devices import access
from torchloupe.inspection.tensors.statistics import norm, statistics
from torchloupe.inspection.thread_state import of_this_thread

DEVICE = (
    "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
)
# Naming the CPU checks these tests themselves.
DEVICE = os.environ.get("TORCHLOUPE_TEST_DEVICE", DEVICE)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE is None, reason="needs a GPU")]
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_figures_agree_with_the_cpu(dtype):
    tensor = (torch.randn(3000, 1001) * 100 + 1000).to(dtype)
    if dtype.is_floating_point:
        tensor[5, 5], tensor[7, 7] = math.nan, math.inf
    there, thread = tensor.to(DEVICE).t(), of_this_thread()
    found, expected = statistics(there, thread), statistics(tensor, thread)
    for name in ("nan", "inf", "minimum", "maximum", "mean", "std"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-5)
    assert fingerprint(there, thread).digest == fingerprint(tensor.t(), thread).digest


@cuda
def test_memory_is_bounded_and_only_results_come_back():
    copied = []

    class Transfers(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            from_device = args and isinstance(args[0], torch.Tensor) and args[0].is_cuda
            if from_device and isinstance(result, torch.Tensor) and result.is_cpu:
                copied.append(result.numel())
            return result

    large = torch.randn(10**8, device="cuda")
    large[0] = math.nan
    thread, before = of_this_thread(), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with Transfers():
        statistics(large, thread, histogram=True), norm(large, thread), fingerprint(large, thread)
    assert torch.cuda.max_memory_allocated() - before < 32 << 20
    assert torch.cuda.memory_allocated() == before and sum(copied) < 100_000


@cuda
def test_a_read_waits_for_the_stopped_threads_stream():
    tensor = torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        tensor += 1
        assert ask("show", "tensor", 0)[0]["data"]["mean"] == 1


@cuda
def test_a_stream_that_stays_busy_costs_one_row(monkeypatch):
    monkeypatch.setattr(access, "PATIENCE", 0.01)
    tensor = torch.zeros(1, device="cuda")  # noqa: F841
    torch.cuda._sleep(5 * 10**9)
    assert "still busy" in ask("show", "tensor", 0)[0]["data"]["reason"]
    torch.cuda.synchronize()


@cuda
def test_graph_capture_survives_a_look():
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 2
        look()
        assert "being captured" in ask("show", "x", 0)[0]["data"]["reason"]
    graph.replay()
    assert y.tolist() == [2] * 4


@cuda
def test_a_full_device_is_still_read():
    pair = [torch.ones(10**7, dtype=torch.bfloat16, device="cuda"), torch.ones(2)]  # noqa: F841
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        there, here = of_kind(ask("show", "pair", 1), "tensor")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert there["data"]["mean"] == here["data"]["mean"] == 1


def test_training_is_unchanged_and_memory_is_by_device():
    def train(look):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout()).to(DEVICE)
        loss = model(torch.randn(4, 8, device=DEVICE)).sum()
        look()
        loss.backward()
        devices = {row["label"] for row in ask("memory", depth=0)}
        return model[0].weight.grad.tolist(), torch.rand(1, device=DEVICE).item(), devices

    unseen = train(look_away)
    assert train(look)[:2] == unseen[:2] and any(each.startswith(DEVICE) for each in unseen[2])


def program(directory, source):
    start = f"import torch\nfrom torch import nn\ntorch.set_default_device({DEVICE!r})\n"
    return write_program(directory, start + textwrap.dedent(source))


@pytest.mark.parametrize(
    ("code", "source"),
    [
        pytest.param(
            "device-side-assert",
            "y = nn.Embedding(4, 2)(torch.tensor([9]))\nprint(y.sum().item())",
            marks=cuda,
        ),
        ("out-of-memory", "held = torch.ones(1 << 24)\ntorch.ones(1 << 46)"),
        pytest.param(
            "device-mismatch",
            "layer, x = nn.Linear(2, 2), torch.ones(2, 2, device='cpu')\nlayer(x)",
            marks=pytest.mark.skipif(DEVICE == "cpu", reason="needs a second device"),
        ),
    ],
)
def test_a_crash_is_explained(tmp_path, code, source):
    (stop,) = run_cli("run", "--json", program(tmp_path, source), fresh=True).stops
    assert stop["explanation"][0]["data"]["code"] == code
    tensors = of_kind(stop["answers"][0]["rows"], "tensor")
    lost = ["device has failed" in row["data"].get("reason", "") for row in tensors]
    assert lost and set(lost) == {code == "device-side-assert"}


def test_a_nan_stops_backward(tmp_path):
    source = "x = torch.zeros(3, requires_grad=True)\n(x.sqrt() * 0).sum().backward()"
    (stop,) = run_cli("run", "--json", "--break-nan", program(tmp_path, source), fresh=True).stops
    assert "SqrtBackward0" in stop["reason"]


def test_variables_has_values_while_the_panel_reads(debug, tmp_path):
    source = """
        large = [torch.randn(2000, 2000) for _ in range(8)]
        loss = torch.tensor(2.5)
        print((loss * 2).item())  # stop
        """
    stopped = debug(program(tmp_path, source), fresh=True).wait()
    asked = {"frame": stopped.frame, "query": "show", "target": "large"}
    reading = stopped.channel.send("outline", **asked)
    assert stopped.evaluate("loss", "watch")["result"].endswith("= 2.5")
    assert stopped.evaluate("torch.isnan(large[0]).any()", "watch")["result"].endswith("= False")
    rows = of_kind(stopped.channel.result(reading)["rows"], "tensor")
    assert [row["data"]["nan"] for row in rows] == [0] * 8
    assert "5.0" in stopped.finish()


@cuda
def test_recording_values_never_synchronises(record):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x, y = torch.randn(8, 64, device="cuda"), torch.zeros(8, dtype=torch.int64, device="cuda")
    record("values")
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(4):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    rows = of_kind(torchloupe.layers(model).to_dict()["rows"], "layer")
    assert rows[0]["data"]["gradient"] > 0
