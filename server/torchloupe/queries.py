"""The one table of queries, for the command line, the Python API and the sidecar.

It imports no torch, so it gives the functions that make the rows by their paths under `views`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    help: str | None  # Of its flag. Without one, it has no flag.
    argument: str | None = None  # What its flag takes.
    of_target: str | None = None  # A function of the scene and the expression's value.
    title: str = "{}"
    of_process: str | None = None  # A function of the scene, for when there is no expression.
    process_title: str = ""
    needs_name: bool = False  # `of_target` is given the `Target`, and not only its value.
    offers: tuple[str, ...] = ("tensor",)  # What the editor suggests as targets.
    unfolds: bool = False  # Text shows the children of its first rows unasked.
    slow: bool = False  # The sidecar gives it a thread to itself.
    needs_every_step: bool = False  # Its flag records values, and at every step.


QUERIES = {
    "show": Query(
        "a tensor, module, optimizer, autograd node or container",
        "EXPR",
        "answers.show",
        needs_name=True,
        offers=("module", "optimizer", "tensor"),
        unfolds=True,
    ),
    "hooks": Query(
        "the hooks of a module, tensor, node or optimizer, in firing order",
        "EXPR",
        "rows.hook_rows.rows",
        "Hooks on {}",
        of_process="rows.hook_rows.process_rows",
        process_title="All hooks",
        offers=("module", "optimizer", "tensor"),
        unfolds=True,
    ),
    "lineage": Query(
        "the autograd graph under a tensor or node",
        "EXPR",
        "rows.lineage.rows",
        "Lineage of {}",
        offers=("tensor with a graph",),
    ),
    "calls": Query(
        "a module's recent calls, with what fed them and what they fed",
        "EXPR",
        "rows.call_rows.rows",
        "Calls of {}",
        offers=("module",),
    ),
    "whois": Query(
        "what lives at an id, at the ids in a container, or at those in a text",
        "EXPR",
        "answers.whois",
        "Ids in {}",
    ),
    "layers": Query(
        "each layer's activations, dead units, gradients and updates over the recent steps",
        "EXPR",
        "rows.layer_rows.rows",
        "Layers of {}",
        offers=("module",),
        needs_every_step=True,
    ),
    "diff": Query(
        "the latest calls of two modules, layer by layer; or two tensors or state dicts",
        "'A, B'",
        "rows.diff_rows.rows",
        "Difference of {}",
        offers=("module", "tensor"),
        needs_every_step=True,
    ),
    # Its rows come from samples, which the client gathers from each rank.
    "compare": Query(
        "a tensor or module on this rank, beside the ranks that have stopped already", "EXPR"
    ),
    "grad": Query(None, "EXPR", "answers.grad", "Gradient of {}", needs_name=True, unfolds=True),
    "findings": Query(
        "what is wrong, where, and how to fix it",
        of_process="rows.finding_rows.rows",
        process_title="Findings",
        unfolds=True,
    ),
    "explain": Query(
        None, of_process="rows.finding_rows.crash", process_title="Explanation", unfolds=True
    ),
    "memory": Query(
        "the bytes of live tensors, by name",
        of_process="rows.memory_rows.rows",
        process_title="Memory",
        slow=True,
    ),
    "changes": Query(
        "what changed since the last reported stop; use with --stops",
        of_process="rows.change_rows.rows",
        process_title="Changes",
        unfolds=True,
        slow=True,
    ),
}
