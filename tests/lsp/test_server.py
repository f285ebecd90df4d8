"""The real server process, with this file in the editor's place."""

import json
import subprocess
import sys

import pytest

URI = "file:///project/net%20one.py"
TEXT = "\f\r\ndef f(x):\r\n\ts = '😀'; y = x\r\n\treturn y\r\n"
STOP = {"id": 7, "uri": URI, "edited": False}


class Editor:
    def __init__(self, process):
        self.process = process
        self.stop = STOP
        self.results = {"scope": {"function": "f", "firstLine": 2, "line": 4, "above": 0}}
        self.asked = []

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def read(self):
        headers = dict(line.split(b": ") for line in iter(self.process.stdout.readline, b"\r\n"))
        return json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))

    def until(self, method):
        """Answer the server until it sends this method; None stands for a response."""
        while (message := self.read()).get("method") != method:
            if "id" in message:
                self.send(id=message["id"], result=self.answer(message))
        return message

    def answer(self, request):
        if request["method"] == "torchloupe/ask":
            question = request["params"]
            assert question["stop"] == STOP["id"]
            self.asked.append((question["method"], question["params"]))
            return self.results.get(question["method"])
        return self.stop if request["method"] == "torchloupe/stop" else None

    def request(self, method, **params):
        self.send(id=1, method=method, params=params)
        return self.until(None)["result"]

    def at(self, method, line, character):
        return self.request(method, textDocument={"uri": URI}, position=point(line, character))

    def hints(self):
        whole = {"start": point(0, 0), "end": point(9, 0)}
        return self.request("textDocument/inlayHint", textDocument={"uri": URI}, range=whole)

    def diagnostics(self):
        published = self.until("textDocument/publishDiagnostics")["params"]
        assert published["uri"] == URI
        return published["diagnostics"]

    def quick_fixes(self, line):
        params = {"textDocument": {"uri": URI}, "context": {"diagnostics": []}}
        cursor = {"start": point(line, 0), "end": point(line, 0)}
        return self.request("textDocument/codeAction", range=cursor, **params)


def point(line, character):
    return {"line": line, "character": character}


@pytest.fixture(scope="module")
def process():
    command = [sys.executable, "-m", "torchloupe.lsp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            editor = Editor(process)
            editor.request("initialize", capabilities={}, processId=None, rootUri=None)
            document = {"uri": URI, "languageId": "python", "version": 1, "text": TEXT}
            editor.send(method="textDocument/didOpen", params={"textDocument": document})
            yield process
        finally:
            process.kill()


@pytest.fixture
def editor(process):
    return Editor(process)


def test_hover(editor):
    editor.results["hover"] = "**y**"
    assert editor.at("textDocument/hover", 2, 11) == {
        "contents": {"kind": "markdown", "value": "**y**"},
        "range": {"start": point(2, 11), "end": point(2, 12)},
    }
    assert editor.asked[-1] == ("hover", {"expression": "y", "scope": "frame"})


@pytest.mark.parametrize("stop", [None, {**STOP, "uri": "file:///project/other.py"}])
def test_nothing_is_asked_while_running_or_stopped_in_another_file(editor, stop):
    editor.stop = stop
    assert editor.at("textDocument/hover", 2, 11) is None
    assert editor.at("torchloupe/hasHover", 2, 11) is False
    assert editor.hints() == []
    assert editor.asked == []


@pytest.mark.parametrize(("result", "expected"), [(True, True), (False, False), (None, False)])
def test_has_hover(editor, result, expected):
    editor.results["classify"] = result
    assert editor.at("torchloupe/hasHover", 3, 8) is expected


def test_another_cell_of_the_stopped_notebook_has_hovers_on_globals_alone(editor):
    cell = "vscode-notebook-cell:/project/a.ipynb#"
    text = "%time w = 1\nw.grad\ndef f(x): x"
    document = {"uri": f"{cell}0", "languageId": "python", "version": 1, "text": text}
    editor.send(method="textDocument/didOpen", params={"textDocument": document})
    editor.stop, editor.results["classify"] = {**STOP, "uri": f"{cell}1"}, True
    found = [
        editor.request("torchloupe/hasHover", textDocument={"uri": f"{cell}0"}, position=position)
        for position in (point(1, 0), point(2, 10))
    ]
    assert found == [True, False]
    assert editor.asked == [("classify", {"expression": "w", "scope": "global"})]


def test_target(editor):
    assert editor.at("torchloupe/target", 3, 8) == "y"
    assert editor.at("torchloupe/target", 3, 3) is None


def test_inlay_hints(editor):
    editor.results["hints"] = ["f32[2]", None, "f32[3]"]
    hints = [(hint["position"], hint["label"]) for hint in editor.hints()]
    assert hints == [(point(1, 7), "f32[2]"), (point(2, 12), "f32[3]")]
    assert editor.asked[-1] == ("hints", {"expressions": ["x", "s", "y"]})
    editor.stop = {**STOP, "edited": True}
    assert editor.hints() == []


def test_a_cancelled_hover_does_not_disturb_the_next(editor):
    params = {"textDocument": {"uri": URI}, "position": point(3, 8)}
    editor.send(id=2, method="textDocument/hover", params=params)
    question = editor.until("torchloupe/stop")
    editor.send(method="$/cancelRequest", params={"id": 2})
    assert "error" in editor.until(None)
    editor.send(id=question["id"], result=STOP)
    assert editor.at("torchloupe/target", 3, 8) == "y"


def finding(code, **more):
    source = {"file": "/remote/net.py", "line": 4}
    known = {"code": code, "severity": "warning", "message": "m", "source": source, "uri": URI}
    return {**known, "related": [], "edit": None, "texts": {URI: TEXT}, **more}


def test_diagnostics_last_until_the_stop_changes(editor):
    editor.results["diagnostics"] = [finding("c")]
    editor.send(method="torchloupe/stopChanged", params={"filled": True, "crash": []})
    (shown,) = editor.diagnostics()
    assert shown["range"] == {"start": point(3, 1), "end": point(3, 9)}
    assert (shown["code"], shown["severity"], shown["message"]) == ("c", 2, "m")

    editor.send(method="torchloupe/stopChanged", params={"filled": False, "crash": []})
    assert editor.diagnostics() == []


def test_a_crash_is_shown_at_once_and_has_a_quick_fix_until_its_line_is_edited(editor):
    edit = {"title": "t", "uri": URI, "span": [4, 8, 4, 9], "old": "y", "new": "y.T"}
    crash = [finding("crash", edit=edit)]
    editor.results["diagnostics"] = [finding("crash", message="other words"), finding("c")]
    editor.send(method="torchloupe/stopChanged", params={"filled": True, "crash": crash})
    for codes in (["crash"], ["crash", "c"]):
        assert [each["code"] for each in editor.diagnostics()] == codes

    editor.stop = None
    editor.send(method="torchloupe/stopChanged", params={"filled": False, "crash": crash})
    assert len(editor.diagnostics()) == 1
    assert editor.quick_fixes(2) == []
    (fix,) = editor.quick_fixes(3)
    change = {"range": {"start": point(3, 8), "end": point(3, 9)}, "newText": "y.T"}
    assert (fix["kind"], fix["edit"]) == ("quickfix", {"changes": {URI: [change]}})

    for text, count in ((TEXT.replace("return y", "return y.T"), 0), (TEXT, 1)):
        params = {"textDocument": {"uri": URI, "version": 2}, "contentChanges": [{"text": text}]}
        editor.send(method="textDocument/didChange", params=params)
        assert len(editor.diagnostics()) == len(editor.quick_fixes(3)) == count
    editor.send(method="torchloupe/stopChanged", params={"filled": False, "crash": []})
    assert editor.diagnostics() == []


def test_the_server_does_not_import_torch():
    check = "import sys, torchloupe.lsp.server; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
