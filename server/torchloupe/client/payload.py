"""The expression that loads the sidecar into a debugged process. As a script, it prints it."""

import base64
import io
import json
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

from .launch import package_directory

ENTRY = '__import__("sys").modules["_torchloupe.sidecar.boot.entry"]'

_PACKAGE = Path(__file__).parent.parent
_CLIENTS = ("cli", "client", "lsp", "__main__.py")
_MSGPACK_FILES = ("fallback.py", "exceptions.py", "ext.py")


@cache
def bootstrap() -> str:
    """Evaluates to a function of the settings. Base64 throughout, which pydevd leaves alone."""
    loader = _encoded((_PACKAGE / "sidecar" / "boot" / "loader.py").read_bytes())
    source = f'__import__("base64").b64decode("{loader}")'
    run = f'exec(compile({source}, "<frozen _torchloupe.loader>", "exec"), names)'
    return f'(lambda settings, names={{}}: {run} or names["load"]("{_archive()}", settings))'


def boot_module(name: str) -> str:
    return sidecar_module(f"sidecar.boot.{name}")


def sidecar_module(name: str) -> str:
    """The expression for a module of the package, once the sidecar is loaded."""
    return f'__import__("importlib").import_module("_torchloupe.{name}")'


def load_expression(settings: dict[str, Any]) -> str:
    return f'{bootstrap()}("{_encoded(json.dumps(settings).encode())}")'


def _archive() -> str:
    files = {
        path.relative_to(_PACKAGE).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*.py"))
        if path.relative_to(_PACKAGE).parts[0] not in _CLIENTS
    }
    files["_msgpack/__init__.py"] = b""
    for name in _MSGPACK_FILES:
        files[f"_msgpack/{name}"] = Path(package_directory("msgpack"), name).read_bytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in files.items():
            archive.writestr(zipfile.ZipInfo(f"_torchloupe/{name}"), source, zipfile.ZIP_DEFLATED)
    return _encoded(buffer.getvalue())


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


if __name__ == "__main__":
    print(bootstrap())
