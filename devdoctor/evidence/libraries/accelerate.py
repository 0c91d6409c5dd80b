"""accelerate: its `Accelerator` knows the device, and its hooks offload weights."""

from __future__ import annotations

from devdoctor.evidence.live import packages, safe_read
from devdoctor.evidence.live.libraries import Library
from devdoctor.evidence.live.safe_read import MISSING


def _device_of(obj: object) -> object:
    if not packages.descends_from(obj, "accelerate", "Accelerator"):
        return MISSING
    return safe_read.attribute(safe_read.attribute(obj, "state"), "device")


def _has_hook(module: object) -> bool:
    return "_hf_hook" in safe_read.fields(module)


LIBRARY = Library(
    ("accelerate",),
    holds_tensors=True,
    wrappers={"AcceleratedOptimizer": "optimizer"},
    device_of=_device_of,
    places_weights=_has_hook,
)
