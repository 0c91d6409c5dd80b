"""What one fix has done so far, and how to take it back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from devdoctor.evidence.live import modules, safe_read, tensors
from devdoctor.evidence.source.cells import CellLog
from devdoctor.findings import ObjectPath, Placement
from devdoctor.repair.apply import move_tensors
from devdoctor.repair.apply.refusal import Refused

_LOSSLESS = {
    "float16": ("float32", "float64"),
    "bfloat16": ("float32", "float64"),
    "float32": ("float64",),
    "bool": (*tensors.INTEGERS, *tensors.FLOATS),
    "uint8": ("int16", "int32", "int64", *tensors.FLOATS),
    "int32": ("int64", "float64"),
}


@dataclass(frozen=True)
class _Former:
    """A tensor as it was. `original` is on the CPU: the very object if it was there, else a copy."""

    placement: Placement
    original: torch.Tensor | None
    is_same_object: bool


@dataclass
class Transaction:
    """An inverse may hold paths, plain values and CPU tensors, but nothing that keeps GPU memory."""

    namespace: move_tensors.Namespace
    cells: CellLog
    limit: int  # bytes
    kept: int = 0
    inverses: list[tuple[ObjectPath, Callable[[], None]]] = field(default_factory=list)
    found: dict[ObjectPath, int] = field(default_factory=dict)  # the id of what was at each path before the fix
    left: dict[ObjectPath, int] = field(default_factory=dict)  # and after it

    def on_undo(self, path: ObjectPath, inverse: Callable[[], None]) -> None:
        """The inverse runs only while the path leads to the object that it leads to once the step is done."""
        self.found.setdefault(path, self._identity(path))
        self.inverses.append((path, inverse))

    def seal(self) -> None:
        self.left = {path: self._identity(path) for path in self.found}

    def undo(self) -> list[ObjectPath]:
        """Returns the paths that were left alone, because they have been given other objects since."""
        replaced = [path for path, known in self.left.items() if known != self._identity(path)]
        try:
            while self.inverses:
                path, inverse = self.inverses[-1]
                if path not in replaced:
                    inverse()
                self.inverses.pop()  # only now, so that an undo that ran out of memory can be tried again
        finally:
            self.left |= {path: self._identity(path) for path in self.left if path not in replaced}
        return replaced

    def take_over_from(self, undone: Transaction) -> None:
        """Undoing a later fix brings a tensor's values back in a new object, which is now this fix's to undo."""
        self.left |= {path: undone.left[path] for path, known in self.left.items() if undone.found.get(path) == known}

    def _identity(self, path: ObjectPath) -> int:
        return id(safe_read.resolve(self.namespace, path))

    def keep(self, tensor: torch.Tensor) -> torch.Tensor:
        self.kept += tensors.size_in_bytes(tensor)
        if self.kept > self.limit:
            raise Refused(
                f"undoing it would take more than {self.limit >> 20} MiB of copies; raise `DevDoctor.undo_limit_mib`"
            )
        return tensor.detach().to("cpu", copy=True)

    def place(self, root: ObjectPath, targets: move_tensors.Targets, to: Placement | None = None) -> None:
        """Bring tensors to their targets. With `to`, the root is a module, and moves through its own method."""
        namespace = self.namespace
        current = {path: safe_read.resolve(namespace, path) for path in targets}
        former = {
            path: self._former(tensor, targets[path])
            for path, tensor in current.items()
            if not tensors.is_at(tensor, targets[path])
        }
        devices = {tensors.placement(tensor).device for tensor in current.values()}
        del current

        def inverse() -> None:
            unchanged = {path: was for path, was in former.items() if _is_as_left(namespace, path, was)}
            if (
                to
                and to.device
                and len(devices) == 1
                and modules.is_module(module := safe_read.resolve(namespace, root))
            ):
                move_tensors.move_module(module, Placement(next(iter(devices))))
            present = [path for path in former if tensors.is_tensor(safe_read.resolve(namespace, path))]
            move_tensors.place(namespace, {path: former[path].placement for path in present})
            for path, was in unchanged.items():
                if was.is_same_object:
                    move_tensors.put(namespace, path, was.original)
                else:
                    safe_read.resolve(namespace, path).data.copy_(was.original)

        self.on_undo(root, inverse)
        if to:
            move_tensors.move_module(safe_read.resolve(namespace, root), to)
        move_tensors.place(namespace, targets)

    def _former(self, tensor: torch.Tensor, target: Placement) -> _Former:
        was = tensors.placement(tensor)
        size = tensors.size_in_bytes(tensor)
        is_plain = was.device == "cpu" and not tensor.requires_grad and not safe_read.is_a(tensor, torch.nn.Parameter)
        if is_plain and self.kept + size <= self.limit:  # putting it back also restores its aliases and views
            self.kept += size
            return _Former(was, tensor, True)
        is_exact = target.dtype == was.dtype or target.dtype in _LOSSLESS.get(was.dtype or "", ())
        return _Former(was, None if is_exact else self.keep(tensor), False)


def _is_as_left(namespace: move_tensors.Namespace, path: ObjectPath, former: _Former) -> bool:
    """Whether nothing has written to the tensor since the fix; if something has, that is the user's to keep."""
    tensor = safe_read.resolve(namespace, path)
    if former.original is None or not tensors.is_tensor(tensor) or tensor.shape != former.original.shape:
        return False
    now = tensor.detach().cpu()
    then = former.original.to(now.dtype)
    return now.layout != torch.strided or bool(((now == then) | ((now != now) & (then != then))).all())
