"""The command line."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

_WITH_TARGET = {
    "show": "a tensor, module, optimizer, autograd node or container",
    "hooks": "the hooks of a module, tensor, node or optimizer, in firing order",
    "lineage": "the autograd graph under a tensor or node",
    "calls": "a module's recent calls, with what fed them and what they fed",
    "whois": "what lives at an id, at the ids in a container, or at those in a text",
}
_WITHOUT_TARGET = {"findings": "what is wrong, where, and how to fix it"}


@dataclass(frozen=True)
class Options:
    breakpoints: dict[str, list[int]] = field(default_factory=dict)
    stops: int = 1
    record: str = "modules"
    depth: int | None = None
    json: bool = False
    queries: Sequence[tuple[str, str | None]] = ()
    python: str = sys.executable
    program: Sequence[str] = ()  # A script or `-m MODULE`, then its arguments.
    address: tuple[str, int] | None = None  # To attach to.


def parse(arguments: Sequence[str]) -> Options:
    """Exits with status 2 on a wrong call."""
    parser = argparse.ArgumentParser(
        prog="torchloupe", description="Stop a PyTorch program and see names, hooks and lineage."
    )
    parser.add_argument("--version", action="version", version=version("torchloupe"))
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a program and report its stops",
        usage="torchloupe run [options] (SCRIPT | -m MODULE) [ARGS...]",
        allow_abbrev=False,
    )
    _add_shared(run)
    run.add_argument(
        "--python", metavar="PATH", help="the program's interpreter; it needs only torch"
    )
    attach = commands.add_parser(
        "attach", help="attach to a program that debugpy listens in", allow_abbrev=False
    )
    attach.add_argument("address", metavar="HOST:PORT", type=_address)
    _add_shared(attach)

    own, rest = _split(arguments)
    given = parser.parse_args(own)
    shared = (given.stops, given.record, given.depth, given.json, given.queries or ())
    if given.command == "attach":
        return Options(
            _breakpoints(attach, given.breaks, None, local=False), *shared, address=given.address
        )
    program = _program(run, rest)
    script = None if program[0] == "-m" else program[0]
    python = shutil.which(given.python or sys.executable)
    if python is None:
        run.error(
            f"--python: {given.python} is not a program; give the path of a Python interpreter"
        )
    return Options(_breakpoints(run, given.breaks, script, local=True), *shared, python, program)


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own, which argparse must not see."""
    if arguments[:1] != ["run"]:
        return list(arguments), []
    takes_value = {"--break", "--stops", "--record", "--depth", "--python"}
    takes_value.update(f"--{name}" for name in _WITH_TARGET)
    at = 1
    while (
        at < len(arguments) and arguments[at].startswith("-") and arguments[at] not in ("-m", "--")
    ):
        at += 2 if arguments[at] in takes_value else 1
    return list(arguments[:at]), list(arguments[at + (arguments[at : at + 1] == ["--"]) :])


class _Query(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        target = value if isinstance(value, str) else None
        namespace.queries = [*(namespace.queries or ()), (self.const, target)]


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--break",
        dest="breaks",
        action="append",
        default=[],
        metavar="[FILE:]LINE",
        help="repeatable; uncaught exceptions and breakpoint() stop too",
    )
    add(
        "--stops",
        type=_at_least(1),
        default=1,
        metavar="N",
        help="stops to report for each process (1)",
    )
    add(
        "--record",
        choices=("off", "modules", "ops"),
        default="modules",
        help="what to record (modules)",
    )
    add("--depth", type=_at_least(0), metavar="N", help="levels of rows to expand")
    add("--json", action="store_true", help="one JSON object a stop; the program prints to stderr")
    group = parser.add_argument_group("queries", "answered in order; with none, the whole panel")
    for name, text in _WITH_TARGET.items():
        group.add_argument(
            f"--{name}", dest="queries", action=_Query, const=name, metavar="EXPR", help=text
        )
    for name, text in _WITHOUT_TARGET.items():
        group.add_argument(
            f"--{name}", dest="queries", action=_Query, const=name, nargs=0, help=text
        )


def _at_least(least: int) -> Any:
    def number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {least} up, not {text!r}"
            )
        return int(text)

    return number


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, as in localhost:5678, not {text!r}")
    return host.strip("[]"), int(port)


def _program(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    if not words or words == ["-m"]:
        parser.error("name a script, or a module after -m")
    if words[0] != "-m" and not os.path.exists(words[0]):
        parser.error(f"there is no file {words[0]}; options come before the script")
    return words


def _breakpoints(
    parser: argparse.ArgumentParser, given: list[str], script: str | None, *, local: bool
) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for text in given:
        file, _, line = text.rpartition(":")
        if not line.isdecimal() or int(line) < 1:
            parser.error(f"--break: expected [FILE:]LINE with a line from 1 up, not {text!r}")
        file = file or script or parser.error(f"--break {text}: name the file too, as FILE:{line}")
        if local:
            if not os.path.isfile(file) and script:
                beside = os.path.join(os.path.dirname(script), file)
                file = beside if os.path.isfile(beside) else file
            try:
                with open(file, "rb") as source:
                    length = len(source.read().splitlines())
            except OSError as error:
                parser.error(f"--break {text}: cannot read {file} ({error.strerror})")
            if int(line) > length:
                parser.error(f"--break {text}: {file} has only {length} lines")
        found.setdefault(os.path.abspath(file) if os.path.exists(file) else file, []).append(
            int(line)
        )
    return found
