"""What a rule is, and what it answers with."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.program.scopes import Program
from devdoctor.findings import Safety, Severity, Span
from devdoctor.repair.propose.patch import Patch


@dataclass(frozen=True)
class FixDraft:
    label: str
    patch: Patch = field(default_factory=Patch)  # an empty one makes the fix manual
    caveat: str = ""  # a judgement that the fix makes; having one makes it `review`

    @property
    def safety(self) -> Safety:
        if not self.patch:
            return "manual"
        if self.caveat:
            return "review"
        return "safe"


@dataclass(frozen=True)
class FindingDraft:
    title: str
    culprit: str
    spans: Sequence[Span | None] = ()
    fixes: Sequence[FixDraft | None] = ()
    notes: Sequence[str] = ()
    severity: Severity = "error"
    related: Sequence[Suspect] = ()  # the same mistake nearby; their fixes join the first fix
    leaves_suspect: bool = False  # the fix moves the other side, so there is nothing to look ahead for


@dataclass(frozen=True)
class Rule:
    """A rule has any of four checks. `tiers.py` says in which order the rules are asked.

    `on_error` looks at a failure that shows one of its `symptoms`. `on_operand` is asked about an operand that is on
    the wrong side of a mismatch. `on_audit` looks at live objects alone, and `on_trace` at what the tracer recorded.
    """

    module: str
    symptoms: tuple[str, ...] = ()
    on_error: Callable[[Failure], FindingDraft | None] | None = None
    on_operand: Callable[[Suspect], FindingDraft | None] | None = None
    on_audit: Callable[[Program], Iterable[FindingDraft]] | None = None
    on_trace: Callable[[Program], Iterable[FindingDraft]] | None = None
    messages: str = ""  # a pattern of the errors whose page this is, for `%devexplain`

    @property
    def code(self) -> str:
        return self.module.rpartition(".")[2].replace("_", "-")

    @property
    def page(self) -> str:
        return (sys.modules[self.module].__doc__ or "").strip()
