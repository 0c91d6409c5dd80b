"""Which optimizer was meant for which module, by the source that builds and steps it."""

from __future__ import annotations

import ast
from typing import Any

from devdoctor.evidence.failure import suspects
from devdoctor.evidence.flow import module_moves, trail
from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.query import value_of
from devdoctor.evidence.live import modules, optimizers, safe_read, tensors
from devdoctor.evidence.live.inventory import Inventory
from devdoctor.evidence.live.read_cache import remembered
from devdoctor.evidence.live.walk import Reference
from devdoctor.evidence.program.scopes import Program, Site
from devdoctor.evidence.source import nodes


def construction(optimizer: object, program: Program) -> Site | None:
    operand = suspects.named(optimizer, program)
    return trail.creation(operand.site) if operand else None


def is_over(parameter: object, program: Program) -> bool:
    """Whether the parameter's module has been put in eval mode, as for export or serving."""
    return safe_read.attribute(module_moves.owner_of(parameter, program), "training") is False


@remembered
def optimized(inventory: Inventory) -> set[int]:
    """The ids of the parameters that some optimizer holds."""
    return set().union(*(map(id, optimizers.parameters(found.obj)) for found in inventory.optimizers()))


def unoptimized(module: object, program: Program) -> list[Any]:
    """Its trainable parameters that no optimizer holds."""
    held, own = optimized(program.inventory), [module] if tensors.is_tensor(module) else modules.parameters(module)
    if held.issuperset(map(id, own)):
        return []
    return [
        each
        for each in own
        if id(each) not in held and tensors.read(each, "requires_grad") and tensors.read(each, "is_leaf")
    ]


def given_to(made: Site, *, only_whole: bool) -> list[Reference]:
    """What the names in an optimizer's construction stand for now: modules, and tensors that are given directly.

    `only_whole` is for `Adam(model.parameters())`, or all the trainable ones: none was left out on purpose.
    """
    program, given = made.scope.program, nodes.argument(made.node, 0, "params")
    if given is None:
        return []
    parts = [given] if only_whole and "requires_grad" not in made.at(given).text else list(ast.walk(given))
    owners = [nodes.receiver(each) for each in parts if nodes.called_name(each) == "parameters"]
    owners += [member for each in parts if isinstance(each, ast.List | ast.Tuple) for member in each.elts]
    written = (made.at(each) for each in owners if each and nodes.is_reference(each))
    now = (value_of(each if made.scope.function else program.now.imagine(each.text)).live for each in written)
    return [
        link
        for each in now
        if modules.is_module(each) or tensors.is_tensor(each)
        for link in program.inventory.links(each)[:1]
    ]


def stepped_beside(module: object, program: Program) -> Reference | None:
    """An optimizer that is stepped by a loop or function that also calls the module."""
    for cell in program.cells:
        for statement in cell.source.tree.body:
            if isinstance(statement, nodes.Function | ast.ClassDef):
                continue
            made = user_calls.made_under(Site(cell, statement))
            callees = [value_of(each.at(each.node.func)).live for each in made if isinstance(each.node, ast.Call)]
            steps = [each for each in made if nodes.called_name(each.node) == "step"]
            stepped = [
                value_of(each.at(node)).live
                for each in steps
                for node in (nodes.receiver(each.node), nodes.argument(each.node, 0, "optimizer"))
                if node
            ]
            optimizer = next((each for each in stepped if modules.is_optimizer(each)), safe_read.MISSING)
            if any(each is module for each in callees) and (links := program.inventory.links(optimizer)):
                return links[0]
    return None
