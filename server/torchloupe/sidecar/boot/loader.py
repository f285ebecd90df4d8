"""Imports the sidecar from a zip in memory, as the package `_torchloupe`.

This file travels as text and runs on whatever Python the program uses, so it imports nothing of
Torchloupe's and must parse on old versions.
"""

from __future__ import annotations

import base64
import importlib
import io
import json
import sys
import zipfile
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

PACKAGE = "_torchloupe"
OLDEST_PYTHON = (3, 10)


def load(archive: str, settings: str) -> str:
    if sys.version_info[:2] < OLDEST_PYTHON:
        found = ".".join(map(str, sys.version_info[:2]))
        message = f"Torchloupe needs Python 3.10 or later, and this program runs on {found}."
        return json.dumps({"state": "unsupported", "message": message})
    if PACKAGE not in sys.modules:
        sys.meta_path.insert(0, ArchiveImporter(base64.b64decode(archive)))
    entry = importlib.import_module(PACKAGE + ".sidecar.boot.entry")
    return str(entry.start(json.loads(base64.b64decode(settings))))


class ArchiveImporter:
    def __init__(self, archive: bytes) -> None:
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            self._sources = {name: opened.read(name) for name in opened.namelist()}
        self._compiled: dict[str, CodeType] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._file(name) if name.partition(".")[0] == PACKAGE else None
        if file is None:
            return None
        return ModuleSpec(name, self, is_package=file.endswith("__init__.py"))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        code = self._compiled.pop(name, None) or self._compile(name)
        exec(code, vars(module))

    def compile_ahead(self) -> None:
        """Most of the wait for a first panel is compiling. Importing ahead would change
        `sys.modules` under the program, and a fork could catch an import lock held."""
        for file in sorted(self._sources, key=lambda file: "/checks/" in file):
            name = file[: -len(".py")].replace("/__init__", "").replace("/", ".")
            if name not in sys.modules:
                self._compiled[name] = self._compile(name)

    def _compile(self, name: str) -> CodeType:
        source = self._sources[self._file(name) or ""]
        # pydevd neither traces nor lists the frames of "<frozen " files.
        return compile(source, f"<frozen {name}>", "exec", dont_inherit=True)

    def modules_in(self, package: ModuleType) -> list[str]:
        """The names of its files and folders, which `pkgutil` finds only on a disk."""
        folder = package.__name__.replace(".", "/") + "/"
        inside = (file[len(folder) :] for file in self._sources if file.startswith(folder))
        return sorted({file.split("/")[0].split(".")[0] for file in inside} - {"__init__"})

    def _file(self, name: str) -> str | None:
        stem = name.replace(".", "/")
        return next((f for f in (stem + ".py", stem + "/__init__.py") if f in self._sources), None)
