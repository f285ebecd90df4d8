"""Recording what a training loop does, whoever wrote it. This runs in the program's threads."""

import sys
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, compress, repeat
from operator import attrgetter, is_, is_not, itemgetter
from types import FrameType
from typing import Any

from torch.optim import Optimizer

from ..inspection import torch_private
from ..inspection.nn.optimizers import innermost
from ..inspection.python.objects import is_a
from ..inspection.tensors.metadata import unchecked_grad, unchecked_is_leaf
from . import constructors, hook_firings, ops, optimizer_logs, step_values, weights
from .callbacks import Callbacks, before, guarded
from .module_calls import calls_of_this_thread, log_of, tell
from .record import RECORD, Event
from .sites import is_in_library, own_sites, site_outside_torch

# Most steps have the same ids as the one before.
_shared_set: Callable[[tuple[int, ...]], frozenset[int]] = lru_cache(maxsize=16)(frozenset)


# Each of these is given a kind and the arguments of torch's function, and makes the event, if any.


def _event(kind: str, owner: Any = None, *_: Any) -> Event:
    owner = innermost(owner) if is_a(owner, Optimizer) else owner
    reference = None if owner is None else weakref.ref(owner)
    sequence = torch_private.next_sequence_number()
    site = site_outside_torch()
    caller = own_sites(1)[0] if is_in_library(site[0].co_filename) else site
    return Event(kind, next(RECORD.clock), sequence, site, reference, caller=caller)


def _with_number(kind: str, first: Any, given: Any = None, *_: Any) -> Event:
    event = _event(kind, None if kind == "clip" else first)
    event.given = float(given) if type(given) in (int, float) else None
    return event


def _no_event(kind: str, *_: Any) -> None:
    """It only keeps the calls inside it from being the outermost."""


def _of_scaler(kind: str, scaler: Any, *_: Any) -> Event | None:
    return _event(kind, scaler) if vars(scaler)["_enabled"] else None


def _scale(kind: str, scaler: Any, outputs: Any) -> Event | None:
    event = _of_scaler(kind, scaler)
    if event is not None and RECORD.keeps_values:
        tell(step_values.note_loss, (outputs,), event.site)
        tell(RECORD.step_recorder.backward_begins, (outputs,))
    return event


def _is_scaled() -> bool:
    """Whether a GradScaler has scaled a loss since the last backward."""
    scales, backwards = RECORD.events["scale"], RECORD.events["backward"]
    return bool(scales) and not (backwards and backwards[-1].time > scales[-1].time)


def _mode(kind: str, module: Any, mode: Any) -> Event:
    return _event("eval" if mode is False else "train", module)


def _zero_grad(kind: str, owner: Any, set_to_none: Any) -> Event:
    event = _event(kind, owner)
    event.cleared = _ids(_parameters(event.owner()), is_not)
    event.to_none = bool(set_to_none)
    return event


def _backward(kind: str, tensors: Any, *others: Any) -> Event | None:
    # Reentrant checkpointing calls backward within backward, perhaps on a thread of the engine's.
    if torch_private.graph_task_id() != -1:
        return None
    if RECORD.level == "ops":
        ops.push_mode(calls_of_this_thread())
    roots = tensors if type(tensors) in (tuple, list) else (tensors,)
    if RECORD.keeps_values and not _is_scaled():
        tell(step_values.note_loss, roots, site_outside_torch())
    if RECORD.step_recorder is not None and not _is_scaled():
        tell(RECORD.step_recorder.backward_begins, roots)
    if RECORD.on_moment is not None:
        is_whole = others[-1] is None  # With `inputs`, only a part of the graph will run.
        tell(RECORD.on_moment, "backward", roots if is_whole else ())
    event = _event(kind)
    event.in_closure = bool(_steps_in_progress())
    event.before = guarded(_gradients_with_values) if RECORD.optimizers else {}
    return event


_gradients_with_values = partial(optimizer_logs.gradients, with_values=True)


_MODULE, _OPTIMIZER = "torch.nn.modules.module", "torch.optim.optimizer"
_CLIP, _SCALER = "torch.nn.utils.clip_grad", "torch.amp.grad_scaler"
_SCHEDULER = "torch.optim.lr_scheduler"
_EVENTS: list[tuple[str, str, str, Callable[..., Event | None]]] = [
    ("torch.autograd", "backward", "backward", _backward),
    (_MODULE, "Module.zero_grad", "zero_grad", _zero_grad),
    (_MODULE, "Module.train", "train", _mode),
    (_OPTIMIZER, "Optimizer.zero_grad", "zero_grad", _zero_grad),
    (_OPTIMIZER, "Optimizer.load_state_dict", "load_state_dict", _event),
    (_CLIP, "clip_grad_norm_", "clip", _with_number),
    (_CLIP, "clip_grad_value_", "clip", _with_number),
    (_CLIP, "_clip_grads_with_norm_", "clip", _with_number),
    (_SCHEDULER, "LRScheduler._initial_step", "scheduler_step", _no_event),
    (_SCHEDULER, "LRScheduler.step", "scheduler_step", _with_number),
    (_SCHEDULER, "SequentialLR.step", "scheduler_step", _event),
    (_SCHEDULER, "ChainedScheduler.step", "scheduler_step", _event),
    (_SCHEDULER, "ReduceLROnPlateau.step", "scheduler_step", _event),
    (_SCHEDULER, "CosineAnnealingWarmRestarts.step", "scheduler_step", _event),
    (_SCALER, "GradScaler.scale", "scale", _scale),
    (_SCALER, "GradScaler.unscale_", "unscale", _of_scaler),
    (_SCALER, "GradScaler.step", "scaler_step", _of_scaler),
    (_SCALER, "GradScaler.update", "scaler_update", _of_scaler),
]

_Running = tuple[set[str], str, Event | None]  # The kinds that a thread is inside, and this one.


def _begin(kind: str, make: Callable[..., Event | None], *arguments: Any) -> _Running | None:
    inside: set[str] = vars(RECORD.local).setdefault("inside", set())
    if kind in inside:
        return None
    if (event := make(kind, *arguments)) is not None:
        RECORD.events[event.kind].append(event)
    inside.add(kind)
    return inside, kind, event


def _end(outcome: str, running: _Running | None, first: Any, result: Any = None) -> Any:
    if running is not None:
        inside, kind, event = running
        inside.discard(kind)
        if event is not None:
            event.outcome = outcome
            if kind == "backward":
                event.after = guarded(optimizer_logs.gradients) if RECORD.optimizers else {}
                if RECORD.step_recorder is not None and outcome == "returned":
                    tell(RECORD.step_recorder.backward_ended)
    return result


def _begin_load(module: Any, state: Any, strict: Any, assign: Any) -> tuple[Any, ...] | None:
    running = _begin("load_state_dict", _event, module)
    return running and (running, state, assign)


def _end_load(outcome: str, begun: Any, module: Any, result: Any = None) -> Any:
    if begun is not None:
        _end(outcome, begun[0], module)
        if outcome == "returned":
            guarded(weights.note_load, module, *begun[1:], result)
    return result


def _note_creation(optimizer: Any, *_: Any) -> None:
    log_of(optimizer).born = next(RECORD.clock)
    constructors.note_stack(optimizer, sys._getframe(2))
    RECORD.loss_values.clear()  # The same line may now train another model.
    optimizer_logs.note_optimizer(optimizer)


def _note_step(optimizer: Any) -> None:
    """Torch runs its hooks, and this, once for each `step` in a chain of subclasses or wrappers."""
    optimizer = innermost(optimizer)
    hook_firings.after_step(optimizer)
    around = _steps_in_progress()[1:]
    if any(each is optimizer for each in around):
        return
    event = _event("step", optimizer)
    log = log_of(optimizer)
    log.runs += 1
    log.last = event.time
    parameters = _parameters(optimizer)
    event.idle = _ids(parameters, is_)
    event.outcome = "returned"
    guarded(optimizer_logs.note_step, optimizer, parameters, event.time)
    event.after = guarded(optimizer_logs.gradients)
    # An optimizer that steps within another's closure is not a part of that one.
    if not any({*map(id, parameters)} <= {*map(id, _parameters(o))} for o in around):
        RECORD.events["step"].append(event)
        if RECORD.keeps_values:
            tell(step_values.after_step, optimizer, parameters, log.runs - 1, event.time)
        RECORD.steps += 1
        if RECORD.step_recorder is not None:
            tell(RECORD.step_recorder.stepped, optimizer, parameters)
        if RECORD.on_moment is not None:
            tell(RECORD.on_moment, "step")


def _steps_in_progress() -> list[Any]:
    """Innermost first."""
    found, wrapper = [], torch_private.STEP_WRAPPER
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_code is wrapper:
            found.append(hook_firings.stepping_in(frame))
    return found


def _ids(parameters: list[Any], test: Callable[[Any, None], bool]) -> frozenset[int]:
    """Of the leaves whose gradient `is_` or `is_not` None.

    Here and below, builtins do the looping: under a debugger, Python's own is three times slower.
    """
    with torch_private.without_torch_function():
        leaves = list(filter(unchecked_is_leaf, parameters))
        chosen = map(test, map(unchecked_grad, leaves), repeat(None))
        return _shared_set(tuple(compress(map(id, leaves), chosen)))


def _parameters(owner: Any) -> list[Any]:
    """Without `parameters()`, which a module may have overridden."""
    if is_a(owner, Optimizer):
        return list(chain.from_iterable(map(itemgetter("params"), vars(owner)["param_groups"])))
    found: list[Any] = []
    seen, level = {id(None)}, [owner]
    while level:
        by_id = dict(zip(map(id, level), level, strict=True))
        level = list(map(by_id.__getitem__, by_id.keys() - seen))
        seen.update(by_id)
        found += _registered(level, "_parameters")
        level = _registered(level, "_modules")
    return list(filter(partial(is_not, None), found))


def _registered(modules: list[Any], name: str) -> list[Any]:
    try:
        registries = map(itemgetter(name), map(attrgetter("__dict__"), modules))
        return list(chain.from_iterable(map(dict.values, registries)))
    except (KeyError, TypeError):  # TorchScript keeps them otherwise.
        return [v for each in modules for v in torch_private.registry(each, name).values()]


_ENDINGS = partial(_end, "returned"), partial(_end, "raised")
_LOAD_ENDINGS = partial(_end_load, "returned"), partial(_end_load, "raised")
INSTRUMENTED = [
    (_MODULE, "Module.load_state_dict", Callbacks(partial(guarded, _begin_load), *_LOAD_ENDINGS)),
    (_OPTIMIZER, "Optimizer.__init__", before(_note_creation)),
    # It runs between a step and its post-hooks, whichever class defines the step.
    (_OPTIMIZER, "Optimizer._optimizer_step_code", before(_note_step)),
    *(
        (module, name, Callbacks(partial(guarded, _begin, kind, make), *_ENDINGS))
        for module, name, kind, make in _EVENTS
    ),
]
