"""Libraries of which only one thing is known: their objects may hold tensors."""

from __future__ import annotations

from devdoctor.evidence.live.libraries import Library

_MODELS = ("diffusers", "peft", "timm", "torch_geometric", "torchvision")
_PROBABILISTIC = ("botorch", "flowtorch", "gpytorch", "nflows", "normflows", "zuko")
_NAMESPACES = ("argparse", "types")  # `Namespace` and `SimpleNamespace`

LIBRARY = Library((*_MODELS, *_PROBABILISTIC, *_NAMESPACES), holds_tensors=True)
