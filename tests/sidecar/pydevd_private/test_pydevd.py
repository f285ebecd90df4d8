"""What `sidecar/pydevd_private` assumes of pydevd, asked of the real one at a stop."""

import json

import pytest

from harness.debuggee import Debuggee

PROGRAM = """
import contextlib, inspect, json, sys, threading
from torchloupe.sidecar.pydevd_private import debugger as private
from torchloupe.sidecar.pydevd_private import providers

events = []

class Observer:
    def stopped(self, thread):
        events.append(["stopped", threading.current_thread().name])
    @contextlib.contextmanager
    def resuming(self, thread):
        events.append(["resuming", position])
        yield
    @contextlib.contextmanager
    def evaluating(self, *, changes):
        events.append(["evaluating", changes])
        yield
    def listing(self):
        return contextlib.nullcontext()
    def disconnected(self):
        print("disconnected", flush=True)
        ended.set()

class Marked:
    def __repr__(self):
        return "its own"

class Presenter:
    def owns(self, cls):
        return cls is Marked
    def children(self, value):
        return [("z", 1, lambda parent: parent + ".z"), ("a", 2, None)]
    def text(self, value, *, nested, prefer_repr):
        return f"nested={nested} prefer_repr={prefer_repr}" if type(value) is Marked else None

def taken():
    found = list(events)
    events.clear()
    return found

def on_stopped_thread(frame):
    ran = []
    done = threading.Event()
    private.run_on_stopped_thread(
        private.find_frame(frame).thread,
        lambda: (ran.append(threading.current_thread().name), done.set()),
    )
    return done.wait(60) and ran

def inner(marked):
    global position
    while not ended.is_set():
        position += 1  # stop

ended, position, hidden = threading.Event(), 0, []
private.observe(Observer())
inner(Marked())
"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    debuggee = Debuggee(PROGRAM, tmp_path_factory.mktemp("pydevd"), sidecar=False)
    try:
        yield debuggee.wait()
    finally:
        debuggee.close()


def inside(debuggee, expression):
    """Without a frame, as a client's own evaluations are."""
    code = f"json.dumps({expression})"
    text = f"eval({code!r}, vars(__import__('sys').modules['__main__']))"
    result = debuggee.dap.request("evaluate", expression=text, context="repl")["result"]
    return json.loads(result)


def test_a_stop_is_told_on_its_thread_and_a_resume_before_it_moves(stopped):
    inside(stopped, "taken()")
    position = inside(stopped, "position")
    stopped.step()
    assert inside(stopped, "taken()") == [["resuming", position], ["stopped", "MainThread"]]


def test_every_way_to_run_the_users_code_is_told(stopped):
    scope = stopped.dap.request("scopes", frameId=stopped.frame)["scopes"][1]["variablesReference"]
    stopped.dap.request("variables", variablesReference=scope)
    inside(stopped, "taken()")
    stopped.evaluate("1", "watch"), stopped.evaluate("1", "hover"), stopped.evaluate("1", "repl")
    stopped.dap.request("setVariable", variablesReference=scope, name="position", value="5")
    stopped.dap.request("setExpression", expression="position", value="6", frameId=stopped.frame)
    assert [changes for _, changes in inside(stopped, "taken()")] == [False] * 2 + [True] * 3


def test_a_frame_id_leads_to_the_frame_and_its_stack(stopped):
    found = f"private.find_frame({stopped.frame})"
    assert inside(stopped, f"'marked' in {found}.frame.f_locals")
    assert inside(stopped, f"[f.f_code.co_name for f in {found}.stack][:2]") == [
        "inner",
        "<module>",
    ]
    assert inside(stopped, "private.find_frame(10**6)") is None


def test_work_can_be_run_on_the_stopped_thread(stopped):
    assert inside(stopped, f"on_stopped_thread({stopped.frame})") == ["MainThread"]


def test_hidden_threads_are_neither_listed_nor_suspended(stopped):
    start = "sys.modules['torchloupe.threads'].start_hidden"
    inside(stopped, "bool(__import__('torchloupe.threads'))")
    inside(stopped, f"hidden.append({start}('test', ended.wait))")
    assert inside(stopped, "sys.modules['torchloupe.threads'].run_hidden(taken) is not None")
    assert [each["name"] for each in stopped.dap.request("threads")["threads"]] == ["MainThread"]
    assert inside(stopped, "private.program_threads() == {threading.main_thread().ident}")


def test_settings_and_version(stopped):
    import debugpy

    assert inside(stopped, "[private.just_my_code(), private.version()]") == [
        True,
        debugpy.__version__,
    ]


def test_a_provider_can_be_added_late_and_removed(stopped):
    assert stopped.evaluate("marked", "watch")["result"] == "its own"
    inside(stopped, "hidden.append(providers.install(Presenter()))")
    watched = stopped.evaluate("marked", "watch")
    assert watched["result"] == "nested=False prefer_repr=False"
    assert stopped.evaluate("[marked]")["result"] == "[nested=True prefer_repr=True]"
    for expression, expected in (
        ("marked", [("z", "marked.z"), ("a", None)]),
        ("{marked: 1}", [("nested=True prefer_repr=False", None)]),
    ):
        reference = stopped.evaluate(expression, "watch")["variablesReference"]
        children = stopped.dap.request("variables", variablesReference=reference)["variables"]
        assert set(expected) <= {(each["name"], each.get("evaluateName")) for each in children}
    inside(stopped, "hidden.pop()()")
    assert stopped.evaluate("[marked]", "watch")["result"] == "[its own]"


def test_a_disconnect_is_told(stopped):
    stopped.dap.send("disconnect", terminateDebuggee=False)
    assert stopped.process.wait(60) == 0 and "disconnected" in stopped.output
