"""Findings as rows, as lines of a hover and as diagnostics."""

import threading
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from ... import wording
from ...checks import ignore_comments, runner
from ...checks.analysis.gradients import missing_gradients
from ...checks.context.rule_context import RuleContext
from ...checks.finding import Edit, Evidence, Finding, Related
from ...inspection.python.objects import MISSING, is_a, type_name
from ...inspection.reading import Unreadable, check_cancelled, first_line
from ...inspection.tensors import metadata
from ..scene import Scene
from .row import Row, error, fact, note, paged
from .values import object_rows

_LABEL = "Findings"
_UNREAD = "some tensors could not be read"


def section(scene: Scene) -> Row:
    """For the panel, which must not wait for the rules. An error's finding is in it at once."""

    def finish(_: Row) -> Row:
        found = listed(scene)
        if not found and result(scene).read_all:
            return Row("nothing", _LABEL)
        if not found:
            return Row("section", _LABEL, _UNREAD, children=lambda: rows(scene), tone="muted")
        gravest = found[0].severity
        return Row(
            "section",
            _LABEL,
            str(len(found)),
            children=lambda: rows(scene),
            open=True,
            tone=None if gravest == "note" else gravest,
        )

    def first() -> list[Row]:
        return explanation(scene)[0]

    if scene.snapshot.error is None:
        return Row("section", _LABEL, refine=finish)
    # The editor hides a pending row if one with its key came to nothing at the last stop.
    return Row("section", _LABEL, children=first, key="error", open=True, refine=finish)


def rows(scene: Scene) -> list[Row]:
    report, found = result(scene), listed(scene)
    made = [finding_row(scene, finding) for finding in found] or [_no_findings(report)]
    if silenced := len(report.findings) - len(found):
        made.append(
            note(f"{silenced} silenced", "by a comment, --ignore or torchloupe.silencedFindings")
        )
    return made + [note("Not checked", gap) for gap in report.unchecked]


def _no_findings(report: runner.CheckResult) -> Row:
    checked = "; ".join(each.subject for each in report.coverage if each.is_checked)
    below = [note("Checked", checked)] if checked else []
    lacking = (each for each in report.coverage if not each.is_checked)
    below += [note("Not checked", f"{each.subject}, which takes {each.lack}") for each in lacking]
    label = "No findings" if report.read_all else "Nothing found in what could be read"
    return replace(note(label), children=lambda: below, open=True)


def crash(scene: Scene) -> list[Row]:
    """The error's explanation alone, which does not wait for the rules."""
    if scene.snapshot.error is None:
        return [note("No error has been raised")]
    found, unchecked = _explanation(scene)
    made = [finding_row(scene, each) for each in found] + [
        note("Not checked", gap) for gap in unchecked
    ]
    if not made:
        return [note("The error did not come out of torch", first_line(scene.snapshot.error))]
    if scene.snapshot.error_is_past:
        since = "a tensor or layer that was changed in place since is shown as it is now"
        made.append(note("The program has gone on", since))
    if scene.history.level == "off":
        gain = "also shows which layer made each operand, and where each layer was built"
        made.append(note("Recording is off", f'torchloupe.record("modules") at the start {gain}'))
    return made


def _explanation(scene: Scene) -> tuple[list[Finding], list[str]]:
    def work() -> tuple[list[Finding], list[str]]:
        context = RuleContext(scene.snapshot, scene.history)
        return runner.explain(context), list(context.unchecked)

    found: tuple[list[Finding], list[str]] = scene.memo("explanation", work)
    return found


def listed(scene: Scene) -> list[Finding]:
    """Those that are not silenced, the gravest first."""
    return [each for each in result(scene).findings if not _is_silenced(scene, each)]


def _is_silenced(scene: Scene, finding: Finding) -> bool:
    return finding.code in scene.silenced or finding.code in _ignored_by_comment(scene, finding)


def _ignored_by_comment(scene: Scene, finding: Finding) -> list[str]:
    source = finding.source
    codes: list[str] = scene.memo(f"comment {source!r}", lambda: ignore_comments.ignored_at(source))
    return codes


def _unknown_codes(scene: Scene, finding: Finding) -> list[Row]:
    known = [*runner.all_rules(), *runner.all_explainers()]
    unknown = (code for code in _ignored_by_comment(scene, finding) if code not in known)
    return [error("The comment", wording.unknown_code(code, known)) for code in unknown]


def about(scene: Scene, value: object) -> list[str]:
    return [each.message for each in listed(scene) if any(c is value for c in each.culprits)]


def explanation(scene: Scene) -> tuple[list[Row], list[dict[str, object]]]:
    """For the editor, the error's rows and diagnostics. Both are empty if it has no finding."""
    found = [each for each in _explanation(scene)[0] if not _is_silenced(scene, each)]
    return [finding_row(scene, each) for each in found], _diagnostics(found)


def diagnostics(scene: Scene) -> list[dict[str, object]]:
    return _diagnostics(listed(scene))


def _diagnostics(findings: list[Finding]) -> list[dict[str, object]]:
    return [
        {
            "code": each.code,
            "severity": each.severity,
            "message": f"{each.message} {each.fix}",
            "source": {"file": each.source.file, "line": each.source.line},
            "related": list(map(_related, each.related)),
            "edit": each.edit and _edit(each.edit),
        }
        for each in findings
        if each.source is not None
    ]


def _related(place: Related) -> dict[str, object]:
    source, span = place.source, place.span and list(place.span)
    return {"file": source.file, "line": source.line, "label": place.label, "span": span}


def _edit(edit: Edit) -> dict[str, object]:
    change = {"span": list(edit.span), "old": edit.old, "new": edit.new}
    return {"title": edit.title, "file": edit.source.file, **change}


def why_no_grad(scene: Scene, tensor: object, name: str) -> list[Row]:
    if not is_a(tensor, torch.Tensor):
        raise Unreadable(f"{wording.with_article(type_name(tensor))} has no .grad; name a tensor")
    if (gradient := metadata.gradient(tensor)) is not None:
        return [note(f"{name}.grad is not None"), object_rows.named_row(scene, gradient)]
    context = RuleContext(scene.snapshot, scene.history)
    with closing(context.traced):
        return [finding_row(scene, missing_gradients.why_none(context, tensor, name))]


def result(scene: Scene) -> runner.CheckResult:
    """A hover, the panel and the diagnostics may all ask at once, on threads of their own."""
    lock = scene.memo("findings lock", threading.Lock)
    while not lock.acquire(timeout=0.01):
        check_cancelled()
    try:
        report: runner.CheckResult = scene.memo(
            "findings", lambda: runner.check(RuleContext(scene.snapshot, scene.history))
        )
        return report
    finally:
        lock.release()


def finding_row(scene: Scene, finding: Finding) -> Row:
    names = culprit_names(scene, finding)
    actions = ("restartWithOps",) if finding.wants_ops else ()
    own_actions = (*actions, "silence") if finding.code else actions

    def children() -> list[Row]:
        below = [fact("fix", finding.fix)]
        below += [Row("place", each.label, source=each.source) for each in finding.related]
        below += paged(_evidence(scene, finding), lambda each: _evidence_row(scene, each))
        if finding.wants_ops:
            how = "restart with op recording (--record ops) for the op and its line"
            below.append(Row("note", "To know more", how, tone="muted", actions=actions))
        return below + _unknown_codes(scene, finding)

    return Row(
        "finding",
        finding.message,
        finding.code,
        finding.source,
        {
            "code": finding.code,
            "severity": finding.severity,
            "names": names,
            "remedy": finding.fix,
            "fix": finding.fix,
            "related": list(map(_related, finding.related)),
        },
        children,
        key=f"{finding.code} {names[:1]}",
        tone=finding.severity,
        actions=own_actions,
    )


def culprit_names(scene: Scene, finding: Finding) -> list[str]:
    return list(dict.fromkeys(filter(None, (_name(scene, each) for each in finding.culprits))))


def _name(scene: Scene, culprit: Any) -> str | None:
    if type(culprit) is str:
        return culprit
    name = scene.names.best(culprit)
    return None if name is None else name.expression


def _evidence(scene: Scene, finding: Finding) -> list[Evidence]:
    """The rule's own, then each named object that the finding is about."""
    shown = {id(each.subject) for each in finding.evidence}
    rest = {id(each): each for each in finding.culprits if id(each) not in shown}.values()
    named = (each for each in rest if type(each) is not str and scene.names.best(each))
    return [*finding.evidence, *(Evidence(scene.names.short(e), subject=e) for e in named)]


def _evidence_row(scene: Scene, evidence: Evidence) -> Row:
    subject = evidence.subject
    if subject is MISSING:
        made = fact(evidence.label, evidence.detail, evidence.source)
        if evidence.below:
            made.children = lambda: [_evidence_row(scene, each) for each in evidence.below]
            made.open = True
        return made
    return object_rows.row(scene, evidence.label, subject, scene.names.best(subject))
