"""What the tracer saw. It holds no tensor and no frame, and its size follows the code, not the number of steps."""

from __future__ import annotations

import types
from dataclasses import dataclass, field
from typing import Literal

from devdoctor.findings import Placement, Span

Kind = Literal["promotion", "round-trip", "upload", "download"]


@dataclass(frozen=True, eq=False)
class TracedLine:
    """The instruction of the user's that was running."""

    code: types.CodeType
    offset: int
    is_in_cell: bool
    inside: str = ""  # the library or generated code that made the call to torch, if the user's own line did not
    is_chosen: bool = False  # the call named the dtype
    is_download: bool = False
    feeds_loader: bool = False  # a DataLoader was fetching a batch when it first ran


@dataclass(frozen=True)
class TracedOperand:
    """A tensor that an operation was given. `role` is its position or keyword."""

    role: int | str
    part: int | None  # its place in the argument, if that is a list
    identity: int
    placement: Placement
    device_origin: TracedLine | None
    dtype_origin: TracedLine | None

    def origin(self, aspect: str) -> TracedLine | None:
        return self.device_origin if aspect == "device" else self.dtype_origin


@dataclass(frozen=True)
class Call:
    name: str
    is_method: bool
    line: TracedLine | None
    operands: tuple[TracedOperand, ...]


@dataclass
class Tally:
    """Something that raises nothing, with the first call that did it."""

    call: Call
    count: int = 0
    size: int = 0  # the bytes of one copy
    contents: set[int] | None = field(default_factory=set)  # checksums of what was copied; None if there were many


@dataclass(frozen=True)
class BadIndex:
    """A value that was stopped on its way to the GPU."""

    name: str
    placement: Placement
    value: float
    allowed: tuple[int, int]
    reason: str  # "10 classes allow"
    counts_from_one: bool
    span: Span | None = None

    def __str__(self) -> str:
        low, high = self.allowed
        value = f"{self.value:.8g}" if isinstance(self.value, float) else self.value
        return f"`{self.name}` holds {value}, but {self.reason} only {low} to {high}"


@dataclass
class Record:
    failed: Call | None = None
    error: int = 0  # the id of the exception that it raised
    bad_index: BadIndex | None = None
    tallies: dict[tuple[Kind, TracedLine], Tally] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def of_kind(self, kind: Kind) -> list[tuple[TracedLine, Tally]]:
        return [(line, tally) for (counted, line), tally in self.tallies.items() if counted == kind]
