import ast
import contextlib
import linecache
from textwrap import dedent

import pytest

from devdoctor.evidence.infer.expressions import open_program
from devdoctor.evidence.source.cells import Cell

IMPORTS = """
import collections, numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
"""


@pytest.fixture
def marked(monkeypatch):
    """`marked(*cells)` is the `Site` that is written between « and ».

    Every cell but the last has run. The last has stopped before its first statement, so it may name any GPU.
    """
    with contextlib.ExitStack() as programs:

        def site_in(*cells):
            written = [dedent(cell).strip("\n") for cell in (IMPORTS, *cells)]
            texts = [cell.replace("«", "").replace("»", "") for cell in written]
            namespace = {"__name__": "__main__"}
            for number, text in enumerate(texts[:-1]):
                name = f"<snippet {number}>"
                monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
                exec(compile(text, name, "exec"), namespace)
            log = [Cell(number, None, text) for number, text in enumerate(texts)]
            program = programs.enter_context(open_program(namespace, log))
            stopped = program.cells[-1]
            stopped.now = stopped.node.body[0]
            program.running.append(stopped)
            (number,) = (number for number, cell in enumerate(written) if "«" in cell)
            source, extent = program.cells[number].source, (written[number].index("«"), written[number].index("»") - 1)
            candidates = (site for site in program.sites_with("", kind=ast.expr) if site.scope.source is source)
            return next(site for site in candidates if source.extent(site.node) == extent)

        yield site_in
