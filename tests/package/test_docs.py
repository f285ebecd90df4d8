"""The manual keeps up with the product."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

import torchloupe
from harness.cli import run_cli
from harness.debuggee import stop_lines
from harness.faults import needs_saved_tensors
from torchloupe.cli.main import main

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "server" / "torchloupe"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "vscode-extension/README.md"])


def read(path):
    return path.read_text(encoding="utf-8")


def test_the_reference_has_every_command_option_and_function(capsys):
    for arguments in (["--help"], ["run", "--help"], ["check", "--help"]):
        with pytest.raises(SystemExit):
            main(arguments)
    helps, reference = capsys.readouterr().out, read(ROOT / "docs" / "reference.md")
    commands = set(re.findall(r"^    (\w+) ", helps, re.MULTILINE))
    assert set(re.findall(r"^torchloupe (\w+)", reference, re.MULTILINE)) == commands
    options = set(re.findall(r"^  (--[a-z-]+)", helps, re.MULTILINE)) - {"--version"}
    assert set(re.findall(r"^\| `(--[a-z-]+)", reference, re.MULTILINE)) == options
    api = reference.partition("## Python API")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(\w+)\(", api)) == {*torchloupe.__all__, "to_dict"}


def test_the_guide_has_every_command_and_setting():
    manifest = json.loads(read(ROOT / "vscode-extension" / "package.json"))["contributes"]
    guide = read(ROOT / "docs" / "guide.md")
    guide = " ".join(re.sub(r"\[(\w+)\]\(.*?\)", r"\1", guide).split())
    hidden = {m["command"] for m in manifest["menus"]["commandPalette"] if m["when"] == "false"}
    commands = [each for each in manifest["commands"] if each["command"] not in hidden]
    expected = [f"`{each['command'].removeprefix('torchloupe.')}`" for each in commands]
    expected += [each["title"] for each in commands]
    expected += [f"`{name}`" for name in manifest["configuration"]["properties"]]
    assert [text for text in expected if text not in guide] == []


EXAMPLES = [
    # The README repeats examples of other pages.
    pytest.param(command, output, id=command, marks=[pytest.mark.full] * (page.name == "README.md"))
    for page in PAGES
    for command, output in re.findall(r"```console\n\$ torchloupe (.*)\n((?s:.*?))```", read(page))
]


@needs_saved_tensors
@pytest.mark.parametrize(("command", "output"), EXAMPLES)
def test_an_example_is_an_excerpt_of_what_is_printed(command, output):
    def lines(text):
        """Ids differ between runs, and the last digits of a float between processors."""
        return re.sub(r"\d{9,}|-?\d+\.\d+(e-\d+)?|[▁-█]+", "#", text).splitlines()

    words = [ROOT / word if word.endswith(".py") else word for word in shlex.split(command)]
    if "--break" in words:
        assert int(words[words.index("--break") + 1]) in stop_lines(words[-1])
    done = run_cli(*words, env={**os.environ, "COLUMNS": "500"})
    printed = iter(lines(done.out))
    missing = [line for line in lines(output) if line.strip() != "…" and line not in printed]
    assert missing == [], done.out + done.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_paths_that_a_page_names_exist(page):
    """A path starts at the root or at the package. The reader or the build makes a few."""
    text = re.sub(r"Create `.*?`|dist/\S+|\.venv/\S+|\]\(.*?\)", "", read(page))
    tops = "|".join(re.escape(p.name) for d in (ROOT, PACKAGE) for p in d.iterdir() if p.is_dir())
    paths = re.findall(rf"(?<![\w./-])(?:{tops})/[\w./-]*(?<!\.)", text)
    paths += re.findall(r"`([\w.-]+/[\w./-]*)`", text)
    assert [p for p in paths if not (ROOT / p).exists() and not (PACKAGE / p).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
