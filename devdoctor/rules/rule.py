"""What a rule is, and what it answers with."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.program.scopes import Program
from devdoctor.findings import Safety, Severity, Span
from devdoctor.repair.propose.patch import Patch

LAST_RESORT = 100  # the rank of a rule that knows no cause


@dataclass(frozen=True)
class FixDraft:
    label: str
    patch: Patch = field(default_factory=Patch)  # an empty one makes the fix manual
    caveat: str = ""  # a judgement that the fix makes; having one makes it `review`

    @property
    def safety(self) -> Safety:
        return "manual" if not self.patch else "review" if self.caveat else "safe"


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
    """A rule has any of four checks.

    `diagnose` looks at a failure that shows one of its `symptoms`. `explain` is asked about an operand that is on the
    wrong side of a mismatch. For both, the lowest `rank` that answers wins. `audit` looks at live objects alone,
    and `review` at what the tracer recorded.
    """

    module: str
    rank: int = 50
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
    def is_last_resort(self) -> bool:
        return self.rank >= LAST_RESORT

    @property
    def page(self) -> str:
        return (sys.modules[self.module].__doc__ or "").strip()


@functools.cache
def all_rules() -> list[Rule]:
    package = importlib.import_module("devdoctor.rules")
    found = (importlib.import_module(each.name) for each in pkgutil.walk_packages(package.__path__, "devdoctor.rules."))
    return sorted((module.RULE for module in found if hasattr(module, "RULE")), key=lambda rule: (rule.rank, rule.code))
