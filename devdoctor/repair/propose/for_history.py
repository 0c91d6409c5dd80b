"""Edits for lists of tensors that were collected along the way, such as losses and predictions."""

from __future__ import annotations

import ast
import functools
import itertools

from devdoctor.evidence.flow import trail
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.infer.operations import Operand
from devdoctor.evidence.live import libraries, modules, safe_read, tensors
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes
from devdoctor.repair.propose import kernel_steps, spelling, text_edits
from devdoctor.repair.propose.patch import Patch


def record_numbers(operand: Operand) -> Patch:
    """Turn `history.append(loss)` into `history.append(loss.item())`. Empty unless every list can do with numbers."""
    site, program = operand.site, operand.site.scope.program
    whole = value_of(site)
    routes = dict.fromkeys(keys[:-1] for keys, _ in whole.leaves())
    patch = Patch()
    for keys in routes:
        members = functools.reduce(lambda value, key: value.part(key), keys, whole).live
        held = [each.obj for each in modules.tensors_in(members)]
        if type(members) is not list or any(tensors.placement(each).shape != () for each in held):
            return Patch()
        uses = _uses(site, keys, members)
        additions = [
            each.at(call)
            for each in uses
            if (call := nodes.method_call(each.node)) and nodes.called_name(call) in ("append", "extend")
        ]
        if not additions or any(_needs_tensors(each) for each in uses if each != site):
            return Patch()
        for addition in additions:
            added = addition.at(nodes.argument(addition.node, 0, "") or addition.node)
            if value_of(added).kind != "number":
                patch += text_edits.chain(
                    added, ".item()" if nodes.called_name(addition.node) == "append" else ".tolist()"
                )
        patch += kernel_steps.step(
            program,
            "tolist",
            program.inventory.path(members),
            "{} keeps its values as numbers, and lets go of their graphs",
        )
    return patch


def convert_each(site: Site, live: object, calls: str) -> Patch:
    is_mixed = safe_read.length(live) not in (None, len(modules.children(live)))
    each = f"v{calls} if {spelling.torch_name(site, 'is_tensor')}(v) else v" if is_mixed else f"v{calls}"
    if safe_read.as_dict(live) is not None and not isinstance(site.node, ast.IfExp):
        return text_edits.surround(site, f"{{k: {each} for k, v in ", ".items()}")
    opening, closing = ("(", ")") if isinstance(site.node, ast.IfExp) else ("", "")
    return text_edits.surround(site, f"[{each} for v in {opening}", f"{closing}]")


def _uses(site: Site, keys: tuple[object, ...], members: object) -> list[Site]:
    """The places that name the list: by identity, and by the variables that carried it out of a function."""
    program = site.scope.program
    references = (
        each for each in program.sites_with(".append(", ".extend(", site.text) if nodes.is_reference(each.node)
    )
    found = [
        each
        for each in references
        if isinstance(getattr(each.node, "ctx", None), ast.Load) and value_of(each).live is members
    ]
    steps = trail.trace(site, "device", (*keys, ...))
    for read, step in itertools.pairwise(steps):
        if step.via and isinstance(read.site.node, ast.Name) and len(read.keys) == 1:
            found += bindings.uses(step.via)
    return list(dict.fromkeys(found))


def _needs_tensors(use: Site) -> bool:
    """Numbers will do for a list that is only filled, returned, counted, printed or plotted."""
    node = use.node
    while _picks_or_sums(above := nodes.parent(node)):
        assert above
        node = above
    if isinstance(above, ast.Call):
        root = nodes.root_name(above.func)
        is_host = root is not None and libraries.works_on_arrays(value_of(use.at(root)).live)
        return not is_host and nodes.called_name(above) not in ("len", "print", "float")
    if node is use.node:
        return isinstance(above, ast.For | ast.comprehension)
    return not isinstance(above, ast.FormattedValue | ast.Expr | ast.Compare)


def _picks_or_sums(node: ast.AST | None) -> bool:
    return node is not None and (
        isinstance(node, ast.Subscript | ast.BinOp) or nodes.called_name(node) in ("min", "max", "sum")
    )
