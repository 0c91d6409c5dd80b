"""Works out what an expression stands for, without running anything."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import functools
from typing import Any

from devdoctor.evidence.infer import promotion
from devdoctor.evidence.live import libraries, modules, safe_read, torch_names, values
from devdoctor.evidence.live.safe_read import MISSING
from devdoctor.evidence.live.values import ANY, UNKNOWN, Value
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.bindings import Binding
from devdoctor.evidence.program.scopes import Program, Site
from devdoctor.evidence.source import nodes
from devdoctor.findings import Placement

MAX_NESTING = 60  # of one inference; well inside Python's recursion limit


def value_of(site: Site) -> Value:
    memo, shared = site.scope.memo, site.scope.program.memo
    if site.node not in memo:
        if (nesting := shared.get("nesting", 0)) > MAX_NESTING:
            return UNKNOWN
        memo[site.node], shared["nesting"] = UNKNOWN, nesting + 1  # UNKNOWN is the answer to a circular question
        try:
            witness = site.scope.witnesses.get(site.node, MISSING)
            value = _infer(site) if witness is MISSING else witness if type(witness) is Value else values.of(witness)
            if witness is not MISSING and site.scope.program.assumed and (inferred := _infer(site)).device:
                value = value if inferred.device == value.device else inferred
            memo[site.node] = _as_assumed(value, site)
        finally:
            shared["nesting"] = nesting
    found: Value = memo[site.node]
    return found


def placement_of(value: Value, program: Program) -> Placement:
    """As `value.placement`, but a live module or distribution has the usual placement of its weights."""
    if value.kind != "module_like" or not value.is_live:
        return value.placement
    if (key := ("placement", id(value.live))) not in program.memo:
        program.memo[key] = values.usual_placement(values.weights(value.live))
    found: Placement = program.memo[key]
    device = found.device and program.assumed.get(id(value.live))
    return dataclasses.replace(found, device=device) if device else found


def assume_moved(site: Site, value: Value, device: str) -> None:
    """From now on, infer as if this module or distribution, or this one use of a tensor, were on that device."""
    program = site.scope.program
    assumed = program.assumed
    assumed[site] = device
    if value.kind == "module_like" and value.is_live:
        assumed.update(dict.fromkeys(map(id, values.weights(value.live)), device))
        assumed.update(dict.fromkeys(map(id, modules.submodules(value.live)), device))
    for scope in program.scopes:
        scope.memo = {key: each for key, each in scope.memo.items() if not isinstance(each, Value)}


def _as_assumed(value: Value, site: Site) -> Value:
    assumed = site.scope.program.assumed
    device = assumed and value.is_tensor and (assumed.get(site) or assumed.get(id(value.live)))
    return (
        dataclasses.replace(value, placement=dataclasses.replace(value.placement, device=device)) if device else value
    )


def bound_value(binding: Binding) -> Value:
    """What a binding gave its variable, by the syntax of the binding."""
    if binding.value is None:
        return UNKNOWN
    value = value_of(binding.value)
    if binding.kind == "loop":
        from devdoctor.evidence.infer.iteration import element_of

        value = element_of(value, binding.value)
    elif binding.kind == "augmented":
        before = value_of(binding.target) if isinstance(binding.target.node, ast.Name) else UNKNOWN
        return before if before.is_tensor else promotion.combine([before, value])
    return functools.reduce(Value.part, binding.indices, value)


def _infer(site: Site) -> Value:
    match node := site.node:
        case ast.Constant():
            return values.of(node.value)
        case ast.Name():
            return _variable(site, node.id)
        case ast.Attribute():
            return _attribute(value_of(site.at(node.value)), node.attr, site.scope.program)
        case ast.Subscript():
            return _subscript(site, node)
        case ast.Call():
            from devdoctor.evidence.infer.call_results import result_of

            return result_of(site, node)
        case ast.BinOp():
            operands = [value_of(site.at(node.left)), value_of(site.at(node.right))]
            return promotion.combine(operands, divides=isinstance(node.op, ast.Div))
        case ast.Compare() if not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            result = promotion.combine([value_of(site.at(each)) for each in (node.left, *node.comparators)])
            return promotion.retyped(result, "bool")
        case ast.UnaryOp():
            inner = value_of(site.at(node.operand))
            if isinstance(node.op, ast.USub) and inner.kind == "number" and inner.is_live:
                return values.of(-inner.live)
            return values.NUMBER if isinstance(node.op, ast.Not) else Value(inner.kind, inner.placement)
        case ast.IfExp():
            return _either(site, node)
        case ast.NamedExpr() | ast.Starred():
            return value_of(site.at(node.value))
        case ast.Tuple() | ast.List():
            return values.container({index: value_of(site.at(each)) for index, each in enumerate(node.elts)})
        case ast.Dict():
            keys = [each.value if isinstance(each, ast.Constant) else ANY for each in node.keys]
            return values.container({key: value_of(site.at(each)) for key, each in zip(keys, node.values, strict=True)})
        case ast.ListComp() | ast.GeneratorExp():
            return values.container({ANY: value_of(site.at(node.elt))})
        case ast.DictComp():
            return values.container({ANY: value_of(site.at(node.value))})
    return UNKNOWN


def _variable(site: Site, name: str) -> Value:
    scope = site.scope
    binding = bindings.binding_of(site, name)
    if binding is None:
        stores = (scope.variables, scope.namespace, vars(builtins))
        is_local = scope.function is not None and name in bindings.own_bindings(scope)
        return values.of(next((each[name] for each in stores[: 1 if is_local else 3] if name in each), MISSING))
    live = values.of(_live_variable(binding, name))
    if live.is_tensor and scope.program.assumed and binding.kind == "assignment":
        inferred = bound_value(binding)  # a moved module's output has moved with it
        return inferred if live.device == "cpu" and _has_moved(binding, inferred) else live
    if live.is_live:
        return live
    inferred = bound_value(binding)
    if inferred is UNKNOWN and (binding.kind == "other" or binding.target.scope is not scope):
        # A repeated import or definition means the same thing, and a closure holds its own variables.
        return values.of(
            scope.variables.get(name, scope.namespace.get(name, MISSING) if binding.kind == "other" else MISSING)
        )
    return inferred


def _has_moved(binding: Binding, inferred: Value) -> bool:
    """Whether the variable may have come out of a module or distribution, as with `pyro.sample(name, prior)`."""
    arguments = getattr(binding.value.node, "args", ()) if binding.value else ()
    if inferred is not UNKNOWN:
        return inferred.device not in (None, "cpu")
    return any(value_of(binding.target.at(each)).kind == "module_like" for each in arguments)


def _live_variable(binding: Binding, name: str) -> Any:
    home = binding.target.scope
    if isinstance(binding.statement, ast.comprehension):
        running = home.now is not None and nodes.contains(nodes.parent(binding.statement) or home.node, home.now)
        return home.comprehension_variables.get(name, MISSING) if running else MISSING
    if home.function is not None and home.now is None:
        return home.variables.get(name, MISSING) if binding.kind == "parameter" else MISSING
    store = home.namespace if home.function is None else home.variables
    return store.get(name, MISSING) if bindings.is_current(binding, name) else MISSING


def _attribute(base: Value, name: str, program: Program) -> Value:
    if base.is_tensor or base.kind == "array":
        if name in ("device", "dtype"):
            return Value("device" if name == "device" else "dtype", base.placement)
        if name in torch_names.SAME_TENSOR:
            return Value(base.kind, Placement(base.device, base.dtype))
        return values.NUMBER if name in torch_names.METADATA else UNKNOWN
    if not base.is_live:
        return base.parts.get(name, UNKNOWN)
    found = safe_read.attribute(base.live, name)
    if found is MISSING and base.kind == "module_like":
        found = safe_read.attribute(libraries.unwrap(base.live), name)
    if found is MISSING and name == "device":
        if base.kind == "module_like" and safe_read.class_attribute(type(base.live), name) is not MISSING:
            return Value("device", placement_of(base, program))
        found = libraries.device_of(base.live)
    if found is MISSING and libraries.gives_array(base.live, name):
        return Value("array", Placement("cpu"))
    return values.of(found)


def _subscript(site: Site, node: ast.Subscript) -> Value:
    base, index = value_of(site.at(node.value)), value_of(site.at(node.slice))
    if base.kind in ("array", "number"):
        return Value(base.kind, Placement(base.device, base.dtype))
    if base.is_tensor:
        return base.part(index.live if index.kind == "number" else ANY)
    if isinstance(node.slice, ast.Slice):
        return values.container({ANY: base.part(ANY)}) if base.kind == "container" else base
    if type(index.live) is int or type(index.live) is str:
        if base.kind != "other":
            return base.part(index.live)
    elif base.kind in ("container", "module_like"):
        return base.part(ANY)
    from devdoctor.evidence.infer.iteration import sample_of

    return sample_of(base, site)


def _either(site: Site, node: ast.IfExp) -> Value:
    test = value_of(site.at(node.test)).live
    if type(test) is bool:
        return value_of(site.at(node.body if test else node.orelse))
    first, second = value_of(site.at(node.body)), value_of(site.at(node.orelse))
    agree = first.kind == second.kind and (first.device, first.dtype) == (second.device, second.dtype)
    return Value(first.kind, first.placement) if agree else UNKNOWN
