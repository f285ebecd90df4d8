"""Private facts about autograd nodes."""

from typing import Any

import torch

from ..python.objects import MISSING, class_attribute
from ..reading import Unreadable
from .lookup import private

# Without these, a node is shown as any other object is.
_FunctionBase = private("_FunctionBase", otherwise=type("Missing", (), {}))
_NODE_CLASSES = private("_functions")


def is_node(value: object) -> bool:
    return is_node_class(type(value))


def is_node_class(cls: type) -> bool:
    return (
        issubclass(cls, _FunctionBase)
        or (type(cls) is type and getattr(_NODE_CLASSES, cls.__name__, None) is cls)
        or (type(cls) is type and cls.__name__ == "CppFunction" and cls.__module__ == "builtins")
    )


def is_custom_node(node: object) -> bool:
    return issubclass(type(node), _FunctionBase)


def node_field(node: Any, name: str) -> Any:
    """An attribute as torch defines it; a custom Function may have reused the name on its ctx."""
    cls = _FunctionBase if is_custom_node(node) else type(node)
    descriptor = class_attribute(cls, name)
    if descriptor is MISSING:
        raise Unreadable(f"torch {torch.__version__} does not expose this (no Node.{name})")
    return descriptor.__get__(node)


def sequence_number(node: Any) -> int:
    return int(node_field(node, "_sequence_nr")())


def output_metadata(node: Any) -> list[Any]:
    return list(node_field(node, "_input_metadata"))


def max_next_functions(node: Any) -> int:
    """A bound on the nodes that `next_functions` will wrap. Torch does not expose the count."""
    name = type(node).__name__
    if is_custom_node(node):
        return len(node_field(node, "needs_input_grad"))
    if name.startswith(("CatBackward", "StackBackward", "BlockDiagBackward")):
        metadata = output_metadata(node)[0]
        sizes = [] if metadata.is_nested_tensor else metadata.shape
        axis = getattr(node, "_saved_dim", 0)
        axis -= 2**64 if axis >= 2**63 else 0  # A negative dim reads as unsigned.
        if -len(sizes) <= axis < len(sizes) and type(sizes[axis]) is int:
            return min(int(sizes[axis]), sequence_number(node) + 64)
    return len(output_metadata(node)) if name == "CppFunction" else 3


def forward_class(node: Any) -> type | None:
    found = class_attribute(type(node), "_forward_cls")
    return None if found is MISSING else found


def saved_slot_names(node: Any) -> list[str]:
    if is_custom_node(node):
        return ["tensors"]
    return [name[11:] for name in vars(type(node)) if name.startswith("_raw_saved_")]


def raw_saved(node: Any, slot: str) -> Any:
    """A handle that does not own its node: use it at once."""
    return node_field(node, f"_raw_saved_{slot}")


def unpack_saved(node: Any, slot: str) -> Any:
    """Runs the version check that backward will run, and any unpack hook."""
    return node_field(node, "saved_tensors" if is_custom_node(node) else f"_saved_{slot}")


def node_hook_registry(node: Any, register: str) -> dict[int, Any]:
    """The only way to a node's hooks is to add one, which leaves an empty dictionary behind."""
    handle_class = torch.utils.hooks.RemovableHandle
    next_id = handle_class.next_id
    handle = node_field(node, register)(lambda *gradients: None)
    found: dict[int, Any] = handle.hooks_dict_ref()
    handle.remove()
    if handle_class.next_id == next_id + 1:
        handle_class.next_id = next_id
    return found
