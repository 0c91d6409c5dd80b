"""A GradScaler is used with weights that are in half precision themselves.

Mixed precision keeps the weights in float32 and lets autocast compute in half. Small updates vanish in half-precision
weights, so the scaler refuses them.

    model = Net().to(device)  # and no .half()
"""

from __future__ import annotations

import ast

from devdoctor.evidence import moves, objects, optimizers, suspects, syntax, tensors, trail
from devdoctor.evidence.failure import Failure
from devdoctor.repair import edits, steps
from devdoctor.repair.patch import Patch
from devdoctor.report import Placement
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def diagnose(failure: Failure) -> Verdict | None:
    frame, program = failure.frame_in("torch.amp.grad_scaler"), failure.program
    optimizer = frame and frame.variables.get("optimizer")
    halved = [each for each in optimizers.parameters(optimizer) if tensors.placement(each).dtype in tensors.HALVES]
    owner = moves.owner_of(halved[0], program) if halved else None
    model = suspects.named(moves.lineage_of(owner, program)[-1], program) if owner is not None else None
    if model is None:
        return None
    casts, patch = moves.moves_of(owner, "dtype", program), Patch()
    for cast in casts:
        is_alone = isinstance(syntax.parent(cast.node), ast.Expr)
        if trail.decides(cast, "device"):
            patch += edits.chain(cast, ".float()")
        else:
            patch += edits.replace_method(cast, ".float()" if is_alone else "")
    dtype = tensors.placement(halved[0]).dtype or ""
    if patch:
        patch += steps.convert(
            program, program.inventory.path(model.value.live), Placement(dtype="float32"), only=dtype
        )
        patch += steps.reseat(program, optimizer) if objects.is_optimizer(optimizer) else Patch()
    remedy = Remedy(
        f"Keep `{model.name}` in float32, and leave the half precision to autocast",
        patch,
        "Its weights take twice the memory.",
    )
    spans = [
        phrases.mark(failure.site, f"{dtype} gradients"),
        *(phrases.mark(each, f"{dtype} from here on") for each in casts[-1:]),
    ]
    return Verdict(f"`{model.name}` is {dtype}, but a GradScaler needs float32 weights", model.name, spans, [remedy])


RULE = Rule(__name__, rank=5, symptoms=("scaler",), diagnose=diagnose, messages=r"unscale FP16|check_and_unscale")
