"""In each function, `°` marks where a hint belongs when the frame is at `# stop`."""

import textwrap

import pytest

from torchloupe.lsp.frame import locate_frame
from torchloupe.lsp.hints import hint_sites

CASES = {
    "parameters and assignments": """
        def f(a°, b°: int = 1, *c°):
            d°, (e°, g°) = a
            pass  # stop
            h = 1
        """,
    "only the latest binding": """
        def f(x):
            x = g(x)
            x° = g(x)
            x = g(x)  # stop
            x = g(x)
        """,
    "an augmented assignment rebinds": """
        def f(x):
            x° += 1
            pass  # stop
        """,
    "either branch may have run": """
        def f(x, c°):
            if c:
                x = g(x)
                y° = 1
            return g(x°, x)  # stop
        """,
    "the other branch did not run": """
        def f(x°):
            if g():
                x = 1
            else:
                pass  # stop
        """,
    "an earlier turn of the loop may have rebound it": """
        def f(x):
            for layer° in g():
                x = layer(x°)  # stop
        """,
    "this turn of the loop rebound it": """
        def f(x):
            while g():
                x° = g(x)
                pass  # stop
                x = g(x)
        """,
    "a with statement is visited again on the way out": """
        def f(x):
            with g():  # stop
                x = 1
        """,
    "inside with and try": """
        def f(x, y):
            with g() as x°:
                try:
                    y° = 1
                    pass  # stop
                finally:
                    y = 2
        """,
    "a handler cannot know how far the body got": """
        def f(x):
            try:
                x = g()
            except E:
                pass  # stop
        """,
    "a nested function may rebind it": """
        def f(x, y°):
            def g(y):
                nonlocal x
                x = y = 1
            pass  # stop
        """,
    "two statements on the line": """
        def f(x):
            x = 1; g()  # stop
        """,
    "a declaration binds nothing": """
        def f(x°):
            x: int
            pass  # stop
        """,
    "deleted": """
        def f(x):
            del x
            pass  # stop
        """,
    "paths that the statement reads": """
        def f():
            y = s.net(s.mask°, b["x"]°, t.view(), [k for k in ks°])  # stop
        """,
    "a line that does not parse may bind": """
        def f(x, y°):
            x = = 1
            pass  # stop
        """,
    "wide characters": """
        def f():
            s°, größe° = "😀", 1; z° = 2
            pass  # stop
        """,
}


@pytest.mark.parametrize("case", CASES)
def test_hint_sites(case):
    expected = textwrap.dedent(CASES[case]).lstrip()
    text = expected.replace("°", "")
    frame = locate_frame(text, "f", 1, text[: text.index("# stop")].count("\n") + 1)
    lines = [line.encode("utf-16-le") for line in text.split("\n")]
    for site in reversed(hint_sites(frame)):
        at = frame.document.to_position(site.end)
        line, character = at.line, at.character
        cut = 2 * character
        lines[line] = lines[line][:cut] + "°".encode("utf-16-le") + lines[line][cut:]
    assert "\n".join(line.decode("utf-16-le") for line in lines) == expected


def test_no_hints_where_the_file_does_not_fit_the_frame():
    text = "def f(x):\n    return x\n"
    assert hint_sites(locate_frame(text, "f", 1, 2))
    assert hint_sites(locate_frame(text, "f", 5, 6)) == []
    assert hint_sites(locate_frame(text, "f", 1, 9)) == []


def test_an_assignment_in_an_earlier_cell_gets_no_hint():
    frame = locate_frame("x = 1\n# %%\ny = 2\npass\n", "<module>", 1, 4, above=1)
    assert [site.text for site in hint_sites(frame)] == ["y"]
