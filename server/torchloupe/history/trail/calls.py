"""The result of a call: from the record for a module, by rule for an op of torch's, and from its
code for any other function."""

import ast
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Protocol

import torch
from torch import nn

from ...inspection import torch_private
from ...inspection.bytecode import trees
from ...inspection.bytecode.reader import body_of
from ...inspection.bytecode.result_flow import is_computed
from ...inspection.nn import modules
from ...inspection.python import callables, objects
from ...inspection.python.objects import MISSING, class_attribute, instance_dict, is_a
from ...inspection.python.sources import is_machinery, is_torch
from ...inspection.tensors import metadata
from ...recording import tensor_meta
from ...recording.call_record import Call
from ..dataflow.call_sites import forward_of
from ..history import History
from . import comprehensions, containers, moments
from .loaders import element_of
from .moments import FunctionRun, Moment
from .results import with_result
from .value import SPREAD, Value, lazy, of_items, of_object, one_of, whole_sizes

Arguments = tuple[tuple[Value, ...], dict[str, Value]]
_WITH_RULES = ("torch", "builtins", "numpy")
_MOVERS = ("to", "cuda", "cpu")
_READ_IN_TORCH = ("__init__", "forward", "_conv_forward")
_GENERATOR = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Expressions(moments.Knowledge, Protocol):
    top_levels: dict[str, Moment]

    def attribute(self, owner: Value, name: str, blank: Value) -> Value: ...


@dataclass(frozen=True)
class CallReader:
    tracer: Expressions
    history: History

    def result(self, tree: ast.Call, moment: Moment, blank: Value) -> Value:
        if (recorded := self._recorded(tree, moment)) is not None:
            return self.module_call(recorded, moment, blank)
        if (made := comprehensions.called(self, tree, moment, blank)) is not None:
            return made
        if (made := containers.method_result(self.tracer, tree, moment, blank)) is not None:
            return made
        call, function = self.attempt(tree, moment, blank)
        if call.op == "builtins.next" and len(call.args) == 1:
            return element_of(self, call.args[0], blank)
        if call.op in ("builtins.tuple", "builtins.list") and call.args:
            elements = containers.elements_of(call.args[0])
            made = of_items(dict(enumerate(elements or ())), blank.text, blank.site)
            return call if elements is None else replace(made, op=call.op.partition(".")[2])
        if call.op in ("builtins.dict", "OrderedDict") and SPREAD not in call.kwargs:
            first = call.args[0].items() if call.args else {}
            if first is not None and all(type(key) is str for key in first):
                return of_items(first | call.kwargs, blank.text, blank.site)
        if is_a(function, type) and objects.package_of(function) not in _WITH_RULES:
            has_fields = class_attribute(function, "__dataclass_fields__") is not MISSING
            is_plain = has_fields and not call.args and SPREAD not in call.kwargs
            return (
                replace(call, look_up=call.kwargs.get) if is_plain else replace(call, cls=function)
            )
        if call.op in _MOVERS and call.args and not call.args[0].kind:
            return containers.moved(call)
        if call.owner is not None:
            return self._unrecorded(call, tree, moment) if self.history.level == "off" else call
        if call.op:
            return with_result(call)
        run = self.run_of(function, lambda: (call.args, call.kwargs), moment.run.parent)
        if run is None:
            return blank
        run.is_repeated = _may_be_repeated(run, tree, moment)
        owner = moments.callee_path(tree, moment.run.body.code).rpartition(".")[0]
        found = self._returned(run, moment, moment.is_exact and not run.is_repeated, owner)
        return blank if found is None else found.called(blank.text, blank.site)

    def attempt(self, tree: ast.Call, moment: Moment, blank: Value) -> tuple[Value, Any]:
        """The call with its arguments and no result, and the live function if that is known."""
        args, kwargs = self.arguments(tree, moment)
        call, name = replace(blank, args=args, kwargs=kwargs), trees.attribute(tree)
        if isinstance(tree.func, ast.Attribute):
            owner = self.tracer.value(tree.func.value, moment)
            if owner.op == "builtins.super":
                this, method = self._inherited(name, moment)
                return replace(call, args=(this, *args)), method
            if owner.kind or (owner.held is MISSING and not owner.items()):
                is_op = owner.kind or hasattr(torch.Tensor, name)
                return replace(call, op=name if is_op else "", args=(owner, *args)), MISSING
            if is_a(owner.held, ModuleType):
                if op := _op_name(instance_dict(owner.held).get("__name__"), name):
                    return replace(call, op=op), instance_dict(owner.held).get(name, MISSING)
            elif name not in instance_dict(owner.held) and not is_a(owner.held, type):
                method = class_attribute(type(owner.held), name)
                if type(method) is FunctionType:
                    return replace(call, args=(owner, *args)), method
                if type(method) is staticmethod:
                    return call, method.__func__
        callee = self.tracer.value(tree.func, moment)
        function = callee.held
        if type(function) is MethodType:
            return replace(
                call, args=(of_object(function.__self__, "self"), *args)
            ), function.__func__
        if is_a(function, nn.Module):
            return replace(call, op=objects.type_name(function), owner=function), function
        if is_a(function, type):
            op = objects.class_name(function)
            return replace(
                call, op=f"builtins.{op}" if objects.package_of(function) == "builtins" else op
            ), function
        if type(function) is FunctionType or type(function) is BuiltinFunctionType:
            return replace(call, op=_op_name(function.__module__, function.__name__)), function
        if type(method := class_attribute(type(function), "__call__")) is FunctionType:
            return replace(call, args=(callee, *args)), method
        return call, MISSING

    def _inherited(self, name: str, moment: Moment) -> tuple[Value, Any]:
        """`self`, and the function that `super().name` stands for."""
        code = moment.run.body.code
        first = ast.Name(code.co_varnames[0] if code.co_argcount else "", ast.Load())
        this = self.tracer.value(first, moment)
        defined = objects.definitions(type(this.held), name)
        own = [at for at, each in enumerate(defined) if is_written_as(each, code)]
        method = next(iter(defined[own[0] + 1 :]), None) if own else None
        return this, method if type(method) is FunctionType else MISSING

    def is_torchs(self, tree: ast.Call, moment: Moment) -> bool:
        """Whether it calls a function that torch has in C."""
        function = self.tracer.value(tree.func, moment).held
        if is_a(function, type):
            return objects.package_of(function) == "torch"
        is_native = type(function) is BuiltinFunctionType
        return is_native and str(function.__module__).partition(".")[0] == "torch"

    def arguments(self, tree: ast.Call, moment: Moment) -> Arguments:
        args: list[Value] = []
        kwargs: dict[str, Value] = {}
        for each in tree.args:
            is_spread = is_computed(each, "*") and len(trees.operands(each)) == 1
            found = self.tracer.value(trees.operands(each)[0] if is_spread else each, moment)
            if is_spread and found.elements is None:
                kwargs[SPREAD] = found
                break
            args += found.elements or [] if is_spread else [found]
        for keyword in tree.keywords:
            found = self.tracer.value(keyword.value, moment)
            named = {keyword.arg: found} if keyword.arg else found.items()
            kwargs |= {SPREAD: found} if named is None else named
        return tuple(args), kwargs

    # Modules

    def _recorded(self, tree: ast.Call, moment: Moment) -> Call | None:
        run = moment.run
        if tree not in run.module_calls:
            return None
        made = (c for c in reversed(run.calls[: moment.earlier_calls]) if run.tree_of(c) is tree)
        callee = self.tracer.value(tree.func, moment).held
        if is_a(callee, nn.Module):
            made = (each for each in made if each.log.owner() is callee)
        found = next(made, None)
        if found is None or (moment.is_exact and found is not moment.last_call):
            return None
        is_unsure = run.is_repeated or (moment.is_looped and not moment.is_exact)
        if is_unsure and any(_outline(each) != _outline(found) for each in made):
            return None
        passes_it_on = found.direct or callee is MISSING or callee is found.log.owner()
        return found if passes_it_on or _is_checkpoint(callee) else None

    def module_call(self, call: Call, moment: Moment | None, blank: Value) -> Value:
        """`moment` is that of the call, if its caller can be read."""
        args, kwargs = self.recorded_arguments(call, moment)
        module = call.log.owner()
        made = replace(
            blank, op=call.log.type_name, owner=module, call=call, args=args, kwargs=kwargs
        )
        if call.raised or call.end is None:
            return made
        forward = forward_of(call)
        is_layer = forward is None or is_torch(forward.__code__.co_filename)
        if is_layer and module is not None:
            weights = modules.all_parameters(module)[:1]
            made = replace(made, device=next((metadata.describe(w).device for w in weights), None))
        found = _from_record(call.output, made)
        if is_layer and not self.history.inside(call):
            return found

        def inside() -> Value | None:
            given = (of_object(module, "self"), *args), kwargs
            run = self.run_of(forward, lambda: given, call, is_forward=True)
            end = moment and replace(moment, time=math.inf)
            tree = moment and moment.run.tree_of(call)
            owner = trees.path(tree.func) if isinstance(tree, ast.Call) else ""
            return self._returned(run, end, self.is_complete(call), owner) if run else None

        return found.coming_from(inside)

    def _unrecorded(self, call: Value, tree: ast.Call, moment: Moment) -> Value:
        """Without a record, the code of a module's forward still says much."""
        module, stored = call.owner, instance_dict(call.owner)
        hooks = (torch_private.registry(module, f"_forward{when}_hooks") for when in ("", "_pre"))
        given = (of_object(module, "self"), *call.args), call.kwargs
        run = self.run_of(class_attribute(type(module), "forward"), lambda: given, None)
        if run is None or "forward" in stored or any(hooks):
            return call
        run, owner = replace(run, calls=[]), trees.path(tree.func)
        if (found := self._returned(run, moment, is_exact=False, owner=owner)) is None:
            return call
        if is_torch(run.body.code.co_filename) or not found.maker.op:
            return call.completed_by(replace(found, held=MISSING))
        return found.called(call.text, call.site)

    def recorded_arguments(self, call: Call, moment: Moment | None) -> Arguments:
        tree = moment and moment.run.tree_of(call)

        @lazy
        def spelled() -> Value | None:
            if moment is None or not isinstance(tree, ast.Call):
                return None
            args, kwargs = self.arguments(tree, replace(moment, time=call.time + moment.is_exact))
            args = args[_is_checkpoint(self.tracer.value(tree.func, moment).held) :]
            return of_items({**dict(enumerate(args)), **kwargs})

        def given(key: Any) -> Value | None:
            found = spelled()
            return found and (found.items() or {}).get(key)

        recorded = [tensor_meta.arguments(call.args), *filter(None, [call.kwargs])]
        blank = Value(site=call.site)
        items = {
            k: v for each in recorded for k, v in (_from_record(each, blank).items() or {}).items()
        }
        items = {key: each.coming_from(partial(given, key)) for key, each in items.items()}
        args = tuple(each for key, each in items.items() if type(key) is int)
        return args, {key: each for key, each in items.items() if type(key) is str}

    def by_graph(self, known: Value) -> Value | None:
        """For a live tensor whose variable the code does not explain."""
        origin = self.history.origin(known.held) if is_a(known.held, torch.Tensor) else None
        if origin is None or origin.call is None or not origin.is_output or origin.unknown:
            return None
        return self.module_call(origin.call, None, Value(known.text, origin.call.site))

    def calls_from(self, code: CodeType, parent: Call | None) -> list[Call]:
        thread = parent.thread_calls if parent else self.history.own_thread
        timeline = self.history.timelines.get(thread)
        inside = timeline.children.get(parent, []) if timeline else []
        in_backward = parent is not None and parent.in_backward
        return [each for each in inside if each.site[0] is code and each.in_backward == in_backward]

    def is_complete(self, parent: Call | None) -> bool:
        """Whether the record has the latest module calls within this one."""
        timeline = self.history.timelines.get(parent.thread_calls) if parent else None
        is_cut = parent and timeline and timeline.full and parent.time < timeline.calls[0].time
        return self.history.level != "off" and not is_cut

    # Functions

    def run_of(
        self,
        function: Any,
        given: Callable[[], Arguments],
        parent: Call | None,
        *,
        is_forward: bool = False,
    ) -> FunctionRun | None:
        function = undecorated(function)
        if type(function) is not FunctionType or function.__code__.co_flags & _GENERATOR:
            return None
        code = function.__code__
        if is_machinery(code.co_filename) and not is_forward and code.co_name not in _READ_IN_TORCH:
            return None
        if not self.tracer.can_afford(10):
            return None
        body = body_of(code)
        used = {
            name: function.__globals__[name]
            for name in body.globals
            if name in function.__globals__
        }
        variables = used | callables.closure(function)
        if is_forward and parent is not None and code.co_argcount:
            variables[code.co_varnames[0]] = parent.log.owner()
        parameters = lazy(lambda: _defaults(function, given()) | bind(code, given()))
        return FunctionRun(
            body, variables, parameters, parent, self.calls_from(code, parent), is_forward
        )

    def _returned(
        self, run: FunctionRun, caller: Moment | None, is_exact: bool, owner: str = ""
    ) -> Value | None:
        """`owner` is how the caller spells the object whose method it is."""
        # A later run may have assigned to the same attributes, and so may the caller.
        changed = {path for path in moments.assigned_in(run.body) if "." in path}
        if caller is not None:
            code = caller.run.body.code
            own = {*code.co_varnames, *run.body.code.co_varnames}
            changed |= {p for p in caller.changed if p.removesuffix("[]") not in own}
            if owner and run.body.code.co_argcount:
                this, starts = run.body.code.co_varnames[0], (f"{owner}.", f"{owner}(")
                changed |= {this + p[len(owner) :] for p in caller.changed if p.startswith(starts)}
        end = Moment(run, 0, caller.time if caller else math.inf, frozenset(changed), is_exact)
        ends = moments.returns(self.tracer, end)
        found = [self.tracer.value(e.statement.value, e) for e in ends if e.statement.value]
        return one_of(found, Value())

    def method_result(self, owner: Value, name: str) -> Value | None:
        method, this = class_attribute(class_of(owner), name), owner
        if owner.cls is not None:  # It never had a variable, so it is as `__init__` left it.
            this = replace(owner, look_up=lambda key: self.attribute(owner, str(key)))
        run = self.run_of(method, lambda: ((this,), {SPREAD: Value()}), None)
        return self._returned(replace(run, calls=[]), None, is_exact=False) if run else None

    def latest_result(self, code: CodeType, owners: list[nn.Module]) -> Value | None:
        """Of a method that has returned, if just one of these has it. Its arguments are gone."""
        methods = ((each, class_attribute(type(each), code.co_name)) for each in owners)
        found = [pair for pair in methods if is_written_as(pair[1], code)]
        if len(found) != 1:
            return None
        given = (of_object(found[0][0], "self"),), {SPREAD: Value()}
        run = self.run_of(found[0][1], lambda: given, None)
        return self._returned(run, None, is_exact=False) if run else None

    def attribute(self, owner: Value, name: str) -> Value:
        return self.tracer.attribute(owner, name, Value(name))


def _may_be_repeated(run: FunctionRun, tree: ast.Call, caller: Moment) -> bool:
    """Whether the function's latest module calls may be those of a later run of it."""
    if caller.run.is_repeated or caller.is_looped:
        return True
    spelled = trees.text(tree.func)
    others = (each for s in caller.run.body.statements for each in s.calls if each is not tree)
    if any(trees.text(each.func) == spelled for each in others):
        return True
    made = [(call.site[1], call.log) for call in run.calls if call.time < caller.time]
    return run.parent is not None and len(set(made)) < len(made)


def class_of(value: Value) -> type:
    """Also of an object that is gone, if the call that built it is known."""
    found: type | None = value.maker.cls if value.held is MISSING else None
    return type(value.held) if found is None else found


def undecorated(function: Any) -> Any:
    for _ in range(8):
        if type(function) is FunctionType:
            function = vars(function).get("__wrapped__", function)
    return function


def is_written_as(function: Any, code: CodeType) -> bool:
    is_function = type(function) is FunctionType
    return is_function and any(c is code for c in callables.unwrap(function, captured=False).codes)


def bind(code: CodeType, given: Arguments) -> dict[str, Value]:
    args, kwargs = given
    count, (names, rest, named_rest) = code.co_argcount, inspect.getargs(code)
    found = dict(zip(names[:count], args, strict=False)) | {
        k: v for k, v in kwargs.items() if k in names
    }
    if SPREAD not in kwargs:
        found |= {rest: of_items(dict(enumerate(args[count:])))} if rest else {}
        others = {key: each for key, each in kwargs.items() if key not in names}
        found |= {named_rest: of_items(others)} if named_rest else {}
    return found


def _defaults(function: FunctionType, given: Arguments) -> dict[str, Value]:
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    found = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    found |= function.__kwdefaults__ or {}
    return (
        {} if SPREAD in given[1] else {name: of_object(each, name) for name, each in found.items()}
    )


def _op_name(module: object, name: str) -> str:
    """Empty for a function that is to be read, since no rule knows it."""
    package = module.partition(".")[0] if type(module) is str else ""
    if package in ("numpy", "math", "builtins"):
        return f"{package}.{name}"
    return name if package == "torch" else ""


def _is_checkpoint(function: Any) -> bool:
    return type(function) is FunctionType and function.__module__ == "torch.utils.checkpoint"


def _outline(call: Call) -> tuple[Any, ...]:
    tensors = tensor_meta.tensors_in(call.args, call.kwargs, call.output)
    return (call.log, *((each.shape, each.dtype) for each in tensors))


def _from_record(part: Any, blank: Value) -> Value:
    if (tensor := tensor_meta.as_tensor(part)) is not None:
        return replace(blank, kind="tensor", shape=whole_sizes(tensor.shape), dtype=tensor.dtype)
    blank = replace(blank, device=None) if type(part) is not list else blank
    if type(part) is not list:
        return blank if type(part) is str else replace(blank, held=part)
    if part[3]:  # Some of its items were left out.
        return replace(blank, device=None)
    items = {_key(step): _from_record(each, blank) for step, each in tensor_meta.parts(part)}
    return replace(blank, device=None, items=lambda: items)


def _key(step: str) -> int | str:
    inside = step.removeprefix(".").strip("[]")
    return int(inside) if inside.isdecimal() else inside.strip("\"'")
