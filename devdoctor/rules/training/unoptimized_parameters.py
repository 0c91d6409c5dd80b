"""A module gets gradients in a training loop, but no optimizer holds any of its parameters.

A loss with learnable weights and a second network are easily left out.

    optimizer = torch.optim.Adam([*model.parameters(), *criterion.parameters()])

If it is meant to stay as it is, `requires_grad_(False)` says so and saves the work. A module in `eval()` mode is taken
to be frozen on purpose.
"""

from __future__ import annotations

from collections.abc import Iterator

from devdoctor.evidence import objects, passive, syntax, tensors, training
from devdoctor.evidence.evaluate import value_of
from devdoctor.evidence.program import Program
from devdoctor.repair import edits, spelling, steps
from devdoctor.repair.patch import Patch
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def audit(program: Program) -> Iterator[Verdict]:
    for model in program.audited.models():
        missing, name = training.unoptimized(model.obj, program), str(model.path)
        if not missing:
            continue
        trainable = [each for each in objects.parameters(model.obj) if tensors.read(each, "requires_grad")]
        if len(missing) < len(trainable) or all(tensors.gradient(each) is None for each in missing):
            continue
        # Code that asks for its parameters has given them to some optimizer, or sets them by other means.
        asked = program.calls("parameters", "named_parameters", "load_state_dict")
        if passive.attribute(model.obj, "training") is not True or any(
            value_of(each.at(syntax.receiver(each.node) or each.node)).live is model.obj for each in asked
        ):
            continue
        optimizer = training.stepped_beside(model.obj, program)
        if optimizer is None or model.parent is not None:
            continue
        made, patch = training.construction(optimizer.obj, program), Patch()
        given = made and syntax.argument(made.node, 0, "params")
        if made and given and syntax.called_name(given) == "parameters" and spelling.is_defined(made, name):
            patch = edits.surround(made.at(given), "[*", f", *{name}.parameters()]") + steps.adopt(
                program, optimizer, model.path, like=[]
            )
        remedy = Remedy(
            f"Give its parameters to `{optimizer.path}`", patch, "This takes it that the module is meant to learn."
        )
        yield Verdict(
            f"`{name}` gets gradients, but no optimizer holds its parameters",
            name,
            [phrases.mark(made, "leaves it out")],
            [remedy],
            severity="warning",
        )


RULE = Rule(__name__, rank=60, audit=audit)
