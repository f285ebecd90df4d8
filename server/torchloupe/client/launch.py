"""Starting debugpy's adapter, and the program under it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from .dap import DapClient

# The program is started here and connects back, so that its terminal, signals and exit status are
# as they would be without a debugger.
LISTEN = {"listen": {"host": "127.0.0.1", "port": 0}}
EXIT_TIMEOUT = 10.0  # Seconds for a program that was told to end.


def start_adapter() -> DapClient:
    adapter = subprocess.Popen(
        [sys.executable, os.path.join(package_directory("debugpy"), "adapter")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # Ctrl+C is for the program. Each system ignores the other's way of saying so.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    assert adapter.stdout is not None and adapter.stdin is not None
    return DapClient(adapter.stdout, adapter.stdin, lambda: end(adapter, timeout=0.5))


def start_program(
    python: str, program: Sequence[str], server: dict[str, Any], **streams: Any
) -> "subprocess.Popen[bytes]":
    """It runs our debugpy from where it lies, so its own environment needs none."""
    address = f"{server['host']}:{server['port']}"
    debugger = [package_directory("debugpy"), "--connect", address, "--wait-for-client"]
    environment = {**os.environ, "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
    return subprocess.Popen([python, *debugger, *program], env=environment, **streams)


def end(process: "subprocess.Popen[bytes]", timeout: float) -> None:
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def package_directory(name: str) -> str:
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{name} is missing; reinstall torchloupe with pip")
    return os.path.dirname(spec.origin)
