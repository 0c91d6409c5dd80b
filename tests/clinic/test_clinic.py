import os

import pytest

from tests import gpus
from tests.clinic.case import CASES, read
from tests.clinic.scoring import attend

EVERY = int(os.environ.get("CLINIC_EVERY", "1"))


def marks_for(case):
    is_about_the_machine = case.memory_mib < 1024 or case.name.startswith("invalid-device-ordinal")
    skip = pytest.mark.skipif(is_about_the_machine and not gpus.SIMULATED, reason="needs the simulator's small machine")
    return [pytest.mark.gpu(devices=case.devices), skip]


def parameters(every):
    for case in map(read, sorted(CASES.glob("*.case"))[::every]):
        yield pytest.param(case, id=case.name, marks=marks_for(case))


@pytest.mark.parametrize("case", list(parameters(EVERY)))
def test_case(case):
    score, note = attend(case)
    assert all(score.values()), f"{score}: {note}"


@pytest.mark.parametrize("case", list(parameters(20 * EVERY)))
def test_case_under_the_tracer(case):
    score, note = attend(case, traced=True)
    assert all(score.values()), f"{score}: {note}"
