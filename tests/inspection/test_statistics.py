"""Statistics and fingerprints against an independent calculation."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchloupe.comparison import fingerprints
from torchloupe.comparison.fingerprints import fingerprint
from torchloupe.inspection.tensors.statistics import statistics
from torchloupe.inspection.thread_state import ThreadState

THREAD = ThreadState()
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
WHOLE = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
LAYOUTS = {
    "plain": lambda t: t,
    "transposed": lambda t: t.t(),
    "strided": lambda t: t[:, ::2],
    "inner": lambda t: t[len(t) // 2 :, t.shape[1] // 3 :],
    "expanded": lambda t: t[:, None].expand(-1, 3, -1),
    "windows": lambda t: t.unfold(0, min(len(t), 2), 1),
}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=250)


@st.composite
def tensors(draw):
    shape = draw(st.sampled_from([(1, 1), (2, 3), (50, 37), (300, 301), (3, 190_001)]))
    dtype = draw(st.sampled_from(FLOATS * 2 + WHOLE))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    noise = torch.randn(shape, generator=generator).double()
    if draw(st.booleans()):  # Blocks that differ from each other.
        noise += torch.arange(shape[0])[:, None] * 50 / shape[0]
    if dtype is torch.bool:
        return noise > 0
    limits = torch.finfo(dtype) if dtype in FLOATS else torch.iinfo(dtype)
    sizes = [1, 1e3, 1e7, limits.max / 4] + ([1e-4, limits.tiny] if dtype in FLOATS else [])
    size = min(draw(st.sampled_from(sizes)), limits.max / 4)
    centre, spread = draw(st.sampled_from([(0, 0.05), (1, 1e-2), (-1, 1e-6), (1, 1e-13), (1, 0)]))
    made = ((centre + noise * spread) * size).clamp(limits.min * 0.99, limits.max * 0.99).to(dtype)
    extremes = [limits.max, limits.min, 0] + [math.nan, math.inf, -math.inf] * 2 * (dtype in FLOATS)
    for value in draw(st.lists(st.sampled_from(extremes), max_size=3)):
        made.view(-1)[draw(st.integers(0, 5)) :: draw(st.sampled_from([2, 1001, 10**6]))] = value
    return LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](made)


@seeded
@given(tensors())
def test_statistics_agree_with_numpy(tensor):
    found = statistics(tensor, THREAD, histogram=True)
    values = (tensor.double() if tensor.is_floating_point() else tensor.long()).numpy().ravel()
    finite = values[np.isfinite(values)]
    assert found.count == values.size
    assert (found.nan, found.inf) == (np.isnan(values).sum(), np.isinf(values).sum())
    if not finite.size:
        assert found.minimum is found.mean is found.std is None
        return
    low, high = finite.min().item(), finite.max().item()
    assert (found.minimum, found.maximum) == (low, high)
    # NumPy needs help here too: a power of two as the unit, and a nearby origin.
    unit = 2.0 ** max(math.frexp(max(abs(low), abs(high)))[1] - 1, -1000)
    if finite.dtype == np.int64 and high - low < 2**63:
        rest, origin = (finite - low) / unit, low / unit
    else:
        rest, origin = finite / unit - finite[0] / unit, finite[0] / unit
    tolerance = 1e-4 if tensor.element_size() < 8 and tensor.numel() > 2**15 else 1e-10
    std = rest.std(ddof=1).item() if finite.size > 1 else None
    mean = pytest.approx(origin + rest.mean(), rel=1e-12, abs=(std or 0) * tolerance)
    assert found.mean / unit == mean
    if std is None or std * unit == math.inf:
        assert found.std is None
    else:
        assert found.std == pytest.approx(std * unit, rel=tolerance, abs=1e-322)
    assert found.sampled or finite.size % sum(found.histogram) == 0


def test_a_lower_matmul_precision_does_not_blur_the_figures():
    tensor = torch.linspace(0, 1, 100_000)
    torch.set_float32_matmul_precision("medium")
    try:
        found = statistics(tensor, THREAD)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert found.std == pytest.approx(tensor.double().std().item(), rel=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_extra_memory_is_bounded():
    program = """if True:
        import re, torch
        from torchloupe.comparison.fingerprints import fingerprint
        from torchloupe.inspection.tensors.statistics import statistics
        from torchloupe.inspection.thread_state import ThreadState
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        torch.set_num_threads(4)
        large = torch.empty(5000, 6000).uniform_()
        large[::100, 0], large[7, 7] = float("nan"), 1e30
        def read(tensor):
            statistics(tensor, ThreadState(), histogram=True), fingerprint(tensor, ThreadState())
        read(large[:8])  # Loads the kernels.
        before = peak()
        for view in (large, large.t(), large[:, ::2], large.view(torch.bfloat16)[:, 1::2]):
            read(view)
        print(peak() - before)
    """
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 32 * 1024


@settings(seeded, max_examples=80)
@given(tensors(), st.integers(0, 10**9))
def test_a_fingerprint_ignores_layout_and_sees_one_changed_bit(tensor, place):
    copy = tensor.clone(memory_format=torch.contiguous_format)
    before = fingerprint(tensor, THREAD)
    assert before.inexact is None and fingerprint(copy, THREAD) == before
    raw = copy.view(-1).view(torch.uint8)
    raw[place % len(raw)] ^= 1 if tensor.dtype is torch.bool else 1 << place % 8
    assert fingerprint(copy, THREAD) != before


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_fingerprint_sees_what_sums_miss(dtype):
    tensor = torch.arange(1, 9).to(dtype)
    variants = [tensor, -tensor, tensor.flip(0), tensor.view(2, 4), tensor.roll(1)]
    assert len({fingerprint(each, THREAD) for each in variants}) == len(variants)


def test_a_sampled_fingerprint_says_so():
    found = fingerprint(torch.ones(1).expand(fingerprints.MAX_ELEMENTS + 1), THREAD)
    assert "of its 268,435,457 elements" in found.inexact


@pytest.mark.parametrize("order", [(2, 0, 1), (1, 2, 0), (0, 2, 1)])
def test_a_projection_ignores_layout(order):
    tensor = torch.randn(7, 311, 257).permute(order)
    found = (fingerprint(each, THREAD).projection for each in (tensor, tensor.contiguous()))
    assert next(found) == next(found)
