"""Plain PyTorch that converts every tensor of a batch, written for the kind of batch it is."""

from __future__ import annotations

import collections

from devdoctor.evidence.failure.suspects import Suspect
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.live import packages, safe_read, tensors, values
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes
from devdoctor.repair.propose import spelling


def converted_batch(site: Site, name: str, batch: object, suspect: Suspect) -> str | None:
    """None for a batch that is nested, or of a kind that cannot be rebuilt."""
    call = spelling.conversion(site, suspect.aspect, suspect.want)
    # A `to` of the user's own that has been called already is what left this tensor out.
    has_missed = packages.is_user_class(type(batch)) and any(
        nodes.called_name(step.site.node) == "to" for step in suspect.trail
    )
    if (
        suspect.aspect == "device"
        and safe_read.class_attribute(type(batch), "to") is not safe_read.MISSING
        and not has_missed
    ):
        return f"{name}.to({spelling.device(site, suspect.want)})"
    if suspect.aspect == "dtype" and not {suspect.have, suspect.want} <= set(tensors.FLOATS):
        return None
    if any(len(keys) > 1 for keys, _ in values.of(batch).leaves()):
        return None
    if names := safe_read.field_names(type(batch)):
        wrong = [each for each in names if _is_wrong(safe_read.attribute(batch, each), suspect)]
        if safe_read.is_a(batch, tuple):
            return f"{name}._replace({', '.join(f'{each}={name}.{each}{call}' for each in wrong)})"
        cls = safe_read.class_name(type(batch))
        maker = cls if value_of(site.imagine(cls)).live is type(batch) else f"type({name})"
        return f"{maker}({', '.join(f'{each}={name}.{each}{call * (each in wrong)}' for each in names)})"
    members = [each for _, each in safe_read.items(batch, 1000)]
    tests = []
    if not all(map(tensors.is_tensor, members)):
        tests.append(f"{spelling.torch_name(site, 'is_tensor')}(v)")
    if suspect.aspect == "dtype" and not all(_is_wrong(each, suspect) for each in filter(tensors.is_tensor, members)):
        tests.append(f"v.dtype == {spelling.torch_name(site, suspect.have)}")
    each = f"v{call} if {' and '.join(tests)} else v" if tests else f"v{call}"
    if type(batch) is dict or type(batch) is collections.OrderedDict:
        return f"{{k: {each} for k, v in {name}.items()}}"
    if type(batch) is tuple:
        return f"tuple({each} for v in {name})"
    return f"[{each} for v in {name}]" if type(batch) is list else None


def _is_wrong(member: object, suspect: Suspect) -> bool:
    return tensors.is_tensor(member) and getattr(tensors.placement(member), suspect.aspect) == suspect.have
