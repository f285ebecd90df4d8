"""What an object holds, and the expression that leads from it to each thing."""

import keyword
import types
import unicodedata
from collections import OrderedDict, UserDict, deque
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import torch_private
from ..tensors.metadata import gradient
from . import objects
from .objects import ATOMS, MISSING, class_attribute, instance_dict, is_a, is_atom, literal
from .sources import is_library


class Via(Enum):
    ATTRIBUTE = "attribute"
    INDEX = "index"
    KEY = "key"
    ELEMENT = "element"
    CHILD = "_modules"
    PARAMETER = "_parameters"
    BUFFER = "_buffers"


REGISTERED = (Via.CHILD, Via.PARAMETER, Via.BUFFER)


class Member(NamedTuple):
    via: Via
    key: Any
    value: Any
    position: int = 0


_FEW = 16
_COLLECTIONS: tuple[Any, ...] = (list, tuple, deque, set, frozenset)
CALLABLES = (type, FunctionType, types.BuiltinFunctionType, types.MethodType)
_OPAQUE = (*CALLABLES, types.FrameType, types.CodeType)
_OPAQUE_PACKAGES = frozenset(
    {"logging", "threading", "asyncio", "_pytest", "pluggy", "IPython", "ipykernel", "zmq"}
    | {"torchloupe", "_torchloupe", "debugpy", "pydevd", "_pydevd_bundle"}
)
# These overrides return the stored item for a string key.
_PLAIN_GETITEM = frozenset(
    f"{name}.__getitem__" for name in ("UserDict", "BatchEncoding", "BatchFeature", "ModelOutput")
)


def members(owner: object, *, atoms: bool = False) -> Iterator[Member]:
    """Lazily, in the owner's order. Numbers and strings are left out unless `atoms`."""
    cls = type(owner)
    # Most of a model's and an optimizer's objects are bare tensors and builtin containers.
    if (cls is torch.Tensor or cls is nn.Parameter) and not vars(owner):
        return iter(_gradient(owner))
    if type(owner) is dict and len(owner) <= _FEW:
        pairs = enumerate(list(owner.items()))
        return iter([Member(Via.KEY, k, v, at) for at, (k, v) in pairs if atoms or not is_atom(v)])
    if cls is dict or cls is list or cls is tuple:
        return _items(owner, atoms, set())
    return iter(()) if id(cls) in ATOMS or _is_opaque(owner) else _members(owner, atoms)


def _gradient(tensor: Any) -> list[Member]:
    grad = gradient(tensor)
    return [] if grad is None else [Member(Via.ATTRIBUTE, "grad", grad)]


def _members(owner: object, atoms: bool) -> Iterator[Member]:
    if is_a(owner, nn.Module):
        yield from registered(owner)
    seen = set()
    for name, value in plain_attributes(owner).items():
        if atoms or id(type(value)) not in ATOMS:
            seen.add(id(value))
            yield Member(Via.ATTRIBUTE, name, value)
    if is_a(owner, torch.Tensor):
        yield from _gradient(owner)
    yield from _items(owner, atoms, seen)


def _items(owner: object, atoms: bool, seen: set[int]) -> Iterator[Member]:
    held = contents(owner)
    if held is not None and (atoms or not ATOMS.issuperset(map(id, map(type, held)))):
        start = 0
        while start < len(held):  # In growing pieces, since most callers want only the first few.
            stop = 4 * start + 256
            for member in items(owner, start, stop):
                if id(member.value) not in seen and (atoms or id(type(member.value)) not in ATOMS):
                    yield member
            start = stop


def registered(module: nn.Module, kinds: Iterable[Via] = REGISTERED) -> Iterator[Member]:
    for via in kinds:
        entries = list(torch_private.registry(module, via._value_).items())
        for position, (name, value) in enumerate(entries):
            if value is not None:
                yield Member(via, name, value, position)


def plain_attributes(owner: object) -> dict[str, Any]:
    """The instance's attributes, less torch's and Python's own bookkeeping."""
    if type(owner) is list or type(owner) is dict or type(owner) is tuple:
        return {}
    hidden = torch_private.MODULE_BOOKKEEPING if is_a(owner, nn.Module) else ()
    stored = objects.attributes(owner, hidden)
    if is_a(owner, UserDict):
        stored.pop("data", None)
    return {k: v for k, v in stored.items() if not k.startswith("__")}


def mapping_of(owner: object) -> dict[Any, Any] | None:
    found = instance_dict(owner).get("data") if is_a(owner, UserDict) else owner
    return found if is_a(found, dict) else None


def contents(owner: object) -> Collection[Any] | None:
    """A container's values as a builtin collection, whose methods are safe to call."""
    cls = type(owner)
    for base in _COLLECTIONS if issubclass(cls, _COLLECTIONS) else ():
        if issubclass(cls, base):
            return owner if cls is base else list(base.__iter__(owner))  # type: ignore[return-value]
    mapping = mapping_of(owner)
    return None if mapping is None else dict.values(mapping)


def items(owner: object, start: int = 0, stop: int | None = None) -> Iterator[Member]:
    mapping = mapping_of(owner)
    if mapping is not None:
        pairs = list(islice(dict.items(mapping), start, stop))
        for position, (key, value) in enumerate(pairs, start):
            yield Member(Via.KEY, key, value, position)
        return
    via = Via.ELEMENT if issubclass(type(owner), (set, frozenset)) else Via.INDEX
    held = contents(owner) or ()
    values = held[start:stop] if type(held) is list else list(islice(held, start, stop))
    for position, value in enumerate(values, start):
        yield Member(via, position, value, position)


def extend(path: str, owner: object, member: Member, key_name: str | None = None) -> str:
    """The expression for a member, given one for its owner, and for a key that is an object."""
    via, key = member.via, member.key
    if via is Via.ATTRIBUTE:
        return _attribute(path, owner, member)
    if via is Via.ELEMENT:
        return f"list({path})[{key}]"
    if via is Via.INDEX:
        fields = class_attribute(type(owner), "_fields")
        if type(fields) is tuple and key < len(fields) and is_identifier(fields[key]):
            return f"{path}.{fields[key]}"
        if has_plain_getitem(owner, key):
            return f"{path}[{key}]"
        base = "list" if is_a(owner, list) else "tuple" if is_a(owner, tuple) else None
        return f"{base}.__getitem__({path}, {key})" if base else f"list({path})[{key}]"
    if via is Via.KEY:
        key_text = key_name or literal(key)
        if key_text is not None and has_plain_getitem(owner, key):
            return f"{path}[{key_text}]"
        path += ".data" if is_a(owner, UserDict) else ""
        return f"list(dict.values({path}))[{member.position}]"
    return _registered(path, owner, member)


def label(owner: object, member: Member, key_name: str | None = None) -> str:
    """A member's name under its owner. It has brackets only if that subscript gives the member."""
    path = extend("_", owner, member, key_name)
    if member.via is Via.ATTRIBUTE or (member.via in REGISTERED and not member.key.isdigit()):
        return str(member.key)
    if member.via in REGISTERED and not path.startswith("_["):
        return f'"{member.key}"'
    if path.startswith(("_[", "_.")):  # A named tuple's items have names.
        return path[1:].removeprefix(".")
    return f"{'key' if member.via is Via.KEY else 'item'} {key_name or objects.brief(member.key)}"


def has_plain_getitem(owner: object, key: object) -> bool:
    """Whether `owner[key]` returns what is stored, and does nothing else."""
    method = class_attribute(type(owner), "__getitem__")
    if type(method) is not FunctionType:
        builtins = (list, tuple, dict, OrderedDict, deque)
        return any(method is vars(base).get("__getitem__") for base in builtins)
    package = method.__module__.partition(".")[0] if type(method.__module__) is str else ""
    return method.__qualname__ in _PLAIN_GETITEM and (
        package == "collections" or (package == "transformers" and type(key) is str)
    )


def torch_container(owner: object) -> type | None:
    """The torch container whose `__getitem__` this module uses."""
    method = class_attribute(type(owner), "__getitem__")
    for base in (nn.Sequential, nn.ModuleList, nn.ParameterList, nn.ModuleDict, nn.ParameterDict):
        if method is vars(base)["__getitem__"]:
            return base
    return None


def has_plain_getattribute(owner: object) -> bool:
    return type(class_attribute(type(owner), "__getattribute__")) is types.WrapperDescriptorType


def is_identifier(name: object) -> bool:
    return (
        type(name) is str
        and name.isidentifier()
        and not keyword.iskeyword(name)
        and (name.isascii() or unicodedata.is_normalized("NFKC", name))
    )


def _attribute(path: str, owner: object, member: Member) -> str:
    name, cls = member.key, type(owner)
    in_dict = instance_dict(owner).get(name, MISSING) is member.value
    # Libraries' overrides, such as that of transformers' configurations, only add aliases.
    method = class_attribute(cls, "__getattribute__")
    if type(method) is FunctionType and not is_library(method.__code__.co_filename):
        if in_dict:
            return f'object.__getattribute__({path}, "__dict__")[{_quoted(name)}]'
        return f"object.__getattribute__({path}, {_quoted(name)})"
    plain = is_identifier(name) and not objects.is_data_descriptor(class_attribute(cls, name))
    return f"vars({path})[{_quoted(name)}]" if in_dict and not plain else f"{path}.{name}"


def _quoted(name: str) -> str:
    return literal(name) or repr(name)


def _registered(path: str, module: object, member: Member) -> str:
    name = member.key
    shadowed = class_attribute(type(module), name) is not MISSING or name in instance_dict(module)
    if is_identifier(name) and not shadowed:
        return f"{path}.{name}"
    container = torch_container(module)
    if container is nn.Sequential and member.via is Via.CHILD:
        return f"{path}[{member.position}]"
    listed = nn.ModuleList if member.via is Via.CHILD else nn.ParameterList
    if container is listed and name == str(member.position):
        return f"{path}[{name}]"
    if container is nn.ModuleDict and member.via is Via.CHILD:
        return f"{path}[{_quoted(name)}]"
    return f"{path}.{member.via.value}[{_quoted(name)}]"


def _is_opaque(value: object) -> bool:
    cls = type(value)
    if issubclass(cls, types.ModuleType):
        file = instance_dict(value).get("__file__")
        return type(file) is not str or is_library(file)
    return issubclass(cls, _OPAQUE) or objects.package_of(cls) in _OPAQUE_PACKAGES
