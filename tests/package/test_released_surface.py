"""What has been released stays: additions pass, and a removal or a change fails.

The surface is a list of facts, one a line, and tests/fixtures/released/surface.txt has those of
release c0079bb. To take those of a later release, run this file in a checkout of it:

    PYTHONPATH=server:tests python tests/package/test_released_surface.py
"""

import inspect
import json
import re
import sys
import tempfile
from pathlib import Path

import pytest

import torchloupe
from harness.cli import breaks, run_cli, write_program
from harness.rows import walk

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "fixtures" / "released" / "surface.txt"
PROGRAM = Path(__file__).parent / "programs" / "every_row_kind.py"

# For a query, the kind of row that it gives, and the `data` that docs/reference.md promises.
PROMISES = {
    "--show x": ("tensor", "name shape dtype device requires_grad min max mean std nan inf"),
    "--show unreadable": ("tensor", "shape dtype device requires_grad reason"),
    "--show model": ("module", "name type parameters training"),
    "--show optimizer": ("slot", "index group state"),
    "--show missing": ("error", "reason"),
    "--hooks model": ("hook", "type function owner flags fired"),
    "--lineage loss": (None, ""),
    "--calls model[0]": (None, ""),
    "--whois id(model)": ("id", "id alive type names"),
    "--compare x": (None, "verdict"),
    "--findings": ("finding", "code severity names"),
    "--memory": ("memory", "bytes growth device"),
    "--changes": ("change", "name changed"),
}
# Programs compare these with fixed words.
WORDS = {"hook": "type", None: "verdict"}


def flags():
    for command in ("run", "attach"):
        text = run_cli(command, "--help").out
        yield text.partition("\n")[0]
        for flag, form in re.findall(r"^  (--[a-z-]+)(?: (\S+))?", text, re.MULTILINE):
            for value in form[1:-1].split(",") if form.startswith("{") else [form]:
                yield f"{command} {flag} {value}".strip()
    yield f"--version exits with {run_cli('--version').status}"


def statuses():
    modules = " ".join(
        f"--break-module {each}" for each in ("a", "*.b:before", "C:after", "d:backward")
    )
    for call, source in [
        ("run {}", "pass"),
        ("run {}", "import os; os.kill(os.getpid(), 9)"),
        ("run --break 1 {}", "pass"),
        ("run --break program.py:1 --record off --depth 0 --stops 2 {}", "raise SystemExit(7)"),
        (f"run {modules} --break-nan --record ops -m program", "pass"),
        ("run --break 0 {}", "pass"),
        ("attach no-port", "pass"),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            words = call.format(write_program(Path(directory), source).name).split()
            yield f"{' '.join(words)} ({source}): {run_cli(*words, cwd=directory).status}"


def json_fields():
    queries = [word for query in PROMISES for word in query.split()]
    options = ["--json", "--stops", 2, "--depth", 2, "--python", sys.executable]
    done = run_cli("run", *options, *queries, *breaks(PROGRAM), PROGRAM)
    assert done.status == 0, done.err
    for number, stop in enumerate(done.stops, 1):
        yield f"stop {number} is version {stop['version']}"
        yield from _fields(f"stop {number}", stop, stop)
        for (query, (kind, promised)), answer in zip(
            PROMISES.items(), stop["answers"], strict=True
        ):
            where = f"stop {number} {query}"
            yield f"{where} answers {json.dumps([answer['query'], answer['target']])}"
            for row in walk(answer["rows"]):
                yield from _fields("row", row, row)
                yield from _fields("source", row["source"] or {}, ("file", "line"))
                if kind in (None, row["kind"]):
                    yield from _fields(f"{where}: {kind or 'row'}", row["data"], promised.split())
                    if (word := WORDS.get(kind)) in row["data"]:
                        yield f"{where}: {word} {row['data'][word]}"


def _fields(where, values, names):
    return [f"{where} has {n}: {type(values[n]).__name__}" for n in names if n in values]


def python_api():
    answer = torchloupe.show(1)
    functions = {name: getattr(torchloupe, name) for name in torchloupe.__all__}
    functions |= {f"Answer.{name}": getattr(answer, name) for name in ("to_dict", "_repr_html_")}
    for name, function in functions.items():
        parameters = inspect.signature(function).parameters.values()
        yield f"{name} needs {sum(each.default is each.empty for each in parameters)}"
        for at, each in enumerate(parameters):
            yield f"{name} takes {at}: {each.replace(annotation=each.empty)}, {each.kind.name}"
    yield from _fields(type(answer).__name__, answer.to_dict(), answer.to_dict())


def finding_codes():
    text = (ROOT / "docs" / "findings.md").read_text(encoding="utf-8")
    return re.findall(r"^### `([a-z-]+)`$", text, re.MULTILINE)


def extension():
    manifest = json.loads((ROOT / "vscode-extension" / "package.json").read_text(encoding="utf-8"))
    contributes = manifest["contributes"]
    yield f"id {manifest['publisher']}.{manifest['name']}"
    yield from (f"command {each['command']}" for each in contributes["commands"])
    yield from (f"view {view['id']}" for views in contributes["views"].values() for view in views)
    for name, setting in contributes["configuration"]["properties"].items():
        yield f"setting {name}: {setting['type']} = {json.dumps(setting['default'])}"
        yield from (f"setting {name} accepts {value}" for value in setting.get("enum", ()))
        if items := setting.get("items"):
            yield f"setting {name} holds {items['type']}"
        if name == "torchloupe.silencedFindings":
            yield from (f"setting {name} accepts {c}" for c in items.get("enum", finding_codes()))


PARTS = (flags, statuses, json_fields, python_api, finding_codes, extension)


def facts(part):
    return {f"{part.__name__}: {fact}" for fact in part()}


@pytest.mark.parametrize("part", PARTS)
def test_nothing_released_is_gone(part):
    lines = RELEASED.read_text(encoding="utf-8").splitlines()
    released = {line for line in lines if line.startswith(f"{part.__name__}: ")}
    assert released
    assert sorted(released - facts(part)) == []


if __name__ == "__main__":
    print(*(fact for part in PARTS for fact in sorted(facts(part))), sep="\n")
