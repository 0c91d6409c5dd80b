"""Adds to a verdict what the tracer saw of its culprit's origin."""

from __future__ import annotations

import dataclasses

from devdoctor.evidence.failure.from_trace import Made
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.infer.operations import Operand
from devdoctor.evidence.live import tensors
from devdoctor.evidence.live.values import Value
from devdoctor.repair.propose import kernel_steps
from devdoctor.repair.propose.patch import Patch
from devdoctor.rules import wording
from devdoctor.rules.rule import Remedy, Verdict


def at_origin(suspect: Suspect, made: Made) -> Suspect | None:
    """The same suspect where it was made, if that is an expression of the user's which its trail did not reach."""
    feeds_loader = suspect.aspect == "device" and made.feeds_loader  # workers and pinning need the CPU
    if made.inside or feeds_loader or any(hop.site.node is made.site.node for hop in suspect.trail):
        return None
    return suspect.about(Operand(made.site, Value("tensor", made.seen.placement), 0))


def with_origin(verdict: Verdict, suspect: Suspect, made: Made, there: Verdict | None) -> Verdict:
    """`there` is the verdict at the origin. Its fix comes after those that the source could vouch for."""
    note = f"made {wording.state(suspect.aspect, suspect.have)} " + (f"inside {made.inside}" if made.inside else "here")
    remedies = [*(() if there is verdict else verdict.remedies), *[_remedy(there, suspect, made)] * bool(there)]
    first = wording.mark(suspect.met_at) if there is verdict else verdict.spans[0]
    return dataclasses.replace(
        verdict,
        spans=[first, wording.mark(made.site, note)],
        remedies=sorted((each for each in remedies if each), key=lambda each: each.safety == "manual"),
    )


def _remedy(there: Verdict | None, suspect: Suspect, made: Made) -> Remedy | None:
    remedy = next(filter(None, there.remedies), None) if there else None
    if remedy is None or not remedy.patch:
        return None
    want = wording.state(suspect.aspect, suspect.want)
    caveat = remedy.caveat or f"Whatever else uses what this line makes will get it {want} too."
    label = remedy.label.replace("where it is used", "where it is made")
    return Remedy(label, remedy.patch + _kept(suspect, made), caveat)


def _kept(suspect: Suspect, made: Made) -> Patch:
    """A tensor that a cache has kept will not be made again."""
    found = suspect.program.inventory.with_id(made.seen.identity)
    if not found or not tensors.is_tensor(found.obj) or tensors.placement(found.obj) != made.seen.placement:
        return Patch()
    return kernel_steps.convert(suspect.program, found.path, suspect.goal, only=suspect.have)
