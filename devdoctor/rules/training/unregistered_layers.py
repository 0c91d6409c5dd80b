"""Layers are kept in a plain list or dict, where their model cannot see them.

`.to()`, `.parameters()` and `.state_dict()` skip them, so they are neither moved, trained nor saved. Moving each by
hand stops the error and leaves them untrained.

    self.layers = nn.ModuleList([nn.Linear(8, 8) for _ in range(3)])

The fix registers the live layers, moves them, and gives them to the model's optimizer.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

import torch

from devdoctor.evidence import moves, objects, optimizers, passive, suspects, tensors, trail, training, values
from devdoctor.evidence.program import Program
from devdoctor.evidence.suspects import Suspect
from devdoctor.evidence.walk import MAX_ITEMS, Found
from devdoctor.repair import edits, spelling, steps
from devdoctor.repair.patch import Patch
from devdoctor.report import Placement, Span
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def explain(suspect: Suspect) -> Verdict | None:
    program, live = suspect.program, suspect.value.live
    if not _is_layer(live) or program.inventory.parent_module(live) is not None:
        return None
    links = (link for inventory in program.inventories for link in inventory.links(live))
    holder = next((link.parent for link in links if link.parent and _is_plain_container(link.parent)), None)
    if holder is None:
        return None
    name, cause, remedy = _registration(holder, program, suspect.goal)
    title = f"The layers in `{name}` are {phrases.states(suspect)[0]}: `.to()` skips a plain {_kind(holder)}"
    return phrases.about(suspect, [remedy], title=title, cause=cause, culprit=name)


def audit(program: Program) -> Iterator[Verdict]:
    optimized = training.optimized(program.inventory)
    for holder in filter(_is_plain_container, program.audited.loose):
        # A layer that is also held elsewhere, frozen, in eval mode or optimized by hand is in the list on purpose.
        hidden = [
            each
            for each in passive.values(holder.obj, MAX_ITEMS)
            if _is_layer(each)
            and len(program.audited.links(each)) == 1
            and passive.attribute(each, "training") is not False
        ]
        held = [each for layer in hidden for each in (objects.parameters(layer) or [layer]) if tensors.is_tensor(each)]
        if any(
            tensors.read(each, "requires_grad") and id(each) not in optimized and len(program.audited.links(each)) == 1
            for each in held
        ):
            assert holder.parent
            name, cause, remedy = _registration(
                holder, program, Placement(values.usual_placement(values.weights(holder.parent.obj)).device)
            )
            title = f"The layers in `{name}` are neither trained nor saved: a plain {_kind(holder)} hides them"
            yield Verdict(title, name, [cause], [remedy], severity="warning")


def _is_layer(obj: object) -> bool:
    return objects.is_module(obj) or passive.is_a(obj, torch.nn.Parameter)


def _is_plain_container(found: Found) -> bool:
    owner = found.parent and found.parent.obj
    return (
        objects.is_module(owner)
        and not found.is_registered
        and not objects.is_module(found.obj)
        and bool(passive.length(found.obj))
    )


def _kind(holder: Found) -> str:
    return passive.class_name(type(holder.obj))


def _registration(holder: Found, program: Program, goal: Placement) -> tuple[str, Span | None, Remedy]:
    operand = suspects.named(holder.obj, program)
    binding = trail.attribute_binding(operand.site) if operand else None
    members = passive.items(holder.obj)
    family = "Module" if objects.is_module(members[0][1]) else "Parameter"
    container = family + ("Dict" if passive.as_dict(holder.obj) is not None else "List")
    label, name = f"Register them in an `nn.{container}`", str(holder.path)
    is_uniform = all(_is_layer(each) and objects.is_module(each) == (family == "Module") for _, each in members)
    has_names = container.endswith("List") or all(
        type(key.name) is str
        and key.kind == "item"
        and "." not in key.name
        and not hasattr(torch.nn.ModuleDict, key.name)
        for key, _ in members
    )
    if not binding or not binding.value or binding.indices or not is_uniform or not has_names:
        return name, phrases.mark(binding.target if binding else None), Remedy(label)
    assert holder.parent
    caveat = "Checkpoints from before this fix lack these layers' weights." * bool(program.calls("load_state_dict"))
    value, owner = binding.value, holder.parent.obj
    wrapper = spelling.torch_name(value, f"nn.{container}")
    tail = (
        spelling.conversion(value, "device", goal.device)
        if goal.device and moves.places_own_layers(binding.target.scope)
        else ""
    )
    is_empty = (
        isinstance(value.node, ast.List | ast.Dict)
        and not list(ast.iter_child_nodes(value.node))[1:]
        and len(value.text) == 2
    )
    bare = "()" if isinstance(value.node, ast.Tuple) and not value.text.startswith("(") else ("", "")
    patch = (
        edits.replace(value, f"{wrapper}()")
        if is_empty
        else edits.surround(value, f"{wrapper}({bare[0]}", f"{bare[1]}){tail}")
    )
    patch += sum(
        (_live(each, holder, container, program) for each in program.inventory if type(each.obj) is type(owner)),
        Patch(),
    )
    return (
        name,
        phrases.mark(value, f"a plain {_kind(holder)}"),
        Remedy(f"{label}, and train them with the rest", patch, caveat),
    )


def _live(owner: Found, holder: Found, container: str, program: Program) -> Patch:
    path, model = owner.path.child(holder.key), moves.lineage_of(owner.obj, program)[-1]
    patch = steps.step(program, "register", path, f"{{}} becomes a {container}", Placement(), container)
    weights = objects.parameters(model)
    home = values.usual_placement(weights)
    patch += steps.step(program, "convert", path, f"{{}} moves to {home.device}", home, "") if weights else Patch()
    for optimizer in optimizers.holding(program.inventory, objects.parameters(owner.obj) or weights):
        patch += steps.adopt(program, optimizer, path, like=objects.parameters(owner.obj) or weights)
    return patch


RULE = Rule(__name__, rank=40, explain=explain, audit=audit)
