"""The placement of a result, from those of its operands."""

from __future__ import annotations

import functools

import torch

from devdoctor.evidence.live import tensors, values
from devdoctor.evidence.live.values import UNKNOWN, Value
from devdoctor.findings import Placement


def combine(operands: list[Value], *, divides: bool = False) -> Value:
    """The result of arithmetic on them. With `divides`, integers give floats, as in `a / b`."""
    placed = [operand for operand in operands if operand.is_tensor]
    has_unknown = any(operand.kind == "unknown" for operand in operands)
    if placed:
        is_scalar = not has_unknown and all(tensor.placement.shape == () for tensor in placed)
        return values.tensor(_device(placed, has_unknown), _dtype(operands, placed, divides), () if is_scalar else None)
    if not operands or has_unknown:
        return UNKNOWN
    if all(operand.kind == "number" for operand in operands):
        return values.number(_number_dtype(operands, divides))
    array_dtypes = [operand.dtype for operand in operands if operand.kind == "array"]
    if not array_dtypes:
        return UNKNOWN
    # float64 wins over the other real dtypes. The rest of NumPy's promotion is not followed.
    return values.array("float64" if "float64" in array_dtypes else None)


def retyped(value: Value, dtype: str | None) -> Value:
    if value.kind == "unknown":
        return value
    return Value(value.kind, Placement(value.device, dtype, value.placement.shape))


def _device(placed: list[Value], has_unknown: bool) -> str | None:
    for tensor in placed:
        if tensors.is_accelerator(tensor.device):
            return tensor.device  # where devices disagree it wins, as it will once the mistake is fixed
    if any(tensor.device is None for tensor in placed):
        return None
    if has_unknown and placed[0].mixes_freely:
        return None  # `torch.tensor(2.0) * unknown` is wherever `unknown` is
    return placed[0].device


def _dtype(operands: list[Value], placed: list[Value], divides: bool) -> str | None:
    # A scalar does not widen a tensor: `halves * torch.tensor(2.0)` is float16.
    deciding = [tensor for tensor in placed if tensor.placement.shape != ()] or placed
    if not all(hasattr(torch, tensor.dtype or "") for tensor in deciding):
        return None
    dtypes = [getattr(torch, tensor.dtype or "") for tensor in deciding]
    promoted = tensors.dtype_name(functools.reduce(torch.promote_types, dtypes))
    if promoted not in (*tensors.INTEGERS, "bool"):
        return promoted
    if divides or any(operand.dtype in ("float", *tensors.FLOATS) for operand in operands):
        return tensors.default_dtype()  # `counts / 2`, `counts * 0.5`
    if any(operand.dtype is None for operand in operands):
        return None  # `counts * unknown` may be either
    return promoted


def _number_dtype(numbers: list[Value], divides: bool) -> str | None:
    dtypes = {number.dtype for number in numbers}
    if divides or "float" in dtypes:
        return "float"
    if None in dtypes:
        return None
    return "int64"
