"""The tensor viewer's answers, against plain indexing of the same tensors."""

import array
import math
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.rows import with_scene
from torchloupe.inspection.reading import Unreadable
from torchloupe.inspection.tensors import blocks, finite, pixels, slicing
from torchloupe.views.pictures import viewer
from torchloupe.views.pictures.viewer import View

EVERYTHING = [0, 0, 10**9, 10**9]


def ask(method, tensor, *more, **view):
    return with_scene(lambda scene: method(scene, tensor, View(**view), *more))


def cells(tensor, room, window=EVERYTHING, **view):
    """A tile as panels and channels of rows and columns, and the size of its cells."""
    tile = ask(viewer.tile, tensor, window, room, **view)
    values = array.array("f" if tile["bytes"] == 4 else "d", tile["values"])
    return torch.tensor(values, dtype=torch.float64).reshape(-1, *tile["size"]), tile["cell"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[0, :, 2:10]",
        "-1",
        "..., 0",
        "[1, ..., ::2]",
        "[:, -2:, 1:-1:3]",
        " [ 0 , ] ",
        "+1, 2, 3",
    ],
)
def test_a_typed_slice_means_what_it_means_in_torch(text):
    tensor = torch.arange(60).reshape(3, 4, 5)
    expected = eval(f"tensor[{text.strip().strip('[]') or '...'}]")
    picks = slicing.parse(text, (3, 4, 5))
    assert torch.equal(pixels.sliced(tensor, picks), expected)
    assert slicing.parse(slicing.text_of(picks, (3, 4, 5)), (3, 4, 5)) == picks


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[2]", "Index 2 is outside axis 0, whose size is 2"),
        ("[0, 0, 0]", "has 3 indices, but the shape is [2, 3]"),
        ("[..., ...]", "only once"),
        ("[::-1]", "must be positive"),
        ("[:, 5:9]", "takes nothing from axis 1"),
        ("[len('x')]", "is no index or range"),
        ("[0,,]", "is no index or range"),
        ("0" * 2000, "longer than 1,000 characters"),
    ],
    ids=lambda text: text[:12],
)
def test_a_wrong_slice_gets_its_reason(text, reason):
    with pytest.raises(Unreadable, match=re.escape(reason)):
        ask(viewer.plan, torch.ones(2, 3), slice=text)


@pytest.mark.parametrize(
    ("shape", "dtype", "mode", "layout", "axes"),
    [
        ((3, 32, 32), torch.float32, "image", "CHW", [None, 0, 1, 2]),
        ((32, 48, 3), torch.uint8, "image", "HWC", [None, 2, 0, 1]),
        ((16, 1, 28, 28), torch.float32, "image", "CHW", [0, 1, 2, 3]),
        ((2, 16, 16, 4), torch.uint8, "image", "HWC", [0, 3, 1, 2]),
        ((1, 7, 768), torch.float32, "heatmap", "HW", [0, None, 1, 2]),
        ((1, 12, 7, 7), torch.float32, "heatmap", "HW", [1, None, 2, 3]),
        ((8, 3, 3, 3), torch.float32, "heatmap", "HW", [1, None, 2, 3]),
        ((5,), torch.bool, "heatmap", "HW", [None, None, None, 0]),
        ((), torch.int64, "heatmap", "HW", [None] * 4),
    ],
)
def test_images_are_told_from_features(shape, dtype, mode, layout, axes):
    plan = ask(viewer.plan, torch.zeros(shape, dtype=dtype))
    assert (plan["mode"], plan["layout"]) == (mode, layout)
    assert [plan[role]["axis"] for role in ("panels", "channels", "rows", "columns")] == axes


def test_an_image_has_its_channels_in_either_layout():
    images = torch.rand(2, 3, 6, 8)
    for tensor in (images, images.permute(0, 2, 3, 1).contiguous()):
        assert torch.equal(cells(tensor, [100, 100])[0], images.double().reshape(6, 6, 8))
    with pytest.raises(Unreadable, match="no HWC image"):
        ask(viewer.plan, images, mode="image", layout="HWC")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 40)),
    room=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    order=st.permutations(range(3)),
    block=st.sampled_from([7, 100, 1 << 19]),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
    faults=st.lists(st.tuples(st.integers(0), st.sampled_from([math.nan, math.inf, -math.inf]))),
)
def test_each_cell_shows_an_extreme_of_its_own_values(size, room, order, block, dtype, faults):
    stored = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(dtype)
    for at, value in faults:
        stored.view(-1)[at % stored.numel()] = value
    tensor = stored.permute(order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pixels, "BLOCK", block)
        patch.setattr(blocks, "BLOCK", block)
        found, (height, width) = cells(tensor, list(room), mode="heatmap")
        spot = finite.first_non_finite(tensor)
    assert found.shape[1] <= room[0] and found.shape[2] <= room[1]
    for panel, row, column in torch.cartesian_prod(*map(torch.arange, found.shape)).tolist():
        own = tensor[panel, row * height :, column * width :][:height, :width].double()
        shown = found[panel, row, column]
        assert shown.isnan() if own.isnan().any() else shown in (own.min(), own.max())
        assert shown.isfinite() == own.isfinite().all()
    what, hits = ("NaN", tensor.isnan()) if tensor.isnan().any() else ("Inf", tensor.isinf())
    assert spot == ((what, tuple(hits.nonzero()[0].tolist())) if faults else None)


@pytest.mark.parametrize("outlier", [1e6 + 50, 1e6 - 50])
def test_a_lone_outlier_survives_whatever_the_mean(outlier):
    tensor = torch.randn(1000, 1200) + 1e6
    tensor[777, 333] = outlier
    found, (height, width) = cells(tensor, [20, 20])
    assert found.numel() <= 400
    assert found[0, 777 // height, 333 // width] == outlier


def test_a_huge_expanded_tensor_is_read_once():
    tensor = torch.arange(4.0).expand(10**7, 10**6, 4)
    assert cells(tensor, [2, 4], slice="[5]")[0].tolist() == [[[0, 1, 2, 3]] * 2]


def test_the_table_has_the_numbers_of_its_window():
    tensor = torch.arange(2 * 5 * 6).reshape(2, 5, 6) + 2**60
    found = ask(viewer.numbers, tensor, [1, 1, 2, 9], mode="table", slice="[1, :, ::2]")
    assert [[int(text.replace(",", "")) for text in row] for row in found] == (
        tensor[1, 1:3, 2::2].tolist()
    )


def test_figures_are_those_of_the_slice():
    tensor = torch.tensor([[1.0, 2.0, math.nan], [-5.0, math.inf, 9.0]])
    found = ask(viewer.figures, tensor, mode="histogram", slice="[1]")
    assert (found["nan"], found["inf"], found["range"]) == (0, 1, [-5, 9])
    assert sum(found["histogram"]) == 2


def test_the_first_nan_is_reached_from_any_slice():
    tensor = torch.zeros(3, 200, 10, 10)
    tensor[0, 0, 0, 0], tensor[2, 130, 4, 7] = math.inf, math.nan
    spot = ask(viewer.first_non_finite, tensor, slice="[0, :, 0:2]")
    assert spot["text"] == "The first NaN is at [2, 130, 4, 7]."
    found, _ = cells(tensor, [10, 10], slice=spot["slice"])
    assert found[spot["panel"], spot["row"], spot["column"]].isnan()
    assert ask(viewer.first_non_finite, torch.ones(3)) is None


def test_the_gradient_is_shown_or_its_absence_explained():
    weight = torch.ones(1, 3, requires_grad=True)
    with pytest.raises(Unreadable, match=r"\.grad is None"):
        ask(viewer.plan, weight, gradient=True)
    (weight * torch.tensor([2.0, 4.0, 6.0])).sum().backward()
    assert cells(weight, [9, 9], gradient=True)[0].tolist() == [[[2, 4, 6]]]


def freed():
    tensor = torch.ones(4, 4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (freed, "freed"),
        (lambda: torch.ones(2, device="meta"), "no values"),
        (lambda: torch.ones(0, 3), "no elements"),
        (lambda: [1.0], "Name a tensor"),
    ],
)
def test_what_cannot_be_drawn_says_why(make, reason):
    with pytest.raises(Unreadable, match=reason):
        cells(make(), [4, 4])


@pytest.mark.parametrize(
    ("make", "expected", "note"),
    [
        (lambda: torch.tensor([3 + 4j, 1j]).conj(), [5, 1], "Magnitudes"),
        (lambda: torch.tensor([0.0, 7.0, 8.0]).to_sparse(), [7, 8], "stored values"),
        (lambda: torch.tensor([1.0, 2.0]).to(torch.float8_e4m3fn), [1, 2], ""),
        (lambda: torch.tensor([True, False]), [1, 0], ""),
        (lambda: torch.ones(200, 1, 1), [1] * 64, "64 panels at most"),
    ],
)
def test_other_kinds_say_what_is_drawn(make, expected, note):
    assert cells(make(), [4, 4])[0].flatten().tolist() == expected
    notes = " ".join(ask(viewer.plan, make())["notes"])
    assert note in notes and bool(notes) == bool(note)


def test_viewing_leaves_the_tensor_and_the_generator_as_they_were():
    tensor = torch.randn(600, 900, requires_grad=True) * 2
    tensor.detach()[5, 5] = math.nan
    before, version, state = tensor.detach().clone(), tensor._version, torch.get_rng_state()
    cells(tensor, [30, 30])
    ask(viewer.figures, tensor)
    ask(viewer.first_non_finite, tensor)
    torch.testing.assert_close(tensor.detach(), before, rtol=0, atol=0, equal_nan=True)
    assert tensor._version == version and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn]
)
def test_a_listed_value_is_the_shortest_text_that_gives_it_back(dtype):
    sizes = torch.logspace(-4, 2, 200, dtype=torch.float64)
    tensor = (torch.randn(200, generator=torch.Generator().manual_seed(0)) * sizes).to(dtype)
    (texts,) = ask(viewer.numbers, tensor, EVERYTHING, mode="table")
    back = torch.tensor(list(map(float, texts)), dtype=torch.float64).to(dtype)
    assert back.double().tolist() == tensor.double().tolist()
    if dtype in (torch.float32, torch.float16):
        assert list(map(float, texts)) == [float(str(each)) for each in tensor.numpy()]


def test_a_cell_gives_the_exact_value_that_it_shows():
    tensor = torch.zeros(2, 40, 40, dtype=torch.int64)
    tensor[1, 7, 9] = -(2**60) - 1
    assert ask(viewer.cell, tensor, 1, [0, 0, 20, 20]) == [str(-(2**60) - 1)]
    assert ask(viewer.cell, torch.tensor([1.0, math.nan, 9]), 0, [0, 0, 1, 3]) == ["NaN"]


@pytest.mark.parametrize("sentinels", [[torch.finfo().min], [-1e4], [-100], [255], [-1e9, 1e9]])
@pytest.mark.parametrize("share", [0.001, 0.9])
def test_a_sentinel_does_not_stretch_the_colours_or_the_histogram(sentinels, share):
    torch.manual_seed(0)
    scores = torch.randn(300, 300)
    masked = scores + (torch.rand(300, 300) < share) * torch.tensor(sentinels * 300)[:300]
    for low, high in (
        ask(viewer.tile, masked, EVERYTHING, [50, 50])["scale"],
        ask(viewer.figures, masked)["span"],
    ):
        assert -6 < low < -2 and 2 < high < 6


@pytest.mark.parametrize("make", [torch.randn, torch.rand, lambda *s: torch.randn(s).relu()])
def test_plain_values_have_no_outliers(make):
    tensor = make(700, 700)
    assert ask(viewer.tile, tensor, EVERYTHING, [700, 700])["scale"] == [tensor.min(), tensor.max()]


def test_no_slice_or_zoom_changes_the_colours_or_the_mode():
    image = torch.zeros(3, 64, 64)
    image[0, :8], image[2, 56:] = -2, 3

    def look(scene):
        views = [(View(), EVERYTHING), (View(), [30, 30, 4, 4]), (View(slice="[1]"), EVERYTHING)]
        return [
            (viewer.plan(scene, image, view)["mode"], viewer.tile(scene, image, view, at, [9, 9]))
            for view, at in views
        ]

    assert [(mode, tile["scale"]) for mode, tile in with_scene(look)] == [("image", [-2, 3])] * 3


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
def test_three_masks_are_classes_and_a_photo_is_not(dtype):
    masks = torch.randint(5, (3, 200, 200), dtype=dtype)
    masks[:, :9] = 255
    plan = ask(viewer.plan, masks)
    assert (plan["mode"], plan["classes"]) == ("heatmap", [0, 1, 2, 3, 4, 255])
    assert ask(viewer.plan, torch.randint(256, (3, 200, 200), dtype=dtype))["mode"] == "image"
