"""What the tracer reports of a cell that raises nothing."""

import pytest
import torch

from tests.tracer.test_tracer import codes, traced

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("usual_imports")]


def test_promotion_is_reported_once_with_a_count_and_fixed(nb):
    nb.ok("import numpy as np\nscale = torch.from_numpy(np.ones(3)).to(device)\nx = torch.ones(3, device=device)")
    nb.ok(traced("for step in range(7):\n    y = x * scale + x"))
    (finding,) = nb.report.findings
    assert finding.title == "`scale` turns float32 into float64, 7 times" and finding.severity == "warning"
    nb.ok("%devfix 1")
    assert nb["scale"].dtype is torch.float32 and nb["step"] == 6


def test_constant(nb):
    nb.ok(
        traced("""
        mean = torch.ones(3)
        for step in range(5):
            x = torch.rand(3).to(device) - mean.to(device)
            x = x / torch.tensor([2.0, 3.0, 4.0], device=device)
    """)
    )
    assert [finding.title for finding in nb.report.findings] == [
        "`mean` is copied to the GPU 5 times, with the same values",
        "`torch.tensor([2.0, 3.0, 4.0], device=device)` is copied to the GPU 5 times, with the same values",
    ]


@pytest.mark.parametrize(
    "trip",
    [
        "x = (torch.ones(3) + x.cpu()).to(device)",
        "values = np.sqrt(x.detach().cpu().numpy() + 1)\n    x = torch.from_numpy(values).to(device)",
        "host = x.cpu()\n    x = (host if step % 2 else torch.from_numpy(host.numpy() + 1)).to(device)",
    ],
)
def test_round_trip(nb, trip):
    nb.ok("import numpy as np\nx = torch.ones(3, device=device)")
    nb.ok(traced(f"for step in range(4):\n    {trip}"))
    assert [finding.title for finding in nb.report.findings] == ["`x` goes to the CPU and back 4 times"]


def test_deliberate_code_is_left_alone(nb):
    nb.ok("""
        import numpy as np
        exact, buffer = torch.ones(3, dtype=torch.float64, device=device), np.zeros(3, "float32")
        def environment(action):
            return action + 1
    """)
    nb.ok(
        traced("""
        x, log, shared = torch.ones(3, device=device), [], torch.from_numpy(buffer)
        once = x.cpu().to(device)
        for step in range(5):
            x * exact, x.double() * x
            buffer[0] = step
            shared.to(device)
            log.append(x.cpu())
            x = torch.as_tensor(environment(x.cpu().numpy()), device=device)
    """)
    )
    assert not codes(nb)


def test_they_follow_a_failure_on_its_card(nb):
    nb.fails(traced("for step in range(3):\n    x = torch.ones(2).to(device)\nx + torch.ones(2)"))
    assert codes(nb) == ["input-not-moved", "constant-copied"]


@pytest.mark.parametrize("target", ["float(i)", "np.random.rand(3)"])
def test_float64_from_a_loader_without_workers(nb, target):
    nb.ok(f"data = [(torch.rand(3), {target}) for i in range(12)]")
    nb.ok(traced("for x, y in DataLoader(data, 3):\n    loss = ((x.to(device) - y.to(device)) ** 2).mean()"))
    assert nb["loss.dtype"] is torch.float64 and "silent-float64" in codes(nb)


@pytest.mark.parametrize(
    "code",
    [
        "for x in DataLoader(torch.rand(100, 3), 8):\n    real = torch.ones(len(x), 1).to(device)",
        """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = torch.randn(3)
            def forward(self, x):
                return x + self.table.to(x.device)
        net = nn.Sequential(Block(), Block())
        for step in range(50):
            net(torch.ones(3, device=device))
        """,
        "x = torch.ones(3, device=device)\nfor step in range(50):\n    x + x.new_tensor([1, 2, 3])",
        "for step in range(50):\n    torch.tensor(data=[1, 2, 3], device=device)",
    ],
    ids=["short-last-batch", "two-instances", "new_tensor", "data="],
)
def test_constant_in_its_everyday_forms(nb, code):
    nb.ok(traced(code))
    assert "constant-copied" in codes(nb)


@pytest.mark.parametrize(
    "code",
    [
        "for x, mask in DataLoader(TensorDataset(torch.rand(64, 8), torch.ones(64, 8)), 8):\n"
        "    x, mask = x.to(device), mask.to(device)",
        "for epoch in range(5):\n    total = torch.tensor(0.0, device=device)\n    total += 1",
        "for seed in range(3):\n    w = torch.tensor([0.0, 0.0], device=device, requires_grad=True)",
        "features = torch.rand(32, 2, device=device).cpu()\nfor i in range(0, 32, 4):\n"
        "    batch = features[i : i + 4].to(device)",
        "for step in range(5):\n    meter.add(torch.ones(3))",
    ],
    ids=["batch-mask", "accumulator", "fresh-parameter", "cached-features", "float64-by-name"],
)
def test_good_code_is_left_alone(nb, code):
    nb.ok("""
        class Meter:
            def __init__(self):
                self.total = torch.zeros(3, dtype=torch.float64)
            def add(self, value):
                self.total = self.total + value
        meter = Meter()
    """)
    nb.ok(traced(code))
    assert not codes(nb)


def test_aliases_in_a_method(nb):
    nb.ok("""
        from torch import tensor as T
        class Runner:
            def fit(me):
                for step in range(4):
                    y = T([2.0, 3.0], device=device) * me.gain
        runner = Runner()
        runner.gain = torch.from_numpy(np.ones(2)).to(device)
    """)
    nb.ok(traced("runner.fit()"))
    assert codes(nb) == ["constant-copied", "silent-float64"]
    assert not any(span.text.startswith("def ") for span in nb.report.findings[1].spans)
