"""Gives a tensor another device or dtype: as near to its origin as the variable's other uses allow."""

from __future__ import annotations

import ast
import itertools
from dataclasses import dataclass

from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.flow import aliasing, trail
from devdoctor.evidence.flow.other_uses import Tolerance
from devdoctor.evidence.flow.trail import TrailStep
from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.infer.operations import operation_at
from devdoctor.evidence.live import libraries, modules, safe_read, tensors, torch_names
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.bindings import Binding
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes
from devdoctor.findings import ObjectPath, PathKey
from devdoctor.repair.propose import kernel_steps, spelling, text_edits
from devdoctor.repair.propose.for_batch import converted_batch
from devdoctor.repair.propose.patch import Patch


@dataclass(frozen=True)
class Conversion:
    patch: Patch
    site: Site  # where the edit is
    where: str  # that place in words: "where it is made"


def convert(suspect: Suspect) -> Conversion | None:
    """Walk up the trail for as long as nothing else would notice, and edit at the last good place."""
    steps = _editable_part(suspect)
    tolerance = Tolerance(suspect.aspect, suspect.want, {step.site.node for step in steps})
    is_shared = aliasing.is_written(suspect.trail)
    best = None if aliasing.is_write(suspect.site) else at_expression(suspect, steps[0], "where it is used")
    live, has_own_variable = Patch(), False
    for before, step in itertools.pairwise(steps):
        if not _may_pass(step, tolerance):
            return (None if has_own_variable or is_shared else _before_the_loop(suspect, before, tolerance)) or best
        needed = live_steps(suspect, step.via, before) if step.via else Patch()
        if step.via and not needed and _is_left_from_earlier(step.via, before):
            break  # an edit there would not reach the kernel
        live += needed
        # A batch is converted whole only if the tensor has no variable of its own, and is never cast whole.
        is_whole_batch = bool(before.keys) and (bool(step.keys) or step.is_target)
        if is_whole_batch and (has_own_variable or suspect.aspect == "dtype" or (best and not step.is_target)):
            continue
        if (is_shared and not aliasing.is_fresh(step.site)) or _overrides_the_user(suspect, step):
            continue
        if found := _at_step(suspect, before, step):
            # What a loop of the failed cell makes afresh on every round needs no help in the kernel.
            is_remade = found.site.scope.now is not None and bool(nodes.loops_around(found.site.node))
            best = found if is_remade else Conversion(found.patch + live, found.site, found.where)
            has_own_variable |= bool(step.via and step.via.kind == "assignment" and not before.keys)
    return best


def _editable_part(suspect: Suspect) -> list[TrailStep]:
    steps = suspect.trail[:1]
    for step in suspect.trail[1:] if suspect.want != "cpu" else ():  # what is on a GPU is there on purpose
        last = steps[-1]
        is_step_within = step.via is None and step.returned_to is None and not last.keys
        if suspect.aspect == "dtype" and is_step_within and not aliasing.only_passes_on(last.site):
            break  # a cast before the arithmetic would change its result
        is_one_of_many = isinstance(last.site.node, ast.ListComp) and last.keys and type(last.keys[0]) is int
        if is_one_of_many and last.site.outermost.scope not in suspect.program.running:
            break  # the edit would change every item, and the live step only this one
        if last.site.is_editable and step.site.scope.source.cell is None:
            break
        steps.append(step)
    return steps


def _at_step(suspect: Suspect, before: TrailStep, step: TrailStep) -> Conversion | None:
    if step.via and (step.is_target or step.via.indices):
        return _after_binding(suspect, step.via, before)
    is_whole_value = step.via or step.returned_to or (before.keys and not step.keys)
    if not is_whole_value and (step.keys or not (suspect.aspect == "dtype" or _takes_keyword(step.site, suspect))):
        return None  # a move reads best at the end of its line
    if _is_argument(step):
        return at_expression(suspect, step, "where it is passed in")
    return at_expression(
        suspect, step, "where it is read" if nodes.is_reference(step.site.node) else "where it is made"
    )


def at_expression(suspect: Suspect, step: TrailStep, where: str) -> Conversion | None:
    site, aspect, want = step.site, suspect.aspect, suspect.want
    if nodes.is_imagined(site.node) or isinstance(getattr(site.node, "ctx", None), ast.Store):
        return None
    if step.keys:
        is_plain = nodes.is_reference(site.node) and len(step.keys) == 1
        code = converted_batch(site, site.text, value_of(site).live, suspect) if is_plain else None
        return Conversion(text_edits.replace(site, code), site, where) if code else None
    if _takes_keyword(site, suspect):
        patch = text_edits.set_keyword(site, aspect, spelling.keyword_value(site, aspect, want))
    elif _is_replaceable(site, suspect):
        patch = text_edits.replace_method(site, spelling.conversion(site, aspect, want))
    elif nodes.called_name(site.node) == "Parameter" or nodes.keyword(site.node, "requires_grad"):
        return None  # a copy of it would be no leaf
    else:
        patch = text_edits.chain(site, spelling.conversion(site, aspect, want))
    return Conversion(patch, site, where)


def _is_left_from_earlier(binding: Binding, read: TrailStep) -> bool:
    """Whether the re-run reads a variable that it does not make."""
    running = read.site.scope.program.running
    return binding.is_global and binding.target.scope not in running and read.site.outermost.scope in running


def _is_argument(step: TrailStep) -> bool:
    return step.via is not None and step.via.kind == "parameter"


def _may_pass(step: TrailStep, tolerance: Tolerance) -> bool:
    if step.returned_to:
        callee, caller = step.site.scope, step.returned_to.scope
        is_cached = any("cache" in ast.unparse(each) for each in getattr(callee.function, "decorator_list", ()))
        # A layer may run on any device, and a plain function that it calls has no way to follow it.
        loses_layer = modules.is_module(caller.instance) and not modules.is_module(callee.instance)
        return not is_cached and not loses_layer and tolerance.of_callers(callee)
    # What a layer is given is for its caller to put right.
    return (
        step.via is None
        or (_is_argument(step) and step.via.target.scope.name == "forward" and tolerance.want not in tensors.INTEGERS)
        or tolerance.of_variable(step.via)
    )


def _overrides_the_user(suspect: Suspect, step: TrailStep) -> bool:
    """A tensor that was sent to the CPU on purpose stays there, and is copied where it is needed."""
    return suspect.have == "cpu" and nodes.called_name(step.site.node) == "cpu"


def _takes_keyword(site: Site, suspect: Suspect) -> bool:
    name = operation_at(site).name if isinstance(site.node, ast.Call) else ""
    if not (name in torch_names.FACTORIES or name.endswith("_like")) or not user_calls.is_explicit(site.node):
        return False
    if suspect.aspect == "dtype":
        is_random = name in torch_names.RANDOM_FACTORIES
        return not is_random or (
            suspect.have in tensors.FLOATS and suspect.want in tensors.FLOATS and _is_redrawn(site)
        )
    if name in torch_names.RANDOM_FACTORIES:  # another device draws other numbers from the same seed
        is_leaf = nodes.keyword(site.node, "requires_grad") is not None
        return not nodes.keyword(site.node, "generator") and (is_leaf or _is_redrawn(site))
    return True


def _is_redrawn(site: Site) -> bool:
    return bool(nodes.loops_around(site.node)) or site.scope.name not in ("", "__init__")


def _is_replaceable(site: Site, suspect: Suspect) -> bool:
    """Whether this is a conversion to the wrong place that does nothing else."""
    is_plain = trail.decides_only(site, suspect.aspect)
    narrows = suspect.aspect == "dtype" and suspect.have not in tensors.FLOATS  # `.long().float()` also truncates
    return is_plain and not narrows and not getattr(site.node, "keywords", None) and suspect.have != "cpu"


def _after_binding(suspect: Suspect, binding: Binding, read: TrailStep) -> Conversion | None:
    """`x = x.to(device)` as the first thing after a loop, a function or an unpacking has bound `x`."""
    holder = binding.target.at(binding.statement)
    if isinstance(holder.node, ast.For | ast.FunctionDef):
        statement, insert = text_edits.first_statement(holder), text_edits.assign_before
    elif isinstance(holder.node, ast.Assign):
        statement, insert = holder, text_edits.assign_after
    else:
        return None
    code: str | None = binding.name + spelling.conversion(statement, suspect.aspect, suspect.want)
    if read.keys:
        batch = value_of(read.site).live
        code = converted_batch(statement, binding.name, batch, suspect) if len(read.keys) == 1 else None
    where = {"loop": "as the loop receives it", "parameter": "as the function receives it"}.get(binding.kind)
    return (
        Conversion(insert(statement, binding.name, code), binding.target, where or "once it is unpacked")
        if code
        else None
    )


def _before_the_loop(suspect: Suspect, read: TrailStep, tolerance: Tolerance) -> Conversion | None:
    """Earlier code needs the tensor as it is, but the loop need not convert it on every round."""
    site, value = read.site, value_of(read.site)
    binding = bindings.binding_of(site) if isinstance(site.node, ast.Name) else None
    if not binding or not value.is_live or not value.is_tensor or tensors.read(value.live, "requires_grad"):
        return None
    loops = [each for each in nodes.loops_around(site.node) if not nodes.contains(each, binding.statement)]
    if not loops or (site.scope.function and binding.target.scope is not site.scope):
        return None
    start = site.at(loops[-1])
    later = (
        use
        for use in bindings.uses(binding)
        if (use.scope.function and use.scope is not site.scope)
        or (use.scope is site.scope and nodes.start(use.node) >= nodes.start(start.node))
    )
    if not tolerance.of_all(later):
        return None
    code = binding.name + spelling.conversion(start, suspect.aspect, suspect.want)
    return Conversion(
        text_edits.assign_before(start, binding.name, code) + live_steps(suspect, binding, read),
        start,
        "before the loop",
    )


def live_steps(suspect: Suspect, binding: Binding, read: TrailStep) -> Patch:
    """What the kernel needs so that a variable is as the edit would have left it."""
    program, node = suspect.program, read.site.node
    paths: list[ObjectPath] = []
    if isinstance(node, ast.Attribute):
        owner = libraries.unwrap(value_of(read.site.at(node.value)).live)
        in_class = binding.target.scope.self_name is not None
        owners = [
            each for each in program.inventory if each.obj is owner or (in_class and type(each.obj) is type(owner))
        ]
        paths = [each.path.child(PathKey("attribute", node.attr)) for each in owners]
    elif binding.is_global and binding.kind != "loop":
        latest = next((each for each in bindings.reaching(program.now, binding.name) if each.kind != "augmented"), None)
        paths = [ObjectPath(binding.name)] if binding == latest or value_of(read.site).is_live else []
    patch = Patch()
    for path in paths:
        for key in read.keys:
            if type(key) is not str and type(key) is not int:
                break  # any item
            is_item = safe_read.item(safe_read.resolve(program.namespace, path), key) is not safe_read.MISSING
            path = path.child(PathKey("item" if is_item else "attribute", key))
        patch += kernel_steps.convert(program, path, suspect.goal, only=suspect.have)
    return patch
