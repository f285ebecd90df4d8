"""`torchloupe run`, through real debugpy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli import breaks, run_cli, write_program
from harness.rows import of_kind, walk
from torchloupe.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


@pytest.mark.full
def test_the_example_prints_its_panel_even_in_ascii():
    done = run_cli(
        "run", *breaks(EXAMPLE), EXAMPLE, env={**os.environ, "PYTHONIOENCODING": "ascii"}
    )
    assert done.status == 0, done.err
    assert done.out.count("-- train.py:") == 1 and "\\" not in done.out
    for expected in ("logits  f32[16, 5]", "<- model.head", "TwoBranches", "AdamW", "step 2: loss"):
        assert expected in done.out


def test_json_answers_queries_in_order_at_each_stop(tmp_path):
    program = write_program(
        tmp_path,
        """
        import sys
        import torch

        layer = torch.nn.Linear(2, 2)
        layer.register_forward_hook(lambda *_: None)
        for step in range(3):
            x = torch.tensor([step, 4.0, float("nan")])
            y = layer(x[:2])
            print("running", sys.argv[1:])  # stop
        sys.exit(5)
        """,
        "naïve name.py",
    )
    queries = [
        ("show", "x"),
        ("hooks", "layer"),
        ("show", "missing"),
        ("lineage", "y"),
        ("whois", "id(layer)"),
        ("calls", "layer"),
        ("show", "x[:2] * 2"),
    ]
    options = [word for query, target in queries for word in (f"--{query}", target)]
    done = run_cli("run", "--json", "--stops", 2, *options, *breaks(program), program, "--json")
    assert done.status == 5
    assert done.err.count("running ['--json']") == 3
    assert len(done.stops) == 2
    for step, stop in enumerate(done.stops):
        assert [(each["query"], each["target"]) for each in stop["answers"]] == queries
        where = [stop[key] for key in ("version", "file", "line", "function", "rank", "reason")]
        assert where == [1, str(program), 10, "<module>", None, None]
        x, hooks, missing, lineage, whois, _, doubled = (a["rows"] for a in stop["answers"])
        figures = [x[0]["data"][key] for key in ("shape", "min", "max", "nan", "inf")]
        assert figures == [[3], step, 4, 1, 0]
        assert of_kind(hooks, "hook")[0]["data"]["fired"] == step + 1
        assert "no variable missing" in missing[0]["data"]["reason"]
        assert lineage[0]["label"] == "layer"
        assert whois[0]["data"]["names"] == ["layer"]
        assert doubled[0]["data"]["max"] == 8
        for row in walk([row for answer in stop["answers"] for row in answer["rows"]]):
            assert list(row) == ["kind", "label", "detail", "source", "data", "children"]


def test_breakpoint_calls_and_uncaught_exceptions_stop_a_module(tmp_path):
    write_program(
        tmp_path,
        """
        import torch

        def main():
            a, b = torch.ones(2, 3), torch.ones(4, 5)
            breakpoint()
            return torch.nn.functional.linear(a, b)

        main()
        """,
    )
    done = run_cli("run", "--json", "--stops", 9, "-m", "program", cwd=tmp_path)
    assert done.status == 1
    called, raised = done.stops
    assert (called["function"], called["reason"]) == ("main", None)
    assert (raised["function"], raised["line"]) == ("main", 7)
    assert raised["reason"].startswith("RuntimeError: mat1 and mat2 shapes")
    assert [row["label"] for row in of_kind(raised["answers"][0]["rows"], "tensor")] == ["a", "b"]


def test_a_program_without_torch_notices_nothing(tmp_path):
    program = write_program(
        tmp_path,
        """
        import sys
        path = list(sys.path)
        print("echo", input())  # stop
        assert path == sys.path and not {"torch", "msgpack", "torchloupe"} & set(sys.modules)
        """,
    )
    (tmp_path / "input").write_text("typed\n")
    with (tmp_path / "input").open() as typed:
        done = run_cli("run", *breaks(program), program, stdin=typed)
    assert done.status == 0, done.err
    assert (
        "── program.py:4" in done.out
        and "has not imported torch" in done.out
        and "echo typed" in done.out
    )


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("print(1)", 3, "never stopped"),
        ("raise SystemExit(0)", 3, "never stopped"),
        ("raise SystemExit(7)", 7, ""),
        ("import os; os.kill(os.getpid(), 9)", 137, ""),
        ("import os, sys; os.execv(sys.executable, [sys.executable, '-c', 'exit(4)'])", 4, ""),
        ("def broken(:", 1, "SyntaxError"),
    ],
)
def test_the_exit_status(tmp_path, source, status, message):
    done = run_cli("run", write_program(tmp_path, source))
    assert done.status == status
    assert message in done.err and "SystemExit" not in done.out


def test_a_program_that_exits_in_the_middle_of_a_request(tmp_path):
    program = write_program(tmp_path, "import os, torch\nx = torch.ones(1)\nprint(x)  # stop")
    queries = ["--show", "os._exit(9)", "--show", "x"]
    done = run_cli("run", "--json", *queries, *breaks(program), program)
    assert done.status == 9
    for answer in done.stops[0]["answers"]:
        assert "ended before it answered" in answer["rows"][0]["data"]["reason"]


@pytest.mark.skipif(os.name == "nt", reason="forks")
def test_children_that_are_killed_as_we_attach_do_not_end_the_session(tmp_path):
    program = write_program(
        tmp_path,
        """
        import os, time
        for step in range(25):
            if not (child := os.fork()):
                time.sleep(100)
                os._exit(0)
            time.sleep(step / 100)
            os.kill(child, 9)
            os.waitpid(child, 0)
        print("survived")  # stop
        """,
    )
    done = run_cli("run", *breaks(program), program)
    assert done.status == 0, done.err


@pytest.mark.skipif(os.name == "nt", reason="needs a named pipe")
def test_a_child_that_outlives_the_program_is_left_running(tmp_path):
    program = write_program(
        tmp_path,
        """
        import os, subprocess, sys, time
        if sys.argv[1:]:
            print(flush=True)
            for _ in range(4000):
                if os.path.exists("fifo"):
                    with open("fifo", "w") as fifo:
                        fifo.write("alive")
                    break
                time.sleep(0.05)
        else:
            quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            child = subprocess.Popen([sys.executable, __file__, "child"], **quiet)
            child.stdout.readline()
            print("leaving")  # stop
        """,
    )
    assert run_cli("run", *breaks(program), program, cwd=tmp_path).status == 0
    os.mkfifo(tmp_path / "fifo")
    assert (tmp_path / "fifo").read_text() == "alive"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "name a script"),
        ("run -m", "name a script"),
        ("run absent.py", "there is no file absent.py"),
        ("run torchrun program.py", "-m torch.distributed.run"),
        ("run --break 0 program.py", "a line from 1 up"),
        ("run --break program.py program.py", "expected [FILE:]LINE"),
        ("run --break 1\u00a0if\u00a0x= program.py", "SyntaxError"),
        ("run --break 9 program.py", "ends at line 1"),
        ("run --break absent.py:1 program.py", "cannot read absent.py"),
        ("run --break 1 -m program", "name the file too"),
        ("run --break-module head:later program.py", "before, after, backward"),
        ("run --stops 0 program.py", "from 1 up"),
        ("run --depth -1 program.py", "from 0 up"),
        ("run --record all program.py", "invalid choice"),
        ("run --python absent program.py", "path of a Python interpreter"),
        ("run --sho program.py", "unrecognized"),
        ("attach 5678", "expected HOST:PORT"),
        ("attach localhost:99999", "expected HOST:PORT"),
    ],
)
def test_a_wrong_call(tmp_path, monkeypatch, capsys, arguments, message):
    write_program(tmp_path, "pass")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as raised:
        main(arguments.split(" "))
    assert raised.value.code == 2
    assert message in capsys.readouterr().err


def test_the_command_never_imports_torch():
    check = "import sys, torchloupe.cli.main; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
