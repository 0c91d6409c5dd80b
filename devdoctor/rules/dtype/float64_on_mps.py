"""A float64 tensor is sent to Apple's GPU, which has no float64.

The cast has to come before the move, or with it.

    x = torch.from_numpy(array).float().to("mps")
"""

from __future__ import annotations

from devdoctor.evidence import torch_api
from devdoctor.evidence.failure import Failure
from devdoctor.evidence.operations import short_text
from devdoctor.repair import edits, spelling
from devdoctor.repair.conversion import at_expression
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def diagnose(failure: Failure) -> Verdict | None:
    site, operation = failure.site, failure.operation
    if operation.name in torch_api.FACTORIES:
        remedy = Remedy("Make it in float32", edits.set_keyword(site, "dtype", spelling.torch_name(site, "float32")))
        return Verdict(
            f"`{short_text(site)}` is float64, which MPS does not have",
            short_text(site),
            [phrases.mark(site)],
            [remedy],
        )
    operand = operation.operand("self")
    if operand is None or operand.placement.dtype not in ("float64", None):
        return None
    suspect = phrases.needs(failure, operand, "float32")
    remedy = phrases.remedy(suspect, at_expression(suspect, suspect.trail[0], "before it is moved"))
    return phrases.about(
        suspect, [remedy], title=f"`{suspect.name}` is float64, which MPS does not have", cause=phrases.origin(suspect)
    )


RULE = Rule(__name__, symptoms=("mps",), diagnose=diagnose, messages=r"MPS framework doesn't support float64")
