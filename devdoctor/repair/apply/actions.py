"""Carries out live steps. Each action registers its inverse before it changes anything."""

from __future__ import annotations

from collections.abc import Callable

import torch

from devdoctor.evidence.live import modules, optimizers, safe_read, tensors
from devdoctor.findings import Action, ObjectPath, Placement, Step
from devdoctor.repair.apply import move_tensors
from devdoctor.repair.apply.transaction import Transaction


def convert(work: Transaction, step: Step) -> None:
    """Move or cast what is at the path to `to`. The argument, if not empty, selects by device or dtype."""
    obj, only = safe_read.resolve(work.namespace, step.path), step.arguments[0]
    targets = move_tensors.targets_in(obj, step.path, step.to, deep=False)
    if only:
        placements = {path: tensors.placement(safe_read.resolve(work.namespace, path)) for path in targets}
        chosen = {
            path: placement for path, placement in placements.items() if only in (placement.device, placement.dtype)
        }
        targets = {
            path: Placement(step.to.device or placement.device, step.to.dtype or placement.dtype)
            for path, placement in chosen.items()
        }
    work.place(step.path, targets, step.to if modules.is_module(obj) and not only else None)


def reseat(work: Transaction, step: Step) -> None:
    """Bring an optimizer's state to its parameters."""
    work.place(step.path, move_tensors.state_targets(safe_read.resolve(work.namespace, step.path), step.path))


def rewind(work: Transaction, step: Step) -> None:
    """Take back the count of a failed `step()`. The arguments are the paths of the counters."""
    namespace = work.namespace
    for path in step.arguments:
        assert isinstance(path, ObjectPath)
        work.on_undo(step.path, lambda path=path: safe_read.resolve(namespace, path).add_(1))  # type: ignore[misc]
        safe_read.resolve(namespace, path).sub_(1)


def assign(work: Transaction, step: Step) -> None:
    """Store the last argument, or what is at it if it is a path. With a device in `to`, a number seeds a generator."""
    value: object = step.arguments[-1]
    if isinstance(value, ObjectPath):
        value = safe_read.resolve(work.namespace, value)
    elif step.to.device and isinstance(value, int):
        value = torch.Generator(step.to.device).manual_seed(value)
    _store(work, step.path, value)


def set_device(work: Transaction, step: Step) -> None:
    """Store the device of `to`: as a `torch.device` if the argument is true, and else as text."""
    name = str(step.to.device)
    _store(work, step.path, torch.device(name) if step.arguments[0] else name)


def _store(work: Transaction, path: ObjectPath, value: object) -> None:
    namespace, former = work.namespace, safe_read.resolve(work.namespace, path)
    work.on_undo(path, lambda: move_tensors.put(namespace, path, former))
    move_tensors.put(namespace, path, value)


def register(work: Transaction, step: Step) -> None:
    """Make a module's plain attribute a buffer, a parameter, or the container that the argument names."""
    namespace, kind = work.namespace, str(step.arguments[0])
    above, name = ObjectPath(step.path.root, step.path.keys[:-1]), str(step.path.keys[-1].name)
    module, plain = safe_read.resolve(namespace, above), safe_read.resolve(namespace, step.path)
    container = None if tensors.is_tensor(plain) else type(plain)

    def inverse() -> None:
        owner, held = safe_read.resolve(namespace, above), safe_read.resolve(namespace, step.path)
        if name not in vars(owner):
            delattr(owner, name)
            vars(owner)[name] = container(held.items() if kind.endswith("Dict") else held) if container else held

    registered = getattr(torch.nn, kind)(plain) if container else plain
    work.on_undo(above, inverse)
    del vars(module)[name]
    if kind == "buffer":
        module.register_buffer(name, plain, persistent=False)
    else:
        setattr(module, name, registered)


def adopt(work: Transaction, step: Step) -> None:
    """Add to an optimizer's group the parameters under a path. The arguments are the group's index and that path."""
    namespace, (index, source) = work.namespace, step.arguments
    assert isinstance(index, int) and isinstance(source, ObjectPath)
    optimizer, newcomer = safe_read.resolve(namespace, step.path), safe_read.resolve(namespace, source)
    held, count = set(map(id, optimizers.parameters(optimizer))), len(optimizer.param_groups[index]["params"])
    candidates = modules.parameters(newcomer) if modules.is_module(newcomer) else [newcomer]

    def inverse() -> None:
        owner = safe_read.resolve(namespace, step.path)
        members = owner.param_groups[index]["params"]
        while len(members) > count:
            owner.state.pop(members.pop(), None)

    work.on_undo(step.path, inverse)
    optimizer.param_groups[index]["params"] += [parameter for parameter in candidates if id(parameter) not in held]


def make_leaf(work: Transaction, step: Step) -> None:
    """Replace the moved copy of a parameter by a parameter with its values."""
    namespace = work.namespace

    def inverse() -> None:
        leaf = safe_read.resolve(namespace, step.path)
        move_tensors.put(namespace, step.path, leaf.detach().cpu().requires_grad_().to(leaf.device, copy=True))

    work.on_undo(step.path, inverse)
    move_tensors.put(namespace, step.path, torch.nn.Parameter(safe_read.resolve(namespace, step.path).detach()))


def tolist(work: Transaction, step: Step) -> None:
    """Replace the scalar tensors in a list by Python numbers."""
    namespace, members = work.namespace, safe_read.resolve(work.namespace, step.path)
    former = {index: tensors.placement(member) for index, member in enumerate(members) if tensors.is_tensor(member)}

    def inverse() -> None:
        numbers = safe_read.resolve(namespace, step.path)
        for index, was in former.items():
            if index < len(numbers) and not tensors.is_tensor(numbers[index]):
                numbers[index] = torch.full(
                    was.shape or (), numbers[index], dtype=getattr(torch, was.dtype or ""), device=was.device
                )

    work.on_undo(step.path, inverse)
    members[:] = [member.item() if index in former else member for index, member in enumerate(members)]


ACTIONS: dict[Action, Callable[[Transaction, Step], None]] = {
    "convert": convert,
    "reseat": reseat,
    "rewind": rewind,
    "assign": assign,
    "set_device": set_device,
    "register": register,
    "adopt": adopt,
    "make_leaf": make_leaf,
    "tolist": tolist,
}
