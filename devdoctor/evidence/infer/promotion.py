"""The placement of a result, from those of its operands."""

from __future__ import annotations

import functools

import torch

from devdoctor.evidence.live import tensors, values
from devdoctor.evidence.live.values import UNKNOWN, Value
from devdoctor.findings import Placement


def combine(operands: list[Value], *, divides: bool = False) -> Value:
    """Where devices disagree the accelerator wins, as it will once the mistake is fixed."""
    placed = [each for each in operands if each.is_tensor]
    unsure = any(each.kind == "unknown" for each in operands)
    if not placed:
        if operands and all(each.kind == "number" for each in operands):
            dtypes = {each.dtype for each in operands}
            dtype = "float" if divides or "float" in dtypes else None if None in dtypes else "int64"
            return Value("number", Placement(dtype=dtype))
        arrays = [each for each in operands if each.kind == "array"]
        is_double = any(each.dtype == "float64" for each in arrays)
        return Value("array", Placement("cpu", "float64" if is_double else None)) if arrays and not unsure else UNKNOWN
    device = next((each.device for each in placed if tensors.is_accelerator(each.device)), None)
    if device is None and all(each.device for each in placed) and not (unsure and placed[0].mixes_freely):
        device = placed[0].device
    scalar = all(each.placement.shape == () for each in placed) and not unsure
    return values.tensor(device, _dtype(operands, placed, divides), () if scalar else None)


def retyped(value: Value, dtype: str | None) -> Value:
    return (
        Value(value.kind, Placement(value.device, dtype, value.placement.shape)) if value.kind != "unknown" else value
    )


def _dtype(operands: list[Value], placed: list[Value], divides: bool) -> str | None:
    shaped = [each for each in placed if each.placement.shape != ()] or placed
    dtypes = [getattr(torch, each.dtype or "", None) for each in shaped]
    if None in dtypes:
        return None
    dtype = tensors.dtype_name(functools.reduce(torch.promote_types, dtypes))  # type: ignore[arg-type]
    if dtype in (*tensors.INTEGERS, "bool"):
        if divides or any(each.dtype in ("float", *tensors.FLOATS) for each in operands):
            return tensors.default_dtype()
        return None if any(each.dtype is None for each in operands) else dtype
    return dtype
