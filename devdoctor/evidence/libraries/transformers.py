"""transformers: a model that was loaded in 4 or 8 bits stays where it is."""

from __future__ import annotations

from devdoctor.evidence.live import safe_read
from devdoctor.evidence.live.libraries import Library


def _is_quantized(module: object) -> bool:
    return safe_read.fields(module).get("is_quantized") is True


LIBRARY = Library(("transformers",), holds_tensors=True, places_weights=_is_quantized)
