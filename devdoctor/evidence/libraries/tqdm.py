"""tqdm: a progress bar gives a loop the items of what it wraps."""

from __future__ import annotations

from devdoctor.evidence.live import packages, safe_read
from devdoctor.evidence.live.libraries import Library
from devdoctor.evidence.live.safe_read import MISSING


def _iterable_of(bar: object) -> object:
    if not packages.descends_from(bar, "tqdm"):
        return MISSING
    return safe_read.attribute(bar, "iterable")


LIBRARY = Library(("tqdm",), iterable_of=_iterable_of)
