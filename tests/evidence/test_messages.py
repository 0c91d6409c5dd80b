"""The wording of the real CUDA build, and the pages that error messages lead to."""

import json
import re
from pathlib import Path

import pytest

from devdoctor.evidence.failure import messages
from devdoctor.rules import pages
from devdoctor.rules.tiers import all_rules

ROOT = Path(__file__).parents[2]
PROBES = json.loads((ROOT / "tests" / "data" / "cuda-2.14.1.json").read_text())
ERRORS = {
    name: probe["message"]
    for name, probe in PROBES.items()
    if name != "_torch_version" and probe["outcome"] != "ok" and not probe.get("unreliable")
}
CPP_FRAMES = "".join(f"\nframe #{n}: at::native::copy_(at::Tensor&) + 0x{n:x} (0x7f in libtorch.so)" for n in range(60))


@pytest.mark.parametrize("name", ERRORS)
def test_every_error_of_the_cuda_build_is_looked_into(name):
    assert messages.may_be_ours(RuntimeError(ERRORS[name]))


@pytest.mark.parametrize(
    "message",
    [
        "mat1 and mat2 shapes cannot be multiplied (8x72 and 128x4)",
        "Trying to backward through the graph a second time",
        "The size of tensor a (3) must match the size of tensor b (4) at non-singleton dimension 1",
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        "[torch.cuda.FloatTensor [4, 4]], which is output 0 of ReluBackward0",
        "sum() received an invalid combination of arguments - got (axis=str, ), but expected one of:\n"
        " * (*, torch.dtype dtype = None)",
        "only integer tensors of a single element can be converted to an index",
        "device",
    ],
)
def test_other_errors_are_not(message):
    assert not messages.may_be_ours(RuntimeError(message))


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("\"bernoulli_scalar_cuda_\" not implemented for 'torch.cuda.HalfTensor'", "no-half-kernel"),
        ("\"exp\" not implemented for 'torch.LongTensor'", "integer-arithmetic"),
        ("\"addcmul_cuda\" not implemented for 'ComplexFloat'", "no-complex-kernel"),
        ("expected backend CPU and dtype Float but got backend CUDA and dtype Float", "optimizer-state"),
        (
            "Error in (function (self, generator) : Expected a 'cuda' device type for generator but found 'cpu'",
            "generator-device",
        ),
        (ERRORS["linear_cpu_input"], "input-not-moved"),
        (ERRORS["conv_cpu_input"], "input-not-moved"),
        (ERRORS["conv_cpu_weight"], "model-not-moved"),
        (ERRORS["linear_float64_input"], "input-dtype"),
        (ERRORS["bce_long_target"], "target-dtype"),
        (ERRORS["gradscaler_bfloat16_params"], "scaler-with-half-weights"),
        (ERRORS["numpy"], "numpy-conversion"),
        (PROBES["out_of_memory"]["message"], "out-of-memory"),
        (PROBES["invalid_ordinal"]["message"], "no-gpu"),
    ],
)
def test_message_leads_to_its_page(message, code):
    assert pages.find(message).startswith(f"## {code}\n")
    assert pages.find(message + CPP_FRAMES).startswith(f"## {code}\n")


def test_every_rule_has_a_page_and_the_manual_is_current():
    for rule in all_rules():
        assert re.fullmatch(r"(?s)## \S+\n\n.+\.\n\n.+", pages.find(rule.code)), rule.code
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == pages.manual(), "run `make docs`"
