"""What `lint-imports` cannot say about the layout."""

import ast
import graphlib
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "server" / "torchloupe"
FILES = sorted(PACKAGE.rglob("*.py"))


def statements(file):
    return ast.parse(file.read_text(encoding="utf-8")).body


def clashes(named_files):
    files = defaultdict(list)
    for name, file in named_files:
        files[name].append(file.relative_to(PACKAGE).as_posix())
    return {name: several for name, several in files.items() if len(several) > 1}


def test_no_two_files_share_a_name():
    ignored = {"__init__.py", "__main__.py"}
    assert clashes((file.name, file) for file in FILES if file.name not in ignored) == {}


def test_no_two_public_classes_share_a_name():
    classes = [(s.name, f) for f in FILES for s in statements(f) if isinstance(s, ast.ClassDef)]
    public = [(name, f) for name, f in classes if name[0] != "_"]
    assert clashes(public) == {}


def test_a_packages_own_file_holds_only_its_docstring_and_imports():
    for file in PACKAGE.rglob("__init__.py"):
        assert all(isinstance(each, ast.ImportFrom) for each in statements(file)[1:]), file


def test_no_files_import_each_other_in_a_circle():
    grimp = pytest.importorskip("grimp", reason="comes with import-linter")
    graph = grimp.build_graph("torchloupe", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(FILES)


def test_only_the_backends_call_into_a_device():
    calls = re.compile(r"torch\.(cuda|mps|xpu)\.\w+\(|\.is_(cuda|mps|xpu)\b")
    assert [file.name for file in FILES if calls.search(file.read_text("utf-8"))] == ["backends.py"]


def test_the_wheel_has_the_extensions_version_and_a_description_that_stands_alone():
    root = PACKAGE.parents[1]
    manifest = json.loads((root / "vscode-extension" / "package.json").read_text("utf-8"))
    assert f'\nversion = "{manifest["version"]}"' in (root / "pyproject.toml").read_text("utf-8")
    assert "](" not in (PACKAGE.parent / "README.md").read_text("utf-8")
