"""Things going wrong around a real debugged process, on both carriers."""

import os
import signal
import tempfile
import time
from pathlib import Path

import pytest
from harness.debuggee import Debuggee

from torchloupe import wire
from torchloupe.cli.channel import SidecarError
from torchloupe.cli.dap import Disconnected
from torchloupe.cli.payload import ENTRY

PROGRAM = """
import gc, os, sys, warnings, weakref, torch

def slow():
    # Reading it takes many seconds, and freeing it unmaps its memory.
    return torch.ones(2**24).unfold(0, 2**21, 2**13)

def sockets():
    links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    return {os.readlink(link) for link in links if os.path.islink(link)}

def step():
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh())
    out = model(torch.ones(2, 3))
    references = [weakref.ref(model), weakref.ref(out)]
    long = slow()
    long.untyped_storage().resize_(0)  # stop
    return references

class Stuck(torch.Tensor):
    def __new__(cls):
        policy = {"dispatch_sizes_strides_policy": "sizes"}
        return torch.Tensor._make_wrapper_subclass(cls, (1,), **policy)

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        os.read(never, 1)

never, _ = os.pipe()
warnings.simplefilter("error")
gc.disable()
released = None
while True:
    released = [reference() is None for reference in step()]
"""


class Program:
    def __init__(self, debuggee, use_socket):
        self.debuggee, self.use_socket = debuggee, use_socket
        self.ask, self.channel = debuggee.channel.ask, debuggee.channel

    def inside(self, expression):
        """On the debugger's own thread, which interrupts no read."""
        return self.debuggee.dap.request("evaluate", expression=expression, context="repl")[
            "result"
        ]

    def row(self, target):
        return self.ask("query", frame=self.debuggee.frame, query="show", target=target)["rows"][0]

    def until_reading(self):
        while self.inside(f"len({ENTRY}._sidecar._stop.gate._reads)") == "0":
            time.sleep(0.01)

    def long_read(self):
        request = self.channel.send("refine", handle=self.row("long")["handle"])
        self.until_reading()
        return request

    def refusal(self, request):
        with pytest.raises(SidecarError) as raised:
            self.channel.result(request)
        return raised.value


@pytest.fixture(scope="module", params=["socket", "evaluate"])
def program(request, tmp_path_factory):
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", directory)
        patch.setenv("PYTHONWARNINGS", "error:::_torchloupe")
        use_socket = request.param == "socket"
        debuggee = Debuggee(PROGRAM, tmp_path_factory.mktemp("faults"), use_socket=use_socket)
        try:
            made = Program(debuggee.wait(), use_socket)
            made.directory = Path(directory)
            yield made
        finally:
            debuggee.close()


@pytest.mark.parametrize("move", ["continue", "next", "stepIn", "stepOut"])
def test_moving_during_a_read_that_the_next_line_would_crash(program, move):
    request = program.long_read()
    program.debuggee.step(move)
    assert program.refusal(request).code == "cancelled"
    if move != "continue":
        program.debuggee.step()
    assert program.row("out")["data"]["shape"] == [2, 3]


def test_a_long_read_holds_up_no_other_and_can_be_cancelled(program):
    request = program.long_read()
    assert program.ask("children", handle=program.row("model")["handle"])[0]["label"] == "[0]"
    program.channel.send("cancel", id=request)
    assert program.refusal(request).code == "cancelled"


def test_freeing_from_the_console_during_a_read(program):
    request = program.long_read()
    program.debuggee.evaluate("long.untyped_storage().resize_(0)")
    assert program.refusal(request).code == "stale"
    assert "freed" in program.ask("refine", handle=program.row("long")["handle"])["detail"]
    program.debuggee.step()


def test_freeing_from_a_watch_during_a_read(program):
    request = program.long_read()
    program.debuggee.evaluate("long.untyped_storage().resize_(0)", "watch")
    assert "freed" in program.channel.result(request)["detail"]
    program.debuggee.step()


def test_old_handles_and_frames_are_refused(program):
    handle = program.row("model")["handle"]
    program.debuggee.step()
    program.row("model")
    assert program.refusal(program.channel.send("children", handle=handle)).code == "stale"
    assert program.refusal(program.channel.send("panel", frame=10**6)).code == "running"


def test_no_reference_survives_a_resume(program):
    debuggee = program.debuggee
    debuggee.step()
    for query, target in [
        ("show", "model"),
        ("show", "out"),
        ("lineage", "out"),
        ("findings", None),
    ]:
        assert debuggee.ask(query, target, 3)
    program.ask("panel", frame=debuggee.frame)
    program.ask("children", handle=program.row("out")["handle"])
    program.ask("hover", frame=debuggee.frame, expression="out", scope="frame")
    assert program.row("[out][0].view(6)")["data"]["shape"] == [6]
    reference = debuggee.evaluate("out", "watch")["variablesReference"]
    debuggee.dap.request("variables", variablesReference=reference)
    assert debuggee.step().evaluate("released")["result"] == "[True, True]"


@pytest.mark.parametrize(
    ("body", "words"),
    [(b"\xc1", "not valid msgpack"), (b"\x01", "other than a map"), (b"\x81\xa1v\x02", "version")],
)
def test_a_broken_frame_costs_only_itself(program, body, words):
    program.channel.send_bytes(len(body).to_bytes(4, "big") + body)
    assert words in str(program.refusal(None))
    assert program.ask("status")["pid"] == program.debuggee.process.pid


def test_wrong_requests(program):
    frame = program.debuggee.frame
    for method, params, words in [
        ("nothing", {}, "no method"),
        ("panel", {}, "frame is missing"),
        ("panel", {"frame": "1"}, "of type int"),
        ("query", {"frame": frame, "query": "what"}, "no query"),
        ("configure", {"record": "all"}, "one of off"),
    ]:
        refusal = program.refusal(program.channel.send(method, **params))
        assert refusal.code == "protocol" and words in str(refusal)
    assert "SystemExit" in program.row("sys.exit(3)")["detail"]


def test_too_much_pasted_text_is_refused_in_words(program):
    frame = program.debuggee.frame
    (row,) = program.ask("query", frame=frame, query="whois", text="x" * 4_000_001)["rows"]
    assert "over the limit of 4,000,000" in row["detail"]
    with pytest.raises(wire.BrokenFrame, match="over the limit of 32 MiB"):
        program.ask("query", frame=frame, query="whois", text="x" * wire.MAX_FRAME_BYTES)


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="reads /proc")
def test_a_forked_child_closes_the_socket_and_leaves_the_parents_open(program):
    if not program.use_socket:
        pytest.skip("this carrier has no descriptor")
    link = program.inside(
        f"__import__('os').readlink('/proc/self/fd/%d' % {ENTRY}._sidecar._carrier._socket.fileno())"
    )
    fork = "__import__('posix').fork() or os._exit(10 + (link in sockets()))"
    with_link = f"(lambda link: (link in sockets(), os.waitpid({fork}, 0)[1] >> 8))({link!r})"
    assert program.debuggee.evaluate(with_link, "watch")["result"] == "(True, 10)"
    assert program.row("out")["kind"] == "tensor"


def test_a_read_that_never_ends_is_left_behind(program):
    gate = "__import__('sys').modules['_torchloupe.sidecar.gate']"
    program.inside(f"{gate}.LAST_RESORT = 1")
    request = program.channel.send(
        "query", frame=program.debuggee.frame, query="show", target="Stuck()"
    )
    frames = "__import__('sys')._current_frames().values()"
    while "__torch_dispatch__" not in program.inside(f"[f.f_code.co_name for f in {frames}]"):
        time.sleep(0.01)
    program.debuggee.step()
    program.inside(f"{gate}.LAST_RESORT = 30")
    assert program.row("out")["kind"] == "tensor"
    assert "never ended" in str(program.refusal(request))


def test_killed_during_a_request(program):
    request = program.long_read()
    program.debuggee.process.send_signal(signal.SIGKILL)
    with pytest.raises((Disconnected, SidecarError)):
        program.channel.result(request)
    assert program.debuggee.process.wait(60) == -signal.SIGKILL
    assert not list(program.directory.glob("torchloupe-*"))
    assert "Warning" not in program.debuggee.output
