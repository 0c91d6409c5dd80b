"""Remembers the line at which each tensor got its device, and that at which it got its dtype.

A weak reference to a tensor makes `swap_tensors` raise, and an attribute would be saved with it. So a tensor is known
by its id, with the address of its data to tell it from a dead one that had that id.
"""

from __future__ import annotations

import collections
import linecache
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from devdoctor.evidence.live import packages, tensors, torch_names
from devdoctor.evidence.program.trace_record import Call, TracedLine, TracedOperand

PLAIN = frozenset([torch.Tensor, torch.nn.Parameter])  # reading a subclass may run the user's code
MOST_TENSORS = 8192
_KEPT_PER_ORIGIN = 8  # of the oldest and of the newest, once there are too many
_MOST_OPERANDS = 64
_DISPATCH = frozenset(["torch.overrides", "torch._tensor", "torch._jit_internal", "torch.utils._device"])
_FLOAT64 = torch.float64
Origin = tuple[TracedLine | None, TracedLine | None]  # of the device, and of the dtype
_NOWHERE: Origin = (None, None)


class Origins:
    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        self._tensors: dict[int, tuple[int, Origin]] = {}
        self._lines: dict[object, TracedLine] = {}
        self._is_users: dict[str, bool] = {}
        self._has_downloads = False

    def inherit(self, result: torch.Tensor, source: Any) -> bool:
        """The quick way, for a result that is placed like the first operand. False where `derive` is needed."""
        dtype = result.dtype
        if dtype is not source.dtype or dtype is _FLOAT64 or result.device != source.device:
            return False
        if self._has_downloads and result.is_cpu:
            return False
        known = self._tensors.get(id(source))
        if known is None:
            self._tensors.pop(id(result), None)
        else:
            self._remember(result, known[1] if known[0] == _address(source) else _NOWHERE)
        return True

    def derive(self, result: torch.Tensor, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        name, device, dtype = name_of(func), result.device, result.dtype
        sources = [tensor for _, _, tensor in operands(args, kwargs)]
        if name in torch_names.MOVES:
            sources = sources[:1]  # the second only says where to
        beside = [self.of(source)[0] for source in sources if source.device == device]
        alike = [self.of(source)[1] for source in sources if source.dtype is dtype]
        if beside:
            device_line = next((line for line in beside if line and line.is_download), beside[0])
        else:
            is_download = bool(sources) and device.type == "cpu"
            self._has_downloads |= is_download
            device_line = self.traced_line(name, is_download=is_download)
        is_chosen = name in torch_names.CONVERSIONS or kwargs.get("dtype") is not None
        self._remember(result, (device_line, alike[0] if alike else self.traced_line(name, is_chosen=is_chosen)))

    def of(self, tensor: torch.Tensor) -> Origin:
        known = self._tensors.get(id(tensor))
        return known[1] if known and known[0] == _address(tensor) else _NOWHERE

    def describe(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        seen = tuple(
            TracedOperand(role, part, id(tensor), tensors.placement(tensor), *self.of(tensor))
            for role, part, tensor in operands(args, kwargs)
        )
        is_method = getattr(func, "__qualname__", "").startswith(("Tensor", "_TensorBase"))
        return Call(name_of(func), is_method, self.traced_line(name_of(func)), seen)

    def traced_line(self, name: str, *, is_chosen: bool = False, is_download: bool = False) -> TracedLine | None:
        """The innermost frame of the user's, during a call to the torch function of that name."""
        frame: types.FrameType | None = sys._getframe(1)
        inside = ""
        while frame and not self._is_users_file(frame.f_code.co_filename):
            module = str(frame.f_globals.get("__name__"))
            if not packages.is_library_file(frame.f_code.co_filename):
                inside = "generated code"
            elif not (module in _DISPATCH or module.startswith("devdoctor.") or frame.f_code.co_name == name):
                inside = module.partition(".")[0]
            frame = frame.f_back
        if frame is None:
            return None
        key = (id(frame.f_code), frame.f_lasti, inside, is_chosen, is_download)
        if key not in self._lines:
            is_in_cell = frame.f_globals is self._namespace
            self._lines[key] = TracedLine(frame.f_code, frame.f_lasti, is_in_cell, *key[2:], _is_under_loader(frame))
        return self._lines[key]

    def _is_users_file(self, filename: str) -> bool:
        if filename not in self._is_users:
            has_source = not filename.startswith("<") or filename in linecache.cache or filename.startswith("<timed ")
            self._is_users[filename] = has_source and not packages.is_library_file(filename)
        return self._is_users[filename]

    def _remember(self, tensor: torch.Tensor, origin: Origin) -> None:
        self._tensors[id(tensor)] = _address(tensor), origin
        if len(self._tensors) > MOST_TENSORS:
            self._thin_out()

    def _thin_out(self) -> None:
        """A line that ran once keeps its tensor, however many a loop has made since."""
        by_origin = collections.defaultdict(list)
        for key, (_, origin) in self._tensors.items():
            by_origin[origin].append(key)
        kept = [key for keys in by_origin.values() for key in (*keys[:_KEPT_PER_ORIGIN], *keys[-_KEPT_PER_ORIGIN:])]
        self._tensors = {key: self._tensors[key] for key in kept[-MOST_TENSORS // 2 :]}


def name_of(func: Any) -> str:
    return str(getattr(func, "__name__", ""))


def operands(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[int | str, int | None, torch.Tensor]]:
    """Each tensor with its position or keyword, and its place in a list if it is in one."""
    roles: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    for role, argument in roles:
        if type(argument) in PLAIN:
            yield role, None, argument
        elif type(argument) is list or type(argument) is tuple:
            yield from ((role, i, item) for i, item in enumerate(argument[:_MOST_OPERANDS]) if type(item) in PLAIN)


def _is_under_loader(frame: types.FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
        frame = frame.f_back
    return frame is not None


def _address(tensor: torch.Tensor) -> int:
    try:
        return tensor.data_ptr()
    except RuntimeError:  # sparse, or wrapped by `vmap`
        return 0
