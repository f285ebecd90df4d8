"""A read leaves the garbage collector as the program set it."""

import gc

import pytest

from torchloupe.inspection.garbage_collection import rarely_collecting


@pytest.fixture(autouse=True)
def own_threshold():
    before = gc.get_threshold()
    gc.set_threshold(500, *before[1:])
    yield
    gc.set_threshold(*before)


def test_reads_that_overlap_restore_the_threshold_once_both_have_ended():
    before, first, second = gc.get_threshold(), rarely_collecting(), rarely_collecting()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert gc.get_threshold()[0] > 500
    second.__exit__(None, None, None)
    assert gc.get_threshold() == before


@pytest.mark.parametrize("threshold", [0, 900])
def test_a_threshold_that_the_program_sets_meanwhile_stays(threshold):
    with rarely_collecting():
        gc.set_threshold(threshold)
    with rarely_collecting():
        pass
    assert gc.get_threshold()[0] == threshold
