"""Running every rule over one stop, and the explainers over its error."""

import pkgutil
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import get_args

from .. import wording
from ..inspection.python import errors
from ..inspection.python.objects import is_a
from ..inspection.python.sources import at_instruction, is_library, is_torch
from ..inspection.reading import checked, first_line, reason_for
from ..inspection.tensors import values
from ..recording.module_values import MAX_MODULES
from ..recording.record import RECORD
from . import coverage, crashes, rules
from .analysis.crashes import lost_graphs
from .context.crash import Crash, read_crash
from .context.rule_context import RuleContext
from .finding import Finding, Severity

MAX_PER_RULE = 8
# By an explainer's code: the rules that would give its cause again, if about the same object.
_UNREGISTERED = ("unregistered-module", "unregistered-parameter")
_RESTATED = {"dtype-mismatch": _UNREGISTERED, "device-mismatch": _UNREGISTERED}


@dataclass(frozen=True, eq=False)
class CheckResult:
    findings: list[Finding]  # The gravest first, and a cause before its symptoms.
    unchecked: list[str]  # What could not be checked, and why.
    coverage: list[coverage.Coverage]
    read_all: bool  # Whether each tensor that a rule asked for could be read.


def check(context: RuleContext) -> CheckResult:
    with values.noting_unread() as unread:
        explained = explain(context)
        others = context.once(_of_rules)
    for reason, tensors in unread.items():
        # Without a name, it may be one of the recorder's own summaries.
        names = [str(name) for name in map(context.snapshot.names.best, tensors.values()) if name]
        unnamed = wording.counted(len(tensors) - len(names), "unnamed tensor")
        context.unchecked[f"the values of {wording.listed(names) or unnamed}: {reason}"] = None
    found = [
        *explained,
        *(f for f in others if not any(_restates(context, f, e) for e in explained)),
    ]
    found.sort(key=lambda finding: gravity(finding.severity))
    counts, listed = Counter[str](), []
    for finding in _without_redundant(context, _without_symptoms(found)):
        counts[finding.code] += 1
        if counts[finding.code] <= MAX_PER_RULE:
            listed.append(finding)
        else:
            context.unchecked[f"{finding.code}: only {MAX_PER_RULE} findings are listed"] = None
    if skipped := context.scanner.skipped:
        context.unchecked[f"NaN and Inf: {skipped:,} tensors were past one stop's limit"] = None
    if len(RECORD.module_values) >= MAX_MODULES:
        context.unchecked[f"the values of layers after the first {MAX_MODULES:,}"] = None
    if RECORD.limit is not None:
        context.unchecked[f"some of the past: {RECORD.limit}"] = None
    if context.history.level == "off":
        context.unchecked["hook counts, module calls and former ties: recording is off"] = None
    return CheckResult(listed, list(context.unchecked), coverage.of(context), not unread)


def gravity(severity: str) -> int:
    """The gravest is 0."""
    return get_args(Severity).index(severity)


def replaces(code: str, other: str) -> bool:
    return other in getattr(all_rules().get(code), "REPLACES", ())


def explain(context: RuleContext) -> list[Finding]:
    """The one finding for the error that the stop is about, if that came out of torch."""
    try:
        with read_crash(context.snapshot, context.history) as crash, closing(context.traced):
            if crash is None:
                return []
            # Rules foresee these errors, and so explain them too, unless the device has failed.
            if crash.is_in_training_call and not _has_device_failed(crash):
                foreseen = [
                    lost_graphs.traced(context, crash, replace(each, severity="error"))
                    for each in context.once(_of_rules)
                    if each.severity == "error" or _broke_the_step(each, crash)
                ]
                if foreseen:
                    return foreseen
            explained = (_explained(context, crash, each) for each in _in_order(crash.message))
            return list(islice(filter(None, explained), 1)) or _from_traceback(context)
    except Exception as failure:
        context.unchecked[f"the error: {reason_for(failure)}"] = None
        return _from_traceback(context)


def _has_device_failed(crash: Crash) -> bool:
    codes = ("device-side-assert", "out-of-memory")
    return any(re.search(all_explainers()[code].MESSAGE, crash.message) for code in codes)


def _broke_the_step(finding: Finding, crash: Crash) -> bool:
    stepping = [each.scope.locals.get("self") for each in crash.frames if each.is_torch]
    return (
        finding.code == "optimizer-state-mismatch"
        and any(each is finding.culprits[-1] for each in stepping)
        and re.search("dtype|device|size|shape", crash.message) is not None
    )


def _restates(context: RuleContext, finding: Finding, explanation: Finding) -> bool:
    if finding.code not in _RESTATED.get(explanation.code, ()):
        return finding.culprits is explanation.culprits  # A rule's own finding explains it.
    name = context.snapshot.names.lasting(finding.culprits[0])
    named = (f"{each}." for each in explanation.culprits if type(each) is str)
    return name is not None and any(each.startswith(f"{name.expression}.") for each in named)


def _from_traceback(context: RuleContext) -> list[Finding]:
    """For when the operands could not be read."""
    for error in errors.chain(context.snapshot.error):
        places = [at_instruction(frame.f_code, offset) for frame, offset in errors.frames(error)]
        if places and is_torch(places[-1].file) and is_a(error, Exception):
            own = [each for each in places if not is_library(each.file)]
            message, fix = f"Torch raised {first_line(error)}", "Do what the message asks for."
            return [Finding("error", message, fix, [], [None, *own][-1], code="torch-error")]
    return []


def _in_order(message: str) -> list[ModuleType]:
    """A call may have two faults. The one that torch speaks of comes first."""

    def rank(explainer: ModuleType) -> int:
        return 2 if not explainer.MESSAGE else re.search(explainer.MESSAGE, message) is None

    return sorted(all_explainers().values(), key=rank)


def _explained(context: RuleContext, crash: Crash, explainer: ModuleType) -> Finding | None:
    try:
        found: Finding | None = explainer.explain(crash)
    except Exception as failure:
        context.unchecked[f"{explainer.CODE}: {reason_for(failure)}"] = None
        return None
    return found and replace(found, code=explainer.CODE)


def _of_rules(context: RuleContext) -> list[Finding]:
    found: list[Finding] = []
    with closing(context.traced):
        for code, rule in checked(all_rules().items()):
            if getattr(rule, "NEEDS_VALUES", False) and not RECORD.keeps_values:
                continue
            try:
                found += [replace(finding, code=code) for finding in rule.check(context)]
            except Exception as failure:
                context.unchecked[f"{code}: {reason_for(failure)}"] = None
    return found


@cache
def all_explainers() -> dict[str, ModuleType]:
    return {each.CODE: each for family in _inside(crashes) for each in _inside(family)}


@cache
def all_rules() -> dict[str, ModuleType]:
    """By code. Those that make others redundant come first."""
    found = [rule for family in _inside(rules) for rule in _inside(family)]
    return {rule.CODE: rule for rule in sorted(found, key=lambda rule: -len(rule.REPLACES))}


def _inside(package: ModuleType) -> list[ModuleType]:
    # The sidecar's copy has no files, so its loader lists them.
    listed = getattr(package.__loader__, "modules_in", None)
    names = listed(package) if listed else [m.name for m in pkgutil.iter_modules(package.__path__)]
    return [import_module(f"{package.__name__}.{name}") for name in sorted(names)]


def accounts_for(code: str, severity: str, finding: Finding) -> bool:
    """A rule with IS_SYMPTOM speaks of the whole run, so no object need be shared: any finding that
    is as grave may be its cause, and it stands for all that it replaces. What SPREADS, as NaN
    does, is soon everywhere, so only its first sign counts."""
    is_related = (
        _has(finding.code, "IS_SYMPTOM")
        or (_has(code, "IS_SYMPTOM") and replaces(code, finding.code))
        or (_has(code, "SPREADS") and _has(finding.code, "SPREADS"))
    )
    return is_related and gravity(severity) <= gravity(finding.severity)


def only_informs(finding: Finding) -> bool:
    """Such a note helps to read a stop, and reports no mistake."""
    return finding.severity == "note" and _has(finding.code, "NOTE_ONLY_INFORMS")


def _has(code: str, flag: str) -> bool:
    return getattr(all_rules().get(code), flag, False)


def _without_symptoms(found: list[Finding]) -> list[Finding]:
    codes = {each.code for each in found if _has(each.code, "IS_SYMPTOM")}

    def rank(each: Finding) -> tuple[int, int, bool]:
        replaced = sum(replaces(code, each.code) for code in codes)
        return gravity(each.severity), replaced, each.code in codes

    ranked = sorted(found, key=rank) if codes else []
    hidden, earlier = set[Finding](), set[tuple[str, str]]()
    for finding in ranked:
        if any(accounts_for(*each, finding) for each in earlier):
            hidden.add(finding)
        earlier.add((finding.code, finding.severity))
    return [each for each in found if each not in hidden]


def _without_redundant(context: RuleContext, found: list[Finding]) -> Iterator[Finding]:
    """One mistake gives one finding: none follows a graver one that explains the same object."""
    about: dict[int, list[Finding]] = {}
    for finding in found:
        subject = [*finding.culprits, None][0]
        earlier = [
            other
            for each in (subject, *context.names.enclosing(subject))
            for other in about.get(id(each), ())
            if replaces(other.code, finding.code)
            or (each is subject and (other.code, other.source) == (finding.code, finding.source))
        ]
        if not earlier:
            for culprit in finding.culprits:
                about.setdefault(id(culprit), []).append(finding)
            yield finding
