import os

os.environ["DEVDOCTOR_RAISE"] = "1"  # a fault inside devdoctor fails the test; kernels inherit this

import pytest

from tests import gpus  # before anything imports torch
from tests.frontend import Frontend
from tests.scratch import Scratch


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "kernel" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        if reason := gpus.shortfall(mark.kwargs.get("devices", 1)):
            pytest.skip(reason)


@pytest.fixture
def kernel():
    """A real kernel with devdoctor loaded, behind a front end that can click."""
    with Frontend() as frontend:
        frontend.ok("%load_ext devdoctor")
        frontend.ok("import devdoctor, torch\nfrom torch import nn")
        yield frontend


@pytest.fixture
def nb():
    """A real IPython shell in this process, for tests that look at the live objects."""
    with Scratch() as scratch:
        yield scratch


@pytest.fixture
def usual_imports(nb):
    nb.ok("import numpy as np, torch.nn.functional as F\nfrom torch.utils.data import DataLoader, TensorDataset")
