"""A function is instrumented in place, or left alone."""

import ast
import importlib

import pytest

from torchloupe.recording.callbacks import Callbacks
from torchloupe.recording.instrument import instrument

SOURCE = '''
class Sample:
    def method(self, value, *rest, flag=False, **options):
        """Its docstring."""
        def inner():
            return 1 / value
        if flag:
            return inner(), super().__eq__(self)
'''


@pytest.fixture
def sample(tmp_path, monkeypatch):
    (tmp_path / f"{tmp_path.name}.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(tmp_path.name)


def test_each_way_out_is_reported_once(sample):
    seen, target = [], sample.Sample()
    callbacks = Callbacks(
        lambda *arguments: arguments[1:],
        lambda recorded, first, result: seen.append((recorded, first, result)) or result,
        lambda recorded, first: seen.append((recorded, first, "failed")),
    )
    undo = instrument(sample.__name__, "Sample.method", callbacks)
    assert target.method(2, 3, flag=True, more=4) == (0.5, True)
    assert target.method(2) is None
    with pytest.raises(ZeroDivisionError):
        target.method(0, flag=True)
    undo()
    target.method(2)
    assert seen == [
        ((2, (3,), True, {"more": 4}), target, (0.5, True)),
        ((2, (), False, {}), target, None),
        ((0, (), True, {}), target, "failed"),
    ]


@pytest.mark.parametrize("source", ["", SOURCE.replace("__eq__", "__ne__"), "\n" + SOURCE])
def test_a_source_that_has_changed_is_not_used(sample, source):
    original = sample.Sample.method.__code__
    with open(sample.__file__, "w") as file:
        file.write(source)
    assert instrument(sample.__name__, "Sample.method", Callbacks(print)) is None
    assert sample.Sample.method.__code__ is original


def test_the_nodes_that_all_syntax_trees_share_stay_as_they_were(recording):
    assert vars(ast.parse("x").body[0].value.ctx) == {}
