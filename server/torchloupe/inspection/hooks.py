"""Every kind of hook, in the order in which it fires."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from . import callables, modules, optimizers, tensors, torch_private
from .objects import derives_from, instance_dict, is_a
from .reading import checkpoint
from .thread_state import ThreadState


@dataclass(frozen=True, eq=False)
class Hook:
    type: str
    callable: Any  # None where torch does the work itself.
    owner: Any  # None for a global hook.
    flags: tuple[str, ...] = ()
    registry: dict[int, Any] | None = None
    key: int | None = None  # The id of its RemovableHandle.
    builtin: str | None = None  # The name to show where there is no callable.

    @cached_property
    def function(self) -> callables.Function:
        if self.builtin is not None:
            return callables.Function(self.builtin, None, (), (), ())
        return callables.unwrap(self.callable)


# Each type's dictionary on the owner, and its process-wide one.
REGISTRIES: dict[str, tuple[str | None, str | None]] = {
    "forward_pre": ("_forward_pre_hooks", "_global_forward_pre_hooks"),
    "forward": ("_forward_hooks", "_global_forward_hooks"),
    "backward_pre": ("_backward_pre_hooks", "_global_backward_pre_hooks"),
    "backward": ("_backward_hooks", "_global_backward_hooks"),
    "state_dict_pre": ("_state_dict_pre_hooks", None),
    "state_dict_post": ("_state_dict_hooks", None),
    "load_state_dict_pre": ("_load_state_dict_pre_hooks", None),
    "load_state_dict_post": ("_load_state_dict_post_hooks", None),
    "module_registration": (None, "_global_module_registration_hooks"),
    "parameter_registration": (None, "_global_parameter_registration_hooks"),
    "buffer_registration": (None, "_global_buffer_registration_hooks"),
    "step_pre": ("_optimizer_step_pre_hooks", "_global_optimizer_pre_hooks"),
    "step_post": ("_optimizer_step_post_hooks", "_global_optimizer_post_hooks"),
    "optimizer_state_dict_pre": ("_optimizer_state_dict_pre_hooks", None),
    "optimizer_state_dict_post": ("_optimizer_state_dict_post_hooks", None),
    "optimizer_load_state_dict_pre": ("_optimizer_load_state_dict_pre_hooks", None),
    "optimizer_load_state_dict_post": ("_optimizer_load_state_dict_post_hooks", None),
}
_MODULE_TYPES = tuple(REGISTRIES)[:8]
_MODULE_REGISTRIES = tuple(REGISTRIES[kind][0] for kind in _MODULE_TYPES)
_REGISTRATION_TYPES = tuple(kind for kind in REGISTRIES if kind.endswith("_registration"))

RunOrder = Callable[[list[nn.Module]], list[nn.Module]]


def of_module(module: nn.Module, run_order: RunOrder = list) -> list[Hook]:
    """The hooks of the module, its descendants and their parameters, and the global ones.

    `run_order` sorts siblings as their parent calls them. A global hook fires for each module, just
    before that module's own, and is listed once.
    """
    nested = list(_nest(module, run_order))
    forward = registered("forward_pre", None)
    forward_global = registered("forward", None)
    for each, entering in nested:
        if entering:
            forward += registered("forward_pre", each) + _replacements(each)
        elif own := registered("forward", each):
            forward += forward_global + own
            forward_global = []
    backward = registered("backward_pre", None)
    backward_global = registered("backward", None)
    seen: set[int] = set()
    for each, entering in reversed(nested):
        if not entering:
            backward += registered("backward_pre", each)
            continue
        for member in reversed(modules.parameters(each)):
            if id(member.value) not in seen:
                seen.add(id(member.value))
                backward += of_tensor(member.value)
        if own := registered("backward", each):
            backward += backward_global + own
            backward_global = []
        backward += _communication(each)
    saving = [
        hook
        for action in ("state_dict", "load_state_dict")
        for each, entering in _nest(module, list)
        for hook in registered(f"{action}_{'pre' if entering else 'post'}", each)
    ]
    registering = [hook for kind in _REGISTRATION_TYPES for hook in registered(kind, None)]
    return forward + forward_global + backward + backward_global + saving + registering


def count_own(module: nn.Module) -> int:
    """The hooks on the module itself and on its own parameters."""
    stored = instance_dict(module)
    count = sum(len(found) for found in map(stored.get, _MODULE_REGISTRIES) if is_a(found, dict))
    if "forward" in stored or "_comm_hooks" in stored or modules.parametrized(module):
        count += len(_replacements(module)) + len(_communication(module))
    for parameter in list(torch_private.registry(module, "_parameters").values()):
        if issubclass(type(parameter), torch.Tensor):
            count += len(of_tensor(parameter))
    return count


def count_inside(module: nn.Module) -> int:
    return sum(count_own(each) for each in modules.descendants(module) if each is not module)


def of_tensor(tensor: torch.Tensor) -> list[Hook]:
    found = _listed("tensor", torch_private.tensor_hooks(tensor, "_backward_hooks"), tensor)
    if tensors.retains_grad(tensor):
        found.append(Hook("retain_grad", None, tensor, builtin="retain_grad"))
    after = torch_private.tensor_hooks(tensor, "_post_accumulate_grad_hooks")
    return found + _listed("post_accumulate_grad", after, tensor)


def of_node(node: Any) -> list[Hook]:
    """This writes to the node, so call it only when the user asks."""
    before = torch_private.node_hook_registry(node, "register_prehook")
    after = torch_private.node_hook_registry(node, "register_hook")
    return _listed("node_pre", before, node) + _listed("node_post", after, node)


def of_optimizer(optimizer: torch.optim.Optimizer) -> list[Hook]:
    optimizer = optimizers.innermost(optimizer)
    found = []
    if "step" in instance_dict(optimizer):
        found.append(Hook("replaced_step", instance_dict(optimizer)["step"], optimizer))
    found += registered("step_pre", None) + registered("step_pre", optimizer)
    found += registered("step_post", optimizer) + registered("step_post", None)
    for kind in REGISTRIES:
        found += registered(kind, optimizer) if kind.startswith("optimizer_") else []
    return found


def of_thread(thread: ThreadState) -> list[Hook]:
    """The innermost active pair of saved-tensor hooks."""
    if thread.saved_tensor_hooks is None:
        return []
    pack, unpack = thread.saved_tensor_hooks
    return [Hook("saved_tensors_pack", pack, None), Hook("saved_tensors_unpack", unpack, None)]


def global_hooks() -> list[Hook]:
    return [hook for kind in REGISTRIES for hook in registered(kind, None)]


def registered(kind: str, owner: Any) -> list[Hook]:
    """The hooks of one type on a module or an optimizer, or the global ones."""
    own, shared = REGISTRIES[kind]
    if owner is None:
        registry = torch_private.global_state(shared) if shared else {}
    else:
        registry = torch_private.registry(owner, own) if own else {}
    if not registry:
        return []
    # `prepend` reorders an OrderedDict, which the methods of dict do not see.
    pairs = OrderedDict.items(registry) if is_a(registry, OrderedDict) else dict.items(registry)
    return [
        Hook(kind, hook, owner, _flags(kind, owner, key), registry, key)
        for key, hook in list(pairs)
    ]


def _flags(kind: str, owner: Any, key: int) -> tuple[str, ...]:
    flags = ["global"] if owner is None else []
    marks = {"forward": ("with_kwargs", "always_called"), "forward_pre": ("with_kwargs",)}
    for mark in marks.get(kind, ()):
        name = f"_{kind}_hooks_{mark}"
        if owner is None:
            marked = torch_private.global_state(f"_global{name}")
        else:
            marked = torch_private.registry(owner, name)
        if key in marked:
            flags.append(mark.replace("always_called", "always_call"))
    if kind == "backward":
        flags.append("full" if torch_private.has_full_backward_hooks(owner) else "legacy")
    return tuple(flags)


def _listed(kind: str, registry: dict[int, Any] | None, owner: Any) -> list[Hook]:
    # The engine iterates these as plain dicts, whatever move_to_end did.
    pairs = list(dict.items(registry)) if registry else []
    return [Hook(kind, hook, owner, (), registry, key) for key, hook in pairs]


def _replacements(module: nn.Module) -> list[Hook]:
    """What acts like a hook without being in any of the dictionaries."""
    found = []
    stored = instance_dict(module)
    if "forward" in stored and not is_a(module, torch.jit.ScriptModule):
        flags = ("torch.compile",) if torch_private.is_compiled(module) else ()
        found.append(Hook("replaced_forward", stored["forward"], module, flags))
    for name, chain in list(modules.parametrized(module).items()):
        for step in modules.children(chain):
            forward = callables.bound_method(step.value, "forward")
            found.append(Hook("parametrization", forward, module, (f"computes {name}",)))
    return found


def _communication(module: nn.Module) -> list[Hook]:
    if "_comm_hooks" not in instance_dict(module):
        return []
    if not derives_from(module, "DistributedDataParallel"):
        return []
    written, active = torch_private.ddp_comm_hooks(module)
    if not written and active:
        return [Hook("ddp_comm", None, module, ("built in",), builtin=active)]
    return [Hook("ddp_comm", hook, module) for hook in written]


def _nest(module: nn.Module, run_order: RunOrder) -> Iterator[tuple[nn.Module, bool]]:
    """Each module as it is entered and as it is left."""
    seen, pending = set(), [(module, True)]
    while pending:
        current, entering = pending.pop()
        if entering:
            if id(current) in seen:
                continue
            checkpoint()
            seen.add(id(current))
            pending.append((current, False))
            inside = run_order([member.value for member in modules.children(current)])
            pending += [(child, True) for child in reversed(inside)]
        yield current, entering
