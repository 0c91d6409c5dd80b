"""Watches each call to torch. It never converts an operand, because a write in place would be lost."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from devdoctor.evidence.failure import messages
from devdoctor.evidence.program.trace_record import Record
from devdoctor.evidence.source.cells import Cell
from devdoctor.findings import STRICT
from devdoctor.tracer import index_checks, naming, transformer_fastpath
from devdoctor.tracer.origins import PLAIN, Origins
from devdoctor.tracer.waste import Waste

_Tensor = torch.Tensor
_NEW_TENSOR = torch.Tensor.new_tensor  # its result is placed like its first operand, and yet is an upload
_CHECKS = index_checks.CHECKS


class Tracer(TorchFunctionMode):
    current: Tracer | None = None

    def __init__(self, namespace: Mapping[str, Any], cells: Iterable[Cell]) -> None:
        super().__init__()
        self._namespace, self._cells = namespace, cells
        self._record = Record()
        self._origins = Origins(namespace)
        self._waste = Waste(self._record, self._origins)
        self._patches = contextlib.ExitStack()
        self._is_inert = False

    def start(self) -> None:
        Tracer.current = self
        self._patches.enter_context(transformer_fastpath.kept_open(self._aside))
        torch._C._push_on_torch_function_stack(self)

    def stop(self) -> Record:
        self._is_inert, Tracer.current = True, None
        self._patches.close()
        _restack([mode for mode in _unstack() if mode is not self])
        return self._record

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        modes = _unstack()
        try:
            _restack([mode for mode in modes if mode is not self])
            yield
        finally:
            _unstack()
            _restack(modes)

    # This runs for every operation and every read of a tensor's attribute, so the common path makes few calls.
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if is_compiling() or self._is_inert:
            return func(*args, **(kwargs or {}))
        try:
            if func in _CHECKS and (refusal := self._guarded(self._check, func, args, kwargs or {})):
                raise refusal
            result = func(*args, **kwargs) if kwargs else func(*args)
        except Exception as error:
            refusal = None  # it would hold this frame, and so the operands, in a cycle
            self._guarded(self._note_failure, func, args, kwargs or {}, error)
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise
        kind = type(result)
        if kind is _Tensor:
            first = args[0] if args else None
            if result is not first and (
                type(first) not in PLAIN or func is _NEW_TENSOR or not self._origins.inherit(result, first)
            ):
                self._guarded(self._note_results, func, args, kwargs or {}, (result,))
        elif issubclass(kind, tuple) and result and type(result[0]) is _Tensor:
            self._guarded(self._note_results, func, args, kwargs or {}, result)
        return result

    def _guarded(self, work: Callable[..., Any], *arguments: object) -> Any:
        """A fault of the tracer's own ends the tracing, and the cell runs on."""
        if torch._C._get_tracing_state():  # what is computed here would end up in the user's graph
            return None
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
                return work(*arguments)
        except Exception as fault:
            if os.environ.get(STRICT):
                raise
            self._is_inert = True
            self._record.faults.append(f"the tracer: {type(fault).__name__}")
            return None

    def _check(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exception | None:
        found = index_checks.first_bad(func, args, kwargs)
        if found is None:
            return None
        tensor, bad = found
        self._record.bad_index = bad = naming.named(
            bad, tensor, self._origins.describe(func, args, kwargs), self._namespace, self._cells
        )
        return (ValueError if isinstance(bad.value, float) else IndexError)(f"{bad}. {messages.STOPPED}")

    def _note_failure(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception) -> None:
        self._record.failed, self._record.error = self._origins.describe(func, args, kwargs), id(error)

    def _note_results(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], results: Iterable[Any]) -> None:
        for result in results:
            if type(result) is _Tensor:
                self._origins.derive(result, func, args, kwargs)
                self._waste.note(result, func, args, kwargs)


def _unstack() -> list[Any]:
    """The modes, outermost first. The cell may have left some above the tracer, and a default device below it."""
    return [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())][::-1]


def _restack(modes: list[Any]) -> None:
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


def _rest_in_child() -> None:
    """A DataLoader's forked workers inherit the mode, and nothing that they note would come back."""
    if Tracer.current:
        Tracer.current._is_inert = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_rest_in_child)
