"""Private facts about a tensor."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch

from ..python.objects import attributes, class_attribute, instance_dict
from ..reading import Unreadable
from .lookup import TensorBase, need, private, without_torch_function

# Torch has announced the end of the typed one.
STORAGES = tuple(
    vars(torch)[name] for name in ("UntypedStorage", "TypedStorage") if name in vars(torch)
)
_DISPATCH = "__torch_dispatch__"
_PYTHON_KEY = private("DispatchKey.Python")
_dispatch_keys = private("_dispatch_keys")
_is_wrapped = private("_functorch.is_functorch_wrapped_tensor", level="values")
_has_storage = private("_has_storage", level="values")
_storage_address = private("_storage_address", level="values")
_is_view = private("TensorBase._is_view", otherwise=lambda t: field(t, "_base") is not None)
_is_zero_tensor = private("TensorBase._is_zerotensor")
_is_functional = private("torch._is_functional_tensor", level="values")
_const_data_ptr: Callable[[torch.Tensor], int] | None = getattr(TensorBase, "const_data_ptr", None)
_has_as_many = getattr(getattr(torch.ops.aten, "_has_same_storage_numel", None), "default", None)
_UNINITIALIZED = torch.nn.parameter.UninitializedParameter, torch.nn.parameter.UninitializedBuffer


class _Getters(dict[str, Callable[[torch.Tensor], Any]]):
    def __missing__(self, name: str) -> Callable[[torch.Tensor], Any]:
        return self.setdefault(name, getattr(TensorBase, name).__get__)


_GETTERS = _Getters()


def field(tensor: torch.Tensor, name: str) -> Any:
    """A property as TensorBase defines it, whatever a subclass put in its place."""
    return _GETTERS[name](tensor)


def is_ordinary(tensor: torch.Tensor) -> bool:
    """A stock tensor or parameter with strided memory of its own, as nearly all are. One test for
    these saves the many that the other kinds need. It runs a function mode, if one is active."""
    return (
        (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)
        and not (_is_wrapped(tensor) or _is_functional(tensor))
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
        and tensor.layout is torch.strided
    )


def is_uninitialized(tensor: torch.Tensor) -> bool:
    return issubclass(type(tensor), _UNINITIALIZED)


def fix_weakrefs(tensors: Iterable[torch.Tensor]) -> None:
    """For tensors found through the collector. Older versions let C++ free one that Python has
    no other reference to, which leaves a broken object and a warning."""
    with without_torch_function(), suppress(Unreadable):
        deque(map(need("TensorBase._fix_weakref"), tensors), maxlen=0)


def version(tensor: torch.Tensor) -> int | None:
    return None if TensorBase.is_inference(tensor) else int(field(tensor, "_version"))


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    base: torch.Tensor | None = field(tensor, "_base")
    return base


def is_view(tensor: torch.Tensor) -> bool:
    return bool(_is_view(tensor))


def dispatches_to_python(tensor: torch.Tensor) -> bool:
    if type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter:
        return False
    try:
        return bool(_dispatch_keys(tensor).has(_PYTHON_KEY))
    except (Unreadable, TypeError):
        return class_attribute(type(tensor), _DISPATCH) is not vars(torch.Tensor).get(_DISPATCH)


def functorch_wrapper(tensor: torch.Tensor) -> tuple[str, torch.Tensor] | None:
    """The torch.func transform that wraps this tensor, and the tensor inside."""
    if not _is_wrapped(tensor):
        return None
    if need("_functorch.is_batchedtensor")(tensor):
        name = "vmap"
    else:
        name = "grad" if need("_functorch.is_gradtrackingtensor")(tensor) else "functionalize"
    return name, need("_functorch.get_unwrapped")(tensor)


def is_functional(tensor: torch.Tensor) -> bool:
    return bool(_is_functional(tensor))


def storage_address(tensor: torch.Tensor) -> int | None:
    """Identifies the storage. `untyped_storage()` would raise its use count for good."""
    try:
        return int(_storage_address(tensor)) if _has_storage(tensor) else None
    except RuntimeError:
        return None


def data_pointer(tensor: torch.Tensor) -> int | None:
    """`data_ptr()` of a plain tensor, without materialising copy-on-write memory."""
    try:
        if _const_data_ptr is not None:
            return _const_data_ptr(tensor) or None
        return None if need("_is_cow_tensor")(tensor) else int(TensorBase.data_ptr(tensor)) or None
    except RuntimeError:
        return None


def has_memory(tensor: torch.Tensor) -> bool:
    """For a tensor that no transform or Python subclass wraps."""
    return not (
        is_uninitialized(tensor)
        or is_functional(tensor)
        or field(tensor, "is_meta")
        or _is_zero_tensor(tensor)
    )


def storage_size(tensor: torch.Tensor, stand_ins: dict[int, torch.Tensor] | None = None) -> int:
    """The bytes of a plain tensor's storage, without `untyped_storage()`.

    Torch says whether two storages have as many elements, and otherwise gives the size only in
    refusing a view that lies past the end, which takes twenty times as long. For the first way,
    `stand_ins` keeps meta tensors from one call to the next.
    """
    if tensor.is_quantized:  # Autograd never sees these, so the use count is harmless.
        return tensor.untyped_storage().nbytes()
    if _has_as_many is not None and stand_ins is not None:
        if (count := TensorBase.numel(tensor)) not in stand_ins:
            stand_ins[count] = torch.empty(count, dtype=torch.uint8, device="meta")
        if _has_as_many(tensor, stand_ins[count]):
            return tensor.nbytes
    try:
        TensorBase.as_strided(tensor, (1,), (1,), 2**56)
    except RuntimeError as error:
        if told := re.search(r"storage of size (\d+)", str(error)):
            return int(told[1])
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
    address: int = _GETTERS["_cdata"](tensor)
    return address


def sparse_components(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The dense tensors behind one of any sparse layout, its values last."""
    if tensor.is_sparse:
        return tensor._indices(), tensor._values()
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
