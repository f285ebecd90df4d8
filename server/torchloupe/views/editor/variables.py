"""The lines and children of torch's objects in the debugger's own Variables and Watch panes.

The stock panes call `repr` and read every property. These read metadata, and of a large tensor
only the values at its ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from types import FunctionType, GetSetDescriptorType, MethodType
from typing import Any, NamedTuple

import torch
from torch import nn

from ... import wording
from ...inspection import torch_private
from ...inspection.autograd import saved
from ...inspection.autograd.graph import Walker
from ...inspection.devices import backends
from ...inspection.nn import modules, optimizers
from ...inspection.python import members, objects, unsafe_repr
from ...inspection.python.members import Member, Via
from ...inspection.python.objects import class_attribute, is_a, type_name
from ...inspection.reading import Unreadable, reason_for
from ...inspection.tensors import metadata, statistics
from ...inspection.thread_state import ThreadState
from ...terminal import printable
from ..rows.values.tensor_text import nested_text, statistics_text

SMALL = 1 << 15  # The most elements whose statistics are shown.
INLINE = 8  # The most elements that are shown in place of statistics.
MAX_CHILDREN = 1_000

_METADATA = frozenset(
    {"dtype", "device", "layout", "ndim", "itemsize", "requires_grad", "retains_grad", "_cdata"}
    | {"is_cpu", "is_cuda", "is_meta", "is_mkldnn", "is_mps", "is_xpu", "is_nested"}
    | {"is_quantized", "is_sparse", "is_sparse_csr", "_version", "_base"}
    | {"_backward_hooks", "_post_accumulate_grad_hooks"}
)
_UNKNOWN = ThreadState()
_NOT_RUN = "not read: reading it could change the program; use Add to Watch"


class Note(str):
    """Text of ours in place of a value. The debugger gives a string no children."""

    def __repr__(self) -> str:
        return printable(str(self))


@dataclass(frozen=True, eq=False)
class Attributes:
    owner: Any


class Child(NamedTuple):
    name: str
    value: Any
    expression: Callable[[str], str] | None = None  # From its parent's.


def line(
    value: Any, thread: ThreadState = _UNKNOWN, *, nested: bool = False, prefer_repr: bool = False
) -> str | None:
    """None where the object's own `repr` serves. `prefer_repr` is for the console and for copying,
    where people expect that text; `nested` is for an item in a container's line."""
    try:
        text = _line(value, thread, nested, prefer_repr)
    except Exception as error:
        text = f"{type_name(value)}: {reason_for(error)}"
    return text and printable(text)


def children(value: Any, thread: ThreadState = _UNKNOWN) -> list[Child]:
    try:
        found = _children(value, thread)
    except Exception as error:
        return [Child("unreadable", Note(reason_for(error)))]
    if len(found) > MAX_CHILDREN:
        rest = Note(f"the first {MAX_CHILDREN:,} are listed; the Torchloupe view has them all")
        found[MAX_CHILDREN:] = [Child(f"{len(found) - MAX_CHILDREN:,} more", rest)]
    return found


def _line(value: Any, thread: ThreadState, nested: bool, prefer_repr: bool) -> str | None:
    if type(value) is Attributes:
        return ""
    if torch_private.is_node(value):
        return _node_line(value)
    if prefer_repr and not unsafe_repr.search(value)[1]:
        return None
    if is_a(value, torch.Tensor):
        # On a device that is unknown to us, such as XLA, nothing is shown but by torch itself.
        is_foreign = metadata.is_dense(value) and backends.of(value) is None
        return None if is_foreign else _tensor_line(value, thread, nested)
    if is_a(value, nn.Module):
        return modules.title(value) if nested else _module_line(value)
    if is_a(value, torch.optim.Optimizer):
        return type_name(value) if nested else _optimizer_line(value)
    if issubclass(type(value), unsafe_repr.STORAGES):
        size, device, _ = torch_private.storage_facts(value)
        return f"{type_name(value)} of {wording.byte_size(size)} on {device}"
    holds, hazard = unsafe_repr.search(value)
    replaced = hazard or (holds and _lists_all(value))
    return _safe_repr(value, 1 if nested else 2, thread) if replaced else None


def _tensor_line(tensor: torch.Tensor, thread: ThreadState, nested: bool) -> str:
    info = metadata.describe(tensor)
    count = metadata.element_count(info.shape)
    if count is None or (nested and count > INLINE):
        return info.heading
    text = ""
    try:
        if count and metadata.is_dense(tensor) and not INLINE < count <= SMALL:
            text = nested_text(statistics.preview(tensor, thread))
            text = text if info.shape else f"= {text}"
        elif not nested and count <= SMALL:
            text = statistics_text(statistics.statistics(tensor, thread), info)
    except Unreadable as reason:
        text = "" if nested else f"no values: {reason}"
    return f"{info.heading} {text}".strip() if nested else wording.spaced(info.heading, text)


def _module_line(module: nn.Module) -> str:
    counts = modules.counts(module)
    least = "at least " if counts.uncounted else ""
    return wording.spaced(
        modules.title(module),
        counts.elements and f"{least}{wording.amount(counts.elements)} params",
        "train" if modules.is_training(module) else "eval",
    )


def _optimizer_line(optimizer: torch.optim.Optimizer) -> str:
    groups = optimizers.groups(optimizer)
    rates = [group.options.get("lr") for group in groups]
    shown = dict.fromkeys(wording.number(rate) for rate in rates if type(rate) is float)
    return wording.spaced(
        type_name(optimizer),
        wording.counted(sum(len(group.slots) for group in groups), "tensor"),
        shown and f"lr {wording.listed(shown, last=', ')}",
    )


def _node_line(grad_fn: Any) -> str:
    node = Walker().node(grad_fn)
    shapes = [wording.signature(dtype, shape) for shape, dtype in node.outputs]
    return wording.spaced(node.name, shapes and f"→ {wording.listed(shapes, last=', ')}")


def _lists_all(value: object) -> bool:
    """Whether its `repr` only prints what it holds, so that nothing is lost by replacing it."""
    method = class_attribute(type(value), "__repr__")
    if type(method) is not FunctionType:
        return type(value) is MethodType or members.contents(value) is not None
    # Data classes and named tuples.
    code = objects.instance_dict(method).get("__wrapped__", method)
    generated = type(code) is FunctionType and code.__code__.co_filename == "<string>"
    return generated or objects.defines(value, "_fields")


def _safe_repr(value: Any, depth: int, thread: ThreadState = _UNKNOWN) -> str:
    """`Batch(x=f32[8, 3], y=i64[8])`."""
    if issubclass(type(value), unsafe_repr.PRINTED_BY_TORCH):
        return _line(value, thread, True, False) or type_name(value)
    if type(value) is MethodType:
        function = value.__func__
        name = function.__qualname__ if type(function) is FunctionType else type_name(function)
        return f"<bound method {name} of {_safe_repr(value.__self__, 0)}>"
    if not depth or objects.is_atom(value):
        return objects.brief(value)
    is_container = members.contents(value) is not None
    held = members.items(value, 0, 13) if is_container else members.members(value, atoms=True)
    parts = [_part(value, member, depth, thread) for member in islice(held, 13)]
    inside = ", ".join(parts[:12] + ["…"] * (len(parts) > 12))
    brackets = {id(list): "[]", id(tuple): "()", id(dict): "{}"}.get(id(type(value)))
    return f"{brackets[0]}{inside}{brackets[1]}" if brackets else f"{type_name(value)}({inside})"


def _part(owner: object, member: Member, depth: int, thread: ThreadState) -> str:
    text = _safe_repr(member.value, depth - 1, thread)
    if member.via is Via.KEY:
        return f"{_safe_repr(member.key, 0)}: {text}"
    name = members.extend("", owner, member)
    return f"{name[1:]}={text}" if name.startswith(".") else text


def _children(value: Any, thread: ThreadState) -> list[Child]:
    if type(value) is Attributes:
        return _raw(value.owner)
    if is_a(value, torch.Tensor):
        own = _tensor_children(value, thread)
    elif is_a(value, nn.Module):
        own = _module_children(value)
    elif torch_private.is_node(value):
        own = _node_children(value)
    else:
        size, device, resizable = torch_private.storage_facts(value)
        facts = {"nbytes()": size, "device": Note(device), "resizable()": resizable}
        own = [_attribute(name, item) for name, item in facts.items()]
    stored = [
        _child(value, Member(Via.ATTRIBUTE, name, item))
        for name, item in members.plain_attributes(value).items()
        if not name.startswith("_")
    ]
    return [*own, *stored, Child("raw attributes", Attributes(value), lambda at: at)]


def _tensor_children(tensor: torch.Tensor, thread: ThreadState) -> list[Child]:
    info = metadata.describe(tensor)
    found: list[tuple[str, Any]] = [
        ("shape", Note(wording.shape(info.shape))),
        ("dtype", Note(f"torch.{info.dtype}")),
        ("device", Note(info.device)),
        ("requires_grad", info.requires_grad),
    ]
    leaf = metadata.is_leaf(tensor)
    if leaf is None:
        why = Note("not read: this view was written to, and asking could change its graph")
        found += [("grad", why), ("grad_fn", why)]
    else:
        found += [("grad", metadata.gradient(tensor)), ("grad_fn", _grad_fn(tensor))]
    if layout := metadata.strides(tensor):
        found.append(("stride()", layout[0]))
    named = [_attribute(name, value) for name, value in found]
    return [*named[:3], Child("values", _values(tensor, thread)), *named[3:]]


def _values(tensor: torch.Tensor, thread: ThreadState) -> Note:
    try:
        return Note(nested_text(statistics.preview(tensor, thread)))
    except Unreadable as reason:
        return Note(f"none: {reason}")


def _grad_fn(tensor: torch.Tensor) -> Any:
    try:
        node = Walker().top(tensor)
    except Unreadable as reason:
        return Note(f"not read: {reason}")
    return node and node.grad_fn


def _module_children(module: nn.Module) -> list[Child]:
    held = [*modules.parameters(module), *modules.buffers(module), *modules.children(module)]
    why = Note("not read: its parametrizations recompute it on each access")
    return [
        *(_attribute(name, why) for name in modules.parametrized(module)),
        *(_child(module, member) for member in held),
        _attribute("training", modules.is_training(module)),
    ]


def _node_children(grad_fn: Any) -> list[Child]:
    walker = Walker()
    node = walker.node(grad_fn)
    if node.variable is not None:
        return [_attribute("variable", node.variable)]
    cut = walker.walk([grad_fn], glance=1).cut
    if node.edges is None:
        found = [Child("next_functions", Note(f"not read: {cut}"))]
    else:  # The walk has paid for these wrappers.
        edges = enumerate(torch_private.node_field(grad_fn, "next_functions"))
        found = [_attribute(f"next_functions[{at}][0]", source) for at, (source, _) in edges]
    packed = Note("not read: that would run its unpack hook")
    try:
        for each in saved.saved_tensors(node):
            tensor = packed if each.tensor is None else each.tensor
            found.append(Child(f"saved {each.label}", tensor))
    except Unreadable as reason:
        found.append(Child("saved tensors", Note(f"not read: {reason}")))
    return found


def _raw(owner: Any) -> list[Child]:
    """What the instance and its classes store. Properties are named, and not run."""
    stored = objects.attributes(owner).items()
    found = {name: _child(owner, Member(Via.ATTRIBUTE, name, item)) for name, item in stored}
    for name in objects.class_attribute_names(type(owner)):
        item = class_attribute(type(owner), name)
        if name in found or name.startswith("__") or callable(item) or type(item) is classmethod:
            continue
        if objects.defines(item, "__get__"):
            item = _metadata(owner, name) if type(item) is GetSetDescriptorType else Note(_NOT_RUN)
        found[name] = _attribute(name, item)
    return [found[name] for name in sorted(found)]


def _metadata(owner: Any, name: str) -> Any:
    if name not in _METADATA or not is_a(owner, torch.Tensor):
        return Note(_NOT_RUN)
    try:
        return torch_private.field(owner, name)
    except RuntimeError:  # An inference tensor has no version.
        return Note("none")


def _child(owner: Any, member: Member) -> Child:
    name = members.label(owner, member)
    if member.key.isdigit():  # The debugger writes an index without brackets.
        name = name.strip("[]")
    return Child(printable(name), member.value, lambda at: members.extend(at, owner, member))


def _attribute(name: str, value: Any) -> Child:
    return Child(name, value, lambda at: f"{at}.{name}")
