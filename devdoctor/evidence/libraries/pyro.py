"""Pyro: its distributions and transforms are built as torch's own are."""

from __future__ import annotations

from devdoctor.evidence.live.libraries import Library

LIBRARY = Library(("pyro",), holds_tensors=True, builds_on_default_device=True)
