"""Which layer and entry of the first run each of the second run's stands for.

The second run's entries come one by one, so that it may be a program that is still running.
"""

import re
from collections import Counter
from collections.abc import Iterator

from ...recording.runs.step_record import NO_LAYER, Entry, Layer, StepRecord

# What DDP, torch.compile, FSDP, checkpointing and PEFT put into a name.
_WRAPPERS = re.compile(
    r"(^|\.)(base_model\.model|base_model|base_layer|module|_orig_mod|_\w+_wrapped_module)(?=\.|$)"
)
_OF_LAYERS = ("weights", "gradient", "update")
_LOOKAHEAD = 200  # Calls.


def without_wrappers(name: str) -> str:
    return _WRAPPERS.sub("", re.sub(r"\[(\d+)\]", r".\1", name)).lstrip(".")


class _Side:
    """One run's layers. A wrapper and what it wraps count as one: the outer."""

    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.outer: list[int] = []
        self.by_name: dict[str, int] = {}
        self.by_path: dict[tuple[int, str], int] = {}

    def catch_up(self) -> range:
        new = range(len(self.outer), len(self.layers))
        for number in new:
            layer = self.layers[number]
            self.outer.append(
                self.by_path.setdefault((layer.root, without_wrappers(layer.path)), number)
            )
            self.by_name.setdefault(without_wrappers(layer.name), self.outer[number])
        return new

    def siblings(self, number: int) -> int | None:
        """How many there are in its list, if it is known by an index."""
        parent, _, last = without_wrappers(self.layers[number].path).rpartition(".")
        around = self.by_path.get((self.layers[number].root, parent))
        if around is None or not last.isdigit():
            return None
        while around + 1 < len(self.outer) and self.outer[around + 1] == self.outer[around]:
            around += 1
        return self.layers[around].children


class Pairing:
    def __init__(self, first: list[Layer], second: list[Layer]) -> None:
        self.partners: dict[int, int] = {NO_LAYER: NO_LAYER}  # By the second run's layer.
        self.by_shape: set[int] = set()  # Those of the second run that no name matched.
        self._first, self._second = _Side(first), _Side(second)
        self._taken: set[int] = set()
        self._used: tuple[dict[int, None], dict[int, None]] = {}, {}
        self.begin(StepRecord(0, ""))

    def begin(self, step: StepRecord) -> None:
        """With the first run's step."""
        self._first.catch_up()
        self._entries = step.entries
        self._waiting: dict[tuple[object, ...], list[int]] = {}
        self._calls: dict[int, int | None] = {-1: -1}  # By the place of the second run's call.
        self._position = -1
        for place, entry in reversed(list(enumerate(step.entries))):
            layer = NO_LAYER if entry.layer == NO_LAYER else self._first.outer[entry.layer]
            if entry.kind != "call" or layer == entry.layer:
                self._waiting.setdefault(_key(entry, layer, entry.call), []).append(place)
        self._own_calls = Counter(
            (entry.layer, entry.grad) for entry in step.entries if entry.kind == "call"
        )
        self._used[0].update((each.layer, None) for each in step.entries)

    def partner(self, place: int, entry: Entry) -> int | None:
        """The place of the first run's entry."""
        for number in self._second.catch_up():
            self._match_by_name(number)
        self._used[1][entry.layer] = None
        own = NO_LAYER if entry.layer == NO_LAYER else self._second.outer[entry.layer]
        if entry.kind == "call":
            self._calls[place] = found = self._call(entry) if own == entry.layer else None
            return found
        call = -1 if entry.kind in _OF_LAYERS else self._calls.get(entry.call)
        if own not in self.partners or call is None:
            return None
        waiting = self._waiting.get(_key(entry, self.partners[own], call), [])
        if entry.kind in ("input", "output"):
            # One run may pass by position what the other passes by name.
            entries = self._entries
            fitting = [at for at in waiting if entries[at].key == entry.key]
            fitting = fitting or [at for at in waiting if entries[at].shape == entry.shape]
            return waiting.pop(waiting.index(fitting[-1])) if fitting else None
        return waiting.pop() if waiting else None

    def only_in_one(
        self, entries: tuple[list[Entry], list[Entry]], kind: str
    ) -> tuple[int, tuple[int, int]] | None:
        """A run that alone has a `gradient` or an `update` of some parameter, though both have
        others, and the places of that parameter in each."""

        def places(run: int, wanted: str) -> dict[tuple[int | None, str], int]:
            outer = (self._second if run else self._first).outer
            own = ((at, e) for at, e in enumerate(entries[run]) if e.kind == wanted)
            return {
                (self.partners.get(outer[e.layer]) if run else outer[e.layer], e.key): at
                for at, e in own
            }

        having = places(0, kind), places(1, kind)
        weights = places(0, "weights"), places(1, "weights")
        for key in reversed(weights[0]) if all(having) else ():
            if key in weights[1] and (key in having[0]) != (key in having[1]):
                return int(key in having[1]), (weights[0][key], weights[1][key])
        return None

    def unmatched(self) -> Iterator[tuple[int, Layer]]:
        """Those that ran or had weights: 0 for the first run's, 1 for the second's."""
        for run, (side, matched) in enumerate(
            [(self._first, self._taken), (self._second, self.partners.keys())]
        ):
            used = sorted({side.outer[each] for each in self._used[run] if each != NO_LAYER})
            yield from ((run, side.layers[each]) for each in used if each not in matched)

    def _match_by_name(self, number: int) -> None:
        first, second, layer = self._first, self._second, self._second.layers[number]
        if second.outer[number] != number:
            return
        found = first.by_name.get(without_wrappers(layer.name))
        if layer.root == number and (found is None or not _are_alike(first.layers[found], layer)):
            roots = [n for n, each in enumerate(first.layers) if each.root == n]
            free = [n for n in roots if n not in self._taken and _are_alike(first.layers[n], layer)]
            same = [n for n in free if first.layers[n].type_name == layer.type_name]
            found = next(iter(same or (free if layer.size else [])), None)
        elif layer.root in self.partners and layer.root != number:
            around = first.layers[self.partners[layer.root]]
            path = without_wrappers(f"{around.path}.{layer.path}")
            found = first.by_path.get((around.root, path))
        if found is None or found in self._taken or self._is_shifted(found, number):
            return
        self.partners[number] = found
        self._taken.add(found)

    def _is_shifted(self, first: int, second: int) -> bool:
        """An index means another layer once a list is longer or shorter."""
        layer = self._second.layers[second]
        parts = without_wrappers(layer.path).split(".")
        for length in range(len(parts), 0, -1):
            path = ".".join(parts[:length])
            own = self._second.by_path.get((layer.root, path))
            other = first if length == len(parts) else self.partners.get(own or 0)
            if parts[length - 1].isdigit() and own is not None:
                return other is None or self._first.siblings(other) != self._second.siblings(own)
        return False

    def _call(self, entry: Entry) -> int | None:
        if entry.layer not in self.partners and (found := self._next_alike(entry)) is not None:
            self.partners[entry.layer] = found
            self._taken.add(found)
            self.by_shape.add(entry.layer)
        if (layer := self.partners.get(entry.layer)) is None:
            return None
        # A validation pass in one run alone is not paired with the other's training.
        grad = entry.grad
        if not self._own_calls[layer, grad] and ("loss", NO_LAYER, -1) not in self._waiting:
            grad = not grad
        waiting = self._waiting.get(("call", layer, grad))
        if not waiting:
            return None
        self._position = waiting.pop()
        return self._position

    def _next_alike(self, entry: Entry) -> int | None:
        """By order and shape. A layer without weights is not looked for past one with them."""
        own, layers = self._second.layers[entry.layer], self._first.layers
        calls = (each for each in self._entries[self._position + 1 :] if each.kind == "call")
        candidates = []
        for _, other in zip(range(_LOOKAHEAD), calls, strict=False):
            layer = layers[other.layer]
            is_free = (
                other.layer not in self._taken and self._first.outer[other.layer] == other.layer
            )
            same_form = (layer.size, not layer.children) == (own.size, not own.children)
            if is_free and same_form and other.shape == entry.shape:
                if layer.type_name == own.type_name:
                    return other.layer
                candidates.append(other.layer)
            if layer.size and not layer.children and (candidates or not own.size or own.children):
                break
        # One whose class is still to come in the second run is kept for that.
        rest = enumerate(self._second.layers) if candidates and not own.size else ()
        coming = {
            each.type_name
            for number, each in rest
            if number not in self.partners and number not in self._used[1]
        }
        return next((n for n in candidates if layers[n].type_name not in coming), None)


def _are_alike(first: Layer, second: Layer) -> bool:
    return bool(first.size) == bool(second.size)


def _key(entry: Entry, layer: int, call: int) -> tuple[object, ...]:
    if entry.kind == "call":
        return entry.kind, layer, entry.grad
    return (entry.kind, layer, entry.key) if entry.kind in _OF_LAYERS else (entry.kind, layer, call)
