"""Prints the tables of docs/performance.md."""

import argparse
import importlib
import os
import platform
import subprocess
import sys
from importlib.metadata import version

USUAL = (
    *("recording", "check", "runs", "statistics", "stop"),
    *("crash", "ids", "scaling", "viewer", "workers"),
)
NAMES = (*USUAL, "gpu")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(NAMES)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    if len(names) == 1:
        print(importlib.import_module(f"benchmarks.{names[0]}").run(), flush=True)
        return 0
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "debugpy"))
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, {versions}", flush=True)
    if hasattr(os, "getloadavg"):
        print(f"Load average at the start: {os.getloadavg()[0]:.1f}", flush=True)
    print(flush=True)
    # A process each, so that no benchmark inherits another's heap.
    return max(subprocess.call([sys.executable, "-m", "benchmarks", n]) for n in names or USUAL)


if __name__ == "__main__":
    sys.exit(main())
