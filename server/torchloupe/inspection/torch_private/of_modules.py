"""Private facts about modules and optimizers."""

import sys
from typing import Any

import torch

from ..python.objects import instance_dict, is_a
from .lookup import LACKING

MODULE_REGISTRIES = ("_modules", "_parameters", "_buffers")
MODULE_BOOKKEEPING = {
    *("training", *MODULE_REGISTRIES, "_non_persistent_buffers_set"),
    *("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs"),
    *("_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
    *("_backward_pre_hooks", "_backward_hooks", "_is_full_backward_hook"),
    *("_state_dict_pre_hooks", "_state_dict_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
}
COMPILED_CHILD = "_orig_mod"
# The code that torch puts around each optimizer class's `step`, to run its hooks.
_wrap_step = getattr(torch.optim.Optimizer, "profile_hook_step", None)
STEP_WRAPPER = _wrap_step and _wrap_step(len).__code__
if STEP_WRAPPER is None:
    LACKING.setdefault("modules", "Optimizer.profile_hook_step")


def registry(owner: object, name: str) -> dict[Any, Any]:
    """One of the dictionaries that a module or an optimizer keeps for torch."""
    found = instance_dict(owner).get(name)
    if type(found) is dict or is_a(found, dict):
        return found
    if type(found).__name__ in ("OrderedDictWrapper", "OrderedModuleDict"):  # TorchScript
        return dict(found.items())  # type: ignore[union-attr]
    return {}


def non_persistent_buffers(module: torch.nn.Module) -> set[str]:
    found = instance_dict(module).get("_non_persistent_buffers_set")
    return found if type(found) is set else set()


def is_replica(module: torch.nn.Module) -> bool:
    return instance_dict(module).get("_is_replica") is True


def is_compiled(module: torch.nn.Module) -> bool:
    return (
        COMPILED_CHILD in registry(module, "_modules")
        or instance_dict(module).get("_compiled_call_impl") is not None
    )


def has_full_backward_hooks(module: torch.nn.Module | None) -> bool:
    if module is None:
        return global_state("_global_is_full_backward_hook") is not False
    return instance_dict(module).get("_is_full_backward_hook") is not False


def global_state(name: str) -> Any:
    """A process-wide hook dictionary or flag, of modules or of optimizers."""
    home = "torch.optim.optimizer" if "optimizer" in name else "torch.nn.modules.module"
    return vars(sys.modules[home]).get(name, {})


def compilations() -> int:
    """Grows whenever torch.compile traces a frame, and never imports it."""
    # Unlike its statistics, this counter is never reset, and counts frames that yield no graph.
    names = sys.modules.get("torch._dynamo.bytecode_transformation")
    counter = getattr(names, "_unique_id_counter", None)
    return 0 if counter is None else int(repr(counter).removeprefix("count(").removesuffix(")"))
