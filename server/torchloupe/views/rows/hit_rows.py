"""The reason for a stop at a model breakpoint."""

from ...history.history import source_of
from ...inspection.python.sources import Source
from ...recording.breakpoint_hits import (
    HITS,
    DifferenceHit,
    Hit,
    ModuleHit,
    NonFiniteHit,
    WarningHit,
)
from ...recording.record import Op
from ..scene import Scene
from . import diff_rows
from .row import Row, fact, paged
from .values import object_rows

_MOMENTS = {"before": "before", "after": "after", "backward": "in the backward of"}


def rows(scene: Scene) -> list[Row]:
    hit = HITS.get(scene.snapshot.thread.ident)
    if hit is None:
        return []
    if isinstance(hit, WarningHit):  # The finding itself follows.
        return [
            Row("context", "Stopped", f"at {hit.code}", data={"code": hit.code}, tone="warning")
        ]
    source: Source | None
    if isinstance(hit, ModuleHit):
        data = {"when": hit.moment, "module": hit.name, "call": hit.call.number}
        source, facts = scene.history.call_site(hit.call), []
    elif isinstance(hit, DifferenceHit):
        data, source, facts = {}, None, list(map(diff_rows.from_json, hit.rows))
    else:
        data = {"value": hit.value, "op": hit.op and hit.op.name, "node": hit.node}
        source, facts = source_of(hit.op.site) if hit.op else None, _origin_rows(scene, hit)

    def value_row(pair: tuple[str, object]) -> Row:
        label, value = pair
        return object_rows.row(scene, label, value, object_rows.name_of(scene, value))

    made = Row("context", "Stopped", reason(hit), source, data, open=True)
    made.children = lambda: facts + paged(hit.values, value_row)
    made.tone = "note" if isinstance(hit, ModuleHit) else "warning"
    return [made]


def reason(hit: Hit) -> str:
    if isinstance(hit, ModuleHit):
        return f"{_MOMENTS[hit.moment]} {hit.name}"
    if isinstance(hit, WarningHit | DifferenceHit):
        return hit.message
    return _place(hit) + (hit.why and f": {hit.why}")


def _place(hit: NonFiniteHit) -> str:
    if hit.node is None:
        assert hit.op is not None and hit.nan_origin is not None
        if hit.op.name.startswith("lift_fresh"):  # How Python's numbers become a tensor.
            return f"{hit.value} in the data at {source_of(hit.op.site)}"
        made_here = hit.nan_origin.op is hit.op and not hit.nan_origin.imported
        return f"{hit.value} {'from' if made_here else 'reached'} {_op(hit.op)}"
    node = f"{hit.node}, the backward of {_op(hit.op)}" if hit.op else hit.node
    return f"{hit.value} {'reached' if hit.arrived else 'from'} {node}"


def _op(op: Op) -> str:
    return f"{op.name.lstrip('_')} at {source_of(op.site)}"


def _origin_rows(scene: Scene, hit: NonFiniteHit) -> list[Row]:
    found, origin = [], hit.nan_origin
    if hit.op is not None and hit.op.call is not None:
        found.append(fact("in", scene.history.mention(hit.op.call), source_of(hit.op.site)))
    if hit.op is None:
        found.append(fact("forward line", "unknown: its forward op was not recorded"))
    if origin is None:
        return found
    if origin.imported:
        op = origin.op
        text = f"no recorded op computed it: it was in the data at {source_of(op.site)}"
    elif not (origin.op is hit.op if hit.node is None else origin.op.in_backward):
        op, text = origin.op, f"{origin.value} made by {_op(origin.op)}"
    elif origin.from_inf and origin.cause is not None:
        op, text = origin.cause.op, f"an Inf from {_op(origin.cause.op)}"
    else:
        return found
    return [*found, fact("origin", text, source_of(op.site))]
