"""Reading answers, and asking for them in the test's own process."""

import sys

from torchloupe import terminal
from torchloupe.inspection import thread_state, torch_private
from torchloupe.inspection.python import scopes
from torchloupe.inspection.reading import cancellable
from torchloupe.inspection.snapshot import Snapshot
from torchloupe.threads import start_hidden
from torchloupe.views import answers
from torchloupe.views.rows import outline, panel
from torchloupe.views.scene import Scene


def walk(rows):
    for row in rows:
        yield row
        yield from walk(row["children"])


def of_kind(rows, kind):
    return [row for row in walk(rows) if row["kind"] == kind]


def text(rows):
    return "\n".join(terminal.lines(rows))


def with_scene(work, frame=None):
    """Runs `work(scene)` as the sidecar would, with the caller as the stopped frame."""
    frame = frame or sys._getframe(1)
    frames = list(scopes.stack(frame))
    # pytest's own frames reach every test's objects.
    own = [each for each in frames if "pytest" not in each.f_code.co_filename]
    inputs = [frame, [f for f in own if "pluggy" not in f.f_code.co_filename]]
    inputs.append(thread_state.of_this_thread())
    results, errors = [], []

    def run():
        try:
            with cancellable(bool), torch_private.quiet():
                results.append(work(Scene(Snapshot(*inputs))))
        except Exception as error:
            errors.append(error)

    start_hidden("test", run).join()
    scopes.release_locals(set(map(id, frames)))
    if errors:
        raise errors.pop()
    return results.pop()


def ask(query="panel", target=None, depth=None, frame=None):
    """The unfolded rows of a query about an expression in the caller's frame."""

    def work(scene):
        if query == "panel":
            return outline.unfold(panel.rows(scene), depth)
        rows = answers.answer(scene, query, target)[1]
        return outline.unfold(rows, depth, first_level=answers.QUERIES[query].unfolds)

    return with_scene(work, frame or sys._getframe(1))
