"""Reading any Python object without running its code.

`isinstance`, `getattr`, `repr`, `len`, `==` and `hash` can all run the program's code, so nothing
here uses them on an object of unknown type.
"""

from collections.abc import Container
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeGuard, TypeVar

T = TypeVar("T")

MISSING: Any = object()
MAX_TEXT = 120

_mro = vars(type)["__mro__"].__get__
_class_dict = vars(type)["__dict__"].__get__
_class_name = vars(type)["__name__"].__get__
_class_module = vars(type)["__module__"].__get__

# By id, because hashing a class runs its metaclass.
ATOMS = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes)))

# A class, the descriptor of its instances' dictionary, and its slots.
_Layout = tuple[type, Any, list[tuple[str, MemberDescriptorType]]]
_stock_layouts: dict[int, _Layout] = {}  # Only of torch's layers, whose classes live for good.


def is_a(value: object, base: type[T]) -> TypeGuard[T]:
    return type.__subclasscheck__(base, type(value))


def is_atom(value: object) -> bool:
    return id(type(value)) in ATOMS


def type_name(value: object) -> str:
    return class_name(type(value))


def class_name(cls: type) -> str:
    return str.__str__(_class_name(cls))


def class_module(cls: type) -> str:
    try:
        name = _class_module(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def package_of(cls: type) -> str:
    return class_module(cls).partition(".")[0]


def derives_from(value: object, name: str, package: str = "torch") -> bool:
    """Whether the value is of a class that may not have been imported, and must not be."""
    return any(class_name(cls) == name and package_of(cls) == package for cls in _mro(type(value)))


def class_attribute(cls: type, name: str) -> Any:
    for base in _mro(cls):
        found = _class_dict(base).get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING


def definitions(cls: type, name: str) -> list[Any]:
    """In the class and in each of its bases that has one, the nearest first."""
    return [_class_dict(base)[name] for base in _mro(cls) if name in _class_dict(base)]


def defines(value: object, method: str) -> bool:
    return class_attribute(type(value), method) is not MISSING


def class_attribute_names(cls: type) -> set[str]:
    return {name for base in _mro(cls) for name in list(_class_dict(base)) if type(name) is str}


def is_data_descriptor(attribute: object) -> bool:
    """Whether this class attribute wins over the instance's dictionary."""
    return defines(attribute, "__get__") and defines(attribute, "__set__")


def instance_dict(value: object) -> dict[Any, Any]:
    known = _stock_layouts.get(id(type(value)))
    descriptor = known[1] if known else class_attribute(type(value), "__dict__")
    if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
        found = descriptor.__get__(value)
        if type(found) is dict:
            return found
        if is_a(found, dict):
            return dict(dict.items(found))
    return {}


def attributes(value: object, without: Container[str] = ()) -> dict[str, Any]:
    """What is stored on the instance, in its dictionary or its slots."""
    stored = list(instance_dict(value).items())
    found = {key: item for key, item in stored if type(key) is str and key not in without}
    for name, slot in (_stock_layouts.get(id(type(value))) or _layout(type(value)))[2]:
        if (item := read_slot(slot, value)) is not MISSING:
            found.setdefault(name, item)
    return found


def _layout(cls: type) -> _Layout:
    slots = [
        (name, slot)
        for namespace in map(_class_dict, _mro(cls))
        if "__slots__" in namespace
        for name, slot in list(namespace.items())
        if type(slot) is MemberDescriptorType
    ]
    layout = cls, class_attribute(cls, "__dict__"), slots
    if class_module(cls).startswith("torch.nn.modules."):
        _stock_layouts[id(cls)] = layout
    return layout


def read_slot(slot: MemberDescriptorType, value: object) -> Any:
    try:
        return slot.__get__(value)
    except (AttributeError, TypeError):
        return MISSING


def literal(value: object) -> str | None:
    """Source text that evaluates to an equal value, if it is a short constant."""
    if type(value) is str:
        if len(value) > MAX_TEXT:
            return None
        text = repr(value)
        return text if '"' in value or text[0] == '"' else f'"{text[1:-1]}"'
    if type(value) is int:
        return repr(value) if value.bit_length() <= 256 else None
    if type(value) is float:
        return repr(value) if value - value == 0 else None
    if value is None or type(value) is bool:
        return repr(value)
    if type(value) is tuple and len(value) <= 8 and all(map(is_atom, value)):
        parts = [part for part in map(literal, value) if part is not None]
        if len(parts) == len(value):
            return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
    return None


def brief(value: object) -> str:
    """A constant's text, or else the type's name."""
    if (type(value) is str or type(value) is bytes) and len(value) > MAX_TEXT:
        return f"{value[:MAX_TEXT]!r}… ({len(value):,} long)"
    if type(value) is float or type(value) is complex or type(value) is bytes:
        return repr(value)
    return literal(value) or type_name(value)


def as_number(value: Any) -> float | None:
    """Of an int or a float, such as NumPy's float64. A tensor may be on a device, so it is none."""
    if issubclass(type(value), float):
        return float.__float__(value)
    return int.__float__(value) if issubclass(type(value), int) else None
