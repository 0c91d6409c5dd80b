"""The span of one diagnosis, in which the live objects are assumed to stand still, so that each is read once."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

Subject = TypeVar("Subject")
Options = ParamSpec("Options")
Answer = TypeVar("Answer")
_answers = contextvars.ContextVar[dict[object, tuple[object, Any]] | None]("answers", default=None)


@contextlib.contextmanager
def opened() -> Iterator[None]:
    """The garbage collector rests meanwhile: it would run users' finalizers, and rescan a large heap many times."""
    was_enabled, token = gc.isenabled(), _answers.set({})
    gc.disable()
    try:
        yield
    finally:
        _answers.reset(token)
        if was_enabled:
            gc.enable()


def remembered(
    read: Callable[Concatenate[Subject, Options], Answer],
) -> Callable[Concatenate[Subject, Options], Answer]:
    """While the cache is open, read an object once. Callers share the answer, and must not change it.

    The object is known by its identity, because hashing it may run the user's code. Other arguments are hashed.
    """

    @functools.wraps(read)
    def once(obj: Subject, /, *arguments: Options.args, **keywords: Options.kwargs) -> Answer:
        answers = _answers.get()
        if answers is None:
            return read(obj, *arguments, **keywords)
        key = (read, id(obj), arguments, *keywords.items())
        if key not in answers:
            answers[key] = obj, read(obj, *arguments, **keywords)  # holding the object keeps its id its own
        answer: Answer = answers[key][1]
        return answer

    return once
