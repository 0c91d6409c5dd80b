"""Whether a converted copy may stand in for a tensor. It may not where a write in place has to be seen by both."""

from __future__ import annotations

import ast

from devdoctor.evidence.flow.trail import TrailStep
from devdoctor.evidence.infer.operations import operation_at
from devdoctor.evidence.infer.query import value_of
from devdoctor.evidence.live import torch_names
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.bindings import Binding
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes

_SHARE_AN_ARRAY = ("from_numpy", "as_tensor")


def is_write(use: Site) -> bool:
    node = use.node
    while isinstance(above := nodes.parent(node), ast.Subscript | ast.Attribute) and above.value is node:
        if isinstance(above.ctx, ast.Store):
            return True  # `x[i] = 0`, `x.data = y`
        if isinstance(above, ast.Attribute) and _writes_values(above.attr):
            return True  # `x[i].add_(y)`
        node = above
    return isinstance(above, ast.AugAssign) and above.target is node  # `x += 1`


def is_written(trail: list[TrailStep]) -> bool:
    """Whether any variable on the trail, or the array whose memory it shares, is written in place."""
    variables = filter(None, [*(step.via for step in trail), _shared_array(trail[-1].site)])
    named = (variable for variable in variables if not isinstance(variable.target.node, ast.Attribute))
    return is_write(trail[0].site) or any(is_write(use) for variable in named for use in bindings.uses(variable))


def is_fresh(site: Site) -> bool:
    """Whether the expression makes a tensor of its own, which nothing else can be looking at."""
    if not isinstance(site.node, ast.Call):
        return isinstance(site.node, ast.BinOp | ast.UnaryOp | ast.Compare)
    if torch_names.legacy_type(value_of(site.at(site.node.func)).live):
        return True  # `torch.FloatTensor(data)`
    if only_passes_on(site):
        return False  # `x.view(-1)`
    name = operation_at(site).name
    if not name:
        return False  # `table.get(key)` is none of torch's, and may return a tensor that is kept elsewhere
    return name not in _SHARE_AN_ARRAY


def only_passes_on(site: Site) -> bool:
    """Whether the expression has the values of its operand, all of them and unchanged."""
    if isinstance(site.node, ast.Subscript):
        return not isinstance(site.node.slice, ast.Tuple)  # the rows `x[:8]` are like the rest; `x[:, 0]` is not
    if isinstance(site.node, ast.Call):
        return nodes.called_name(site.node) in torch_names.REARRANGEMENTS | torch_names.CONVERSIONS
    return not isinstance(site.node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.AugAssign)


def _writes_values(method: str) -> bool:
    return method.endswith("_") and not method.endswith("__") and method != "requires_grad_"


def _shared_array(origin: Site) -> Binding | None:
    """The binding of `array`, for `torch.from_numpy(array)`."""
    if nodes.called_name(origin.node) not in _SHARE_AN_ARRAY:
        return None
    array = nodes.argument(origin.node, 0, "data")
    if array is None or (variable := nodes.root_name(array)) is None:
        return None
    return bindings.binding_of(origin.at(variable))
