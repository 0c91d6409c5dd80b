"""Who holds a GPU's memory when it runs out."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.query import value_of
from devdoctor.evidence.live import holdings, modules, tensors
from devdoctor.evidence.live.storage import Ledger
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes


@dataclass(frozen=True)
class Hoard:
    """A variable to which a loop adds tensors that still have their graphs."""

    variable: Site
    added: Site
    size: int  # of the graphs


@dataclass(frozen=True)
class Occupancy:
    users: list[tuple[str, int]]  # in words and in bytes, largest first
    records: int  # the bytes that only IPython's output history and the traceback hold
    hoards: list[Hoard]  # largest first


def occupancy(failure: Failure, device: str) -> Occupancy:
    program, ledger = failure.program, Ledger(device)
    users = [(f"`{row.name}` ({row.kind})", row.size) for row in holdings.holdings(program.inventory, ledger)]
    for found in program.inventory:
        if found.parent is None and not modules.is_module(found.obj):
            held = _tensors([found.obj])
            users.append((f"the graphs behind `{found.path}`", ledger.count_graphs(held)))
    shown = _tensors([program.namespace.get("_oh")])
    frames = [
        *(scope.variables for scope in program.running if scope.function),
        *(frame.variables for frame in failure.library),
    ]
    held = _tensors(obj for variables in frames if variables is not program.namespace for obj in variables.values())
    records = [
        ("outputs that IPython keeps as `Out[…]` and `_`", ledger.count(shown) + ledger.count_graphs(shown)),
        ("the failed run's own variables, which its traceback keeps", ledger.count(held) + ledger.count_graphs(held)),
    ]
    ranked = sorted((user for user in users + records if user[1]), key=lambda user: -user[1])
    return Occupancy(ranked, sum(size for _, size in records), _hoards(failure, device))


def _tensors(roots: Iterable[object]) -> list[torch.Tensor]:
    held = [found.obj for root in roots for found in modules.tensors_in(root)]
    return held + tensors.gradients(held)


def _hoards(failure: Failure, device: str) -> list[Hoard]:
    found = []
    for site in (site for scope in failure.program.running for site in scope.sites()):
        variable, added = _addition(site)
        if variable and added and nodes.is_reference(variable) and nodes.loops_around(site.node):
            now = site.at(site.scope.now or site.node).imagine(ast.unparse(variable))
            ledger = Ledger(device)
            for model in failure.program.inventory.models():
                ledger.count(modules.parameters(model.obj))
            found.append(Hoard(site.at(variable), site.at(added), ledger.count_graphs(_tensors([value_of(now).live]))))
    return sorted((hoard for hoard in found if hoard.size), key=lambda hoard: -hoard.size)


def _addition(site: Site) -> tuple[ast.expr | None, ast.expr | None]:
    """`kept.append(x)`, `kept += x`, `kept = kept + x`, `kept[key] = x`, or a meter's `kept.update(x)`."""
    node, receiver = site.node, nodes.receiver(site.node)
    is_own_method = receiver and value_of(site.at(receiver)).kind == "other" and user_calls.enter(site)
    if nodes.called_name(node) in ("append", "extend") or is_own_method:
        return nodes.receiver(node), nodes.argument(node, 0, "")
    if isinstance(node, ast.AugAssign):
        return node.target, node.value
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        return target.value, node.value
    if (
        isinstance(node, ast.Assign)
        and isinstance(node.value, ast.BinOp)
        and ast.unparse(node.value.left) == ast.unparse(node.targets[0])
    ):
        return node.targets[0], node.value.right
    return None, None
