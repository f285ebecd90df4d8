import os

# Before anything of Torchloupe's is imported, here or in a debugged program.
os.environ["TORCHLOUPE_STRICT"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest


@pytest.fixture
def record():
    """Sets the recording level for one test."""
    import torchloupe

    yield torchloupe.record
    torchloupe.record("off")


@pytest.fixture
def recording(record):
    record("modules")


@pytest.fixture
def debug(tmp_path):
    """Starts a program, given as a path or as source, under real debugpy."""
    from harness.debuggee import Debuggee

    started = []

    def start(program, **options):
        started.append(Debuggee(program, tmp_path / str(len(started)), **options))
        return started[-1]

    yield start
    for debuggee in started:
        debuggee.close()
