"""Estimated distances, against the true ones."""

import math

import pytest
import torch

from torchloupe.comparison.distances import distance, in_words
from torchloupe.inspection.tensors.projection import Projector


def project(tensor):
    return Projector().of(tensor).tolist()


CHANGES = {
    "noise": lambda x: x + 1e-3 * torch.randn_like(x),
    "offset": lambda x: x + 1e-2,
    "scale": lambda x: x * 1.01,
    "swapped rows": lambda x: x.flip(0),
    "bias": lambda x: x + 1e-2 * torch.randn(x.shape[-1]),
    "one element": lambda x: x.index_put((torch.tensor(1), torch.tensor(2)), torch.tensor(9.0)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("shape", [(4, 8), (10, 50), (3, 1021), (64, 1024), (900, 768)])
def test_the_estimate_is_near_the_truth(shape, change):
    torch.manual_seed(0)
    first = torch.randn(shape)
    second = CHANGES[change](first)
    truth = float((first - second).norm() / first.norm())
    ratio = distance(project(first), project(second)).relative / truth
    assert ratio == pytest.approx(1, abs=0.001 if first.numel() <= 32 else 0.5)


def test_layout_and_dtype_do_not_matter():
    tensor = torch.randint(100, (300, 40))
    assert project(tensor) == project(tensor.t().contiguous().t().bfloat16())


@pytest.mark.parametrize("filler", [-math.inf, torch.finfo().min, math.nan])
def test_masks_are_compared_too(filler):
    causal = torch.full((50, 50), filler).triu(1)
    assert distance(project(causal), project(causal.clone())).relative == 0
    assert 0.05 < distance(project(causal), project(causal.triu(2))).relative < 1


def test_in_words():
    def told(first, second):
        first, second = torch.tensor(first), torch.tensor(second)
        return in_words(project(first), project(second), first.numel())

    assert told(1.5, -0.25) == "1.5 → -0.25"
    assert told([3.0, 4.0], [3.0, 4.5]) == "by 0.5 (10%)"
    assert told([0.0, 0.0], [3.0, 4.0]) == "by 5 (from all 0)"
    assert told([1.0, 2.0], [1.0, math.nan]) == "to NaN"
