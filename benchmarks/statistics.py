"""Exact statistics and a histogram of 1e8 elements, against `t.sum()`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from torchloupe.inspection import thread_state
from torchloupe.inspection.tensors.statistics import statistics

from .measuring import MISSING_PEER, interleaved, megabytes, peer, ratio, seconds, table, target

ELEMENTS = 100_000_000
TARGETS = {torch.float32: 3, torch.bfloat16: 4.5}


def run() -> str:
    header = ["Way", "dtype", "Against `t.sum()`", "Extra memory", "Target"]
    return table("Statistics", header, [row for dtype in TARGETS for row in _rows(dtype)])


def _rows(dtype: torch.dtype) -> Iterator[list[str]]:
    tensor, name = torch.randn(ELEMENTS).to(dtype), str(dtype).removeprefix("torch.")
    thread = thread_state.of_this_thread()

    def ours() -> object:
        return statistics(tensor, thread, histogram=True)

    memory = _measured(ours)[1]
    times = interleaved({"sum": tensor.sum, "ours": ours}, rounds=7)
    cost = times["ours"] / times["sum"]
    yield ["Torchloupe", name, ratio(cost), memory, f"{target(cost, TARGETS[dtype])}; ≤ 32 MB"]
    if dtype is torch.float32:
        lovely = peer("lovely_tensors")
        if lovely is None:
            yield ["lovely-tensors", name, MISSING_PEER, "", ""]
        else:
            taken, memory = _measured(lambda: str(lovely.lovely(tensor)))
            yield ["lovely-tensors", name, ratio(taken / times["sum"]), memory, ""]


def _measured(work: Callable[[], object]) -> tuple[float, str]:
    """The time, and the growth of the peak resident size, which only Linux lets a process reset."""

    def peak() -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = peak()
    except (OSError, IndexError):
        return seconds(work), "unknown"
    return seconds(work), megabytes(peak() - before)
