"""Which side of a device mismatch is wrong, by what the user showed they meant."""

from __future__ import annotations

import ast
import collections

from devdoctor.evidence.flow import module_moves
from devdoctor.evidence.infer.operations import Operand
from devdoctor.evidence.infer.query import placement_of, value_of
from devdoctor.evidence.live import modules, safe_read, tensors, values
from devdoctor.evidence.program.scopes import Program, Site
from devdoctor.evidence.source import nodes


def device_expressions(program: Program) -> list[Site]:
    """Each expression that the user passes as a device: `device` in `x.to(device)`, `cfg.gpu` in `device=cfg.gpu`."""
    if "devices" not in program.memo:
        program.memo["devices"] = [
            site.at(node)
            for site in program.sites_with(".to(", "device", kind=ast.Call)
            if isinstance(site.node, ast.Call)
            for node in [nodes.keyword(site.node, "device"), *site.node.args[: nodes.called_name(site.node) == "to"]]
            if node
        ]
    found: list[Site] = program.memo["devices"]
    return found


def meant_device(operands: list[Operand], site: Site) -> str | None:
    """An accelerator over the CPU, unless the model is on the CPU on purpose; weights over data."""
    devices = list(dict.fromkeys(each.placement.device for each in operands if not each.value.mixes_freely))
    accelerators = [each for each in devices if tensors.is_accelerator(each)]
    program = site.scope.program
    weighted = [each.value.live for each in operands if modules.is_module(each.value.live)] or [site.scope.instance]
    models = [(each, placement_of(values.of(each), program).device) for each in weighted if modules.is_module(each)]
    for model, device in models:
        if required := tensors.device_name(safe_read.fields(model).get("src_device_obj")):  # DataParallel's
            return required
        if device in accelerators or (device == "cpu" and device in devices and is_on_cpu_by_choice(model, site)):
            return device
    if len(accelerators) < 2:
        return accelerators[0] if accelerators else None
    in_use = [placement_of(values.of(each.obj), program).device for each in program.inventory.models()]
    spelled = [value_of(each).device for each in device_expressions(program) if nodes.is_reference(each.node)]
    votes = collections.Counter(each for each in spelled + in_use if each in accelerators)
    return max(accelerators, key=votes.__getitem__)


def is_on_cpu_by_choice(module: object, site: Site) -> bool:
    """The last move was to the CPU, in a statement of its own, and the module is not being trained."""
    last = module_moves.last_move_to(module, "device", "cpu", site.scope.program)
    if last is None:
        return False
    if any(nodes.is_reference(each) for each in getattr(last.node, "args", ())):
        return True  # their `device` variable says so
    above = nodes.parent(last.node)
    stands_alone = isinstance(above, ast.Expr | ast.Assign) or getattr(above, "attr", "") == "eval"
    saves_next = "save" in last.scope.source.text
    failing = site.outermost
    is_training = module_moves.trains(failing.at(nodes.outermost_statement(failing.node) or failing.node))
    return stands_alone and last.scope.function is None and not saves_next and not is_training
