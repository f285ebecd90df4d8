"""Projecting each layer's inputs, weights, output, gradients and updates, in the order in which
they happen. This runs in the program's threads, and waits for a device only for its listeners.
"""

import math
import threading
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch

from ...inspection import torch_private
from ...inspection.devices import backends
from ...inspection.python.objects import type_name
from ...inspection.tensors.metadata import dtype_name
from ...inspection.tensors.projection import MAX_SCATTERED, Projector
from .. import summaries
from ..call_record import Call, ThreadCalls
from ..record import RECORD
from ..series import is_sampled
from . import layer_table
from .layer_table import LayerTable
from .recent_steps import RecentSteps, StepFigures, as_bytes, figures_of
from .step_record import NO_LAYER, NUMBERS, Entry, StepRecord

MAX_TENSORS = 6  # Of a call's inputs, and of an outermost call's results.
MAX_ENTRIES = 100_000  # In a step. Calls without grad may take a fifth.
MAX_SAMPLED_CALLS = 4  # Of one model in a step, unless every step is wanted.
FIRST_CALLS = 64  # Without an optimizer, these are all kept.


class StepRecorder:
    def __init__(self) -> None:
        self.table, self.recent = LayerTable(), RecentSteps()
        # Given each whole step; and each entry as it is made, with its call and its tensor.
        self.on_step: Callable[[StepRecord], None] | None = None
        self.on_entry: Callable[[StepRecord, Call | None, Any], None] | None = None
        self._projector = Projector()
        self._first = RECORD.steps
        self._thread: int | None = None
        self._random_state = 0
        self._thread_calls: ThreadCalls | None = None
        self._begin_step(RECORD.steps)

    def _begin_step(self, number: int) -> None:
        self.step = StepRecord(number, "")
        self._calls = dict[int, int]()  # By an outermost layer.
        self._seen: set[int] = set()  # The layers whose weights are in the step.
        self._weights: dict[int, tuple[int, str, Any]] = {}  # By id: its layer, key and numbers.

    @property
    def _is_wanted(self) -> bool:
        count = self.step.number - self._first
        is_early = not RECORD.optimizers and count < FIRST_CALLS
        return RECORD.keeps_every_step or is_early or is_sampled(count)

    def begins(self, call: Call, module: Any, args: Any, kwargs: Any) -> None:
        if call.in_backward or (call.parent is None and not self._is_own_thread(module)):
            return
        around = -1 if call.parent is None else call.parent.entry
        caller = NO_LAYER if call.parent is None else self.step.entries[around].layer
        with summaries.Unseen():
            layer = self.table.number(module, caller, call.site)
            if layer is None or not self._has_room(layer, call):
                return
            given = list(
                islice(summaries.tensors_in([*enumerate(args), *kwargs.items()]), MAX_TENSORS)
            )
        step, mode = self.step, "eval" if call.mode is False else "train"
        grad = call.grad if call.parent is None else step.entries[around].grad
        shape = _shape(given[0][1]) if given else ()
        call.entry, self._thread_calls = len(step.entries), call.thread_calls
        step.settings[layer] = layer_table.settings_of_module(module)
        self._append(Entry("call", layer, around, mode, shape, "", grad), b"", call, None)
        for key, tensor in given:
            self._add("input", layer, call, str(key), tensor)
        self._add_weights(module, call)

    def ends(self, call: Call, module: Any, result: Any) -> None:
        layer = self.step.entries[call.entry].layer
        for _, child in layer_table.children(module):  # Such as attention's `out_proj`.
            self._add_weights(child, call, deep=True)
        with summaries.Unseen():
            most = MAX_TENSORS if call.parent is None else 1
            results = list(islice(summaries.tensors_in([("", result)]), most))
        for key, tensor in results:
            self._add("output", layer, call, key, tensor, module)
        if call.parent is None:
            self.recent.keep_call(self.step, call.entry, call.number)

    def loss_given(self, name: str, target: Any) -> None:
        if self._is_open:
            self._add("input", NO_LAYER, None, f"the target of {name}", target)

    def backward_begins(self, roots: Any) -> None:
        if self._is_open and len(roots) == 1:
            self._add("loss", NO_LAYER, None, "loss", roots[0])

    def backward_ended(self) -> None:
        for layer, key, parameter in self._parameters() if self._is_open else ():
            with summaries.Unseen():
                gradient = summaries.gradient(parameter)
            self._add("gradient", layer, None, key, gradient)

    def stepped(self, optimizer: Any, parameters: list[Any]) -> None:
        if self._is_open:
            options = self.step.settings[NO_LAYER] = {"optimizer": type_name(optimizer)}
            for number, group in enumerate(vars(optimizer)["param_groups"][:8]):
                own = layer_table.settings_of(group).items()
                options |= {f"{key} of group {number}" if number else key: v for key, v in own}
            held = set(map(id, parameters))
            for layer, key, parameter in self._parameters():
                if id(parameter) in held:
                    self._add("update", layer, None, key, parameter)
        self.end_step()

    def end_step(self) -> None:
        step = self.step
        self._begin_step(step.number + 1)
        if step.entries:
            with summaries.Unseen():
                self.recent.keep_step(step)
                if self.on_step is not None:
                    step.numbers = as_bytes(step.numbers)
            if self.on_step is not None:
                self.on_step(step)
        if self._thread_calls is not None:
            self._carry_over(self._thread_calls.current, step)

    def _carry_over(self, call: Call | None, ended: StepRecord) -> None:
        """A call that steps an optimizer, as in test-time adaptation, goes on in the next step."""
        if call is not None:
            self._carry_over(call.parent, ended)
        if call is not None and call.entry >= 0:
            around = -1 if call.parent is None else call.parent.entry
            entry = ended.entries[call.entry]._replace(call=around)
            call.entry, self.step.seed = len(self.step.entries), ended.seed
            self.step.settings[entry.layer] = ended.settings[entry.layer]
            self._append(entry, b"", call, None)

    def figures_so_far(self) -> StepFigures:
        """For a stop, which runs no op on a device unless it reads."""
        return figures_of(self.step, stacks=False)

    @property
    def _is_open(self) -> bool:
        return bool(self.step.entries) and self._thread in (None, threading.get_ident())

    def _is_own_thread(self, module: Any) -> bool:
        """Threads have no order among them. This keeps to the first that calls a model."""
        if self._thread is None and _has_parameters(module):
            self._thread = threading.get_ident()
        return threading.get_ident() == (self._thread or threading.main_thread().ident)

    def _has_room(self, layer: int, call: Call) -> bool:
        if call.parent is not None:
            return len(self.step.entries) < MAX_ENTRIES
        if layer in self._calls and not RECORD.optimizers and self.table.layers[layer].size:
            self.end_step()  # Without an optimizer, each call of a model is a step.
        self._calls[layer] = self._calls.get(layer, 0) + 1
        if not self._is_wanted:
            return False
        is_full = len(self.step.entries) > MAX_ENTRIES // (2 if call.grad else 5)
        if is_full or (self._calls[layer] > MAX_SAMPLED_CALLS and not RECORD.keeps_every_step):
            self.step.left_out += 1
            return False
        self.step.seed = str(torch.default_generator.initial_seed())
        return True

    def _add_weights(self, module: Any, call: Call, *, deep: bool = False) -> None:
        layer = self.table.known(module)
        if layer is None or layer in self._seen:
            return
        self._seen.add(layer)
        for kind in ("_parameters", "_buffers"):
            for key, tensor in list(torch_private.registry(module, kind).items()):
                if tensor is not None and id(tensor) not in self._weights:
                    numbers = self._add("weights", layer, call, key, tensor)
                    self._weights[id(tensor)] = layer, key, numbers
        for _, child in layer_table.children(module) if deep else ():
            self._add_weights(child, call, deep=True)

    def _parameters(self) -> Iterator[tuple[int, str, Any]]:
        """The last to be used first, as backward reaches them."""
        for identity, (layer, key, _) in reversed(list(self._weights.items())):
            parameter = torch_private.registry(self.table.modules[layer](), "_parameters").get(key)
            if id(parameter) == identity:
                yield layer, key, parameter

    def _add(
        self, kind: str, layer: int, call: Call | None, key: str, tensor: Any, module: Any = None
    ) -> Any:
        with summaries.Unseen():
            if not summaries.can_summarise(tensor):
                return None
            array = summaries.plain(tensor)
            if not array.is_contiguous() and array.numel() > MAX_SCATTERED:
                return None
            projection = self._projector.of(array)
            numbers = _kept(projection, self._figure(kind, tensor, array, projection, module))
            shape, dtype = tuple(array.shape), dtype_name(array.dtype)
        place = -1 if call is None else call.entry
        grad = call is None or self.step.entries[place].grad
        entry = Entry(kind, layer, place, key, shape, dtype, grad)
        self._append(entry, numbers, call, tensor)
        return numbers

    def _figure(
        self, kind: str, tensor: Any, array: torch.Tensor, projection: torch.Tensor, module: Any
    ) -> torch.Tensor | float:
        if kind == "loss":
            return array.float().mean()
        if kind == "update" and (before := self._weights[id(tensor)][2]) is not None:
            if type(before) is bytes:
                return math.dist(NUMBERS.unpack(before)[1:-1], projection[1:].tolist())
            change: torch.Tensor = torch.linalg.vector_norm(projection[1:] - before[1:-1])
            return change
        if kind == "output" and (axis := summaries.unit_axis(module, array)) is not None:
            return summaries.share_of_zero_units(array, axis)
        return math.nan

    def _append(self, entry: Entry, numbers: Any, call: Call | None, tensor: Any) -> None:
        step, before = self.step, self._random_state
        if entry.kind in ("call", "output"):
            with summaries.Unseen():
                self._random_state = zlib.crc32(backends.random_state())
            if self._random_state != before:
                step.draws[len(step.entries)] = before
        step.entries.append(entry)
        step.numbers.append(numbers)
        if self.on_entry is not None:
            with summaries.Unseen():
                step.numbers[-1:] = as_bytes([numbers])
            self.on_entry(step, call, tensor)


def _kept(projection: torch.Tensor, figure: torch.Tensor | float) -> Any:
    if projection.is_cpu:
        return NUMBERS.pack(*projection.tolist(), min(float(figure), 3e38))
    last = figure[None] if isinstance(figure, torch.Tensor) else projection.new_full([1], figure)
    return torch.cat([projection, last])


def _shape(tensor: Any) -> tuple[int, ...]:
    with torch_private.without_torch_function():
        return tuple(torch_private.field(tensor, "shape"))


def _has_parameters(module: Any) -> bool:
    own = torch_private.registry(module, "_parameters")
    return bool(own) or any(_has_parameters(child) for _, child in layer_table.children(module))
