"""The span of one diagnosis, in which the live objects are taken to stand still."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
_answers: contextvars.ContextVar[dict[object, tuple[object, Any]] | None] = contextvars.ContextVar("a", default=None)


@contextlib.contextmanager
def taken() -> Iterator[None]:
    """The collector rests meanwhile: it would run users' finalizers, and rescan a large heap many times."""
    was_enabled, token = gc.isenabled(), _answers.set({})
    gc.disable()
    try:
        yield
    finally:
        _answers.reset(token)
        if was_enabled:
            gc.enable()


def remembered(read: Callable[..., T]) -> Callable[..., T]:
    """Within a snapshot, read an object once. Callers share the answer, and must not change it."""

    @functools.wraps(read)
    def once(obj: object, *arguments: object) -> T:
        answers = _answers.get()
        if answers is None:
            return read(obj, *arguments)
        if (key := (read, id(obj), *arguments)) not in answers:
            answers[key] = obj, read(obj, *arguments)  # holding the object keeps its id its own
        answer: T = answers[key][1]
        return answer

    return once
