"""What a running module is called, and whether a pattern means it."""

import fnmatch
import re
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FrameType

from torch import nn

from ...inspection import torch_private
from ...inspection.names.qualified import Name, Names
from ...inspection.nn import modules
from ...inspection.python import scopes
from ...inspection.python.objects import is_a, type_name
from ...inspection.python.scopes import Scope
from ...recording.record import Call, Site
from . import stopping

MAX_PATHS = 16  # For one module.
MAX_MISSES = 3  # Searches from one line that found no name, as for `nn.ReLU()(x)`.


class Pattern:
    def __init__(self, text: str, *, exact: bool) -> None:
        """Unless `exact`, it may also match the end of a name, or a class."""
        path = _dotted(text)
        self.variable = path.partition(".")[0]
        self._exact = exact
        self._match = re.compile(fnmatch.translate(path.replace("[", "[[]"))).match

    def matches(self, entry: "NamedModule") -> bool:
        if self._exact:
            return any(map(self._match, entry.paths))
        ends = (end for path in entry.paths for end in _endings(path))
        return bool(self._match(entry.type_name)) or any(map(self._match, ends))


@dataclass(eq=False)
class NamedModule:
    module: "weakref.ref[nn.Module]"
    type_name: str
    name: Name | None = None
    paths: list[str] = field(default_factory=list)
    phases: frozenset[str] | None = None  # At which it stops, once that has been worked out.


class ModuleNames:
    """The names that the stack gave its modules when it was last searched."""

    def __init__(self) -> None:
        self._entries: dict[int, NamedModule] = {}
        self._seen: dict[Site, tuple[int, ...]] = {}
        self._misses: dict[Site, int] = {}
        self._variables: list[str] = []

    def reset(self, patterns: Sequence[Pattern]) -> None:
        self._entries, self._seen, self._misses = {}, {}, {}
        self._variables = sorted({pattern.variable for pattern in patterns})

    def entries(self) -> list[NamedModule]:
        return list(self._entries.values())

    def known(self, module: nn.Module) -> NamedModule | None:
        entry = self._entries.get(id(module))
        return entry if entry is not None and entry.module() is module else None

    def entry(self, module: nn.Module, call: Call, frame: FrameType) -> NamedModule:
        """For a call that is beginning. Searches again if names may have changed."""
        entry, stale = self.known(module), False
        if call.parent is None:
            bindings = self._bindings(frame)
            stale = self._seen.get(call.site) != bindings
            self._seen[call.site] = bindings
        if stale or (entry is None and self._misses.get(call.site, 0) < MAX_MISSES):
            self.search(stopping.frames())
            entry = self.known(module)
            misses = self._misses.get(call.site, 0)
            self._misses[call.site] = misses + 1 if entry is None else 0
        return entry or self.add(module)

    def add(self, module: nn.Module) -> NamedModule:
        reference = weakref.ref(module, partial(self._entries.pop, id(module)))
        entry = self._entries[id(module)] = NamedModule(reference, type_name(module))
        return entry

    def search(self, frames: list[FrameType]) -> None:
        stopping.run_untraced(partial(self.search_here, frames))
        scopes.release_locals(set(map(id, frames)))

    def _bindings(self, innermost: FrameType) -> tuple[int, ...]:
        """The modules that the patterns' variables hold: a loop may rebind one."""
        frame = stopping.users_frame(innermost)
        if frame is None:
            return ()
        local = scopes.local_names(frame)
        held = [
            (frame.f_locals if name in local else frame.f_globals).get(name)
            for name in self._variables
        ]
        if not local.isdisjoint(self._variables):
            scopes.release_locals({id(frame)})
        return tuple(id(each) if is_a(each, nn.Module) else 0 for each in held)

    def search_here(self, frames: list[FrameType]) -> None:
        """For a caller that is on a thread of our own already."""
        # Within a forward, variables such as `self` and `layer` mean another module at each call.
        outer = [at for at, frame in enumerate(frames) if frame.f_code.co_name == "_call_impl"]
        stack = [Scope(frame) for frame in frames[outer[-1] if outer else 0 :]]
        selected = next((scope for scope in stack if stopping.is_users(scope.frame)), stack[-1])
        names = Names(selected, [scope for scope in stack if scope is not selected])
        found = names.of_type(nn.Module)
        entries = {id(module): self.add(module) for module in found}
        for root in sorted(found, key=lambda module: names.owner(module) is not None):
            if names.owner(root) is None:
                aliases = sorted(names.all(root), key=lambda name: name.expression == "self")
            else:
                aliases = names.near.variables.get(id(root), [])
            for alias in aliases[:MAX_PATHS]:
                _name_tree(root, alias, entries)


def _name_tree(root: nn.Module, name: Name, entries: dict[int, NamedModule]) -> None:
    pending = [(root, name, _dotted(name.expression), "")]
    while pending:
        module, name, path, key = pending.pop()
        entry = entries.get(id(module))
        if entry is None or len(entry.paths) >= 2 * MAX_PATHS:
            continue
        if entry.name is None or _is_compiled(entry.name) > _is_compiled(name):
            entry.name = name
        entry.paths += [each for each in (path, key) if each]
        for child in reversed(modules.children(module)):
            step = "" if child.key == torch_private.COMPILED_CHILD else child.key
            pending.append(
                (child.value, name.member(module, child), _joined(path, step), _joined(key, step))
            )


def _is_compiled(name: Name) -> bool:
    return torch_private.COMPILED_CHILD in name.expression


def _joined(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _dotted(text: str) -> str:
    """`self.h[3]._modules["a b"]` as `h.3.a b`."""
    text = re.sub(r"""\[\s*(["']?)(.*?)\1\s*\]""", r".\2", text.strip())
    parts = [p for p in text.split(".") if p not in ("", "_modules", torch_private.COMPILED_CHILD)]
    return ".".join(parts[1:] if len(parts) > 1 and parts[0] == "self" else parts)


def _endings(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.partition(".")[2]
