"""A module's recent calls: what went in, what came out, and where each went."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import nn

from ... import wording
from ...history import run_counts
from ...history.attribution import enclosing
from ...history.dataflow.between_calls import CallLinks
from ...history.dataflow.links import Link, Links
from ...inspection.python.objects import is_a, type_name
from ...inspection.reading import Unreadable
from ...recording import tensor_meta
from ...recording.record import MAX_CALLS, Call
from ...recording.tensor_meta import TensorMeta
from ..scene import Scene
from .row import Row, guarded, note, paged

OPEN_CALLS = 4
_QUOTE = '"'
_SHOWN_ITEMS = 6
_SHOWN_CLASS_NAME = 16  # A longer one would crowd out the shapes.


def rows(scene: Scene, module: Any) -> list[Row]:
    if not is_a(module, nn.Module):
        raise Unreadable(f"{wording.with_article(type_name(module))} has no calls; name a module")
    history = scene.history
    if history.level == "off":
        return [note("Calls are unknown", "recording is off; set it to `modules` and run again")]
    kept, runs = history.calls_of(module), history.runs(module)
    notes = []
    if runs > len(kept):
        why = f"only the last {MAX_CALLS:,} module calls of a thread are kept"
        notes.append(note(f"{wording.counted(runs - len(kept), 'earlier call')} not kept", why))
    if history.late:
        notes.append(note("Recording began late", "calls before that are unknown"))
    elif runs and not run_counts.is_exact(module):
        notes.append(note("Calls may be missing", "jit, export and compile bypass the record"))
    if not runs:
        why = "calling .forward() directly, torch.compile and TorchScript all bypass the record"
        return [note("No recorded call", why), *notes]
    notes += frame_notes(scene, kept[-1:])
    # In a terminal a few read best in the order they ran, which leaves the latest in view.
    few = len(kept) <= OPEN_CALLS and not scene.is_in_editor
    shown = paged(
        kept if few else kept[::-1],
        lambda call: guarded("call", lambda: _call_row(scene, call, few or call is kept[-1])),
    )
    return shown + notes if few or scene.is_in_editor else notes + shown


def title(scene: Scene, call: Call) -> str:
    name = module_name(scene, call)
    use = _use(scene, call)
    return f"{name} #{use}" if use else name


def is_compiled_graph(scene: Scene, call: Call) -> bool:
    """A module that torch.compile made, and that is none of the program's."""
    module = call.log.owner()
    return call.log.type_name == "GraphModule" and not (
        module is not None and scene.names.best(module)
    )


def module_name(scene: Scene, call: Call) -> str:
    """Without its frame, which `frame_notes` gives once."""
    module = call.log.owner()
    if is_compiled_graph(scene, call):
        return "a compiled graph"
    return scene.history.mention(call) if module is None else scene.names.short(module)


def frame_notes(scene: Scene, shown: Iterable[Call]) -> list[Row]:
    modules = {each.log: each.log.owner() for call in shown for each in enclosing(call)}
    variables = (scene.names.foreign_variable(m) for m in modules.values() if m is not None)
    by_frame: dict[str | None, dict[str, None]] = {}
    for variable in filter(None, variables):
        by_frame.setdefault(variable.frame, {})[variable.expression] = None
    return [
        note(wording.listed(names), f"as named in the frame of {frame}")
        for frame, names in by_frame.items()
    ]


def summary_row(scene: Scene, call: Call, *, is_certain: bool = True) -> Row:
    """A call as one line of a lineage. Unless certain, it stands for any thread's call."""
    module = call.log.owner()
    made = _row(scene, call, title(scene, call))
    is_told = call.log.runs == 1 or _use(scene, call) == call.number
    number = not is_told and f"call {call.number:,}"
    if not is_certain:
        made.detail, made.data["call"], number = "in one of several threads", None, False
        made.source = made.source if call.parent else None
    made.detail = wording.spaced(module is not None and call.log.type_name, made.detail, number)
    made.key = module_name(scene, call)
    if module is not None:
        made.subject, made.name, made.actions = module, scene.names.best(module), ("hooks", "calls")
    return made


def shapes(part: Any) -> str:
    """`([3, 7, 8], ([2, 3, 4], [2, 3, 4]))`."""
    if tensor := tensor_meta.as_tensor(part):
        return wording.shape(tensor.shape)
    if type(part) is not list:
        return str(part)
    kind, keys, items, omitted = part
    texts = [
        f"{key.strip('.[]').strip(_QUOTE)}{'=' if key[0] == '.' else ': '}{shapes(item)}"
        if keys
        else shapes(item)
        for key, item in tensor_meta.parts(part)[:_SHOWN_ITEMS]
    ]
    if rest := omitted + len(items) - len(texts):
        texts.append(f"… {rest:,} more")
    inside = ", ".join(texts)
    comma = "," * (len(texts) == 1)
    plain = {"tuple": f"({inside}{comma})", "list": f"[{inside}]", "dict": f"{{{inside}}}"}
    long_name = keys and len(kind) > _SHOWN_CLASS_NAME
    return plain.get(kind, f"{{{inside}}}" if long_name else f"{kind}({inside})")


def _use(scene: Scene, call: Call) -> int | None:
    """From 1, if the module ran more than once within the same call of its parent."""
    if call.parent is None or call.log.runs == 1:
        return None

    def uses() -> dict[object, dict[Call, int]]:
        found: dict[object, dict[Call, int]] = {}
        for each in scene.history.siblings(call):
            own = found.setdefault(each.log, {})
            own[each] = len(own) + 1
        return found

    own: dict[Call, int] = scene.memo(f"uses in {call.parent.time}", uses).get(call.log, {})
    return own.get(call) if len(own) > 1 else None


def _arguments(call: Call) -> list[tuple[str, Any]]:
    given = tensor_meta.parts(tensor_meta.arguments(call.args))
    named = tensor_meta.parts(call.kwargs) if call.kwargs else []
    return [(f"args{key}", item) for key, item in given] + [(k[2:-2], item) for k, item in named]


def flow(call: Call) -> str:
    """`[2, 10] → [2, 1]`."""
    inputs = [
        shapes(item) if key.startswith("args[") else f"{key}={shapes(item)}"
        for key, item in _arguments(call)
        if any(tensor_meta.tensors_in(item))
    ]
    result = "running" if call.end is None else f"raised {call.raised}" if call.raised else None
    if call.raised == "_StopRecomputationError":
        result = "ended early by checkpoint"
    return wording.spaced(
        f"{wording.listed(inputs, 4, ', ') or '()'} → {result or shapes(call.output)}",
        call.in_backward and "recomputed in backward",
        not call.grad and "no grad",
    )


def _row(scene: Scene, call: Call, label: str) -> Row:
    phase = "backward" if call.in_backward else "forward"
    data = {"call": call.number, "phase": phase, "grad": call.grad}
    return Row("call", label, flow(call), scene.history.call_site(call), data)


def _call_row(scene: Scene, call: Call, is_open: bool) -> Row:
    def children() -> list[Row]:
        links = CallLinks(scene.history, call)
        found = [_part_row(scene, key, item, links.feeders, "←") for key, item in _arguments(call)]
        if omitted := tensor_meta.arguments(call.args)[3] + (call.kwargs[3] if call.kwargs else 0):
            found.append(_left_out(omitted))
        if call.end is not None and call.raised is None:
            found.append(_part_row(scene, "output", call.output, links.consumers, "→"))
        return found

    made = _row(scene, call, f"call {call.number:,}")
    if call.parent is not None:
        made.detail = wording.spaced(made.detail, f"in {module_name(scene, call.parent)}")
    made.children, made.open = children, is_open
    return made


def _part_row(
    scene: Scene, label: str, part: Any, follow: Callable[[TensorMeta], Links], arrow: str
) -> Row:
    if tensor := tensor_meta.as_tensor(part):
        links = follow(tensor)
        calls = dict.fromkeys(link.call for link in links.links if link.call is not None)
        modules = [call.log.owner() for call in calls]
        # A module may have made a tensor that needs no grad, and the graph would not show it.
        hidden = any(not (e.requires_grad or e.call or e.shape == ()) for e in links.links)
        names = [scene.names.best(module) for module in modules if module is not None]
        return Row(
            "value",
            label,
            f"{wording.signature(tensor.dtype, tensor.shape)}  {arrow} {_links_text(scene, links)}",
            data={
                "shape": None if tensor.shape is None else list(tensor.shape),
                "dtype": tensor.dtype,
                "from" if arrow == "←" else "to": [name.expression for name in names if name],
                "frame": next((name.frame for name in names if name and name.frame), None),
                "certain": not (links.ambiguous or links.unknown or hidden),
            },
        )
    if type(part) is not list:
        return Row("value", label, str(part))

    def children() -> list[Row]:
        found = [_part_row(scene, *each, follow, arrow) for each in tensor_meta.parts(part)]
        return found + ([_left_out(part[3])] if part[3] else [])

    detail = f"{part[0]} of {len(part[2]) + part[3]:,}  {shapes(part)}"
    return Row("container", label, detail, children=children, open=len(part[2]) <= _SHOWN_ITEMS)


def link_name(scene: Scene, link: Link) -> str:
    if link.call is not None:
        return title(scene, link.call)
    if link.tensor is not None and (link.requires_grad or scene.names.best(link.tensor)):
        return scene.names.short(link.tensor)
    if link.shape is None:
        return link.text or "an unknown input"
    return link.text or ("an unnamed tensor" if link.shape else "a scalar")


def link_text(scene: Scene, link: Link) -> str:
    """`extra [5, 2] (no grad)`."""
    name = link_name(scene, link)
    if link.shape == () and not link.requires_grad:
        return name
    shape = "" if link.shape is None else f" {wording.shape(link.shape)}"
    return name + shape + " (no grad)" * (not link.requires_grad)


def _links_text(scene: Scene, links: Links) -> str:
    def text(link: Link) -> str:
        end = link_text(scene, link)
        return f"{end} through {wording.listed(link.through, 4, ', ')}" if link.through else end

    if links.argument_of is not None:
        return f"an argument of {title(scene, links.argument_of)}"
    # A module that was entered through .forward() shows only by its parameters.
    ends: dict[object, str] = {}
    for link in links.links:
        owner = scene.names.owner(link.tensor) if link.through and link.shape is None else None
        if owner is not None and id(owner[0]) in ends:
            ends[id(owner[0])] = f"the parameters of {scene.names.short(owner[0])}"
        else:
            ends[link if owner is None else id(owner[0])] = text(link)
    texts = list(ends.values())
    known = "; ".join(texts if len(texts) <= 9 else [*texts[:8], f"{len(texts) - 8:,} more"])
    if links.ambiguous:
        known = f"some of these, whose shapes are alike (op recording can tell which): {known}"
    if links.unknown:
        return (f"{known}; the rest " if known else "") + f"unknown: {links.unknown}"
    return known or "no other module"


def _left_out(count: int) -> Row:
    return note(f"{count:,} more", f"only {tensor_meta.MAX_ITEMS} items of a call are recorded")
