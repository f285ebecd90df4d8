"""The record, as one stop sees it."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from ..inspection import torch_private
from ..inspection.autograd.graph import Graph, Node
from ..inspection.nn import call_stack
from ..inspection.nn.hooks import Hook
from ..inspection.python.sources import Source, at_instruction, is_library, is_torch
from ..inspection.snapshot import Snapshot
from ..recording.call_record import Call, RunCount, Site, ThreadCalls
from ..recording.record import RECORD, Event
from . import hook_history, run_counts
from .attribution import Attribution, Timeline, attribute, enclosing
from .hook_history import HookHistory
from .layer_history import LayerHistory
from .op_history import OpHistory
from .training_history import TrainingHistory
from .value_history import ValueHistory

_WALK_SIZES = (12, 200)


@dataclass(frozen=True, eq=False)
class MadeBy:
    """What made a tensor."""

    node: Node
    call: Call | None
    is_output: bool  # Of the call, rather than a step within it.
    unknown: str | None  # With a call, that stands for the like calls of several threads.
    thread: Timeline | None


def source_of(site: Site) -> Source:
    return at_instruction(*site)


class History:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.level = RECORD.level
        self.late = RECORD.late
        self._attributions: dict[Graph, Attribution] = {}

    @cached_property
    def timelines(self) -> dict[Any, Timeline]:
        thread, own = self.snapshot.thread, self.own_thread
        if own is None:  # It has called no module, but may have made nodes.
            made = sys.maxsize if thread.next_sequence is None else thread.next_sequence
            own = ThreadCalls(made if self.late else 0, thread.ident)
        return {
            each: Timeline(each, thread.next_sequence if each is own else None)
            for each in [*RECORD.threads.values(), own]
        }

    @cached_property
    def ops(self) -> OpHistory:
        return OpHistory()

    @cached_property
    def own_thread(self) -> Any:
        threads = list(RECORD.threads.values())
        ident = self.snapshot.thread.ident
        return next((t for t in threads if t.ident == ident and t.thread() is not None), None)

    @cached_property
    def open_calls(self) -> list[Call]:
        """Of the stopped thread, outermost first."""
        return [*enclosing(self.own_thread.current)][::-1] if self.own_thread else []

    @cached_property
    def _calls_by_log(self) -> dict[RunCount, list[Call]]:
        found: dict[RunCount, list[Call]] = {}
        for timeline in self.timelines.values():
            # A long call may have left the record while its children are still in it.
            outer = [*enclosing(timeline.calls[0].parent)] if timeline.calls else []
            for call in outer + timeline.calls:
                found.setdefault(call.log, []).append(call)
        return found

    def log(self, owner: object) -> RunCount | None:
        return RECORD.logs.get(id(owner))

    def runs(self, owner: object) -> int:
        return run_counts.runs(owner)

    def calls_of(self, module: object) -> list[Call]:
        """The ones that are still kept, oldest first."""
        log = self.log(module)
        return sorted(self._calls_by_log.get(log, []), key=lambda c: c.time) if log else []

    def inside(self, call: Call) -> list[Call]:
        return self.timelines[call.thread_calls].children.get(call, [])

    def siblings(self, call: Call) -> list[Call]:
        found = self.timelines[call.thread_calls].children.get(call.parent, [])
        return found if call in found else [call]

    def in_run_order(self, siblings: list[nn.Module]) -> list[nn.Module]:
        """As they last ran; those that have not run come last, as they were registered."""

        def began(module: nn.Module) -> float:
            log = self.log(module)
            if log is not None and log.runs:
                return log.last
            held = torch_private.registry(module, "_modules").values()  # A ModuleList never runs.
            ran = [each.last for each in map(self.log, held) if each and each.runs]
            return min(ran, default=float("inf"))

        return sorted(siblings, key=began) if len(siblings) > 1 else siblings

    def mention(self, call: Call) -> str:
        module = call.log.owner()
        if module is None:
            return f"a {call.log.type_name} that no longer exists"
        return self.snapshot.names.mention(module)

    def call_site(self, call: Call) -> Source:
        """The line that made the call, or the nearest one outside torch."""
        sources = [source_of(each.site) for each in enclosing(call)]
        hidden = is_library if self.snapshot.prefer_own_code else is_torch
        outside = [s for s in sources if not hidden(s.file)]
        return next(iter(outside or [s for s in sources if not is_torch(s.file)]), sources[0])

    def line_of(self, node: Node) -> Source | None:
        """The line of the op that made this node, which only op recording knows."""
        op = self.ops.of_node(node)
        return None if op is None else source_of(op.site)

    def attribution(self, graph: Graph) -> Attribution:
        if graph not in self._attributions:
            if self.level == "off":
                found = Attribution({}, dict.fromkeys(graph.nodes, "recording is off"))
            else:
                found = attribute(graph, list(self.timelines.values()))
            self._attributions[graph] = found
        return self._attributions[graph]

    def origin(self, root: Any) -> MadeBy | None:
        """For a tensor or a node, from as little of its graph as settles the matter."""
        for size in _WALK_SIZES if self.level != "off" else _WALK_SIZES[:1]:
            graph = self.snapshot.walker.walk([root], glance=size)
            if not graph.roots:
                return None
            node, found = graph.roots[0], self.attribution(graph)
            if node not in found.unknown or not graph.cut:
                break
        call = found.calls.get(node) or found.alike.get(node)
        is_output = call is not None and call.end is not None and not self.inside(call)
        return MadeBy(node, call, is_output, found.unknown.get(node), found.threads.get(node))

    @cached_property
    def running_hooks(self) -> list[call_stack.RunningHook]:
        return call_stack.running_hooks(self.snapshot)

    def of_hook(self, hook: Hook) -> HookHistory:
        return hook_history.of_hook(hook, self.running_hooks)

    @cached_property
    def training(self) -> TrainingHistory:
        return TrainingHistory()

    @cached_property
    def values(self) -> ValueHistory:
        return ValueHistory(self.snapshot.thread)

    @cached_property
    def layers(self) -> LayerHistory:
        return LayerHistory(self.snapshot.thread)

    @cached_property
    def steps(self) -> list[tuple[torch.optim.Optimizer, Event]]:
        """The recent steps of optimizers that still live, oldest first."""
        found = [(step.owner(), step) for step in self.training.of_kind("step")]
        return [(optimizer, step) for optimizer, step in found if optimizer is not None]
