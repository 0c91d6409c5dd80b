"""Libraries of which only one thing is known: they turn their arguments into NumPy arrays."""

from __future__ import annotations

from devdoctor.evidence.live.libraries import Library

LIBRARY = Library(("cv2", "matplotlib", "numpy", "PIL", "plotly", "scipy", "seaborn", "sklearn"), takes_arrays=True)
