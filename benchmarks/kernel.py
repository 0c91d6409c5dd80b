"""A kernel in a new process, timed from the request to the last output, as a user would feel it."""

from __future__ import annotations

from typing import Any, Self

from jupyter_client.manager import start_new_kernel

from benchmarks.timing import timed


class Kernel:
    def __init__(self, *cells: str) -> None:
        self._manager, self._client = start_new_kernel()
        self.shown: list[dict[str, Any]] = []
        for cell in cells:
            self.time(cell)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)

    def time(self, code: str, *, expect: str = "ok") -> float:
        self.shown, replies = [], []
        options: dict[str, Any] = {"allow_stdin": True, "stop_on_error": False, "output_hook": self.shown.append}
        seconds = timed(lambda: replies.append(self._client.execute_interactive(code, **options)["content"]))
        if replies[0]["status"] != expect:
            raise RuntimeError(f"{code!r} gave {replies[0]}")
        return seconds

    def number(self, expression: str) -> float:
        self.time(f"print({expression})")
        return float("".join(message["content"]["text"] for message in self.shown if message["msg_type"] == "stream"))

    def time_inside(self, statement: str) -> float:
        """Without the messages' way there and back."""
        self.time(f"import time\nstart = time.perf_counter()\n{statement}\nseconds = time.perf_counter() - start")
        return self.number("seconds")

    @property
    def cards(self) -> str:
        bundles = (message["content"]["data"] for message in self.shown if message["msg_type"] == "display_data")
        return "".join(bundle["text/plain"] for bundle in bundles if "devdoctor-card" in bundle.get("text/html", ""))
