"""Recording what torch's loss functions are given. This runs in the program's threads."""

import inspect
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ..inspection import torch_private
from . import summaries
from .callbacks import Callbacks, guarded
from .module_calls import calls_of_this_thread, tell
from .record import RECORD
from .series import Series, is_sampled
from .sites import site_outside_torch
from .tensor_meta import meta_of
from .value_record import LossCall

MAX_SITES = 256
LOSSES = (
    *("cross_entropy", "nll_loss", "kl_div", "ctc_loss", "poisson_nll_loss", "gaussian_nll_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss"),
    *("multi_margin_loss", "multilabel_margin_loss", "hinge_embedding_loss"),
    *("margin_ranking_loss", "cosine_embedding_loss"),
)


def _begin(name: str, parameters: tuple[str, ...], *arguments: Any) -> LossCall | None:
    if torch_private.tracing_state() is not None or torch_private.graph_task_id() != -1:
        return None
    if vars(RECORD.local).get("is_in_loss"):  # A function mode calls the loss once more.
        return None
    site, known = site_outside_torch(), RECORD.loss_calls
    key = id(site[0]), site[1], name, torch.is_grad_enabled()
    if key not in known and len(known) >= MAX_SITES:
        return None
    series = known.get(key) or known.setdefault(key, Series(24))
    given = {key: each for key, each in zip(parameters, arguments, strict=True) if each is not None}
    time, around = next(RECORD.clock), calls_of_this_thread().current
    metas = {key: meta_of(each) for key, each in given.items()}
    number = RECORD.latest_losses[key].number + 1 if key in RECORD.latest_losses else 0
    start = torch_private.next_sequence_number()
    made = RECORD.latest_losses[key] = LossCall(
        name, time, number, site, around, metas, key[-1], start
    )
    if is_sampled(number):
        series.add(made)
        if RECORD.keeps_values:
            with summaries.Unseen():
                tensors = ((k, each) for k, each in given.items() if summaries.can_summarise(each))
                made.summaries = {key: summaries.summary(each) for key, each in tensors}
    if RECORD.step_recorder is not None and around is None:
        tell(RECORD.step_recorder.loss_given, name, given.get("target"))
    RECORD.local.is_in_loss = True
    return made


def _leave(made: LossCall | None, first: Any) -> None:
    if made is not None:
        RECORD.local.is_in_loss = False


def _finish(made: LossCall | None, first: Any, result: Any) -> Any:
    _leave(made, first)
    if made is not None:
        made.end = torch_private.next_sequence_number()
        if made.summaries is not None:
            guarded(_note_result, made.summaries, result)
    return result


def _note_result(found: dict[str, Any], result: Any) -> None:
    with summaries.Unseen():
        if summaries.can_summarise(result):
            found["result"] = summaries.summary(result)


def _callbacks(name: str) -> Callbacks:
    parameters = tuple(inspect.signature(getattr(functional, name)).parameters)
    return Callbacks(partial(guarded, _begin, name, parameters), _finish, _leave)


INSTRUMENTED = [
    ("torch.nn.functional", name, _callbacks(name)) for name in LOSSES if name in vars(functional)
]
