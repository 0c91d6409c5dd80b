"""pandas: a frame or a series holds NumPy arrays."""

from __future__ import annotations

from devdoctor.evidence.live.libraries import Library

LIBRARY = Library(("pandas",), takes_arrays=True, array_attributes=("values",))
