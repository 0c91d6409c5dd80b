"""Finds a label or an index that would trip a device-side assert. On the CPU, torch's own error does no harm."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from devdoctor.evidence.live import packages, tensors
from devdoctor.evidence.program.trace_record import BadIndex

Argument = Callable[[int, str], Any]  # gives the argument at a position, or else under a keyword
_BASIC = (int, slice, bool, type(None), type(Ellipsis))  # torch checks these by itself
_INDEX_DTYPES = (torch.int64, torch.int32)


@dataclass(frozen=True)
class _Limit:
    values: Any
    name: str  # torch's name for the argument
    low: int
    high: int
    reason: str
    ignored: Any = None


def first_bad(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[torch.Tensor, BadIndex] | None:
    def argument(position: int, name: str) -> Any:
        return (
            args[position] if position < len(args) else kwargs.get(name, kwargs.get("axis") if name == "dim" else None)
        )

    for limit in CHECKS[func](argument):
        values = _plain(limit.values).detach()
        values = values if values.is_floating_point() else values.long()
        is_bad = ~((values >= limit.low) & (values <= limit.high))  # NaN too
        if hasattr(limit.ignored, "__index__"):
            is_bad &= values != limit.ignored.__index__()
        if is_bad.any():
            is_shifted = (values.min().item(), values.max().item()) == (1, limit.high + 1)
            worst, allowed = values[is_bad].max().item(), (limit.low, limit.high)
            return limit.values, BadIndex(
                limit.name, tensors.placement(values), worst, allowed, limit.reason, is_shifted
            )
    return None


def _plain(obj: Any) -> Any:
    """Out of the wrappers of `torch.func`."""
    while tensors.is_tensor(obj) and torch._C._functorch.is_functorch_wrapped_tensor(obj):
        obj = torch._C._functorch.get_unwrapped(obj)
    return obj


def _is_on_gpu(obj: Any) -> bool:
    if not tensors.is_tensor(obj) or obj.is_cpu or not tensors.is_readable(_plain(obj)):
        return False
    # Reading a value would end the capture of a CUDA graph.
    return not (obj.is_cuda and torch.cuda.is_current_stream_capturing())


def _indexes(index: Any, table: Any, dtypes: tuple[torch.dtype, ...] = _INDEX_DTYPES) -> bool:
    """Otherwise torch refuses the call by itself, and its error is the one to show."""
    return _is_on_gpu(table) and _is_on_gpu(index) and index.dtype in dtypes and index.device == table.device


def _along(table: Any, dim: Any, index: Any, *, wraps: bool) -> Iterator[_Limit]:
    if type(dim) is int and -table.dim() <= dim < table.dim():
        size = table.shape[dim]
        yield _Limit(index, "index", -size * wraps, size - 1, f"dimension {dim} of size {size} allows")


def _classes(argument: Argument) -> Iterator[_Limit]:
    scores, target, ignored = argument(0, "input"), argument(1, "target"), argument(4, "ignore_index")
    if _indexes(target, scores, (torch.int64, torch.uint8)) and scores.dim() == target.dim() + 1:
        count = scores.shape[min(1, scores.dim() - 1)]
        yield _Limit(target, "target", 0, count - 1, f"{count} classes allow", ignored)


def _fused_classes(argument: Argument) -> Iterator[_Limit]:
    weights, target, ignored = argument(1, "linear_weight"), argument(2, "target"), argument(99, "ignore_index")
    if _indexes(target, weights):
        count = weights.shape[0]
        yield _Limit(target, "target", 0, count - 1, f"{count} classes allow", -100 if ignored is None else ignored)


def _margins(argument: Argument) -> Iterator[_Limit]:
    return _classes(lambda position, name: argument(position, name) if position < 2 else None)


def _one_hot(argument: Argument) -> Iterator[_Limit]:
    labels, count = argument(0, "input"), argument(1, "num_classes")
    if _indexes(labels, labels):
        count = count if type(count) is int and count > 0 else int(labels.max()) + 1 if labels.numel() else 0
        yield _Limit(labels, "input", 0, count - 1, f"{count} classes allow")


def _rows(ids: Any, table: Any) -> Iterator[_Limit]:
    if _indexes(ids, table) and table.dim() == 2:
        yield _Limit(ids, "input", 0, table.shape[0] - 1, f"{table.shape[0]} embedding rows allow")


def _probabilities(argument: Argument) -> Iterator[_Limit]:
    for position, name in enumerate(("input", "target")):
        values = argument(position, name)
        if _is_on_gpu(values) and values.is_floating_point() and not torch.is_autocast_enabled("cuda"):
            yield _Limit(values, name, 0, 1, "binary cross entropy allows")


def _by_dimension(argument: Argument, *, wraps: bool = False) -> Iterator[_Limit]:
    table, index = argument(0, "input"), argument(2, "index")
    return _along(table, argument(1, "dim"), index, wraps=wraps) if _indexes(index, table) else iter(())


def _flat(table: Any, index: Any) -> Iterator[_Limit]:
    if _indexes(index, table):
        yield _Limit(index, "index", -table.numel(), table.numel() - 1, f"{table.numel()} elements allow")


def _taken_along(argument: Argument) -> Iterator[_Limit]:
    table, index, dim = argument(0, "input"), argument(1, "indices"), argument(2, "dim")
    return _along(table, dim, index, wraps=True) if dim is not None and _indexes(index, table) else _flat(table, index)


def _subscripts(argument: Argument) -> Iterator[_Limit]:
    table, key = argument(0, "input"), argument(1, "indices")
    parts = key if type(key) is tuple else (key,)
    if all(type(part) in _BASIC for part in parts) or not _is_on_gpu(table):
        return
    if type(key) is list and not all(isinstance(item, numbers.Number) for item in key):
        return  # torch takes some such lists for tuples
    indices = list(map(_as_index, parts))
    if any(index is NotImplemented for index in indices):
        return
    widths, dim = list(map(_width, indices)), 0
    for index, width in zip(indices, widths, strict=True):
        if tensors.is_tensor(index) and index.dim() and index.dtype in _INDEX_DTYPES:
            yield from _along(table, dim, index, wraps=True)
        dim += table.dim() - sum(widths) if index is Ellipsis else width


def _as_index(part: Any) -> Any:
    """A part of a subscript, with lists, ranges and arrays as tensors; NotImplemented where it is not plain."""
    if type(part) in _BASIC:
        return part
    if type(part) in (list, tuple, range) or packages.package_of(type(part)) in ("numpy", "pandas"):
        try:
            part = torch.tensor(part.to_numpy() if hasattr(part, "to_numpy") else part, device="cpu")
        except (TypeError, ValueError, RuntimeError):
            return NotImplemented
    return part if tensors.is_readable(_plain(part)) and part.numel() else NotImplemented


def _width(index: Any) -> int:
    """How many dimensions it uses up."""
    if tensors.is_tensor(index):
        return index.dim() if index.dtype in (torch.bool, torch.uint8) else 1
    return int(type(index) in (int, slice))


def _functions(names: str) -> list[Any]:
    variants = (variant for name in names.split() for variant in (name, f"{name}_"))
    return [
        function for name in variants for owner in (torch, torch.Tensor) if (function := getattr(owner, name, None))
    ]


CHECKS: dict[Any, Callable[[Argument], Iterator[_Limit]]] = {
    functional.cross_entropy: _classes,
    functional.nll_loss: _classes,
    functional.multi_margin_loss: _margins,
    functional.one_hot: _one_hot,
    getattr(functional, "linear_cross_entropy", None): _fused_classes,
    torch.embedding: lambda argument: _rows(argument(1, "indices"), argument(0, "weight")),
    **dict.fromkeys(
        [functional.embedding, functional.embedding_bag],
        lambda argument: _rows(argument(0, "input"), argument(1, "weight")),
    ),
    functional.binary_cross_entropy: _probabilities,
    **dict.fromkeys(
        _functions("gather index_add index_copy index_reduce index_select scatter scatter_add scatter_reduce"),
        _by_dimension,
    ),
    **dict.fromkeys(_functions("index_fill"), lambda argument: _by_dimension(argument, wraps=True)),
    **dict.fromkeys(_functions("take"), lambda argument: _flat(argument(0, "input"), argument(1, "index"))),
    **dict.fromkeys(_functions("take_along_dim"), _taken_along),
    **dict.fromkeys([torch.Tensor.__getitem__, torch.Tensor.__setitem__, *_functions("index_put")], _subscripts),
}
