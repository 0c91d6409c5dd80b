"""Does once, in the process that kernels are forked from, the slow things that every kernel would do first.

None of it is devdoctor's, so a kernel still loads that from nothing.
"""

import os
import sys
from importlib import import_module

from IPython.core.ultratb import VerboseTB

from tests.gpus import torch

os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # or the import prints a warning about frozen modules
import_module("ipykernel.debugger")


def _format_failure(layer, *inputs):
    """IPython parses and colours each of torch's files in a traceback, and keeps the result."""
    try:
        layer(*inputs)
    except (RuntimeError, ValueError):
        VerboseTB().structured_traceback(*sys.exc_info())


with torch.random.fork_rng(devices=[]):
    _wrong = torch.ones(1, 1, 1, 1, dtype=torch.float64)
    _format_failure(torch.nn.Sequential(torch.nn.Linear(1, 1)), _wrong)
    _format_failure(torch.nn.Conv2d(1, 1, 1), _wrong)
    _format_failure(torch.nn.CrossEntropyLoss(), torch.ones(1, 2), _wrong.view(1))
