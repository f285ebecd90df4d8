"""Reading files that are released, cut, damaged, newer or made to mislead."""

import random
import zlib
from contextlib import suppress
from pathlib import Path

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.runs import Diff
from torchloupe.cli.main import main
from torchloupe.comparison.runs.run_file import BadRunFile, RunReader
from torchloupe.recording.runs.step_record import NUMBERS

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "released" / "run_1.loupe"
DATA = VERSION_1.read_bytes()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "other.loupe"


def read(path, data):
    path.write_bytes(data)
    return list(RunReader(str(path)).steps())


def decoded():
    """With msgpack alone, as docs/run-files.md has it."""
    header, *frames = _objects(DATA)
    assert all(zlib.crc32(body) == checksum for body, checksum in frames)
    return header, [msgpack.unpackb(body) for body, _ in frames]


def _objects(data):
    unpacker = msgpack.Unpacker()
    unpacker.feed(data)
    return unpacker


def encoded(header, records):
    frames = [[body, zlib.crc32(body)] for body in map(msgpack.packb, records)]
    return b"".join(map(msgpack.packb, [header, *frames]))


def test_version_1_opens_whole():
    reader = RunReader(str(VERSION_1))
    steps = list(reader.steps())
    assert [step.number for step in steps] == [0, 1, 2] and reader.has_ended
    assert [layer.name for layer in reader.layers] == ["model", "model[0]", "model[1]", "model[2]"]
    assert steps[2].settings[-1]["lr"] == "0.1" and steps[2].settings[2] == {
        "p": "0.5",
        "inplace": "False",
    }
    entries = [each[:2] for each in steps[2].entries]
    assert entries[:2] == [("call", 0), ("input", 0)] and entries[-1] == ("update", 1)
    assert NUMBERS.unpack(steps[2].numbers[1])[0] == pytest.approx(8**0.5)  # Of ones(2, 4).


def test_a_file_that_is_cut_anywhere_opens_up_to_its_last_whole_step(path):
    start = len(msgpack.packb(decoded()[0]))
    counts = [len(read(path, DATA[:size])) for size in range(start, len(DATA), 37)]
    assert counts == sorted(counts) and set(counts) >= {0, 1, 2}


def test_a_changed_byte_is_refused(path):
    start, choice = len(msgpack.packb(decoded()[0])), random.Random(0)
    for at in [*range(start, start + 8), *choice.sample(range(start, len(DATA) - 20), 200)]:
        with pytest.raises(BadRunFile, match="damaged"):
            read(path, DATA[:at] + bytes([DATA[at] ^ choice.randrange(1, 256)]) + DATA[at + 1 :])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a recorded run"),
        (b"\x80\x04\x95pickle", "not a recorded run"),
        (b"\xdd\xff\xff\xff\xff" * 1000, "not a recorded run"),
        (b"\x91" * 100_000, "not a recorded run"),
        (msgpack.packb({"format": "torchloupe run", "version": 2}), "upgrade"),
        (encoded(decoded()[0], []) + b"\x92\xc6\x7f\xff\xff\xff" + bytes(30 << 20), "over 24 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_newer_or_oversized_file_is_refused(path, data, message):
    with pytest.raises(BadRunFile, match=message):
        read(path, data)


VALUES = st.one_of(
    st.integers(-2, 30),
    st.sampled_from([None, True, 2**63, 1.5, "", "call", "update", "input", "loss", b"", [], {}]),
    st.binary(min_size=136, max_size=136),
)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_change_with_a_true_checksum_gives_an_answer_or_a_refusal(path, data):
    header, records = decoded()
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = records, data.draw(st.integers(0, 2))
        for depth in range(4):
            inner = holder[key]
            if (
                type(inner) not in (list, dict)
                or not inner
                or (depth > 1 and data.draw(st.booleans()))
            ):
                break
            holder, keys = inner, list(inner) if type(inner) is dict else range(len(inner))
            key = data.draw(st.sampled_from(keys))
        value = data.draw(VALUES)
        holder[key] = (
            (value * 30)[: len(holder[key])] if type(value) is type(holder[key]) is bytes else value
        )
    path.write_bytes(encoded(header, records))
    for pair in ((path, VERSION_1), (VERSION_1, path), (path, path)):
        with suppress(BadRunFile):
            assert Diff(*map(str, pair)).verdict


def test_names_from_a_file_stay_text(path, capsys):
    header, records = decoded()
    records[0]["layers"][1][0] = "\x1b[2J[bold]name\n"
    records[0]["numbers"] = records[0]["numbers"][:136] + bytes(len(records[0]["numbers"]) - 136)
    path.write_bytes(encoded(header, records))
    assert main(["diff", str(path), str(VERSION_1)]) == 1
    assert r"part at \x1b[2J[bold]name\n in step 0" in capsys.readouterr().out
