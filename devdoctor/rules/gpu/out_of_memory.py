"""The GPU is full.

The card says what holds the memory, largest first. A tensor that still has its graph keeps every activation behind
it, so a list of losses, a running total and predictions collected with gradients on all grow without end.

    history.append(loss.item())
    with torch.no_grad(): ...

IPython also keeps displayed values, and the failed run's variables in its traceback. Freeing those ends `%debug` for
that error, and is the one step that cannot be undone. Your own variables are never deleted.
"""

from __future__ import annotations

import re

import torch

from devdoctor.evidence import losses, moves, objects, passive, syntax, tensors
from devdoctor.evidence.evaluate import value_of
from devdoctor.evidence.failure import Failure
from devdoctor.evidence.occupancy import Hoard, occupancy
from devdoctor.evidence.operations import Operand, short_text
from devdoctor.repair import edits, histories, spelling
from devdoctor.repair.patch import Patch
from devdoctor.report import Path, Step, size_text
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict

_MATTERS = 0.1  # of the allocated memory
_MOST_HOLDERS = 6
_FOR_GOOD = "cannot be undone"
_ENDS_DEBUG = "This ends `%debug` for this error, and forgets the outputs that hold GPU tensors."


def diagnose(failure: Failure) -> Verdict | None:
    if not torch.cuda.is_initialized():
        return None
    named = re.search(r"GPU (\d+)", failure.message)
    index = int(named[1]) if named and int(named[1]) < torch.cuda.device_count() else torch.cuda.current_device()
    device, allocated = f"cuda:{index}", torch.cuda.memory_allocated(index)
    found = occupancy(failure, device)
    asked = re.search(r"Tried to allocate ([\d.]+ \w+)", failure.message)
    total = size_text(torch.cuda.get_device_properties(index).total_memory)
    notes = [
        f"Of {total}, this kernel's tensors take {size_text(allocated)}"
        + (f", and it asked for {asked[1]} more." if asked else ".")
    ]
    notes += [f"• {size_text(size)}: {holder}" for holder, size in found.holders[:_MOST_HOLDERS]]
    free = Patch(steps=(Step("release", Path(""), "IPython lets go of the traceback and of GPU outputs"),))
    release = (
        Remedy(f"Free the {size_text(found.records)} that only IPython holds ({_FOR_GOOD})", free, _ENDS_DEBUG)
        if found.records
        else None
    )
    hoard = next((each for each in found.hoards if each.size > _MATTERS * allocated), None)
    if hoard:
        remedy = _let_go(hoard, failure)
        if remedy.patch and found.records > _MATTERS * allocated:  # or the re-run would find the card still full
            label = f"{remedy.label}, and free what the failed run holds (that {_FOR_GOOD})"
            remedy, release = Remedy(label, remedy.patch + free, f"{remedy.caveat} {_ENDS_DEBUG}".strip()), None
        title = f"{device} is full: `{hoard.variable.text}` keeps {size_text(hoard.size)} of graphs alive"
        spans = [phrases.mark(failure.site), phrases.mark(hoard.added, "kept with its graph, on every round")]
        return Verdict(title, hoard.variable.text, spans, [remedy, release], notes)
    advice = Remedy(
        "Use a smaller batch, `torch.autocast`, or `torch.utils.checkpoint`; or `del` what you no longer need"
    )
    remedies = [release, advice] if found.records > _MATTERS * allocated else [advice, release]
    title = f"{device} is full: `{short_text(failure.site)}` does not fit beside what is there"
    return Verdict(title, short_text(failure.site), [phrases.mark(failure.site)], remedies, notes)


def _let_go(hoard: Hoard, failure: Failure) -> Remedy:
    added, name = hoard.added, hoard.variable.text
    if losses.is_differentiated(hoard.variable):
        return Remedy(f"Call `backward()` on each part as it is made, instead of on `{name}`; the gradients add up")
    loops = (added.at(each) for each in reversed(syntax.loops_around(added.node)))
    if loop := next((each for each in loops if not moves.trains(each)), None):
        patch = edits.wrap_in_block(loop, f"with {spelling.torch_name(loop, 'no_grad')}():")
        models = [each for each in failure.selves() if objects.is_module(each)] + [
            each.instance for each in failure.program.running
        ]
        is_evaluating = any(passive.attribute(each, "training") is False for each in models)
        return Remedy(
            "Run the loop without gradients",
            patch,
            "" if is_evaluating else f"This takes it that `{name}` will not be differentiated later.",
        )
    kept = value_of(hoard.variable)
    if kept.kind == "container" and (patch := histories.record_numbers(Operand(hoard.variable, kept, 0))):
        return Remedy("Record Python numbers instead of tensors", patch)
    is_total = tensors.is_tensor(kept.live) or kept.kind in ("number", "tensor")
    is_tensor = value_of(added).kind in ("tensor", "unknown")
    return Remedy(
        f"{'Add' if is_total else 'Keep'} it without its graph",
        edits.chain(added, ".detach()") if is_tensor else Patch(),
    )


RULE = Rule(__name__, rank=1, symptoms=("memory",), diagnose=diagnose, messages=r"out of memory")
