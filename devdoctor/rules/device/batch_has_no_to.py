"""`.to(device)` is called on a list, a dict or a string in a batch.

Only tensors have `.to()`. A loader turns text fields into lists of strings.

    batch = {k: v.to(device) if torch.is_tensor(v) else v for k, v in batch.items()}
"""

from __future__ import annotations

import ast

from devdoctor.evidence import bindings, passive, syntax, values
from devdoctor.evidence.evaluate import value_of
from devdoctor.evidence.failure import Failure
from devdoctor.evidence.operations import Operand
from devdoctor.evidence.program import Site
from devdoctor.evidence.results import converted
from devdoctor.evidence.suspects import Suspect
from devdoctor.evidence.values import Value
from devdoctor.evidence.walk import MAX_ITEMS
from devdoctor.repair import edits, spelling
from devdoctor.repair.batches import converted_batch
from devdoctor.repair.patch import Patch
from devdoctor.report import Placement
from devdoctor.rules import phrases
from devdoctor.rules.rule import Remedy, Rule, Verdict


def diagnose(failure: Failure) -> Verdict | None:
    node = failure.site.node
    if not isinstance(node, ast.Attribute) or not (call := syntax.method_call(node.value)):
        return None
    site, move = failure.site.at(node.value), failure.site.at(call)
    binding = bindings.binding_of(site)
    looped = binding.value if binding and isinstance(binding.holder, ast.comprehension) else None
    batch = looped and looped.at(syntax.receiver(looped.node) or looped.node)
    if looped and batch and any(leaves := list(value_of(batch).leaves())):
        return _in_comprehension(
            site, move, batch, leaves, over_keys=batch == looped and passive.as_dict(value_of(batch).live) is not None
        )
    return _container(site, move, value_of(site))


def _in_comprehension(
    site: Site, move: Site, batch: Site, leaves: list[tuple[tuple[object, ...], Value]], *, over_keys: bool
) -> Verdict | None:
    members = passive.values(value_of(batch).live, MAX_ITEMS)
    remedy = Remedy("Move only the tensors, at whatever depth they are")
    if over_keys:
        remedy = Remedy(f"Loop over `{batch.text}.items()`: this loop gets the keys")
    elif all(len(keys) == 1 for keys, _ in leaves):
        guard = f" if {spelling.torch_name(site, 'is_tensor')}({site.text}) else {site.text}"
        is_whole_element = isinstance(syntax.parent(move.node), syntax.Comprehension)
        remedy = Remedy(
            "Move only the tensors", edits.surround(move, *(("", guard) if is_whole_element else ("(", f"{guard})")))
        )
    elif len(set(map(type, members))) == 1:
        return _container(site, move, values.of(members[0]))
    return Verdict(
        f"`{batch.text}` holds more than tensors, and only they can be moved",
        batch.text,
        [phrases.mark(move)],
        [remedy],
    )


def _container(site: Site, move: Site, batch: Value) -> Verdict | None:
    keys, leaf = next(batch.leaves(), ((), None))
    if leaf is None or (device := converted(move, Placement()).device) is None:
        return None
    code = converted_batch(
        site, site.text, batch.live, Suspect(Operand(site, leaf, 0, keys), "device", device, "", move)
    )
    patch = edits.replace(move, code) if code and syntax.is_reference(site.node) else Patch()
    title = f"`{site.text}` is a container of tensors, which has no `.{syntax.called_name(move.node)}()`"
    return Verdict(title, site.text, [phrases.mark(move)], [Remedy("Move each tensor in it", patch)])


RULE = Rule(__name__, symptoms=("no-to",), diagnose=diagnose, messages=r"has no attribute '(?:to|cuda)'")
