"""What is armed, and the stops at a module: before and after its forward, and in backward."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn

from ...history.attribution import Timeline
from ...inspection import torch_private
from ...inspection.autograd.graph import Walker
from ...inspection.python import callables
from ...inspection.python.objects import class_attribute, instance_dict, is_a
from ...inspection.python.sources import is_library, is_torch
from ...protocol import MAX_MODEL_BREAKPOINTS, PHASES, SidecarError
from ...recording import recorder
from ...recording.breakpoint_hits import DifferenceHit, ModuleHit
from ...recording.module_calls import calls_of_this_thread, tell
from ...recording.record import RECORD, Call
from ..engine_threads import waits_for_engine
from ..pydevd_private import debugger, suspending
from ..silenced import SILENCED
from . import node_hooks, stopping
from .difference_stops import DifferenceStops
from .non_finite_stops import NonFiniteStops
from .patterns import ModuleNames, NamedModule, Pattern
from .warning_stops import WarningStops

MAX_PATTERN = 1000
_KINDS = ("module", "nan", "warning", "difference")


@dataclass(frozen=True)
class _Breakpoint:
    phase: str
    pattern: Pattern
    instance: Callable[[], nn.Module | None] | None  # If it was chosen in this process.

    def matches(self, entry: NamedModule) -> bool:
        if self.instance is not None and (module := self.instance()) is not None:
            return module is entry.module()
        return self.pattern.matches(entry)


class ModelBreakpoints:
    def __init__(self) -> None:
        self.stepping = False
        self.has_stepped = False  # Then recording stays on, to keep what the steps have seen.
        self._names = ModuleNames()
        self._non_finite = NonFiniteStops()
        self._warnings: WarningStops | None = None
        self.differences: DifferenceStops | None = None
        self._breakpoints: list[_Breakpoint] = []
        self._forwards: dict[Call, FrameType] = {}  # To be shown after they return.
        self._identified: dict[str, weakref.ref[nn.Module]] = {}

    def identify(self, module: nn.Module) -> str:
        """A token by which a breakpoint means this very module."""
        token = os.urandom(8).hex()
        self._identified[token] = weakref.ref(module)
        return token

    def arm(self, entries: Sequence[dict[str, Any]]) -> None:
        _check(entries)
        self._non_finite.armed = any(entry["on"] == "nan" for entry in entries)
        at_warnings = any(entry["on"] == "warning" for entry in entries)
        self._warnings = (self._warnings or WarningStops(SILENCED)) if at_warnings else None
        path = next((entry["file"] for entry in entries[::-1] if entry["on"] == "difference"), None)
        if path != (self.differences and self.differences.path):
            self.differences = path and DifferenceStops(path, self._stop_at_difference)
        self._breakpoints = self._on_modules(entries)
        self._names.reset([each.pattern for each in self._breakpoints])

    def count_matches(
        self, entries: Sequence[dict[str, Any]], frames: list[FrameType]
    ) -> list[int]:
        """For each that is on a module: how many that these frames reach, or that ran, it means."""
        _check(entries)
        names = ModuleNames()
        names.search_here(frames)
        known = {id(each.module()): each for each in [*self._names.entries(), *names.entries()]}
        return [sum(map(each.matches, known.values())) for each in self._on_modules(entries)]

    def _on_modules(self, entries: Sequence[dict[str, Any]]) -> list[_Breakpoint]:
        return [
            _Breakpoint(
                entry["when"],
                Pattern(entry["pattern"], exact=bool(entry.get("instance"))),
                self._identified.get(entry.get("instance") or ""),
            )
            for entry in entries
            if entry["on"] == "module"
        ]

    def connect(self) -> None:
        RECORD.call_listener = (
            self if self._breakpoints or self.stepping or self.differences else None
        )
        RECORD.on_non_finite = self._non_finite.listener if self._non_finite.armed else None
        RECORD.on_moment = None if self._warnings is None else self._warnings.at_moment
        if RECORD.call_listener is None:
            self._forwards.clear()

    @property
    def _is_armed(self) -> bool:
        return bool(self._breakpoints) or self.stepping or self._non_finite.armed

    @property
    def level(self) -> str:
        if self._non_finite.armed:
            return "ops"
        if self._warnings is not None or self.differences is not None:
            return "values"
        return "modules" if self._breakpoints or self.has_stepped else "off"

    def _wants(self, entry: NamedModule, phase: str) -> bool:
        if entry.name is None and entry.type_name == "GraphModule":  # One of torch.compile's.
            return False
        if entry.phases is None:
            entry.phases = frozenset(b.phase for b in self._breakpoints if b.matches(entry))
        return phase in entry.phases or (self.stepping and phase != "after")

    def _stop(
        self,
        entry: NamedModule,
        phase: str,
        call: Call,
        values: list[tuple[str, Any]],
        returned: FrameType | None = None,
    ) -> None:
        name = entry.name.expression if entry.name else f"an unnamed {entry.type_name}"
        reason = "function breakpoint" if phase in (entry.phases or ()) else "step"
        stopping.stop_here(ModuleHit(phase, name, call, values), reason, returned)

    def _stop_at_difference(self, hit: DifferenceHit, call: Call | None) -> None:
        stopping.stop_here(hit, "data breakpoint", self._forwards.get(call) if call else None)

    @property
    def _may_stop_after_any(self) -> bool:
        return self.differences is not None and not self.differences.is_over

    def _entry(self, call: Call) -> NamedModule:
        """For a call that may have begun before the breakpoints were armed."""
        module = call.log.owner()
        if module is None:
            return NamedModule(call.log.owner, call.log.type_name)
        if self._names.known(module) is None:
            self._names.search(stopping.frames())
        return self._names.known(module) or self._names.add(module)

    def begins(self, call: Call, module: nn.Module, args: Any, kwargs: Any) -> None:
        if not suspending.can_suspend():
            return
        entry = self._names.entry(module, call, sys._getframe())
        before, after = self._wants(entry, "before"), self._wants(entry, "after")
        if not (before or after or self._may_stop_after_any):
            return
        code = _forward_code(module)
        # The forward's frame does not exist yet. A profile function is told when it does.
        if code is not None and sys.getprofile() is None:
            sys.setprofile(partial(tell, self._await_forward, code, entry, call))
        elif before:
            values = [(f"args[{at}]", value) for at, value in enumerate(args)]
            self._stop(entry, "before", call, [*values, *kwargs.items()])

    def _await_forward(
        self,
        code: CodeType,
        entry: NamedModule,
        call: Call,
        frame: FrameType,
        event: str,
        _: object,
    ) -> None:
        if call.end is not None:  # The forward was never reached.
            sys.setprofile(None)
        elif event == "call" and call.thread_calls.current is call and _is_code(frame.f_code, code):
            sys.setprofile(None)
            if (self._wants(entry, "after") or self._may_stop_after_any) and stopping.is_users(
                frame
            ):
                self._forwards[call] = frame
            if self._wants(entry, "before"):
                self._stop(entry, "before", call, [])
                # Python is about to write this copy back to the frame, and the stop emptied it.
                frame.f_locals  # noqa: B018

    def ends(self, call: Call, result: Any) -> None:
        forward = self._forwards.pop(call, None)
        if call.raised is None and suspending.can_suspend():
            entry = self._entry(call)
            if self._wants(entry, "after"):
                self._stop(entry, "after", call, [("output", result)], forward)

    def backward_begins(self, roots: Sequence[Any]) -> None:
        if self._is_armed and suspending.can_suspend():
            if torch_private.graph_task_id() == -1:
                self._non_finite.backward_begins(roots)
            self._hook_graph(roots)

    def resumed(self) -> None:
        """On the thread that moves on, which takes up what was armed during its stop."""
        if self._is_armed:
            is_main = threading.current_thread() is threading.main_thread()
            if is_main or hasattr(RECORD.local, "thread_calls"):
                recorder.record_ops_in_this_thread()
            tell(self._hook_rest_of_backward)

    def _hook_rest_of_backward(self) -> None:
        if torch_private.graph_task_id() != -1:
            for frame in filter(waits_for_engine, stopping.frames()):
                self._hook_graph(frame.f_locals[torch_private.BACKWARD_ROOTS])

    def _hook_graph(self, roots: Sequence[Any]) -> None:
        at_modules = self.stepping or any(each.phase == "backward" for each in self._breakpoints)
        if not (at_modules or self._non_finite.armed):
            return
        starts = [root if is_a(root, torch.Tensor) else root.grad_fn for root in roots]
        own, now = calls_of_this_thread(), torch_private.next_sequence_number()
        # Its hooks are being called, so their list must not change.
        running = torch_private.running_node()

        def work() -> dict[Any, list[Call]]:
            graph = Walker().walk(starts)
            nodes = [node for node in graph.nodes if node.grad_fn is not running]
            if self._non_finite.armed:
                self._non_finite.hook_nodes(graph, nodes)
            if not at_modules:
                return {}
            timelines = [Timeline(t, now if t is own else None) for t in [*RECORD.threads.values()]]
            entries = node_hooks.entry_points(graph, timelines)
            return {node.grad_fn: entries[node] for node in nodes if node in entries}

        for grad_fn, calls in stopping.run_untraced(work).items():
            if any(self._wants(self._entry(call), "backward") for call in calls):
                node_hooks.add_hook(grad_fn, "register_prehook", partial(self._in_backward, calls))

    def _in_backward(self, calls: list[Call], gradients: Sequence[Any]) -> None:
        for call in calls if suspending.can_suspend() else ():
            if self._wants(entry := self._entry(call), "backward"):
                self._stop(entry, "backward", call, stopping.numbered("gradient", gradients))


def _check(entries: Sequence[Any]) -> None:
    if len(entries) > MAX_MODEL_BREAKPOINTS:
        raise SidecarError(f"At most {MAX_MODEL_BREAKPOINTS} model breakpoints can be armed.")
    for entry in entries:
        if type(entry) is not dict or entry.get("on") not in _KINDS:
            raise SidecarError(f"A model breakpoint is on one of {', '.join(_KINDS)}.")
        if entry["on"] == "difference" and not (type(entry.get("file")) is str and entry["file"]):
            raise SidecarError("A breakpoint on a difference needs the file of a recorded run.")
        if entry["on"] != "module":
            continue
        pattern = entry.get("pattern")
        if type(pattern) is not str or not pattern.strip() or len(pattern) > MAX_PATTERN:
            wanted = f"a name or a glob such as *.attn, of at most {MAX_PATTERN:,} characters"
            raise SidecarError(f"A breakpoint on a module needs {wanted}.")
        if entry.get("when") not in PHASES or type(entry.get("instance") or "") is not str:
            raise SidecarError("A module can stop before, after or in its backward.")


def _is_code(running: CodeType, forward: CodeType) -> bool:
    """torch.compile runs a rewritten copy."""
    place = running.co_filename, running.co_firstlineno
    return place == (forward.co_filename, forward.co_firstlineno)


def _forward_code(module: nn.Module) -> CodeType | None:
    """The code of its forward, if the debugger would show it."""
    if "forward" in instance_dict(module):
        return None
    codes = callables.unwrap(class_attribute(type(module), "forward")).codes
    hidden = is_library if debugger.just_my_code() else is_torch
    shown = [code for code in codes if not hidden(code.co_filename)]
    return next((code for code in shown if code.co_name == "forward"), None)
