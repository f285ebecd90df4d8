"""The program's models and optimizers, and which parameters get gradients."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ...history.history import History, source_of
from ...inspection.nn import hooks, modules, optimizers
from ...inspection.python.members import Via
from ...inspection.python.sources import Source
from ...inspection.reading import Unreadable
from ...inspection.tensors import metadata
from ...inspection.tensors.values import reading_values
from ...recording.record import RECORD, Event
from .graph_facts import GraphFacts
from .naming import Naming
from .program_code import ProgramCode
from .training_calls import TrainingCalls

COMPARED = 4096  # Elements of two weights, to tell a copy.


class TrainingFacts:
    def __init__(
        self,
        history: History,
        names: Naming,
        code: ProgramCode,
        calls: TrainingCalls,
        graph: GraphFacts,
    ) -> None:
        self._snapshot, self._history, self._names = history.snapshot, history, names
        self._code, self._calls, self._graph = code, calls, graph
        self.backwards = history.training.of_kind("backward")

    @cached_property
    def modules(self) -> list[nn.Module]:
        """But for those that are still being built."""
        building = {id(f.owner) for f in self._code.frames if f.body.code.co_name == "__init__"}
        return [module for module in self._snapshot.modules if id(module) not in building]

    @cached_property
    def parameters(self) -> dict[int, torch.Tensor]:
        return {id(p): p for m in self._snapshot.modules for p in modules.own_parameters(m)}

    @cached_property
    def attributes(self) -> list[tuple[nn.Module, str, Any]]:
        """The plain attributes of modules, but for numbers and strings."""
        held = ((module, self._snapshot.names.members_of(module)) for module in self.modules)
        return [(m, x.key, x.value) for m, own in held for x in own if x.via is Via.ATTRIBUTE]

    @cached_property
    def hooked_modules(self) -> list[nn.Module]:
        """Those with a forward or backward hook of their own."""
        return list(filter(hooks.has_call_hooks, self.modules))

    @cached_property
    def optimizers(self) -> list[torch.optim.Optimizer]:
        made = [log.owner() for log in list(RECORD.logs.values()) if log.born is not None]
        found = self._snapshot.optimizers + [each for each in made if each is not None]
        return list({id(each): each for each in map(optimizers.innermost, found)}.values())

    @cached_property
    def held(self) -> dict[int, set[int]]:
        """By an optimizer's id, the ids of its parameters."""
        return {id(o): set(map(id, optimizers.parameters(o))) for o in self.optimizers}

    @cached_property
    def in_optimizers(self) -> set[int]:
        return {key for keys in self.held.values() for key in keys}

    def optimizers_of(self, *parameters: torch.Tensor) -> list[torch.optim.Optimizer]:
        return [o for o in self.optimizers if not self.held[id(o)].isdisjoint(map(id, parameters))]

    def steps_of(self, optimizer: torch.optim.Optimizer) -> list[Event]:
        return [step for each, step in self._history.steps if each is optimizer]

    def step_source(self, optimizer: torch.optim.Optimizer) -> Source | None:
        if (due := self._calls.due_steps.get(id(optimizer))) is not None:
            return due.source
        return next((source_of(step.site) for step in self.steps_of(optimizer)[-1:]), None)

    def steps_idle(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether the step that is due, or else its latest, has no gradient at all to apply."""
        held = self.held[id(optimizer)]
        if id(optimizer) in self._calls.due_steps:
            return all(metadata.gradient(p) is None for p in optimizers.parameters(optimizer))
        return any(held <= step.idle for step in self.steps_of(optimizer)[-1:])

    def takes_turns(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether it has a backward of its own, as each side of a GAN has."""
        times = [each.time for each in self.backwards]
        stepped = [(each is optimizer, step.time) for each, step in self._history.steps]
        rounds = [{own for own, time in stepped if a < time < b} for a, b in pairwise(times[-8:])]
        return {True} in rounds and {False} in rounds

    @cached_property
    def is_training(self) -> bool:
        """Whether an optimizer's step follows the latest backward, or may yet."""
        steps = [step.time for _, step in self._history.steps[-1:]]
        if not steps and not self.with_gradient.isdisjoint(self.in_optimizers):
            return True
        return self._calls.may_step or any(t > b.time for t in steps for b in self.backwards[-1:])

    @cached_property
    def due_leaves(self) -> set[int]:
        return self._graph.leaf_ids(self._calls.due_backwards)

    @cached_property
    def with_gradient(self) -> set[int]:
        """The ids of the parameters that have a gradient, or will from the next backward."""
        found = {key for key, p in self.parameters.items() if metadata.gradient(p) is not None}
        return found | self.due_leaves

    @cached_property
    def had_gradient(self) -> set[int]:
        """Those, and the ones that had one when gradients were last cleared or applied."""
        found = self.with_gradient | self._graph.leaf_ids(self._calls.past_backwards)
        for optimizer, step in self._history.steps:
            found |= self.held.get(id(optimizers.innermost(optimizer)), set()) - step.idle
        return found.union(*(each.cleared for each in self._history.training.of_kind("zero_grad")))

    def models_of(self, keys: set[int]) -> dict[int, nn.Module]:
        """By id, the models that have one of these parameters."""
        held = (self.parameters[key] for key in keys & self.parameters.keys())
        return {id(model): model for model in map(self._names.model_of, held)}

    def is_copy(self, module: nn.Module) -> bool:
        """Whether its weights are close to those of a module that is being trained, as those of a
        target network or a moving average are. Two random ones differ by 1.4 times their norm."""
        own = modules.all_parameters(module)
        largest = max(range(len(own)), key=lambda at: metadata.byte_size(own[at]))
        for other in self.modules:
            if other is not module and are_alike(module, other):
                theirs = modules.all_parameters(other)[largest]
                if id(theirs) in self.had_gradient and self._are_close(own[largest], theirs):
                    return True
        return False

    def _are_close(self, *pair: torch.Tensor) -> bool:
        try:
            one, other = map(self._first_values, pair)
        except Unreadable:
            return True  # It cannot be ruled out.
        return bool((one - other).square().sum() <= other.square().sum() / 2)

    def _first_values(self, tensor: torch.Tensor) -> torch.Tensor:
        with reading_values(tensor, self._snapshot.thread) as values:
            return values.array.flatten()[:COMPARED].real.cpu().double()


def are_alike(one: nn.Module, other: nn.Module) -> bool:
    """Of one class, with parameters of the same shapes."""
    shapes = (list(map(metadata.shape, modules.all_parameters(each))) for each in (one, other))
    return type(one) is type(other) and next(shapes) == next(shapes)
