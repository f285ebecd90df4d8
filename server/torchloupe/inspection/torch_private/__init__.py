"""The one place that knows torch's private functions and attributes.

Each is looked up when it is used, so a missing one costs a row and says why.
`tests/contracts/test_torch.py` holds what is assumed of them.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import torch

from ..objects import MISSING, attributes, class_attribute, instance_dict, is_a
from ..reading import Unreadable

_C: Any = torch._C
TensorBase: Any = _C.TensorBase
TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep


def need(path: str) -> Any:
    """`torch._C.<path>`."""
    found = _C
    for part in path.split("."):
        found = getattr(found, part, None)
        if found is None:
            raise Unreadable(f"torch {torch.__version__} does not expose this (no {path})")
    return found


def has(path: str) -> bool:
    try:
        need(path)
    except Unreadable:
        return False
    return True


@contextmanager
def quiet() -> Iterator[None]:
    """Keeps `__torch_function__` and autograd out of a read on a thread of our own."""
    with _C.DisableTorchFunction(), torch.no_grad():
        yield


# Tensors


def field(tensor: torch.Tensor, name: str) -> Any:
    """A property as TensorBase defines it, whatever a subclass put in its place."""
    return getattr(TensorBase, name).__get__(tensor)


def is_uninitialized(tensor: torch.Tensor) -> bool:
    return issubclass(type(tensor), vars(torch.nn.parameter)["UninitializedTensorMixin"])


def adopt(tensor: torch.Tensor) -> None:
    """For a tensor found through the collector. Older versions let C++ free one that Python has
    no other reference to, which leaves a broken object and a warning."""
    with _C.DisableTorchFunction():
        TensorBase._fix_weakref(tensor)


def version(tensor: torch.Tensor) -> int | None:
    return None if TensorBase.is_inference(tensor) else int(field(tensor, "_version"))


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    base: torch.Tensor | None = field(tensor, "_base")
    return base


def is_view(tensor: torch.Tensor) -> bool:
    return bool(TensorBase._is_view(tensor))


def dispatches_to_python(tensor: torch.Tensor) -> bool:
    return bool(need("_dispatch_keys")(tensor).has(_C.DispatchKey.Python))


def transformed(tensor: torch.Tensor) -> tuple[str, torch.Tensor] | None:
    """The torch.func transform that wraps this tensor, and the tensor inside."""
    functorch = need("_functorch")
    if not functorch.is_functorch_wrapped_tensor(tensor):
        return None
    if functorch.is_batchedtensor(tensor):
        name = "vmap"
    else:
        name = "grad" if functorch.is_gradtrackingtensor(tensor) else "functionalize"
    return name, functorch.get_unwrapped(tensor)


def is_functional(tensor: torch.Tensor) -> bool:
    return bool(torch._is_functional_tensor(tensor))


def storage_address(tensor: torch.Tensor) -> int | None:
    """Identifies the storage. `untyped_storage()` would raise its use count for good."""
    try:
        return int(need("_storage_address")(tensor)) if need("_has_storage")(tensor) else None
    except RuntimeError:
        return None


def data_pointer(tensor: torch.Tensor) -> int | None:
    """`data_ptr()` of a plain tensor, without materialising copy-on-write memory."""
    try:
        if hasattr(TensorBase, "const_data_ptr"):
            return int(TensorBase.const_data_ptr(tensor)) or None
        return None if need("_is_cow_tensor")(tensor) else int(TensorBase.data_ptr(tensor)) or None
    except RuntimeError:
        return None


def has_memory(tensor: torch.Tensor) -> bool:
    """For a tensor that no transform or Python subclass wraps."""
    return not (
        is_uninitialized(tensor)
        or is_functional(tensor)
        or field(tensor, "is_meta")
        or TensorBase._is_zerotensor(tensor)
    )


def storage_size(tensor: torch.Tensor) -> int:
    """The bytes of a plain, detached tensor's storage, without `untyped_storage()`.

    Torch gives the size in no other way than in refusing a view that lies past the end.
    """
    if tensor.is_quantized:  # Autograd never sees these, so the use count is harmless.
        return tensor.untyped_storage().nbytes()
    try:
        tensor.as_strided((1,), (1,), 2**56)
    except RuntimeError as error:
        if size := re.search(r"storage of size (\d+)", str(error)):
            return int(size[1])
    raise Unreadable(f"torch {torch.__version__} does not give the size of this storage")


def mkldnn_memory(tensor: torch.Tensor) -> tuple[int, int]:
    """The address and the size."""
    return torch.ops.mkldnn.data_ptr(tensor), torch.ops.mkldnn._nbytes(tensor)


def storage_facts(storage: Any) -> tuple[int, str, bool]:
    """A storage's bytes, its device, and whether it can be resized. A typed one's methods warn."""
    plain = instance_dict(storage).get("_untyped_storage", storage)
    base = need("StorageBase")
    return base.nbytes(plain), str(base.device.__get__(plain)), base.resizable(plain)


def implementation_address(tensor: torch.Tensor) -> int:
    return int(field(tensor, "_cdata"))


def sparse_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return tensor._indices(), tensor._values()


def sparse_components(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The dense tensors behind one of any sparse layout."""
    if tensor.is_sparse:
        return sparse_parts(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def distributed_parts(tensor: torch.Tensor) -> tuple[Any, list[str]]:
    """A DTensor's local shard and placements. Its own methods may start a collective."""
    stored = attributes(tensor)
    return stored["_local_tensor"], [repr(each) for each in stored["_spec"].placements]


def jagged_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, bool]:
    """A jagged tensor's values, and whether they may have holes."""
    stored = attributes(tensor)
    return stored["_values"], stored.get("_lengths") is not None


def tensor_hooks(tensor: torch.Tensor, attribute: str) -> dict[int, Any] | None:
    registry: dict[int, Any] | None = field(tensor, attribute)
    return registry


# Modules and optimizers

MODULE_REGISTRIES = ("_modules", "_parameters", "_buffers")
MODULE_BOOKKEEPING = {
    "training",
    *MODULE_REGISTRIES,
    "_non_persistent_buffers_set",
    "_backward_pre_hooks",
    "_backward_hooks",
    "_is_full_backward_hook",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
}
COMPILED_CHILD = "_orig_mod"


def registry(owner: object, name: str) -> dict[Any, Any]:
    """One of the dictionaries that a module or an optimizer keeps for torch."""
    found = instance_dict(owner).get(name)
    if is_a(found, dict):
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


def ddp_comm_hooks(module: torch.nn.Module) -> tuple[list[Any], str | None]:
    """The Python communication hooks, and the name of the one that the reducer runs."""
    stored = instance_dict(module)
    logger = stored.get("logger")
    active = logger._get_ddp_logging_data().strs_map.get("comm_hook") if logger else None
    return [hook for hook, _ in stored.get("_comm_hooks", ())], active or None


def compilations() -> int:
    """Grows whenever torch.compile traces a frame, and never imports it."""
    frames = sys.modules.get("torch._dynamo.utils")
    counters = getattr(frames, "counters", None)
    if counters is None:
        return 0
    return int(counters.get("stats", {}).get("unique_graphs", 0))


# Autograd nodes

LEAF_SEQUENCE = 2**64 - 1


def is_node(value: object) -> bool:
    return is_node_class(type(value))


def is_node_class(cls: type) -> bool:
    return (
        issubclass(cls, _C._FunctionBase)
        or (type(cls) is type and getattr(_C._functions, cls.__name__, None) is cls)
        or (type(cls) is type and cls.__name__ == "CppFunction" and cls.__module__ == "builtins")
    )


def is_custom_node(node: object) -> bool:
    return issubclass(type(node), _C._FunctionBase)


def node_field(node: Any, name: str) -> Any:
    """An attribute as torch defines it; a custom Function may have reused the name on its ctx."""
    cls = _C._FunctionBase if is_custom_node(node) else type(node)
    descriptor = class_attribute(cls, name)
    if descriptor is MISSING:
        raise Unreadable(f"torch {torch.__version__} does not expose this (no Node.{name})")
    return descriptor.__get__(node)


def sequence_number(node: Any) -> int:
    return int(node_field(node, "_sequence_nr")())


def output_metadata(node: Any) -> list[Any]:
    return list(node_field(node, "_input_metadata"))


def most_inputs(node: Any) -> int:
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


# The state of the calling thread

next_sequence_number: Callable[[], int] = _C._autograd._get_sequence_nr
graph_task_id: Callable[[], int] = _C._current_graph_task_id
tracing_state: Callable[[], object] = _C._get_tracing_state
functorch_level: Callable[[], int | None] = _C._functorch.maybe_current_level
without_torch_function: Callable[[], Any] = _C.DisableTorchFunction


def has_cuda_context(device: int) -> bool:
    return bool(need("_cuda_hasPrimaryContext")(device))


def running_node() -> Any:
    return need("_current_autograd_node")()


def saved_tensor_hooks() -> tuple[Any, Any] | None:
    pair: tuple[Any, Any] | None = need("_autograd._top_saved_tensors_default_hooks")(True)
    return pair


# torch.compile


def never_compile(code: CodeType, *, nor_callees: bool) -> None:
    """Makes torch.compile pass over frames of this code, as it does over torch's own."""
    frames = need("_dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        callees = action.SKIP if nor_callees else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, callees))
    else:
        frames.skip_code(code)
