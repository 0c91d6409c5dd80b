"""Lets `nn.Transformer` layers take their fast path, which any torch function mode turns off.

Its results differ from the slow path's, widely so at padded positions. So the tracer steps aside while such a layer
runs in eval mode. Hooks would not do: one on a layer turns the fast path off too, and `torch.compile` warns of
global ones.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn

_LAYERS = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


@contextlib.contextmanager
def kept_open(step_aside: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    def call(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        is_torchs_own = any(type(layer).forward is cls.forward for cls in _LAYERS)
        if torch.compiler.is_compiling() or layer.training or not is_torchs_own:
            return nn.Module.__call__(layer, *args, **kwargs)
        with step_aside():
            return nn.Module.__call__(layer, *args, **kwargs)

    free = [cls for cls in _LAYERS if "__call__" not in vars(cls)]
    for cls in free:
        type.__setattr__(cls, "__call__", call)
    try:
        yield
    finally:
        for cls in free:
            delattr(cls, "__call__")
