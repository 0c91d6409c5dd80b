"""A DataLoader is asked to pin data that is on the GPU already.

Pinned memory speeds up the copy from the CPU. Data that lives on the GPU needs no copy.

    DataLoader(dataset, pin_memory=False)
"""

from __future__ import annotations

from devdoctor.evidence import iteration, loaders, passive, syntax, tensors
from devdoctor.evidence.failure import Failure
from devdoctor.evidence.operations import Operand
from devdoctor.repair import edits, steps
from devdoctor.repair.patch import Patch
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def diagnose(failure: Failure) -> Verdict | None:
    own = failure.operation.operand("self")
    if failure.operation.name == "pin_memory" and own:
        remedy = Remedy("Drop `.pin_memory()`", edits.replace_method(failure.site, ""))
        return Verdict(
            f"`{own.name}` is on {own.placement.device}, so it cannot be pinned",
            own.name,
            [phrases.mark_operand(own, failure.site)],
            [remedy],
        )
    loader = loaders.failing_loader(failure)
    if loader is None or not _pins(loader):
        return None
    others = [each for each in loaders.all_loaders(failure.program) if _pins(each) and _yields_gpu_data(each)]
    patch = steps.set_loader_option(loader, "pin_memory", False)
    patch += sum((steps.set_loader_option(each, "pin_memory", False) for each in others if patch), Patch())
    made = loaders.construction(loader)
    option = made and syntax.keyword(made.node, "pin_memory")
    spans = [
        phrases.mark(loader.site),
        phrases.mark(made.at(option), "only CPU tensors can be pinned") if made and option else None,
    ]
    return Verdict(
        f"`{loader.name}` pins its batches, but they are on the GPU already",
        loader.name,
        spans,
        [Remedy("Switch pinning off", patch)],
    )


def _pins(loader: Operand) -> bool:
    return passive.attribute(loader.value.live, "pin_memory") is True


def _yields_gpu_data(loader: Operand) -> bool:
    return any(
        tensors.is_accelerator(each.device) for _, each in iteration.element_of(loader.value, loader.site).leaves()
    )


RULE = Rule(__name__, symptoms=("pinning",), diagnose=diagnose, messages=r"cannot pin|can be pinned")
