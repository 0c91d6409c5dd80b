"""Finds the one rule that explains a failure, and widens its fix to the same mistake nearby."""

from __future__ import annotations

import dataclasses

from devdoctor.evidence.failure import from_trace, lookahead, wrong_device, wrong_dtype
from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.program.trace_record import Call
from devdoctor.findings import Finding
from devdoctor.rules import trace_origins
from devdoctor.rules.rule import FindingDraft, FixDraft
from devdoctor.rules.runner import RuleMatch, Run, finding_of
from devdoctor.rules.tiers import Tier, all_rules, rules_in


class Diagnosis:
    def __init__(self, run: Run, call: Call | None) -> None:
        self._run = run
        self._call = call  # the one that failed, as the tracer saw it
        self.is_lost = False  # the culprit's origin was not found

    def finding_for(self, failure: Failure) -> Finding | None:
        if self._call:
            from_trace.confirm(failure, self._call)
        match = (
            self._by_error(failure, Tier.MACHINE, Tier.STATE, Tier.OPERATION)
            or self._mismatch(failure)
            or self._by_error(failure, Tier.MODEL, Tier.TENSOR, Tier.FALLBACK)
        )
        if match is None:
            return None
        rule, draft = match
        if rule.on_error and rule in rules_in(Tier.FALLBACK):
            self.is_lost = True  # not even the wrong operand is known
        return finding_of(rule, self._with_related(draft))

    def _by_error(self, failure: Failure, *tiers: Tier) -> RuleMatch | None:
        rules = [rule for rule in rules_in(*tiers) if failure.symptoms.intersection(rule.symptoms)]
        return self._run.first(rules, "on_error", failure)

    def _mismatch(self, failure: Failure) -> RuleMatch | None:
        found: list[Suspect] = []
        for symptom, finder in (("device", wrong_device.device_suspects), ("dtype", wrong_dtype.dtype_suspects)):
            if symptom in failure.symptoms and not found:
                found = self._run.attempt("reading the operands", finder, failure) or []
        match = self._run.first(all_rules(), "on_operand", found[0]) if found else None
        if match is None:
            return self._hidden(failure)
        self.is_lost = bool(self._run.attempt("following the culprit", from_trace.is_lost, found[0]))
        match = self._with_origin(match, found[0])
        related = [*found[1:], *match[1].related]
        draft = self._with_related(dataclasses.replace(match[1], related=related))
        ahead = None
        if found[0].aspect == "device" and found[0].want != "cpu" and not draft.leaves_suspect:
            ahead = self._run.attempt("looking ahead", lookahead.strays_ahead, found, found[0].want, failure.program)
        return match[0], dataclasses.replace(draft, related=ahead or ())

    def _with_origin(self, match: RuleMatch, suspect: Suspect) -> RuleMatch:
        made = self._run.attempt("reading the trace", from_trace.made, suspect, self._call) if self._call else None
        if made is None:
            return match
        origin = trace_origins.at_origin(suspect, made)
        there = self._run.first(all_rules(), "on_operand", origin) if origin else None
        rule = min(match[0], (there or match)[0], key=all_rules().index)
        return rule, trace_origins.with_origin(match[1], suspect, made, there[1] if there else None)

    def _hidden(self, failure: Failure) -> RuleMatch | None:
        is_mismatch = self._call and not failure.symptoms.isdisjoint(("device", "dtype"))
        hidden = (
            self._run.attempt("reading the trace", from_trace.hidden_suspect, failure, self._call)
            if is_mismatch
            else None
        )
        match = self._run.first(all_rules(), "on_operand", hidden[0]) if hidden else None
        return (match[0], trace_origins.with_origin(match[1], *hidden, match[1])) if hidden and match else None

    def _with_related(self, draft: FindingDraft) -> FindingDraft:
        """Fold the fixes for the same mistake nearby into the first fix."""
        fixes = list(filter(None, draft.fixes))
        if not fixes or not fixes[0].patch:
            return draft
        first, *rest = fixes
        notes, named = list(draft.notes), {draft.culprit}
        for suspect in draft.related:
            match = self._run.first(all_rules(), "on_operand", suspect)
            other = next(filter(None, match[1].fixes), None) if match else None
            if not match or not other or not other.patch or first.patch.conflicts_with(other.patch):
                continue
            if not suspect.met_at.is_editable or any(not change.source.cell for change in other.patch.changes):
                continue
            patch = first.patch + other.patch
            if patch != first.patch and match[1].culprit not in named:
                named.add(match[1].culprit)
                where = f"{suspect.met_at.scope.source.label} line {suspect.met_at.line}"
                notes.append(f"`{match[1].culprit}` would fail the same way at {where}; the fix covers it.")
            first = FixDraft(first.label, patch, first.caveat or other.caveat)
        return dataclasses.replace(draft, fixes=[first, *rest], notes=notes)
