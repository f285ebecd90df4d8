"""Every kind of hook, in the order in which it fires."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import torch_private
from ..python import callables
from ..python.objects import derives_from, instance_dict, is_a, type_name
from ..reading import check_cancelled
from ..tensors import metadata
from ..thread_state import ThreadState
from ..torch_private import ddp
from . import modules, optimizers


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
    def function(self) -> callables.UnwrappedFunction:
        if self.builtin is not None:
            return callables.UnwrappedFunction(self.builtin, None, (), (), ())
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
BY_SCHEDULER = "a learning-rate scheduler wraps it to notice steps"

_MODULE_TYPES = tuple(REGISTRIES)[:8]
_MODULE_REGISTRIES = tuple(REGISTRIES[kind][0] for kind in _MODULE_TYPES)
_DDP = "DistributedDataParallel"

RunOrder = Callable[[list[nn.Module]], list[nn.Module]]


class Visit(NamedTuple):
    """A forward pass enters or leaves a module."""

    module: nn.Module
    entering: bool
    inputs_need_grad: bool = True


def of_module(
    module: nn.Module, run_order: RunOrder = list, recorded: Sequence[Visit] = ()
) -> list[Hook]:
    """The hooks of the module, its descendants and their parameters, and the global ones.

    A hook that fires several times is listed where it fires first. The order is that of the
    `recorded` call; without one, `run_order` sorts siblings as their parent calls them.
    """
    visits = list(_with_uncalled(recorded) if recorded else _visits(module, run_order))
    saving = [
        hook
        for action in ("state_dict", "load_state_dict")
        for each, entering, _ in _visits(module, list)
        for hook in registered(f"{action}_{'pre' if entering else 'post'}", each)
    ]
    registering = [hook for hook in global_hooks() if hook.type.endswith("_registration")]
    return _in_forward(visits) + _in_backward(visits) + saving + registering


def _in_forward(visits: list[Visit]) -> list[Hook]:
    found: list[Hook] = []
    listed: set[tuple[str, int]] = set()
    for module, entering, _ in visits:
        found += _first_firing("forward_pre" if entering else "forward", module, listed)
        if entering and ("replaced", id(module)) not in listed:
            listed.add(("replaced", id(module)))
            found += _replacements(module)
    return found


def _in_backward(visits: list[Visit]) -> list[Hook]:
    # A shared parameter's gradient is complete when backward reaches its first use.
    first_use: dict[int, tuple[int, torch.Tensor]] = {}
    for at, (module, entering, _) in enumerate(visits):
        for parameter in modules.own_parameters(module) if entering else ():
            first_use.setdefault(id(parameter), (at, parameter))
    of_parameters: dict[int, list[Hook]] = {}
    for at, parameter in reversed(first_use.values()):
        of_parameters.setdefault(at, []).extend(of_tensor(parameter))
    found: list[Hook] = []
    listed: set[tuple[str, int]] = set()
    for at, (module, entering, inputs_need_grad) in reversed(list(enumerate(visits))):
        if entering:
            found += of_parameters.get(at, [])
            found += _first_firing("backward", module, listed) + _ddp_comm_hooks(module)
            continue
        found += _first_firing("backward_pre", module, listed)
        # With no input to wait for, and in the legacy form, they hang on the output's node.
        is_legacy = any("legacy" in hook.flags for hook in registered("backward", module))
        if is_legacy or not inputs_need_grad:
            found += _first_firing("backward", module, listed)
    return found


def _first_firing(kind: str, module: nn.Module, listed: set[tuple[str, int]]) -> list[Hook]:
    """The global hooks, then the module's own, less those that are `listed` already."""
    owners = [owner for owner in (None, module) if (kind, id(owner)) not in listed]
    listed.update((kind, id(owner)) for owner in owners)
    return [hook for owner in owners for hook in registered(kind, owner)]


def on_module_itself(module: nn.Module) -> list[Hook]:
    found = [hook for kind in _MODULE_TYPES for hook in registered(kind, module)]
    return found + _replacements(module) + _ddp_comm_hooks(module)


def has_call_hooks(module: nn.Module) -> bool:
    """A quick test for forward and backward hooks."""
    registries = map(instance_dict(module).get, _MODULE_REGISTRIES[:4])
    return any(type(each) is not OrderedDict or each for each in registries)


def count_own(module: nn.Module) -> int:
    """The hooks on the module itself and on its own parameters."""
    stored = instance_dict(module)
    count = sum(len(found) for found in map(stored.get, _MODULE_REGISTRIES) if is_a(found, dict))
    if "forward" in stored or "_comm_hooks" in stored or modules.parametrized(module):
        count += len(_replacements(module)) + len(_ddp_comm_hooks(module))
    return count + sum(len(of_tensor(each)) for each in modules.own_parameters(module))


def count_inside(module: nn.Module) -> int:
    return sum(count_own(each) for each in modules.descendants(module) if each is not module)


def of_tensor(tensor: torch.Tensor) -> list[Hook]:
    before = torch_private.tensor_hooks(tensor, "_backward_hooks")
    found = _in_engine_order("tensor", before, tensor) if before else []
    if metadata.retains_grad(tensor):
        found.append(Hook("retain_grad", None, tensor, builtin="retain_grad"))
    after = torch_private.tensor_hooks(tensor, "_post_accumulate_grad_hooks")
    return found + _in_engine_order("post_accumulate_grad", after, tensor) if after else found


def of_node(node: Any) -> list[Hook]:
    """This writes to the node, so call it only when the user asks."""
    before = torch_private.node_hook_registry(node, "register_prehook")
    after = torch_private.node_hook_registry(node, "register_hook")
    found = _in_engine_order("node_pre", before, node) + _in_engine_order("node_post", after, node)
    return [each for hook in found for each in _module_hooks_behind(hook) or [hook]]


def _module_hooks_behind(hook: Hook) -> list[Hook]:
    """A module's backward hooks run inside a closure of torch's, as they were during forward."""
    held = callables.closure(hook.callable) if type(hook.callable) is FunctionType else {}
    if not derives_from(held.get("self"), "BackwardHook"):
        return []
    stored = instance_dict(held["self"])
    before, after = stored.get("user_pre_hooks", []), stored.get("user_hooks", [])
    if "grad_input" in hook.callable.__code__.co_varnames:  # On the inputs' node.
        before = []
    elif stored.get("input_tensors_index") is not None:
        after = []
    found = []
    for kind, functions in (("backward_pre", before), ("backward", after)):
        current = in_firing_order(kind, stored["module"])
        for function in functions:
            removed = Hook(kind, function, stored["module"], ("removed, but fires for this graph",))
            found.append(next((each for each in current if each.callable is function), removed))
    return found or [replace(hook, builtin="torch's own, for a module's backward hooks")]


def of_optimizer(optimizer: torch.optim.Optimizer) -> list[Hook]:
    optimizer = optimizers.innermost(optimizer)
    found = []
    if "step" in instance_dict(optimizer):
        step = instance_dict(optimizer)["step"]
        file = step.__code__.co_filename if type(step) is FunctionType else ""
        flags = (BY_SCHEDULER,) if file.endswith("lr_scheduler.py") else ()
        found.append(Hook("replaced_step", step, optimizer, flags))
    kinds = [kind for kind in REGISTRIES if kind.startswith(("step_", "optimizer_"))]
    return found + [hook for kind in kinds for hook in in_firing_order(kind, optimizer)]


def of_thread(thread: ThreadState) -> list[Hook]:
    """The innermost active pair of saved-tensor hooks."""
    if thread.saved_tensor_hooks is None:
        return []
    pack, unpack = thread.saved_tensor_hooks
    return [Hook("saved_tensors_pack", pack, None), Hook("saved_tensors_unpack", unpack, None)]


def global_hooks() -> list[Hook]:
    return [hook for kind in REGISTRIES for hook in registered(kind, None)]


def in_firing_order(kind: str, owner: Any) -> list[Hook]:
    """The hooks of one type that fire for a module or an optimizer, with the global ones."""
    own, shared = registered(kind, owner), registered(kind, None)
    return own + shared if kind == "step_post" else shared + own


def registered(kind: str, owner: Any) -> list[Hook]:
    """The hooks of one type on a module or an optimizer, or the global ones."""
    own, shared = REGISTRIES[kind]
    registry = _registry(owner, shared if owner is None else own)
    if not registry:
        return []
    # `prepend` reorders an OrderedDict, which the methods of dict do not see.
    pairs = OrderedDict.items(registry) if is_a(registry, OrderedDict) else dict.items(registry)
    return [
        Hook(kind, hook, owner, _flags(kind, owner, key), registry, key)
        for key, hook in list(pairs)
    ]


def _registry(owner: Any, name: str | None) -> Any:
    if name is None:
        return {}
    return (
        torch_private.global_state(name) if owner is None else torch_private.registry(owner, name)
    )


def _flags(kind: str, owner: Any, key: int) -> tuple[str, ...]:
    flags = ["global"] if owner is None else []
    marks = {"forward": ("with_kwargs", "always_called"), "forward_pre": ("with_kwargs",)}
    for mark in marks.get(kind, ()):
        name = f"_{kind}_hooks_{mark}"
        if key in _registry(owner, f"_global{name}" if owner is None else name):
            flags.append(mark.replace("always_called", "always_call"))
    if kind == "backward":
        flags.append("full" if torch_private.has_full_backward_hooks(owner) else "legacy")
    return tuple(flags)


def _in_engine_order(kind: str, registry: dict[int, Any] | None, owner: Any) -> list[Hook]:
    # The engine iterates these as plain dicts, whatever move_to_end did.
    pairs = list(dict.items(registry)) if registry else []
    return [Hook(kind, hook, owner, (), registry, key) for key, hook in pairs]


def _replacements(module: nn.Module) -> list[Hook]:
    """What acts like a hook without being in any of the dictionaries."""
    found = []
    stored = instance_dict(module)
    if "forward" in stored and not is_a(module, torch.jit.ScriptModule):
        flags = ("torch.compile",) if torch_private.is_compiled(module) else ()
        if "_hf_hook" in stored:
            flags = (f"runs accelerate's {type_name(stored['_hf_hook'])}",)
        found.append(Hook("replaced_forward", stored["forward"], module, flags))
    for name, chain in list(modules.parametrized(module).items()):
        for step in modules.children(chain):
            forward = callables.bound_method(step.value, "forward")
            found.append(Hook("parametrization", forward, module, (f"computes {name}",)))
    return found


def _ddp_comm_hooks(module: nn.Module) -> list[Hook]:
    if "_comm_hooks" not in instance_dict(module) or not derives_from(module, _DDP):
        return []
    written, active = ddp.comm_hooks(module)
    if not written and active:
        return [Hook("ddp_comm", None, module, ("built in",), builtin=active)]
    return [Hook("ddp_comm", hook, module) for hook in written]


def _with_uncalled(recorded: Sequence[Visit]) -> Iterator[Visit]:
    """With the modules that were not called, each at the end of the one that holds it."""
    placed = {id(visit.module) for visit in recorded}
    for visit in recorded:
        for child in () if visit.entering else modules.children(visit.module):
            for uncalled in list(_visits(child.value, list, without=placed)):
                placed.add(id(uncalled.module))
                yield uncalled
        yield visit


def _visits(
    module: nn.Module, run_order: RunOrder, without: Collection[int] = ()
) -> Iterator[Visit]:
    """Each module as it is entered and as it is left."""
    seen, pending = set(), [(module, True)]
    while pending:
        current, entering = pending.pop()
        if entering:
            if id(current) in seen or id(current) in without:
                continue
            check_cancelled()
            seen.add(id(current))
            pending.append((current, False))
            inside = run_order([member.value for member in modules.children(current)])
            pending += [(child, True) for child in reversed(inside)]
        yield Visit(current, entering)
