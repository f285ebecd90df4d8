"""Qualified names: expressions that evaluate to an object."""

import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from .. import torch_private
from ..python import members
from ..python.members import REGISTERED, Member, Via
from ..python.objects import is_a, is_atom, literal, type_name
from ..python.scopes import Scope
from ..python.sources import is_library, is_machinery
from ..python.walk import Edge, Limits, Walk
from ..reading import checked

MAX_MEMBERS = 2_000
MAX_ALIASES = 32
LIMITS = Limits(120_000, members_of_one=MAX_MEMBERS, object_cost=3)


@dataclass(frozen=True)
class Name:
    expression: str
    frame: str | None = None  # The function it holds in, unless that is the selected frame.

    def __str__(self) -> str:
        return self.expression if self.frame is None else f"{self.expression} (in {self.frame})"

    def member(self, owner: object, member: Member, key_name: str | None = None) -> "Name":
        return Name(members.extend(self.expression, owner, member, key_name), self.frame)

    def then(self, suffix: str) -> "Name":
        return Name(self.expression + suffix, self.frame)


class Names:
    """The names of everything that the stack reaches, the selected frame's first."""

    def __init__(self, selected: Scope, others: Sequence[Scope]) -> None:
        self._selected = selected
        self._others = others
        self._ancestries: dict[int, list[Edge]] = {}

    @cached_property
    def near(self) -> "NameIndex":
        return NameIndex([(Name(name), value) for name, value in self._selected.visible.items()])

    @cached_property
    def far(self) -> "NameIndex":
        roots = []
        done = {id(self._selected.frame.f_globals)}
        scopes = [s for s in reversed(self._others) if not is_machinery(s.source.file)]
        for scope in sorted(scopes, key=lambda s: is_library(s.source.file)):
            variables = scope.locals
            if id(scope.frame.f_globals) not in done and not is_library(scope.source.file):
                done.add(id(scope.frame.f_globals))
                variables = scope.visible
            roots += [(Name(name, scope.function), value) for name, value in variables.items()]
        return NameIndex(roots)

    def best(self, value: object) -> Name | None:
        return self.near.best(value) or self.far.best(value)

    def mention(self, value: object) -> str:
        """For use in a sentence: the best name, or else what kind of thing it is."""
        return str(self.best(value) or f"an unnamed {type_name(value)}")

    def short(self, value: object) -> str:
        """As `mention`, but without the frame where no other frame's variable could be meant.
        A view that uses this says the frame once, from `foreign_variable`."""
        name = self.best(value)
        return name.expression if name and self.foreign_variable(value) else self.mention(value)

    def foreign_variable(self, value: object) -> Name | None:
        """The other frame's variable that the short name starts from."""
        name = self.best(value)
        if name is None or name.frame is None:
            return None
        variable = Name(_variable(name), name.frame)
        hidden = variable.expression in self._selected.visible
        first = self._first_far.get(variable.expression)
        return variable if not hidden and first == variable else None

    @cached_property
    def _first_far(self) -> dict[str, Name]:
        return {name.expression: name for name, _ in reversed(self.far.roots)}

    def outermost(self, module: object) -> Name | None:
        """The name through the largest model that holds a module or a weight, in any frame."""
        indexes = [index for index in (self.near, self.far) if id(module) in index.objects]
        largest = max(indexes, key=lambda index: len(index.ancestry(module)), default=None)
        return largest.best(module) if largest else None

    def lasting(self, module: object) -> Name | None:
        """As `outermost`, but not from a method's `self`, which means another object elsewhere."""
        name, code = self.outermost(module), self._selected.frame.f_code
        if name is None or name.frame is not None or not code.co_argcount:
            return name
        receiver = _variable(name) == code.co_varnames[0] and (
            code.co_name == "forward" or code.co_varnames[0] == "self"
        )
        outside = len(self.far.ancestry(module)) >= len(self.near.ancestry(module))
        return (receiver and outside and self.far.best(module)) or name

    def all(self, value: object) -> list[Name]:
        """The best name, then its aliases: one more than MAX_ALIASES if there are too many."""
        found: dict[str, Name] = {}
        for index in (self.near, self.far):
            best = index.best(value)
            for name in ([best] if best else []) + index.aliases(value):
                found.setdefault(name.expression, name)
        return list(found.values())[: MAX_ALIASES + 1]

    def find(self, ids: set[int]) -> dict[int, tuple[Any, list[Name]]]:
        """The named objects at these ids, strings and the tails of long lists included."""
        found: dict[int, tuple[Any, list[Name]]] = {}
        for key in ids:
            if (value := self.by_id(key)) is not None:
                found[key] = value, self.all(value)
        rest = ids - found.keys()
        for index in (self.near, self.far):
            for value, name in index.search(rest) if rest else ():
                names = found.setdefault(id(value), (value, []))[1]
                if all(name.expression != other.expression for other in names):
                    names.append(name)
        return found

    def by_id(self, key: int) -> Any:
        """The named object at that id, or None."""
        return (self.near if key in self.near.objects else self.far).objects.get(key)

    def is_variable(self, value: object) -> bool:
        return id(value) in self.near.variables or id(value) in self.far.variables

    def containers(self, value: object) -> list[tuple[Any, Member]]:
        """What holds the object, and as which member. The selected frame's come first."""
        edges = self.near.edges.get(id(value), []) + self.far.edges.get(id(value), [])
        return list({(id(e.owner), e.member.via, _step(e.member)): e for e in edges}.values())

    def members_of(self, value: object) -> list[Member]:
        """What a named object holds, but for numbers and strings."""
        return self.near.held.get(id(value)) or self.far.held.get(id(value), [])

    def owner(self, value: object) -> tuple[nn.Module, Member] | None:
        """The module that registers this child, parameter or buffer."""
        return self.near.owner(value) or self.far.owner(value)

    def owners(self, value: object) -> list[tuple[nn.Module, Member]]:
        return [held for held in self.containers(value) if held[1].via in REGISTERED]

    def enclosing_modules(self, value: object) -> list[nn.Module]:
        """From its owner out to the largest model that holds it."""
        return [edge.owner for edge in self._ancestry(value)]

    def _ancestry(self, value: object) -> list[Edge]:
        if id(value) not in self._ancestries:
            chains = self.near.ancestry(value), self.far.ancestry(value)
            self._ancestries[id(value)] = max(chains, key=len)
        return self._ancestries[id(value)]

    def state_key(self, value: object) -> str | None:
        """The key in the `state_dict` of the largest model that holds the parameter or buffer."""
        chain = self._ancestry(value)
        if not chain or chain[0].member.key in torch_private.non_persistent_buffers(chain[0].owner):
            return None
        return ".".join(edge.member.key for edge in reversed(chain))

    def of_type(self, base: type[Any]) -> list[Any]:
        return [value for value in self._everything if issubclass(type(value), base)]

    @cached_property
    def _everything(self) -> list[Any]:
        return list({**self.near.objects, **self.far.objects}.values())

    @property
    def complete(self) -> bool:
        return self.near.within_budget and self.far.within_budget


def _variable(name: Name) -> str:
    return re.split(r"[.\[(]", name.expression, maxsplit=1)[0]


def _step(member: Member) -> str | int:
    """Tells an owner's members apart, without hashing a key of the program's."""
    return str(member.key) if member.via is Via.ATTRIBUTE else member.position


class NameIndex(Walk):
    """What some variables lead to, and by which names."""

    def __init__(self, roots: Sequence[tuple[Name, Any]]) -> None:
        super().__init__((value for _, value in roots if not is_atom(value)), LIMITS)
        self.roots = roots
        self.variables: dict[int, list[Name]] = {}
        self._best: dict[int, Name] = {}
        for name, value in roots:
            if not is_atom(value):
                self.variables.setdefault(id(value), []).append(name)

    def owner(self, value: object) -> Edge | None:
        edges = [e for e in self.edges.get(id(value), ()) if e.member.via in REGISTERED]
        if len(edges) > 1:
            # The order of named_parameters(), so that a tied weight has the name torch gives it.
            edges.sort(key=self._registration_order)
        return edges[0] if edges else None

    def _registration_order(self, edge: Edge) -> tuple[int, list[int]]:
        positions, seen = [-1 if edge.member.via is not Via.CHILD else edge.member.position], set()
        top = edge.owner
        while id(top) not in seen:
            seen.add(id(top))
            above = [e for e in self.edges.get(id(top), ()) if e.member.via is Via.CHILD]
            if above:
                positions.append(above[0].member.position)
                top = above[0].owner
        return self.depths[id(top)], positions[::-1]

    def ancestry(self, value: object) -> list[Edge]:
        """The registrations from this object up to the outermost module."""
        chain: list[Edge] = []
        seen = {id(value)}
        while (edge := self.owner(value)) is not None and id(edge.owner) not in seen:
            chain.append(edge)
            value = edge.owner
            seen.add(id(value))
        return chain

    def best(self, value: object) -> Name | None:
        """A model's own path, if the object is part of one; otherwise the shortest."""
        return self._known(value) if id(value) in self.objects else None

    def _known(self, value: object) -> Name:
        key = id(value)
        if key not in self._best:
            chain = self.ancestry(value)
            start, height = value, 0
            nearest = self._distance(value) if is_a(value, nn.Module) else math.inf
            for steps, edge in enumerate(chain, 1):
                if edge.member.key == torch_private.COMPILED_CHILD and nearest == 0:
                    break
                if self._distance(edge.owner) <= nearest:
                    start, height, nearest = edge.owner, steps, self._distance(edge.owner)
            name = self._shortest(start)
            for edge in reversed(chain[:height]):
                name = name.member(edge.owner, edge.member)
            self._best[key] = name
        return self._best[key]

    def _distance(self, value: object) -> int:
        """`self.model` counts as no further away than a variable."""
        depth = self.depths[id(value)]
        if depth == 1 and not is_a(self.edges[id(value)][0].owner, nn.Module):
            return int(self.edges[id(value)][0].member.via is not Via.ATTRIBUTE)
        return depth

    def _shortest(self, value: object) -> Name:
        path = []
        for edge in self.edges_back(value):
            path.append(edge)
            value = edge.owner
            if is_a(value, torch.Tensor) and self.owner(value) and len(path) == 1:
                return self._along(self._known(value), path)
        return self._along(self.variables[id(value)][0], path)

    def _along(self, name: Name, path: Sequence[Edge]) -> Name:
        for owner, member in reversed(path):
            by_object = member.via is Via.KEY and literal(member.key) is None
            key_name = self._key_name(member.key, name.frame) if by_object else None
            name = name.member(owner, member, key_name)
        return name

    def _key_name(self, key: object, frame: str | None) -> str | None:
        """Only names that cannot lead back through the dictionary itself."""
        if id(key) in self.variables or (
            (chain := self.ancestry(key)) and self.depths[id(chain[-1].owner)] <= 1
        ):
            name = self._known(key)
            return name.expression if name.frame == frame else None
        return None

    def aliases(self, value: object) -> list[Name]:
        """Paths to the object that pass through nothing twice, shortest first."""
        found: list[Name] = []
        queue: deque[tuple[Any, tuple[Edge, ...]]] = deque([(value, ())])
        for _ in range(64 * MAX_ALIASES):
            if not queue or len(found) > MAX_ALIASES:
                break
            current, path = queue.popleft()
            found += [self._along(name, path) for name in self.variables.get(id(current), ())]
            passed = {id(value), *(id(edge.owner) for edge in path)}
            for edge in self.edges.get(id(current), ())[: MAX_ALIASES + 1]:
                if id(edge.owner) not in passed:
                    queue.append((edge.owner, (*path, edge)))
        return found

    def search(self, ids: set[int]) -> Iterator[tuple[Any, Name]]:
        """Looks for what the walk passed over: constants, and items past MAX_MEMBERS."""
        yield from ((value, name) for name, value in self.roots if id(value) in ids)
        for owner in checked(self.objects.values()):
            stored = members.plain_attributes(owner).items()
            found = [Member(Via.ATTRIBUTE, key, value) for key, value in stored if id(value) in ids]
            held = members.contents(owner)
            if held is not None and not ids.isdisjoint(map(id, held)):
                positions = [at for at, key in enumerate(map(id, held)) if key in ids]
                found += [next(members.items(owner, at, at + 1)) for at in positions[:MAX_MEMBERS]]
            for member in found:
                yield member.value, self._along(self._known(owner), [Edge(owner, member)])
