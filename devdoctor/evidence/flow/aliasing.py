"""Whether a converted copy may stand in for a tensor. It may not where a write in place has to be seen by both."""

from __future__ import annotations

import ast

from devdoctor.evidence.flow.trail import TrailStep
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.infer.operations import operation_at
from devdoctor.evidence.live import torch_names
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.bindings import Binding
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes

_SHARE_AN_ARRAY = ("from_numpy", "as_tensor")


def is_write(use: Site) -> bool:
    """`x += 1`, `x[i] = 0`, `x.add_(y)`."""
    node = use.node
    while isinstance(above := nodes.parent(node), ast.Subscript | ast.Attribute) and above.value is node:
        if isinstance(above.ctx, ast.Store):
            return True
        name = getattr(above, "attr", "")
        if name.endswith("_") and not name.endswith("__") and name != "requires_grad_":
            return True
        node = above
    return isinstance(above, ast.AugAssign) and above.target is node


def is_written(trail: list[TrailStep]) -> bool:
    """Whether any variable on the trail, or the array whose memory it shares, is written in place."""
    variables: list[Binding | None] = [step.via for step in trail]
    origin = trail[-1].site
    array = nodes.argument(origin.node, 0, "data") if nodes.called_name(origin.node) in _SHARE_AN_ARRAY else None
    if array and (root := nodes.root_name(array)):
        variables.append(bindings.binding_of(origin.at(root)))
    named = (each for each in variables if each and not isinstance(each.target.node, ast.Attribute))
    return is_write(trail[0].site) or any(is_write(use) for each in named for use in bindings.uses(each))


def is_fresh(site: Site) -> bool:
    """Whether the expression makes a tensor of its own, which nothing else can be looking at."""
    if isinstance(site.node, ast.Call):
        is_legacy = torch_names.legacy_type(value_of(site.at(site.node.func)).live) is not None
        # A call that is none of torch's, such as `table.get(key)`, may return a tensor that is kept elsewhere.
        return is_legacy or (not only_passes_on(site) and operation_at(site).name not in ("", *_SHARE_AN_ARRAY))
    return isinstance(site.node, ast.BinOp | ast.UnaryOp | ast.Compare)


def only_passes_on(site: Site) -> bool:
    """Whether the expression has the values of its operand, all of them and unchanged."""
    if isinstance(site.node, ast.Subscript):
        return not isinstance(site.node.slice, ast.Tuple)  # some rows are like the rest; a column is not
    if isinstance(site.node, ast.Call):
        return nodes.called_name(site.node) in torch_names.REARRANGEMENTS | torch_names.CONVERSIONS
    return not isinstance(site.node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.AugAssign)
