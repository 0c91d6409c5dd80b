"""Which optimizer was meant for which module, by the source that builds and steps it."""

from __future__ import annotations

import ast
from typing import Any

from devdoctor.evidence import calls, moves, objects, optimizers, passive, suspects, syntax, tensors, trail
from devdoctor.evidence.evaluate import value_of
from devdoctor.evidence.inventory import Inventory
from devdoctor.evidence.program import Program, Site
from devdoctor.evidence.snapshot import remembered
from devdoctor.evidence.walk import Found


def construction(optimizer: object, program: Program) -> Site | None:
    operand = suspects.named(optimizer, program)
    return trail.creation(operand.site) if operand else None


def is_over(parameter: object, program: Program) -> bool:
    """Whether the parameter's module has been put in eval mode, as for export or serving."""
    return passive.attribute(moves.owner_of(parameter, program), "training") is False


@remembered
def optimized(inventory: Inventory) -> set[int]:
    """The ids of the parameters that some optimizer holds."""
    return set().union(*(map(id, optimizers.parameters(found.obj)) for found in inventory.optimizers()))


def unoptimized(module: object, program: Program) -> list[Any]:
    """Its trainable parameters that no optimizer holds."""
    held, own = optimized(program.inventory), [module] if tensors.is_tensor(module) else objects.parameters(module)
    if held.issuperset(map(id, own)):
        return []
    return [
        each
        for each in own
        if id(each) not in held and tensors.read(each, "requires_grad") and tensors.read(each, "is_leaf")
    ]


def given_to(made: Site, *, only_whole: bool) -> list[Found]:
    """What the names in an optimizer's construction stand for now: modules, and tensors that are given directly.

    `only_whole` is for `Adam(model.parameters())`, or all the trainable ones: none was left out on purpose.
    """
    program, given = made.scope.program, syntax.argument(made.node, 0, "params")
    if given is None:
        return []
    nodes = [given] if only_whole and "requires_grad" not in made.at(given).text else list(ast.walk(given))
    owners = [syntax.receiver(each) for each in nodes if syntax.called_name(each) == "parameters"]
    owners += [member for each in nodes if isinstance(each, ast.List | ast.Tuple) for member in each.elts]
    written = (made.at(each) for each in owners if each and syntax.is_reference(each))
    now = (value_of(each if made.scope.function else program.now.imagine(each.text)).live for each in written)
    return [
        link
        for each in now
        if objects.is_module(each) or tensors.is_tensor(each)
        for link in program.inventory.links(each)[:1]
    ]


def stepped_beside(module: object, program: Program) -> Found | None:
    """An optimizer that is stepped by a loop or function that also calls the module."""
    for cell in program.cells:
        for statement in cell.source.tree.body:
            if isinstance(statement, syntax.Function | ast.ClassDef):
                continue
            made = calls.made_under(Site(cell, statement))
            callees = [value_of(each.at(each.node.func)).live for each in made if isinstance(each.node, ast.Call)]
            steps = [each for each in made if syntax.called_name(each.node) == "step"]
            stepped = [
                value_of(each.at(node)).live
                for each in steps
                for node in (syntax.receiver(each.node), syntax.argument(each.node, 0, "optimizer"))
                if node
            ]
            optimizer = next((each for each in stepped if objects.is_optimizer(each)), passive.MISSING)
            if any(each is module for each in callees) and (links := program.inventory.links(optimizer)):
                return links[0]
    return None
