"""torch itself: the classes that wrap a model. What its functions do is in `live/torch_names.py`."""

from __future__ import annotations

from devdoctor.evidence.live.libraries import Library

LIBRARY = Library(
    ("torch",),
    holds_tensors=True,
    builds_on_default_device=True,
    wrappers={"OptimizedModule": "_orig_mod", "DataParallel": "module", "DistributedDataParallel": "module"},
)
