"""Numbering and naming the modules that run. This runs in the program's threads."""

import weakref
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch

from ...inspection import torch_private
from ...inspection.python.objects import instance_dict, type_name
from ...inspection.python.sources import at_instruction, is_torch
from ..call_record import Site
from ..record import RECORD
from .step_record import NO_LAYER, Layer, Settings

MAX_LAYERS = 50_000
MAX_SETTINGS = 64
MAX_TEXT = 60
_PLAIN = (bool, int, float, str, type(None))
_CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)


class LayerTable:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.modules: list[weakref.ref[Any]] = []
        self.name_of: Callable[[Any], str | None] | None = None  # For an outermost module.
        self._by_id: dict[int, int] = {}
        self._by_name: dict[str, int] = {}
        self._by_site: dict[tuple[Site, str], int] = {}

    def known(self, module: object) -> int | None:
        return self._by_id.get(id(module))

    def number(self, module: Any, caller: int, site: Site) -> int | None:
        """One that is built anew for each call, as in `nn.ReLU()(x)`, keeps its number."""
        if id(module) in self._by_id or len(self.layers) >= MAX_LAYERS:
            return self.known(module)
        if caller != NO_LAYER and self._was_put_in(module, caller):
            return self.known(module)
        kind = type_name(module)
        earlier = self._by_site.get((site, kind))
        if earlier is not None and self.modules[earlier]() is None:
            name, root, path = self.layers[earlier][:3]
        elif caller == NO_LAYER:
            name = self._unused((self.name_of and self.name_of(module)) or f"<{kind}>")
            root, path = self._by_name.get(name, len(self.layers)), ""
        else:  # The caller has not registered it.
            around = self.layers[caller]
            name = self._unused(f"{around.name}.<{kind}>")
            root, path = around.root, (around.path + name[len(around.name) :]).lstrip(".")
        self._add(module, name, root, path)
        self._by_site[site, kind] = self._by_id[id(module)]
        return self._by_id[id(module)]

    def _was_put_in(self, module: Any, caller: int) -> bool:
        """Whether it was registered since its caller was numbered. It then takes over its name."""
        around, holder = self.layers[caller], self.modules[caller]()
        pending = [(holder, around.name, around.path)] if holder is not None else []
        for holder, name, path in pending:
            for key, child in children(holder):
                place = name + _step(key), f"{path}.{key}".lstrip(".")
                if child is module:
                    self._add(module, place[0], around.root, place[1])
                    return True
                if issubclass(type(child), _CONTAINERS) and len(pending) < MAX_LAYERS:
                    pending.append((child, *place))
        return False

    def _unused(self, name: str) -> str:
        names = (name if number == 1 else f"{name} #{number}" for number in count(1))
        return next(n for n in names if n not in self._by_name or self._is_free(n))

    def _is_free(self, name: str) -> bool:
        return self.modules[self._by_name[name]]() is None

    def _add(self, module: Any, name: str, root: int, path: str) -> int:
        """With all inside it. Returns its size."""
        if (known := self.known(module)) is not None:
            return self.layers[known].size
        number = self._by_id[id(module)] = self._by_name.setdefault(name, len(self.layers))
        if number < len(self.modules) and (replaced := self.modules[number]()) is not None:
            self._by_id.pop(id(replaced), None)
        reference = weakref.ref(module, partial(self._by_id.pop, id(module)))
        inside = children(module)
        layer = Layer(name, root, path, type_name(module), 0, len(inside), *_built_at(module))
        self.layers[number : number + 1], self.modules[number : number + 1] = [layer], [reference]
        size = sum(map(_size, torch_private.registry(module, "_parameters").values()))
        for key, child in inside:
            size += self._add(child, name + _step(key), root, f"{path}.{key}".lstrip("."))
        self.layers[number] = Layer(name, root, path, layer.type_name, size, *layer[5:])
        return size


def children(module: Any) -> list[tuple[str, Any]]:
    held = torch_private.registry(module, "_modules").items()
    return [(key, child) for key, child in held if child is not None]


def _step(key: str) -> str:
    return f"[{key}]" if key.isdigit() else f".{key}" if key.isidentifier() else f"[{key!r}]"


def settings_of(stored: dict[Any, Any]) -> Settings:
    """The plain values among a module's attributes, or an optimizer's options."""
    found: Settings = {}
    for key, value in list(stored.items()):
        is_tuple = type(value) is tuple and len(value) <= 8
        is_plain = all(type(each) in _PLAIN for each in (value if is_tuple else (value,)))
        if is_plain and type(key) is str and key[:1] != "_" and len(found) < MAX_SETTINGS:
            found[key[:MAX_TEXT]] = repr(value)[:MAX_TEXT]
    found.pop("training", None)
    return found


def settings_of_module(module: Any) -> Settings:
    return settings_of(instance_dict(module))


def _size(parameter: Any) -> int:
    is_sized = parameter is not None and not torch_private.is_uninitialized(parameter)
    return int(torch.Tensor.numel(parameter)) if is_sized else 0


def _built_at(module: Any) -> tuple[str, int]:
    """The innermost frame outside torch that is no constructor of its own."""
    stack = RECORD.built.get(id(module), (None, ()))[1]
    own = [vars(cls).get("__init__") for cls in type(module).__mro__]
    constructors = {getattr(each, "__code__", None) for each in own}
    for code, offset in zip(stack[::2], stack[1::2], strict=True):
        if code not in constructors and not is_torch(code.co_filename):
            source = at_instruction(code, offset)
            return source.file, source.line
    return "", 0
