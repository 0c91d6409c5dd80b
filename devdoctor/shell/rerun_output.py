"""Collects what a re-run prints and displays, as notebook outputs for the card.

`with Output():` will not do. It relies on the page to route messages by the request that they answer, and a click
that had to wait answers none.
"""

from __future__ import annotations

import base64
import builtins
import collections
import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import StdinNotImplementedError

Output = dict[str, Any]
_LONGEST_STREAM = 50_000
_UPDATES_PER_SECOND = 10


class _Collector(DisplayPublisher):
    def __init__(self, show: Callable[[list[Output]], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._show, self._outputs = show, list[tuple[object, Output]]()
        self._updates = collections.deque([0.0] * _UPDATES_PER_SECOND, _UPDATES_PER_SECOND)
        self._clear_next = False
        self.is_open = True

    def publish(self, data: Any, metadata: Any = None, *_: Any, **options: Any) -> None:
        encoded = {
            kind: base64.b64encode(content).decode() if isinstance(content, bytes) else content
            for kind, content in data.items()
        }
        output = {"output_type": "display_data", "data": encoded, "metadata": metadata or {}}
        display_id = (options.get("transient") or {}).get("display_id")
        if options.get("update"):
            self._outputs = [(known, output if known == display_id else earlier) for known, earlier in self._outputs]
            self.sync()
        else:
            self.add(output, display_id)

    def clear_output(self, wait: bool = False) -> None:
        self._clear_next = wait
        if not wait:
            self._outputs = []
            self.sync()

    def write(self, name: str, text: str) -> None:
        if self._outputs and not self._clear_next and self._outputs[-1][1].get("name") == name:
            text = self._outputs.pop()[1]["text"] + text
        self.add({"output_type": "stream", "name": name, "text": text[-_LONGEST_STREAM:]})

    def add(self, output: Output, display_id: object = None) -> None:
        self._outputs = [*([] if self._clear_next else self._outputs), (display_id, output)]
        self._clear_next = False
        self.sync()

    def sync(self, *, force: bool = False) -> None:
        if force or time.monotonic() - self._updates[0] > 1:
            self._updates.append(time.monotonic())
            self._show([output for _, output in self._outputs])


class _Stream:
    """A logger or progress bar that is made during the re-run keeps this, so afterwards it writes through."""

    def __init__(self, name: str, collector: _Collector) -> None:
        self._name, self._collector = name, collector
        self._real: TextIO = getattr(sys, name)

    def write(self, text: str) -> int:
        if not self._collector.is_open:
            return self._real.write(text)
        self._collector.write(self._name, text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def _refuse_input(*_: object) -> str:
    raise StdinNotImplementedError("a cell that a button runs cannot ask for input; run the corrected cell yourself")


@contextlib.contextmanager
def captured(shell: Any, show: Callable[[list[Output]], None], *, quiet: bool) -> Iterator[None]:
    """`quiet` leaves out the value of the last expression, as a semicolon does."""
    collector = _Collector(show)

    def show_result(result: object) -> None:
        if result is not None and not quiet:
            collector.publish(*shell.display_formatter.format(result))

    def show_error(kind: type, error: BaseException, lines: Any) -> None:
        traceback = getattr(lines, "stb", lines)  # Colab wraps the list
        collector.add({"output_type": "error", "ename": kind.__name__, "evalue": str(error), "traceback": traceback})

    with contextlib.ExitStack() as stack:
        stack.callback(collector.sync, force=True)
        stack.callback(setattr, collector, "is_open", False)
        for owner, name, value in (
            (sys, "stdout", _Stream("stdout", collector)),
            (sys, "stderr", _Stream("stderr", collector)),
            (shell, "display_pub", collector),
            (shell.display_trap, "hook", show_result),
            (shell, "_showtraceback", show_error),
            # No page answers a prompt that a click asks, so the kernel would wait for ever.
            (shell, "call_pdb", False),
            (builtins, "input", _refuse_input),
        ):
            is_inherited = name == "_showtraceback" and name not in vars(shell)
            stack.callback(*((delattr, owner, name) if is_inherited else (setattr, owner, name, getattr(owner, name))))
            setattr(owner, name, value)
        yield
