"""Finds the one rule that explains a failure, and widens its fix to the same mistake nearby."""

from __future__ import annotations

import dataclasses

from devdoctor.evidence.failure import from_trace, lookahead, wrong_device, wrong_dtype
from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.program.trace_record import Call
from devdoctor.findings import Finding
from devdoctor.rules import trace_origins
from devdoctor.rules.rule import Remedy, Verdict, all_rules
from devdoctor.rules.runner import Answer, Run, finding_of

MISMATCH_RANK = 50  # mismatches are explained after the `diagnose` checks of a lower rank, and before the rest


class Diagnosis:
    def __init__(self, run: Run, call: Call | None) -> None:
        self._run = run
        self._call = call  # the one that failed, as the tracer saw it
        self.is_lost = False  # the culprit's origin was not found

    def finding_for(self, failure: Failure) -> Finding | None:
        if self._call:
            from_trace.confirm(failure, self._call)
        rules = [rule for rule in all_rules() if rule.diagnose and failure.symptoms.intersection(rule.symptoms)]
        answer = (
            self._run.first([rule for rule in rules if rule.rank < MISMATCH_RANK], "diagnose", failure)
            or self._mismatch(failure)
            or self._run.first([rule for rule in rules if rule.rank >= MISMATCH_RANK], "diagnose", failure)
        )
        self.is_lost |= answer is not None and answer[0].is_last_resort
        return finding_of(answer[0], self._with_related(answer[1])) if answer else None

    def _mismatch(self, failure: Failure) -> Answer | None:
        found: list[Suspect] = []
        for symptom, finder in (("device", wrong_device.device_suspects), ("dtype", wrong_dtype.dtype_suspects)):
            if symptom in failure.symptoms and not found:
                found = self._run.attempt("reading the operands", finder, failure) or []
        answer = self._run.first(all_rules(), "explain", found[0]) if found else None
        if answer is None:
            return self._hidden(failure)
        self.is_lost = bool(self._run.attempt("following the culprit", from_trace.is_lost, found[0]))
        answer = self._with_origin(answer, found[0])
        related = [*found[1:], *answer[1].related]
        verdict = self._with_related(dataclasses.replace(answer[1], related=related))
        ahead = None
        if found[0].aspect == "device" and found[0].want != "cpu" and not verdict.leaves_suspect:
            ahead = self._run.attempt("looking ahead", lookahead.strays_ahead, found, found[0].want, failure.program)
        return answer[0], dataclasses.replace(verdict, related=ahead or ())

    def _with_origin(self, answer: Answer, suspect: Suspect) -> Answer:
        made = self._run.attempt("reading the trace", from_trace.made, suspect, self._call) if self._call else None
        if made is None:
            return answer
        origin = trace_origins.at_origin(suspect, made)
        there = self._run.first(all_rules(), "explain", origin) if origin else None
        rule = min(answer[0], (there or answer)[0], key=lambda each: each.rank)
        return rule, trace_origins.with_origin(answer[1], suspect, made, there[1] if there else None)

    def _hidden(self, failure: Failure) -> Answer | None:
        is_mismatch = self._call and not failure.symptoms.isdisjoint(("device", "dtype"))
        hidden = (
            self._run.attempt("reading the trace", from_trace.hidden_suspect, failure, self._call)
            if is_mismatch
            else None
        )
        answer = self._run.first(all_rules(), "explain", hidden[0]) if hidden else None
        return (answer[0], trace_origins.with_origin(answer[1], *hidden, answer[1])) if hidden and answer else None

    def _with_related(self, verdict: Verdict) -> Verdict:
        """Fold the fixes for the same mistake nearby into the first fix."""
        remedies = list(filter(None, verdict.remedies))
        if not remedies or not remedies[0].patch:
            return verdict
        first, *rest = remedies
        notes, named = list(verdict.notes), {verdict.culprit}
        for suspect in verdict.related:
            answer = self._run.first(all_rules(), "explain", suspect)
            other = next(filter(None, answer[1].remedies), None) if answer else None
            if not answer or not other or not other.patch or first.patch.conflicts_with(other.patch):
                continue
            if not suspect.met_at.is_editable or any(not each.source.cell for each in other.patch.changes):
                continue
            patch = first.patch + other.patch
            if patch != first.patch and answer[1].culprit not in named:
                named.add(answer[1].culprit)
                where = f"{suspect.met_at.scope.source.label} line {suspect.met_at.line}"
                notes.append(f"`{answer[1].culprit}` would fail the same way at {where}; the fix covers it.")
            first = Remedy(first.label, patch, first.caveat or other.caveat)
        return dataclasses.replace(verdict, remedies=[first, *rest], notes=notes)
