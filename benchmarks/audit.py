"""`%devcheck` on large models."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import workloads
from benchmarks.kernel import Kernel
from benchmarks.timing import Row, paired

_CHECK = "get_ipython().run_line_magic('devcheck', '')"
_SAVE = "model.state_dict(), optimizer.state_dict()"


def rows() -> Iterator[Row | str]:
    with _kernel(10_000) as small, _kernel(100_000) as large:
        first = {"`%devcheck`, 10,000 tensors": (lambda: small.time_inside(_CHECK), 3.0)}
        yield from paired(lambda: small.time_inside(_SAVE), first, 21)
        second = {"`%devcheck`, 100,000 tensors": (lambda: large.time_inside(_CHECK), 12.0)}
        yield from paired(lambda: small.time_inside(_CHECK), second, 11)
        peaks = [_peak_mib(kernel) for kernel in (small, large)]
        yield f"Peak memory of `%devcheck`: {peaks[0]:.1f} MiB at 10,000 tensors, {peaks[1]:.1f} MiB at 100,000."


def _kernel(tensors: int) -> Kernel:
    kernel = Kernel("%load_ext devdoctor", workloads.IMPORTS, workloads.trained(tensors // 2), _CHECK)
    if "Adam state" not in kernel.cards or "Not read" in kernel.cards:
        raise RuntimeError(f"the audit was not whole: {kernel.cards}")
    return kernel


def _peak_mib(kernel: Kernel) -> float:
    kernel.time(f"import tracemalloc\ntracemalloc.start()\n{_CHECK}")
    return kernel.number("tracemalloc.get_traced_memory()[1] / 2**20")
