"""Recording optimizers, schedulers and gradients. This runs in the program's threads."""

import weakref
from collections.abc import Iterable
from itertools import chain, compress, islice, repeat, tee
from operator import is_not
from typing import Any

from ..inspection import torch_private
from ..inspection.python.objects import as_number
from ..inspection.tensors.metadata import unchecked_grad, unchecked_is_leaf
from . import summaries
from .callbacks import before
from .optimizer_record import Gradient, Gradients, OptimizerLog, SchedulerLog
from .record import RECORD
from .series import is_sampled
from .sites import own_sites

WATCHED = 64  # Elements of a gradient.
MAX_SEARCHED = 512  # Parameters, from each end of an optimizer.


def note_optimizer(optimizer: Any) -> None:
    RECORD.optimizers.append(OptimizerLog(weakref.ref(optimizer), next(RECORD.clock), own_sites()))


def note_step(optimizer: Any, parameters: list[Any], time: int) -> None:
    log = _log_of(optimizer)
    rates = [dict.get(group, "lr") for group in vars(optimizer)["param_groups"]]
    known = [rate for rate in map(as_number, rates) if rate is not None]
    log.rate = max(known) if len(known) == len(rates) else None
    if log.rate is not None and is_sampled(log.steps):
        log.rates.add((log.steps, log.rate))
    log.steps, log.last = log.steps + 1, time
    with torch_private.without_torch_function():
        for each in _with_gradient(reversed(parameters)):
            log.weight = id(each), torch_private.version(each) or 0
        if log.steps == 1:
            log.sizes = len(parameters), sum(map(torch_private.TensorBase.numel, parameters))


def gradients(*, with_values: bool = False) -> Gradients:
    found: Gradients = {}
    with torch_private.without_torch_function():
        for log in list(RECORD.optimizers):
            if (optimizer := log.owner()) is not None:
                groups = vars(optimizer).get("param_groups", ())
                lists = [group["params"] for group in groups]
                first = _with_gradient(chain.from_iterable(lists))
                last = _with_gradient(chain.from_iterable(map(reversed, reversed(lists))))
                for each in first + last:
                    found[id(each)] = _gradient(summaries.gradient(each), with_values)
    return found


def _gradient(tensor: Any, with_values: bool) -> Gradient:
    stamp = torch_private.implementation_address(tensor), torch_private.version(tensor) or 0
    if with_values and (torch_private.field(tensor, "is_cpu") or RECORD.keeps_values):
        with summaries.Unseen():
            if summaries.can_summarise(tensor):
                is_nonzero = summaries.sample(tensor, WATCHED).any()
                return Gradient(stamp, summaries.kept(is_nonzero.float().reshape(1)))
    return Gradient(stamp)


def _with_gradient(parameters: Iterable[Any]) -> list[Any]:
    """The first, if any."""
    leaves, again = tee(filter(unchecked_is_leaf, islice(parameters, MAX_SEARCHED)))
    has_one = map(is_not, map(unchecked_grad, again), repeat(None))
    return list(islice(compress(leaves, has_one), 1))


def _log_of(optimizer: Any) -> OptimizerLog:
    for log in list(RECORD.optimizers)[::-1]:
        if log.owner() is optimizer:
            return log
    RECORD.optimizers.append(log := OptimizerLog(weakref.ref(optimizer), 0, []))
    return log


def _note_scheduler(scheduler: Any, *_: Any) -> None:
    RECORD.schedulers.append(SchedulerLog(weakref.ref(scheduler), next(RECORD.clock), own_sites()))


INSTRUMENTED = [
    ("torch.optim.lr_scheduler", f"{name}.__init__", before(_note_scheduler))
    for name in ("LRScheduler", "ReduceLROnPlateau", "SequentialLR", "ChainedScheduler")
]
