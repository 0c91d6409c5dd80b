"""bitsandbytes: its layers are quantized on the device where they are loaded."""

from __future__ import annotations

from devdoctor.evidence.live import packages
from devdoctor.evidence.live.libraries import Library


def _is_own_layer(module: object) -> bool:
    return packages.descends_from(module, "bitsandbytes")


LIBRARY = Library(("bitsandbytes",), places_weights=_is_own_layer)
