"""Gives a module another device or dtype: where it is made, unless it has been used as it is since."""

from __future__ import annotations

import ast
import itertools

from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.flow import module_moves, trail
from devdoctor.evidence.infer.call_results import converted
from devdoctor.evidence.live import modules, optimizers
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.scopes import Program, Site
from devdoctor.evidence.source import nodes
from devdoctor.findings import ObjectPath, Placement
from devdoctor.repair.propose import kernel_steps, spelling, text_edits
from devdoctor.repair.propose.for_tensor import Conversion
from devdoctor.repair.propose.patch import Patch

_IDLE = frozenset(
    {
        "apply",
        "bfloat16",
        "buffers",
        "children",
        "double",
        "eval",
        "float",
        "half",
        "load_state_dict",
        "modules",
        "named_modules",
        "named_parameters",
        "parameters",
        "requires_grad_",
        "reset",
        "state_dict",
        "train",
        "zero_grad",
    }
)


def relocate(suspect: Suspect) -> Conversion | None:
    module, program = suspect.value.live, suspect.program
    held = modules.parameters(module)
    stateful = [each for each in optimizers.holding(program.inventory, held) if any(optimizers.state(each.obj))]
    live = kernel_steps.convert(program, program.inventory.path(module), suspect.goal)
    for each in stateful:
        live += kernel_steps.reseat(program, each.obj)
    earlier = module_moves.last_move_to(module, suspect.aspect, suspect.have, program)
    is_own = len(module_moves.lineage_of(module, program)) == 1
    found = _after_move(suspect, earlier) if earlier and is_own else _at_origin(suspect)
    found = found or _late(suspect, [str(each.path) for each in stateful])
    return found and Conversion(found.patch + live, found.site, found.where)


def reload_state(optimizer: str) -> str:
    return f"{optimizer}.load_state_dict({optimizer}.state_dict())"


def _at_origin(suspect: Suspect) -> Conversion | None:
    steps = suspect.trail
    made = [step for before, step in itertools.pairwise(steps) if step.via or step.returned_to or before.keys] or steps[
        :1
    ]
    # Past a factory function other models would move too, so the edit is at its call.
    spot = next((step for step in made if isinstance(step.site.node, ast.Call) and not step.keys), None)
    if spot is None or not spot.site.is_editable or any(_has_been_used(step.via) for step in steps if step.via):
        return None
    if (
        trail.decides(spot.site, suspect.aspect)
        and getattr(converted(spot.site, Placement()), suspect.aspect) == suspect.want
    ):
        return None  # it was right at first, and something has taken it away since
    call = spelling.conversion(spot.site, suspect.aspect, suspect.want)
    if trail.decides_only(spot.site, suspect.aspect):
        return Conversion(text_edits.replace_method(spot.site, call), spot.site, "where it is made")
    return Conversion(text_edits.chain(spot.site, call), spot.site, "where it is made")


def _after_move(suspect: Suspect, move: Site) -> Conversion | None:
    """It was taken away for a while, as for saving: bring it back once that is over."""
    statement, receiver = nodes.statement(move.node), nodes.receiver(move.node)
    if statement is None or receiver is None or not nodes.is_reference(receiver):
        return _at_origin(suspect)
    if move.scope.function is None and not nodes.loops_around(statement):
        return None
    name = move.at(receiver).text
    block = next(
        each
        for _, each in ast.iter_fields(nodes.parent(statement) or statement)
        if isinstance(each, list) and statement in each
    )
    last = [each for each in block[block.index(statement) :] if name in move.at(each).text][-1]
    if isinstance(last, ast.Return):
        return None
    code = name + spelling.conversion(move.at(last), suspect.aspect, suspect.want)
    return Conversion(text_edits.insert_after(move.at(last), code), move, "again afterwards")


def before_failure(path: ObjectPath, program: Program) -> Site | None:
    """The first statement of the failed cell that runs the object, if it exists by then."""
    now = program.now
    failing = nodes.outermost_statement(now.node) if now.scope.now else None
    if failing is None:
        return None
    body = now.scope.source.tree.body
    statement = now.at(next((each for each in body[: body.index(failing)] if f"{path}(" in now.at(each).text), failing))
    return statement if spelling.is_defined(statement, path.root) else None


def _late(suspect: Suspect, stateful: list[str]) -> Conversion | None:
    path = suspect.program.inventory.path(suspect.value.live)
    if path is None or (statement := before_failure(path, suspect.program)) is None:
        return None
    lines = [f"{path}{spelling.conversion(statement, suspect.aspect, suspect.want)}", *map(reload_state, stateful)]
    return Conversion(
        sum((text_edits.insert_before(statement, each) for each in lines), Patch()), statement, "before it is used"
    )


def _has_been_used(binding: bindings.Binding) -> bool:
    """Whether an earlier cell ran the module where it is, and so would fail if it were made elsewhere."""
    program = binding.target.scope.program
    for use in bindings.uses(binding) if binding.is_global else ():
        function = use.scope.name
        callers = [each.outermost for each in program.calls(function)] if use.scope.function else [use]
        above, method = nodes.parent(use.node), nodes.method_call(use.node)
        runs = isinstance(above, ast.Call | ast.keyword) and nodes.called_name(above) != "print"
        statement = nodes.statement(use.node) or use.node
        runs |= any(nodes.called_name(each) in ("clone", "deepcopy", "detach", "numpy") for each in ast.walk(statement))
        is_earlier = any(each.scope.function is None and each.scope.now is None for each in callers)
        if is_earlier and (runs or (method and nodes.called_name(method) not in _IDLE)):
            return True
    return False
