"""Counts what raises nothing: promotions to float64, and copies between the CPU and the GPU."""

from __future__ import annotations

import ctypes
import marshal
import zlib
from typing import Any

import torch

from devdoctor.evidence.live import tensors, torch_names
from devdoctor.evidence.program.trace_record import Kind, Record, Tally, TracedLine
from devdoctor.tracer.origins import PLAIN, Origins, name_of, operands

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")
_MOST_CONTENTS = 64  # one line may serve many layers, each with a constant of its own


class Waste:
    def __init__(self, record: Record, origins: Origins) -> None:
        self._tallies, self._origins = record.tallies, origins

    def note(self, result: torch.Tensor, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        name, call = name_of(func), (func, args, kwargs)
        if name in torch_names.MOVES or name in _FROM_DATA:
            position = int(name == "new_tensor")
            self._note_copy(result, args[position] if position < len(args) else kwargs.get("data"), name, call)
        elif result.dtype is torch.float64 and self._is_accidental(name, args, kwargs):
            self._count("promotion", self._origins.traced_line(name), result, call)

    def _is_accidental(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a narrower tensor was widened by one that nobody asked to have in float64."""
        given = [tensor for _, _, tensor in operands(args, kwargs)]
        if name in torch_names.CONVERSIONS or kwargs.get("dtype") or torch.get_default_dtype() is torch.float64:
            return False
        if not any(tensor.dtype in _NARROW and tensor.dim() for tensor in given):
            return False
        here = self._origins.traced_line(name)
        for source in filter(None, (self._origins.of(tensor)[1] for tensor in given if tensor.dtype is torch.float64)):
            is_same_call = here is not None and source.code is here.code and source.offset == here.offset
            if is_same_call if source.inside else source.is_chosen:  # a library's own business, or the user's wish
                return False
        return True

    def _note_copy(self, result: torch.Tensor, source: Any, name: str, call: tuple[Any, Any, Any]) -> None:
        came_from = str(source.device) if tensors.is_tensor(source) else "cpu"
        is_upload = came_from == "cpu" and tensors.is_accelerator(str(result.device))
        if not is_upload and not (result.is_cpu and tensors.is_accelerator(came_from)):
            return
        line = self._origins.traced_line(name)
        if line is None or line.inside:  # what a library copies is not the user's to change
            return
        origin = self._origins.of(source)[0] if type(source) in PLAIN else None
        if not is_upload:
            self._count("download", line, result, call)
        elif origin and origin.is_download:
            self._count("round-trip", line, result, call)
        else:
            self._count("upload", line, result, call)
            _note_contents(self._tallies["upload", line], source, result)

    def _count(self, kind: Kind, line: TracedLine | None, result: torch.Tensor, call: tuple[Any, Any, Any]) -> None:
        if line is None:
            return
        if (kind, line) not in self._tallies:
            self._tallies[kind, line] = Tally(self._origins.describe(*call), size=tensors.size_in_bytes(result))
        self._tallies[kind, line].count += 1


def _note_contents(tally: Tally, source: Any, result: torch.Tensor) -> None:
    """By content: a new batch often has the id and the address of the last, and NumPy writes unseen."""
    if tally.contents is None:
        return
    checksum = None if result.requires_grad or len(tally.contents) >= _MOST_CONTENTS else _checksum(source)
    if checksum is None:
        tally.contents = None
    else:
        tally.contents.add(checksum)


def _checksum(source: Any) -> int | None:
    if not tensors.is_tensor(source):
        try:
            return zlib.crc32(marshal.dumps(source, 2))  # numbers, lists of them, and arrays
        except ValueError:
            return None
    if not tensors.is_readable(source) or source.requires_grad or not source.numel():
        return None
    dense = source.contiguous()
    return zlib.crc32((ctypes.c_char * tensors.size_in_bytes(dense)).from_address(dense.data_ptr()))
