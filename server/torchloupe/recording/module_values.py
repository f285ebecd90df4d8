"""Summaries of what modules take and return. This runs in the program's threads."""

import weakref
from functools import partial
from itertools import islice
from typing import Any

from ..inspection import torch_private
from . import summaries
from .call_record import Call
from .record import RECORD
from .series import is_sampled
from .tensor_meta import meta_of
from .value_record import MAX_UNIT_SAMPLES, CallSample, ModuleValues

MAX_MODULES = 1500
MAX_MODELS = 64  # Room beyond that for the modules that the program calls itself.
MAX_INPUTS = 6
MAX_SITES = 32
MAX_EVALUATIONS = 256
MAX_IN_A_PASS = 2  # Calls of one module, such as a recurrent cell.


def begin(call: Call, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """An outermost call decides for all those inside it."""
    values = None if call.in_backward else _values_of(module, is_outermost=call.parent is None)
    if values is None:
        return
    training = call.mode is True
    if call.parent is None:
        is_training = training and call.grad
        number, values.passes[is_training] = (
            values.passes[is_training],
            values.passes[is_training] + 1,
        )
        if not (_is_new(call, values, is_training) or is_sampled(number)):
            return
        run = call.time
    else:
        run, is_training = call.parent.sample.run, call.parent.is_training
    series = values.samples[is_training]
    if sum(each.run == run for each in series.items[-MAX_IN_A_PASS:]) == MAX_IN_A_PASS:
        return
    inputs = []
    outermost = None if call.parent is None else call.parent.sample.outermost or call.parent.sample
    is_first = outermost is not None and outermost.first_layer is None and _has_weights(module)
    if outermost is None or is_first:
        with summaries.Unseen():
            given = islice(summaries.tensors_in([*enumerate(args), *kwargs.items()]), MAX_INPUTS)
            inputs = [(key, meta_of(each), summaries.summary(each)) for key, each in given]
    call.sample = CallSample(call.time, run, RECORD.steps, call.site, training, call.grad, inputs)
    call.sample.outermost = outermost
    if outermost is not None and is_first:
        outermost.first_layer = values.module, inputs[:1]
    call.is_training = is_training
    series.add(call.sample)


def finish(call: Call, module: Any, result: Any) -> None:
    with summaries.Unseen():
        for _, output in islice(summaries.tensors_in([(0, result)]), 1):
            call.sample.output = meta_of(output), summaries.summary(output)
            output = summaries.plain(output)
            if call.is_training and (axis := summaries.unit_axis(module, output)) is not None:
                units = RECORD.module_values[id(module)].units
                units.append((call.sample, axis, summaries.unit_ranges(output, axis)))
                del units[1 : 1 - MAX_UNIT_SAMPLES]


def _is_new(call: Call, values: ModuleValues, is_training: bool) -> bool:
    """The first pass from a line, or the first since `eval()`, may be on other data."""
    key = id(call.site[0]), call.site[1], is_training
    if key not in values.sites and len(values.sites) < MAX_SITES:
        values.sites.add(key)
        return True
    switches, latest = RECORD.events["eval"], values.samples[False].items
    if is_training or not (switches and latest) or values.samples[False].count > MAX_EVALUATIONS:
        return False
    return switches[-1].time > latest[-1].time


def _has_weights(module: Any) -> bool:
    return bool(torch_private.registry(module, "_parameters"))


def _values_of(module: Any, *, is_outermost: bool) -> ModuleValues | None:
    known = RECORD.module_values
    if id(module) not in known and len(known) < MAX_MODULES + MAX_MODELS * is_outermost:
        known[id(module)] = ModuleValues(weakref.ref(module, partial(known.pop, id(module))))
    return known.get(id(module))
