"""Finds the user's name for a tensor that the tracer is about to refuse, from the frames that are running."""

from __future__ import annotations

import ast
import dataclasses
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from devdoctor.evidence.failure import from_trace
from devdoctor.evidence.failure.failure import Failure
from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.flow import aliasing
from devdoctor.evidence.infer.expressions import open_program
from devdoctor.evidence.infer.operations import Operand, short_text
from devdoctor.evidence.live import tensors
from devdoctor.evidence.program.trace_record import BadIndex, Call
from devdoctor.evidence.source import nodes
from devdoctor.evidence.source.cells import Cell


def named(
    bad: BadIndex, tensor: torch.Tensor, call: Call, namespace: Mapping[str, Any], cells: Iterable[Cell]
) -> BadIndex:
    """Where the user has no name for it, it gets the library's."""
    with open_program(namespace, cells) as program:
        failure = Failure.read([Exception().with_traceback(_stack())], program)
        if failure is None:
            return bad
        operand = _operand(bad, tensor, call, failure)
        if operand is None or nodes.is_imagined(operand.site.node):
            return dataclasses.replace(bad, name=_in_library(tensor, failure) or bad.name)
        span = operand.site.span(str(operand.placement))
        return dataclasses.replace(bad, name=_name(operand, failure), span=span)


def _operand(bad: BadIndex, tensor: torch.Tensor, call: Call, failure: Failure) -> Operand | None:
    """The very tensor, or else one that has the value too: a library often reshapes what it is given."""
    written = (
        from_trace.as_operand(*pair)
        for pair in from_trace.written(call, failure.site)
        if pair[1].identity == id(tensor)
    )
    live = [operand for operand in failure.operation.tensors if tensors.is_readable(operand.value.live)]
    same = (operand for operand in live if operand.value.live is tensor)
    alike = (
        operand
        for operand in live
        if operand.placement.dtype == bad.placement.dtype and (operand.value.live == bad.value).any()
    )
    return next(written, None) or next(same, None) or next(alike, None)


def _name(operand: Operand, failure: Failure) -> str:
    """`labels` for `labels.view(-1)`, but not for `labels - 1`, whose values are others."""
    suspect = Suspect(operand, "dtype", "", "", failure.site)
    for step in suspect.trail:
        if nodes.is_reference(step.site.node):
            return suspect.name
        if not aliasing.only_passes_on(step.site) and not isinstance(step.site.node, ast.Subscript):
            break
    return short_text(operand.site)


def _in_library(tensor: torch.Tensor, failure: Failure) -> str | None:
    names = (name for frame in failure.library for name, obj in frame.variables.items() if obj is tensor)
    return next(names, None)


def _stack() -> types.TracebackType | None:
    entry, frame = None, sys._getframe(1).f_back
    while frame:
        if not str(frame.f_globals.get("__name__")).startswith("devdoctor."):
            entry = types.TracebackType(entry, frame, frame.f_lasti, frame.f_lineno or 0)
        frame = frame.f_back
    return entry
