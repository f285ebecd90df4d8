"""Writing and reading a `.loupe` file, as docs/run-files.md describes it."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from ... import wire
from ...recording.runs.step_record import (
    KINDS,
    NO_LAYER,
    NUMBERS,
    Entry,
    Layer,
    Settings,
    StepRecord,
)

FORMAT, VERSION = "torchloupe run", 1
MAX_RECORD = 24 << 20  # Bytes.
MAX_ENTRIES = 200_000
MAX_LAYERS = 100_000
MAX_TEXT = 2_000
_MAX_HEADER = 1 << 14


class BadRunFile(Exception):
    """Its message names the file, the cause and the remedy."""


def _framed(record: dict[str, Any]) -> bytes:
    body = wire.pack(record)
    return wire.pack([body, zlib.crc32(body)])


_END = _framed({"end": True})


def of_process(path: str, process: str) -> str:
    """`a.rank1.loupe` for `a.loupe`."""
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{process}{suffix}"


class RunWriter:
    def __init__(self, path: str, about: dict[str, str]) -> None:
        self.steps = 0
        self._file = open(path, "wb")  # noqa: SIM115
        self._file.write(wire.pack({"format": FORMAT, "version": VERSION, "about": about}))
        self._layers = 0
        self._settings: dict[int, Settings] = {}
        self._last = StepRecord(-1, "")

    def write(self, step: StepRecord, layers: list[Layer]) -> None:
        """Numbers that this step or the last has had already are not written again."""
        last = self._last
        slots = {row: place for place, row in enumerate(last.numbers)}
        new = [row for row in dict.fromkeys(step.numbers) if row and row not in slots]
        slots |= {row: len(last.numbers) + place for place, row in enumerate(new)}
        used = [slots[row] for row in step.numbers if row]
        changed = {k: v for k, v in step.settings.items() if self._settings.get(k, {}) != v}
        record = {
            "step": step.number,
            "seed": step.seed,
            "layers": [list(each) for each in layers[self._layers :]],
            "settings": list(map(list, changed.items())),
            "entries": None if step.entries == last.entries else list(map(list, step.entries)),
            "numbers": b"".join(new),
            "slots": struct.pack(f"<{len(used)}I", *used),
            "draws": list(map(list, step.draws.items())),
            "left_out": step.left_out,
        }
        self._file.write(_framed(record))
        self._file.flush()
        self._settings |= changed
        self._layers, self._last, self.steps = len(layers), step, self.steps + 1

    def close(self, *, is_whole: bool = True) -> None:
        with self._file:
            self._file.write(_END * is_whole)


class RunReader:
    """It holds one step at a time. `layers` grows as the steps are read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.layers: list[Layer] = []
        self.count = 0  # Of the steps that have been read.
        self.has_ended = False  # Otherwise the program failed, was killed, or is still running.
        self._last = StepRecord(-1, "")
        self.about, self._start = self._header()

    def steps(self) -> Iterator[StepRecord]:
        try:
            with open(self.path, "rb") as file:
                file.seek(self._start)
                records, end = wire.unpacker(file, MAX_RECORD, 2, 0), self._start
                for body, checksum in records:
                    _require(not self.has_ended and zlib.crc32(body) == checksum)
                    end = self._start + records.tell()
                    record = wire.unpack(body, MAX_ENTRIES)
                    self.has_ended = "end" in record
                    if not self.has_ended:
                        self._last, self.count = self._step(record), self.count + 1
                        yield self._last
                # A damaged length swallows the rest, as if the file had been cut there.
                if (size := file.seek(0, os.SEEK_END)) > end:
                    file.seek(max(end, size - len(_END)))
                    _require(not self.has_ended and file.read() != _END)
        except OSError as error:
            raise BadRunFile(f"cannot read {self.path} ({error.strerror})") from None
        except Exception:  # msgpack documents no closed set of errors.
            where = f"after step {self._last.number}" if self.count else "in its first step"
            raise BadRunFile(
                f"{self.path} is damaged {where}, or has a step of over {MAX_RECORD >> 20} MiB; "
                "record the run again"
            ) from None

    def _header(self) -> tuple[Settings, int]:
        path = self.path
        if not os.path.isfile(path):
            ranks = os.path.isfile(first := of_process(path, "rank0"))
            remedy = (
                f"each rank has its own, such as {first}"
                if ranks
                else "`torchloupe record -o FILE` writes one"
            )
            raise BadRunFile(f"there is no file {path}; {remedy}")
        try:
            with open(path, "rb") as file:
                records = wire.unpacker(file, _MAX_HEADER, 64, 64)
                header = next(records)
            _require(header["format"] == FORMAT and type(header["version"]) is int)
            if header["version"] == VERSION:
                return _settings(header["about"]), records.tell()
        except OSError as error:
            raise BadRunFile(f"cannot read {path} ({error.strerror})") from None
        except Exception:
            remedy = "give a file that `torchloupe record` wrote"
            raise BadRunFile(f"{path} is not a recorded run; {remedy}") from None
        raise BadRunFile(
            f"{path} has version {header['version']} of the format, and this Torchloupe reads "
            f"version {VERSION}; upgrade to a newer one"
        )

    def _step(self, record: dict[str, Any]) -> StepRecord:
        last = self._last
        step = StepRecord(record["step"], record["seed"], last.entries, settings=last.settings)
        step.left_out, step.draws = record["left_out"], dict(record["draws"])
        _require(_fits([step.number, step.seed, step.left_out], [int, str, int]))
        _require(step.number > last.number)
        self.layers += (Layer(*each) for each in record["layers"])
        _require(len(self.layers) <= MAX_LAYERS)
        for layer in self.layers[len(self.layers) - len(record["layers"]) :]:
            _require(_fits(layer, [str, int, str, str, int, int, str, int]))
            _require(0 <= layer.root < len(self.layers))
        if record["settings"]:
            _require(all(layer in range(NO_LAYER, MAX_LAYERS) for layer, _ in record["settings"]))
            step.settings = last.settings | {k: _settings(v) for k, v in record["settings"]}
        if record["entries"] is not None:
            step.entries = [self._entry(at, *each) for at, each in enumerate(record["entries"])]
            calls = (step.entries[each.call] for each in step.entries if each.call >= 0)
            _require(all(each.kind == "call" for each in calls))
        data, size = record["numbers"], NUMBERS.size
        _require(type(data) is bytes and not len(data) % size)
        rows = last.numbers + [data[at : at + size] for at in range(0, len(data), size)]
        slots = list(struct.unpack(f"<{len(record['slots']) // 4}I", record["slots"]))[::-1]
        step.numbers = [
            b"" if each[0] == "call" else rows[slots.pop()] or None for each in step.entries
        ]
        _require(not slots and None not in step.numbers)
        return step

    def _entry(self, place: int, *fields: Any) -> Entry:
        entry = Entry(*fields)
        _require(_fits(entry, [str, int, int, str, tuple, str, bool]) and entry.kind in KINDS)
        least = NO_LAYER if entry.kind in ("input", "loss") else 0
        _require(least <= entry.layer < len(self.layers) and -1 <= entry.call < place)
        _require(len(entry.shape) <= 64 and all(type(size) is int for size in entry.shape))
        return entry


def _settings(given: dict[Any, Any]) -> Settings:
    _require(all(_fits(pair, [str, str]) for pair in given.items()))
    return given


def _fits(values: Any, kinds: list[type]) -> bool:
    texts = (each for each in values if type(each) is str)
    return list(map(type, values)) == kinds and max(map(len, texts), default=0) <= MAX_TEXT


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
