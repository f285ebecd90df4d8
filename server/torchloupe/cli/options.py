"""The command line."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from .. import terminal
from ..client.statements import LineBreak
from ..comparison.runs.run_file import BadRunFile, RunReader, of_process
from ..protocol import MAX_MODEL_BREAKPOINTS, PHASES
from ..queries import QUERIES
from .explain import rule_with_code

_TAKE_A_VALUE = {
    "break",
    "break-module",
    "stops",
    "skip",
    "record",
    "depth",
    "python",
    "steps",
    "ignore",
    "against",
    "output",
} | {name for name, query in QUERIES.items() if query.argument}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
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
    check = commands.add_parser(
        "check",
        help="run a program and report the mistakes that raise nothing",
        usage="torchloupe check [options] (SCRIPT | -m MODULE) [ARGS...]",
        allow_abbrev=False,
    )
    _add_reporting(check)
    record = commands.add_parser(
        "record",
        help="run a program and save a few numbers about each layer at each step",
        usage="torchloupe record -o FILE [options] (SCRIPT | -m MODULE) [ARGS...]",
        allow_abbrev=False,
    )
    record.add_argument(
        "-o", "--output", required=True, type=_new_file, metavar="FILE", help="such as a.loupe"
    )
    diff = commands.add_parser("diff", help="name the first layer and step where two runs part")
    diff.add_argument("files", metavar="FILE", nargs=2, help="as `record` wrote it")
    diff.add_argument("--json", action="store_true", help="one JSON object")
    run.add_argument(
        "--against",
        dest="model_breaks",
        action="append",
        type=_recorded_run,
        metavar="FILE",
        help="stop at the first difference from a recorded run",
    )
    for each in (check, record):
        each.add_argument(
            "--steps", type=_count, metavar="N", help="end it after N optimizer steps"
        )
    for each in (run, check, record):
        each.add_argument(
            "--python", metavar="PATH", help="the program's interpreter; it needs only torch"
        )
    attach = commands.add_parser(
        "attach",
        help="attach to a program that debugpy listens in",
        usage="torchloupe attach HOST:PORT [options]",
        allow_abbrev=False,
    )
    attach.add_argument("address", metavar="HOST:PORT", type=_address)
    _add_shared(attach)
    explain = commands.add_parser("explain", help="say what a finding's code means")
    explain.add_argument(
        "rule", metavar="CODE", nargs="?", type=rule_with_code, help="without one, all are listed"
    )

    own, rest = _split(arguments)
    given = parser.parse_args(own)
    if given.command in ("explain", "diff"):
        return given
    if given.command != "attach":
        command = commands.choices[given.command]
        given.program = _program(command, rest)
        given.python = _interpreter(command, given.python)
    if given.command in ("check", "record"):
        return given
    if len(given.model_breaks) > MAX_MODEL_BREAKPOINTS:
        parser.error(f"give at most {MAX_MODEL_BREAKPOINTS} module breakpoints; a glob covers many")
    given.breakpoints = list(dict.fromkeys(given.breaks))
    if given.command == "run":
        if given.program[0] != "-m":
            # Python makes a script's __file__ and import path absolute, and debugpy does not.
            given.program[0] = os.path.abspath(given.program[0])
        script = None if given.program[0] == "-m" else given.program[0]
        given.breakpoints = [_local_break(run, each, script) for each in given.breakpoints]
    return given


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own, which argparse must not see."""
    words = list(arguments)
    if words[:1] not in (["run"], ["check"], ["record"]):
        return words, []
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-m", "--"):
        at += 2 if words[at] == "-o" or words[at].removeprefix("--") in _TAKE_A_VALUE else 1
    return words[:at], words[at + (words[at : at + 1] == ["--"]) :]


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--break",
        dest="breaks",
        action="append",
        type=_line_break,
        metavar="[FILE:]LINE",
        help="repeatable; 'LINE if EXPR' stops only when that is true. "
        "Uncaught exceptions and breakpoint() stop too",
    )
    add(
        "--break-module",
        dest="model_breaks",
        action="append",
        type=_module_break,
        metavar="PATTERN[:WHEN]",
        help="repeatable; a module's name, a glob such as '*.attn', or a class. "
        "WHEN is before (the default), after or backward",
    )
    add(
        "--break-nan",
        dest="model_breaks",
        action="append_const",
        const={"on": "nan"},
        help="stop at the first NaN or Inf, in forward or backward",
    )
    add(
        "--break-warning",
        dest="model_breaks",
        action="append_const",
        const={"on": "warning"},
        help="stop at the first warning that `check` would give",
    )
    add("--stops", type=_count, default=1, metavar="N", help="stops to report for each process (1)")
    add("--skip", type=partial(_count, least=0), default=0, metavar="N", help="stops to pass first")
    add("--exit", action="store_true", help="end the program after the last report")
    add(
        "--record",
        choices=("off", "modules", "values", "ops"),
        default="modules",
        help="what to record (modules)",
    )
    add("--depth", type=partial(_count, least=0), metavar="N", help="levels of rows to expand")
    _add_reporting(parser)
    group = parser.add_argument_group("queries", "answered in order; with none, the whole panel")
    for name, query in QUERIES.items():
        add_query = partial(group.add_argument, f"--{name}", dest="queries", help=query.help)
        if query.help and query.argument:
            add_query(action="append", type=partial(_query, name), metavar=query.argument)
        elif query.help:
            add_query(action="append_const", const=(name, None))
    parser.set_defaults(breaks=[], model_breaks=[], queries=[])


def _add_reporting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--ignore",
        dest="ignored",
        action="append",
        default=[],
        type=_code,
        metavar="CODE",
        help="repeatable; hide the findings with this code",
    )
    add("--json", action="store_true", help="one JSON object a stop; the program prints to stderr")


def _code(text: str) -> str:
    return rule_with_code(text).code


def _expected(what: str, text: str) -> argparse.ArgumentTypeError:
    return argparse.ArgumentTypeError(f"expected {what}, not {text!r}")


def _is_integer(text: str, least: int, most: int = 2**31 - 1) -> bool:
    return text.isdecimal() and len(text) <= 10 and least <= int(text) <= most


def _count(text: str, least: int = 1) -> int:
    if not _is_integer(text, least):
        raise _expected(f"a whole number from {least} up", text)
    return int(text)


def _query(name: str, expression: str) -> tuple[str, str]:
    return name, expression


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not _is_integer(port, 1, 65535):
        raise _expected("HOST:PORT, as in localhost:5678", text)
    return host.strip("[]"), int(port)


def _line_break(text: str) -> LineBreak:
    parts = re.fullmatch(r"(?:(.*?):)??(\d+)(?:\s+if\b\s*(.*))?", text.strip(), re.DOTALL)
    if parts is None or not _is_integer(parts[2], 1):
        raise _expected("[FILE:]LINE with a line from 1 up, and then `if EXPR` or nothing", text)
    try:
        if parts[3] is not None:
            compile(parts[3], "<condition>", "eval", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        cause = f"{type(error).__name__}: {error.args[0]}"
        raise _expected(f"a Python expression after `if` ({cause})", parts[3]) from None
    return LineBreak(parts[1] or "", int(parts[2]), parts[3])


def _module_break(text: str) -> dict[str, str]:
    pattern, when = text.rsplit(":", 1) if ":" in text else (text, "before")
    if not pattern.strip() or when not in PHASES:
        raise _expected(f"PATTERN, or PATTERN:WHEN with one of {', '.join(PHASES)}", text)
    return {"on": "module", "pattern": pattern.strip(), "when": when}


def _new_file(path: str) -> str:
    if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise _expected("a file in a folder that exists and can be written to", path)
    if os.path.isfile(path) and os.path.getsize(path):
        try:
            RunReader(path)
        except BadRunFile:  # Such as the script, if the file's name was left out.
            raise _expected("a new file, or a recorded run to replace", path) from None
    return path


def _recorded_run(path: str) -> dict[str, str]:
    of_rank = of_process(path, "rank0")
    try:
        RunReader(of_rank if os.path.exists(of_rank) else path)
    except BadRunFile as error:
        raise argparse.ArgumentTypeError(terminal.printable(str(error))) from None
    return {"on": "difference", "file": os.path.abspath(path)}


def _program(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    remedy = "name a script, or a module after -m"
    if not words or words == ["-m"]:
        parser.error(remedy)
    if words[0] != "-m" and not os.path.exists(words[0]):
        if words[0] == "torchrun":
            remedy = "for torchrun, write -m torch.distributed.run"
        parser.error(f"there is no file {words[0]}; {remedy}")
    return words


def _interpreter(parser: argparse.ArgumentParser, given: str | None) -> str:
    if (python := shutil.which(given or sys.executable)) is None:
        parser.error(f"--python: {given} is not a program; give the path of a Python interpreter")
    return python


def _local_break(
    parser: argparse.ArgumentParser, asked: LineBreak, script: str | None
) -> LineBreak:
    given, line = asked.file, asked.line
    option = f"--break {given}:{line}" if given else f"--break {line}"
    file = os.path.expanduser(given) or script
    if file is None:
        parser.error(f"{option}: name the file too, as FILE:{line}")
    if script and not os.path.isfile(file):
        beside = os.path.join(os.path.dirname(script), file)
        file = beside if os.path.isfile(beside) else file
    try:
        with open(file, "rb") as source:
            length = len(source.read().splitlines())
    except OSError as error:
        parser.error(f"{option}: cannot read {file} ({error.strerror})")
    if line > length:
        parser.error(f"{option}: {file} ends at line {length}")
    return replace(asked, file=os.path.abspath(file))
