"""The public functions. A query has one here if Python can ask it."""

import sys
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .answer import Answer

__all__ = [
    "calls",
    "diff",
    "explain",
    "findings",
    "hooks",
    "layers",
    "lineage",
    "memory",
    "record",
    "show",
    "whois",
]


def show(x: object) -> "Answer":
    """A tensor, module, optimizer, autograd node or container, and the rows under it."""
    return _ask("show", x)


def hooks(x: object = None) -> "Answer":
    """The hooks of a module, tensor, node or optimizer in firing order; without one, all hooks."""
    return _ask("hooks") if x is None else _ask("hooks", x)


def lineage(x: object) -> "Answer":
    """The autograd graph under a tensor or node."""
    return _ask("lineage", x)


def calls(module: object) -> "Answer":
    """A module's recent calls, with what fed each input and what consumed each output."""
    return _ask("calls", module)


def layers(model: object) -> "Answer":
    """Each layer's activations, dead units, gradients and updates, from `record("values")` on."""
    return _ask("layers", model)


def diff(a: object, b: object) -> "Answer":
    """Two modules' latest calls, layer by layer, after `record("values")`. Or two tensors or state
    dicts, exactly."""
    return _ask("diff", (a, b))


def whois(x: object) -> "Answer":
    """What lives at an id, at each id in a container, or at each id in a text."""
    return _ask("whois", x)


def findings() -> "Answer":
    """What is wrong with anything that the stack reaches, where, and how to fix it."""
    return _ask("findings")


def explain(error: BaseException | None = None) -> "Answer":
    """Why an error came out of torch, and how to fix it. Without one, the error that is being
    handled, or else the last one in pdb or a notebook."""
    from .answer import ask_about_error

    return ask_about_error(sys._getframe(1), error)


def memory() -> "Answer":
    """The bytes of live tensors by name, and their growth since the last call."""
    return _ask("memory")


def record(level: str) -> None:
    """Sets what is recorded from now on: "off", "modules", "values" or "ops"."""
    from ..recording.recorder import choose_level

    if (limit := choose_level(level)) is not None:
        warnings.warn(f"torchloupe: {limit}", stacklevel=2)


def _ask(query: str, *target: object) -> "Answer":
    from .answer import ask

    return ask(sys._getframe(2), query, *target)
