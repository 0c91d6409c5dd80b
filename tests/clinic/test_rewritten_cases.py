"""A seeded property: a case that passes still passes with other names, aliases, functions and layout."""

import os
import random

import pytest

from tests.clinic.case import CASES, read
from tests.clinic.rewrite import rewritten
from tests.clinic.scoring import attend
from tests.test_clinic import marks_for

SEED = int(os.environ.get("REWRITE_SEED", "0"))
COUNT = int(os.environ.get("REWRITE_COUNT", "40"))


def parameters():
    cases = list(map(read, sorted(CASES.glob("*.case"))))
    for case in random.Random(SEED).sample(cases, min(COUNT, len(cases))):
        yield pytest.param(case, id=case.name, marks=marks_for(case))


@pytest.mark.parametrize("case", list(parameters()))
def test_rewritten_case(case):
    case = rewritten(case, SEED)
    score, note = attend(case)
    assert all(score.values()), "\n# %%\n".join([f"{score}: {note}", *case.cells])
