"""Follows an operand back to where its device or dtype was decided."""

from __future__ import annotations

import ast
import functools
from dataclasses import dataclass

from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.call_results import converted, record_arguments
from devdoctor.evidence.infer.expressions import bound_value, placement_of, value_of
from devdoctor.evidence.infer.operations import operation_at
from devdoctor.evidence.live import libraries, modules, packages, safe_read, torch_names
from devdoctor.evidence.live.values import ANY, UNKNOWN, Aspect, Value
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.bindings import Binding
from devdoctor.evidence.program.scopes import Scope, Site
from devdoctor.evidence.source import nodes
from devdoctor.findings import Placement

MAX_STEPS = 60
_UNSET = Placement("unset", "unset")
_SAME_HOLDER = frozenset({"train", "eval", "requires_grad_", "apply", "to_event", "expand", "manual_seed"})


@dataclass(frozen=True, eq=False)
class TrailStep:
    """An expression that the operand passed through."""

    site: Site
    keys: tuple[object, ...] = ()  # the way to the operand, where the expression is a container
    via: Binding | None = None  # the variable that carried it from here to the step before
    returned_to: Site | None = None  # or the call that did

    @property
    def is_target(self) -> bool:
        """The trail ends at a variable with no expression behind it: a loop's, or a parameter."""
        return self.via is not None and self.via.target == self.site


def trace(site: Site, aspect: Aspect, keys: tuple[object, ...] = ()) -> list[TrailStep]:
    """From the operand itself to its origin."""
    steps = [TrailStep(site, keys)]
    actual = getattr(functools.reduce(Value.part, keys, value_of(site)).placement, aspect)
    while len(steps) < MAX_STEPS and not steps[-1].is_target and (step := _back(steps[-1], aspect)):
        steps.append(step)
        implied = value_of(step.site)
        if (
            actual
            and implied.is_tensor
            and not step.is_target
            and getattr(implied.placement, aspect) not in (None, actual)
        ):
            break  # this expression does more than can be read from it
    return steps


def decides(call: Site, aspect: Aspect) -> bool:
    """Whether this is a conversion that sets that aspect."""
    is_conversion = nodes.called_name(call.node) in torch_names.CONVERSIONS and nodes.receiver(call.node)
    return bool(is_conversion) and getattr(converted(call, _UNSET), aspect) != "unset"


def decides_only(call: Site, aspect: Aspect) -> bool:
    return decides(call, aspect) and not decides(call, "dtype" if aspect == "device" else "device")


def attribute_binding(site: Site) -> Binding | None:
    """The assignment to `owner.name`: the latest in a cell, or else the first in the owner's own methods."""
    if not isinstance(site.node, ast.Attribute):
        return None
    owner_site, name = site.at(site.node.value), site.node.attr
    owner, program = libraries.unwrap(value_of(owner_site).live), site.scope.program
    if owner is safe_read.MISSING or type(owner) is type(ast):
        return None
    for scope in (*reversed(program.running), *reversed(program.cells_with(name))):
        for store in reversed(_stores(scope, name, owner)):
            if program.has_run(store) and not nodes.contains(nodes.statement(store.node) or store.node, site.node):
                return bindings.binding_at(store)
    for scope in _methods(owner, owner_site):
        for store in _stores(scope, name, owner):
            if value_of((binding := bindings.binding_at(store)).value or store).live is not None:
                return binding
    return None


def creation(site: Site) -> Site | None:
    """The call that made the object, past any moves."""
    for _ in range(8):
        site = trace(site, "device")[-1].site
        if not decides(site, "device") or (receiver := nodes.receiver(site.node)) is None:
            break
        site = site.at(receiver)
    return site if isinstance(site.node, ast.Call) else None


def _stores(scope: Scope, name: str, owner: object) -> list[Site]:
    return [
        site
        for site in scope.sites()
        if isinstance(node := site.node, ast.Attribute)
        and node.attr == name
        and isinstance(node.ctx, ast.Store)
        and not isinstance(nodes.parent(node), ast.AugAssign)
        and value_of(site.at(node.value)).live is owner
    ]


def _methods(owner: object, owner_site: Site) -> list[Scope]:
    program, scopes = owner_site.scope.program, []
    for cls in safe_read.lineage(type(owner)):
        if packages.is_user_class(cls):
            for name, member in sorted(safe_read.class_fields(cls).items(), key=lambda each: each[0] != "__init__"):
                call = creation(owner_site) if name == "__init__" else None
                is_own = call is not None and user_calls.callee_of(call)[0] is user_calls.undecorated(member)
                scopes.append(user_calls.open_function(program, member, owner, call if is_own else None))
    return list(filter(None, scopes))


def _back(step: TrailStep, aspect: Aspect) -> TrailStep | None:
    site, keys = step.site, step.keys
    match node := site.node:
        case ast.Name():
            return _through(_effective_binding(site, node.id, aspect), keys)
        case ast.Attribute():
            base = value_of(site.at(node.value))
            if base.is_tensor or (base is UNKNOWN and node.attr in torch_names.SAME_TENSOR):
                return TrailStep(site.at(node.value))
            if binding := attribute_binding(site):
                return _through(binding, keys)
            return TrailStep(site.at(node.value), (node.attr, *keys)) if base.kind in ("container", "unknown") else None
        case ast.Subscript():
            base, index = value_of(site.at(node.value)), value_of(site.at(node.slice)).live
            if base.is_tensor or isinstance(node.slice, ast.Slice | ast.Tuple):
                return TrailStep(site.at(node.value), keys)
            key = index if type(index) is str or type(index) is int else ANY
            return TrailStep(site.at(node.value), (key, *keys)) if base.kind in ("container", "unknown") else None
        case ast.Tuple() | ast.List() if keys and type(keys[0]) is int and keys[0] < len(node.elts):
            return TrailStep(site.at(node.elts[keys[0]]), keys[1:])
        case ast.Dict() if keys:
            pairs = zip(node.keys, node.values, strict=True)
            entry = next((value for key, value in pairs if getattr(key, "value", None) == keys[0]), None)
            return TrailStep(site.at(entry), keys[1:]) if entry else None
        # Unpacked, its items go their own ways, and a change to the one expression would change them all.
        case ast.ListComp() | ast.GeneratorExp() if keys and not (step.via and step.via.indices):
            return TrailStep(site.at(node.elt), keys[1:])
        case ast.Call():
            return _into_call(step, aspect)
        case ast.BinOp() | ast.UnaryOp() | ast.Compare():
            return _only_tensor(site, aspect)
    return None


def _effective_binding(site: Site, name: str, aspect: Aspect) -> Binding | None:
    """Pass over a branch that evidently did not run, as in `if use_gpu: x = x.cuda()`."""
    if bindings.is_rebound_from_afar(name, site.scope.program):
        return None
    actual = getattr(value_of(site).placement, aspect)
    for binding in bindings.reaching(site, name):
        implied = getattr(bound_value(binding).placement, aspect)
        contradicts = actual and implied and actual != implied and value_of(site).is_tensor
        if binding.kind == "augmented" or (contradicts and bindings.is_conditional(binding, site)):
            continue
        return None if contradicts and binding.kind == "assignment" and aspect == "device" else binding
    return None


def _through(binding: Binding | None, keys: tuple[object, ...]) -> TrailStep | None:
    if binding is None or binding.kind == "other":
        return None
    if binding.kind == "loop" or binding.value is None:
        return TrailStep(binding.target, keys, binding)
    return TrailStep(binding.value, (*binding.indices, *keys), binding)


def _into_call(step: TrailStep, aspect: Aspect) -> TrailStep | None:
    site = step.site
    name, receiver = nodes.called_name(site.node), nodes.receiver(site.node)
    if (scope := user_calls.enter(site)) and scope.name not in ("__init__", "forward") and not _is_modules_own(scope):
        results = nodes.returned(scope.node)
        return TrailStep(Site(scope, results[0]), step.keys, returned_to=site) if len(results) == 1 else None
    if receiver and (name in torch_names.CONVERSIONS or name in _SAME_HOLDER):
        return None if decides(site, aspect) else TrailStep(site.at(receiver), step.keys)
    if step.keys and isinstance(site.node, ast.Call):
        field = record_arguments(site, value_of(site.at(site.node.func)).live).get(step.keys[0])
        return TrailStep(field, step.keys[1:]) if field else None
    return _only_tensor(site, aspect)


def _is_modules_own(method: Scope) -> bool:
    return modules.is_module(method.instance) and method.name in torch_names.CONVERSIONS | _SAME_HOLDER


def _only_tensor(site: Site, aspect: Aspect) -> TrailStep | None:
    """An operation on a single tensor passes its placement on."""
    operation, program = operation_at(site), site.scope.program
    if not operation.name or operation.module_likes or operation.name in torch_names.FACTORIES:
        return None
    if value_of(site).kind not in ("tensor", "unknown"):
        return None
    if nodes.keyword(site.node, aspect) or operation.name.endswith("_like") or operation.name.startswith("new"):
        return None
    sources = [each.site for each in operation.tensors if not each.keys and not each.value.mixes_freely]
    if operation.name in torch_names.LIKE_ANOTHER and (receiver := nodes.receiver(site.node)):
        return TrailStep(site.at(receiver))
    if not operation.tensors and (receiver := nodes.receiver(site.node)):
        sources = [each for each in operation.unknown if each.node is receiver]
    if len(sources) != 1 or len(operation.tensors) > 1:
        return None
    before, after = (getattr(placement_of(value_of(each), program), aspect) for each in (sources[0], site))
    return TrailStep(sources[0]) if before == after else None


def owner_of(step: TrailStep) -> object:
    """For a step that reads `owner.name` from a module: that module."""
    node = step.site.node
    owner = libraries.unwrap(value_of(step.site.at(node.value)).live) if isinstance(node, ast.Attribute) else None
    return owner if modules.is_module(owner) else None
