"""Where `--break` stops, how often, and what ends the program."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from harness.cli import COMMAND, run_cli, write_program
from harness.debuggee import PATIENCE
from torchloupe.client.dap import DebuggerError
from torchloupe.client.statements import LineBreak, statement_at
from torchloupe.sidecar.boot import line_breaks

STATEMENTS = """\
from contextlib import nullcontext
def twice(x):
    '''A docstring.'''
    global seen
    return (x
        if x
        else -1)
for step in range(3):
    # A comment.

    total = max(
        step,
        1,
    )
    total = (
        twice(step)
        if step % 2
        else [each for each in range(4)]
    )
    with nullcontext(), \\
            nullcontext():
        squares = [each * each for each in range(4)]
    sorted(range(2),
        key=lambda each: each)
    try:
        if step: continue
    finally:
        done = [
            step]
"""


@pytest.mark.parametrize(
    ("asked", "line", "hits"),
    [
        *[(3, 5, 1), (5, 5, 1), (8, 8, 4), (9, 11, 3), (11, 11, 3), (14, 11, 3), (15, 15, 3)],
        *[(20, 20, 3), (22, 22, 3), (23, 23, 3), (26, 26, 3), (27, 28, 3)],
    ],
)
def test_a_statement_stops_once_each_time_it_runs(asked, line, hits):
    found = statement_at(STATEMENTS.encode(), LineBreak("program.py", asked))
    stops = []

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_filename == "program.py":
            stops.append(line_breaks._begins(frame, vars(found)))
        return trace

    code, earlier = compile(STATEMENTS, "program.py", "exec"), sys.gettrace()
    sys.settrace(trace)
    try:
        exec(code, {})
    finally:
        sys.settrace(earlier)
    assert (found.first, sum(stops)) == (line, hits)


def test_a_line_with_no_code_below_it_is_refused():
    with pytest.raises(DebuggerError, match="no code follows"):
        statement_at(b"x = 1\n# The end.\n", LineBreak("program.py", 2))


def test_conditions_skips_and_exit_in_a_script_that_is_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    write_program(tmp_path / "real", "START = 0", "neighbour.py")
    source = """
        import atexit, neighbour
        atexit.register(print, "saved")
        for step in range(neighbour.START, 100):
            # The loop.
            print(
                "step", step
            )
        """
    (tmp_path / "link.py").symlink_to(write_program(tmp_path / "real", source))
    options = ["--break", "5 if step % 3 == 0", "--skip", 2, "--stops", 2, "--exit"]
    done = run_cli("run", "--json", *options, tmp_path / "link.py")
    assert (done.status, [stop["line"] for stop in done.stops]) == (0, [6, 6])
    assert done.err.splitlines()[-1] == "step 8" and "using line 6" in done.err


def test_a_condition_that_raises_is_an_error(tmp_path):
    program = write_program(tmp_path, "step = 1\nprint('ran on')")
    done = run_cli("run", "--break", "2 if stpe > 0", program)
    assert (done.status, done.out) == (2, "")
    assert "`stpe > 0`" in done.err and "NameError" in done.err


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("command", "number", "send"),
    [("run", "SIGINT", "killpg"), ("run", "SIGTERM", "kill"), ("check", "SIGINT", "kill")],
)
def test_the_program_gets_a_signal_once_and_chooses_its_status(tmp_path, command, number, send):
    source = f"""
        import signal, sys, time
        got = []
        signal.signal(signal.{number}, lambda *_: got.append(1))
        print("training", flush=True)
        while not got:
            time.sleep(0.01)
        time.sleep(0.5)
        sys.exit(8 + len(got))
        """
    with subprocess.Popen(
        [*COMMAND, command, write_program(tmp_path, source)],
        stdout=subprocess.PIPE,
        start_new_session=True,
        # A shell starts its background jobs with Ctrl+C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"training\n"
        getattr(os, send)(process.pid, getattr(signal, number))
        assert process.wait(PATIENCE) == 9


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_long_work_shows_progress_only_on_a_terminal():
    script = """
        import sys
        from torchloupe.cli import progress
        progress.PATIENCE = 0
        with progress.showing("working on [memory]"):
            sys.stdin.read()
        """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.run(command, capture_output=True, input=b"").stderr == b""
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=theirs, env=environment):
        seen = b""
        while b"working on [memory]" not in seen:
            seen += os.read(ours, 1000)
    assert b"torchloupe:" in seen
