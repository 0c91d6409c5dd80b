"""Which side of a dtype mismatch is wrong: the weights' dtype goes before the data's."""

from __future__ import annotations

from devdoctor.evidence.failure import suspects
from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.flow import module_moves, trail
from devdoctor.evidence.infer.operations import Operand, Operation
from devdoctor.evidence.infer.query import placement_of, value_of
from devdoctor.evidence.live import modules, tensors, torch_names, values
from devdoctor.evidence.source import nodes

_MOST_LAYERS = 64


def dtype_suspects(failure: Failure) -> list[Suspect]:
    operation, inner = failure.operation, failure.innermost
    layer = next((obj for obj in reversed(failure.selves()) if modules.is_module(obj)), None)
    weighted = [Operand(failure.site, values.of(layer), "self")] if layer is not None else operation.module_likes
    leader = (
        next((operand for operand in weighted if operand.placement.dtype), None) or _leader(inner) or _leader(operation)
    )
    if leader is None or (want := leader.placement.dtype) is None:
        return []
    # Of the dtypes that met, a floating one is the likelier: integers are often masks and ids, and in their place.
    seen = {operand.placement.dtype or want for operand in inner.tensors if not operand.value.mixes_freely} - {want}
    seen = seen.intersection(tensors.FLOATS) or seen or set(tensors.FLOATS) - {want}
    data = [operand for operand in operation.tensors if not _is_index(operand, operation)]
    wrong = [operand for operand in data if operand.placement.dtype in seen]
    if odd := _odd_layers(layer, seen, failure, can_cast_input=bool(wrong)):
        return odd
    unsure = [operand for operand in data if operand.placement.dtype is None]
    promoted = [
        operand for operand in data if operand.placement.dtype == "float64" != want
    ]  # and so was what the library made
    wrong = wrong or promoted or (unsure if len(unsure) == 1 else [])
    partners = (operand for operand in (*operation.module_likes, *operation.tensors) if operand.placement.dtype == want)
    partner = next(partners, None) or suspects.named(layer, failure.program) or leader
    return [Suspect(operand, "dtype", want, partner.name, failure.site) for operand in wrong]


def _odd_layers(layer: object, seen: set[str], failure: Failure, *, can_cast_input: bool) -> list[Suspect]:
    """The layers that missed their model's cast, where the input has the dtype of the other layers."""
    program = failure.program
    if layer is None or len(seen) != 1:
        return []
    want, have = next(iter(seen)), placement_of(values.of(layer), program).dtype
    layers = [
        module
        for module in modules.submodules(module_moves.lineage_of(layer, program)[-1])
        if len(modules.submodules(module)) == 1
    ]
    dtypes = [values.usual_placement(modules.parameters(module)).dtype for module in layers]
    # Training in float16 is fragile, so a float32 head on a float16 backbone gets its input cast instead.
    if want not in dtypes or (want == "float16" and can_cast_input):
        return []
    odd = [
        layer,
        *(module for module, dtype in zip(layers, dtypes, strict=True) if dtype == have and module is not layer),
    ]
    operands = filter(None, (suspects.named(module, program) for module in odd[:_MOST_LAYERS]))
    return [Suspect(operand, "dtype", want, "its input", failure.site) for operand in operands]


def _leader(operation: Operation) -> Operand | None:
    """The operand whose dtype the others should have."""
    if operation.name == "setitem" or (operation.name.endswith("_") and operation.name in torch_names.MATCH_DTYPES):
        return operation.operand("self")
    floating = [operand for operand in operation.tensors if operand.placement.dtype in tensors.FLOATS]
    if operation.name.startswith(("scatter", "index_")):
        return operation.operand("self", 0)
    if len({operand.placement.dtype for operand in operation.tensors}) < 2:
        return None
    return max(floating, key=_precedence, default=None)


def _precedence(operand: Operand) -> tuple[bool, ...]:
    scope, steps = operand.site.scope, trail.trace(operand.site, "dtype")
    held = filter(tensors.is_tensor, (value_of(step.site).live for step in steps))
    is_weight = any(tensors.read(tensor, "requires_grad") and tensors.read(tensor, "is_leaf") for tensor in held)
    own = placement_of(values.of(scope.instance), scope.program).dtype if modules.is_module(scope.instance) else None
    origin = steps[-1].site
    is_chosen = trail.decides(origin, "dtype") or nodes.keyword(origin.node, "dtype") is not None
    return is_weight, operand.placement.dtype == own, is_chosen, operand.placement.dtype == tensors.default_dtype()


def _is_index(operand: Operand, operation: Operation) -> bool:
    is_integral = operand.placement.dtype not in tensors.FLOATS
    takes_indices = operation.name in torch_names.TAKE_INDICES and operand.role in ("index", 1)
    return is_integral and (takes_indices or "mask" in str(operand.role))
