"""A global CUDA default breaks a shuffling DataLoader or `random_split`.

After `torch.set_default_device("cuda")` or `set_default_tensor_type`, the permutation is drawn on the GPU, but with
the CPU generator that the sampler makes for itself. Switching shuffling off would hide the error and harm training.

    DataLoader(data, shuffle=True, generator=torch.Generator("cuda").manual_seed(torch.initial_seed()))

The generator takes torch's own seed, so `torch.manual_seed` still decides the order.
"""

from __future__ import annotations

import torch
from torch.utils.data import RandomSampler

from devdoctor.evidence import defaults, loaders, passive, syntax, tensors
from devdoctor.evidence.failure import Failure
from devdoctor.evidence.operations import Operand
from devdoctor.evidence.program import Site
from devdoctor.repair import edits, spelling, steps
from devdoctor.repair.patch import Patch
from devdoctor.report import Key, Placement
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def diagnose(failure: Failure) -> Verdict | None:
    device, program = tensors.default_device(), failure.program
    if not tensors.is_accelerator(device):
        return None
    loader = loaders.failing_loader(failure)
    if loader and _shuffles_unaided(loader) and failure.frame_in("torch.utils.data.sampler"):
        subject, patch = loader.name, _seed_loader(loader, device)
    elif failure.frame_in("torch.utils.data.dataset", "random_split") and not syntax.argument(
        failure.site.node, 2, "generator"
    ):
        is_direct = failure.operation.name == "random_split"
        subject, patch = "random_split", _pass_generator(failure.site, device) if is_direct else Patch()
    else:
        return None
    notes = []
    for other in loaders.all_loaders(program) if patch else ():
        if _shuffles_unaided(other) and (more := _seed_loader(other, device)) and patch + more != patch:
            patch += more
            notes.append(f"`{other.name}` would fail the same way; the fix covers it.")
    setting = defaults.device_setting(program)
    title = f"The default device is {device}, but `{subject}` shuffles with a generator on cpu"
    spans = [
        phrases.mark(loader.site if loader else None) or phrases.mark(failure.site),
        phrases.mark(setting, f"new tensors are on {device} from here on"),
    ]
    remedy = Remedy(f"Give it a generator on {device}; it keeps shuffling", patch)
    return Verdict(title, defaults.name_of(setting) or subject, spans, [remedy], notes)


def _shuffles_unaided(loader: Operand) -> bool:
    sampler = passive.attribute(loader.value.live, "sampler")
    return passive.is_a(sampler, RandomSampler) and passive.attribute(sampler, "generator") is None


def _pass_generator(call: Site, device: str) -> Patch:
    generator, seed = spelling.torch_name(call, "Generator"), spelling.torch_name(call, "initial_seed")
    return edits.set_keyword(call, "generator", f"{generator}({spelling.device(call, device)}).manual_seed({seed}())")


def _seed_loader(loader: Operand, device: str) -> Patch:
    call, program = loaders.construction(loader), loader.site.scope.program
    if call is None or syntax.keyword(call.node, "sampler"):
        return Patch()
    patch = _pass_generator(call, device)
    if path := program.inventory.path(loader.value.live):
        own, seed = path.child(Key("attribute", "generator")), torch.initial_seed()
        patch += steps.step(program, "assign", own, f"{{}} becomes a generator on {device}", Placement(device), seed)
        samplers = path.child(Key("attribute", "sampler"), Key("attribute", "generator"))
        patch += steps.step(program, "assign", samplers, "{} becomes that same generator", Placement(device), seed, own)
    return patch


RULE = Rule(
    __name__,
    rank=12,
    symptoms=("generator",),
    diagnose=diagnose,
    messages=r"(?s)(?:sampler|random_split).*device type for generator",
)
