"""The public `Report`: the data of `findings.py`, which prints as its card."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from devdoctor.findings import ReportData


@dataclass(frozen=True, repr=False)
class Report(ReportData):
    """The result of a diagnosis or an audit. `print(report)` gives the card as text."""

    def __repr__(self) -> str:
        from devdoctor.render.text import card  # not at the top, so that `%load_ext` stays quick

        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # a pipe on Windows cannot take the symbols
        return card(self).encode(encoding, "replace").decode(encoding)
