"""`%%devcheck`: the cell runs as it does untraced."""

import gc
import weakref
from textwrap import dedent

import pytest
import torch

from devdoctor.evidence.live import modules
from devdoctor.tracer import origins
from devdoctor.tracer.mode import Tracer

TRAINING = """
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, 3)).to(place)
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(64, 8), torch.randint(3, (64,)))
for epoch in range(2):
    for x, y in torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=workers):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x.to(place)), y.to(place)).backward()
        optimizer.step()
runs.append([*model.state_dict().values(), torch.rand(3), torch.rand(3, device=place)])
"""
OPAQUE = """
class Masks:
    def causal(self, n):
        return torch.ones(n, n).tril()
masks, kind = Masks(), "causal"
scores = torch.ones(3, 3, device=device)
"""


def traced(code):
    return "%%devcheck\n" + dedent(code).strip("\n")


def codes(nb):
    return [finding.code for finding in nb.report.findings]


@pytest.mark.parametrize(
    ("place", "workers"),
    [("cpu", 0), pytest.param("cuda", 0, marks=pytest.mark.gpu), pytest.param("cuda", 2, marks=pytest.mark.gpu)],
)
def test_training_with_dropout_gives_identical_weights(nb, place, workers):
    nb.ok(f"runs, place, workers = [], {place!r}, {workers}")
    nb.ok(TRAINING)
    nb.ok(traced(TRAINING))
    assert all(torch.equal(plain, watched) for plain, watched in zip(*nb["runs"], strict=True))
    assert str(nb.report) == "No problem found."


def test_tracer_rests_in_forked_workers(nb):
    nb.ok("""
        from devdoctor.tracer.mode import Tracer
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, i):
                (torch.ones(2) * torch.from_numpy(__import__("numpy").ones(2))).sum()
                return len(Tracer.current._record.tallies)
    """)
    nb.ok(traced("seen = torch.cat(list(torch.utils.data.DataLoader(Data(), num_workers=2)))"))
    assert nb["seen"].tolist() == [0] * 4 and not codes(nb)


def test_value_error_semicolon_and_await_are_as_untraced(kernel):
    kernel.ok(traced("x = torch.ones(2)\nx * 2"))
    assert [result["data"]["text/plain"] for result in kernel.contents("execute_result")] == ["tensor([2., 2.])"]
    count = kernel.reply["execution_count"]
    assert kernel.cards == ["No problem found."] and kernel.value(f"Out[{count}].tolist()") == [2, 2]
    kernel.ok(traced("x * 2;"))
    assert not kernel.contents("execute_result")
    kernel.ok(traced("import asyncio\nawait asyncio.sleep(0)\nmodes = torch._C._len_torch_function_stack()"))
    assert kernel.value("modes") == 1
    plain = kernel.run("x.view(3)")
    assert kernel.run(traced("x.view(3)")) == plain and kernel.reply["status"] == "error" and not kernel.cards
    (error,) = kernel.contents("error")
    assert "__torch_function__" not in "".join(error["traceback"])
    assert "takes no argument" in kernel.run("%%devcheck x\n1")


def test_mode_is_gone_after_an_interrupt(kernel):
    request = kernel.start(traced("print('running', flush=True)\nwhile True:\n    torch.ones(2) + 1"))
    while kernel.client.get_iopub_msg(timeout=60)["msg_type"] != "stream":
        pass
    kernel.interrupt()
    kernel.wait(request)
    assert kernel.contents("error")[0]["ename"] == "KeyboardInterrupt"
    assert kernel.value("torch._C._len_torch_function_stack()") == 0


def test_default_device_that_the_cell_sets_outlives_the_tracer(nb):
    try:
        nb.ok(traced("torch.set_default_device('meta')"))
        assert torch.ones(1).is_meta and torch._C._len_torch_function_stack() == 1
    finally:
        torch.set_default_device(None)
    assert torch._C._len_torch_function_stack() == 0


def test_odd_tensors_and_transforms_run_unharmed(kernel):
    kernel.ok(
        traced("""
        sparse = torch.eye(3).to_sparse() * 2
        nested = torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged) + 1
        mapped = torch.vmap(lambda row: row * torch.ones(2) + torch.func.grad(torch.sum)(row))(torch.ones(3, 2))
        compiled = torch.compile(lambda x: x.sin() + 1, backend="eager", fullgraph=True)(torch.zeros(2))
        a, b = torch.ones(1), torch.zeros(1)
        torch.utils.swap_tensors(a, b)
    """)
    )
    assert kernel.cards == ["No problem found."]
    assert kernel.value("mapped.sum().item(), compiled.tolist(), a.item()") == (12, [1, 1], 0)


@pytest.mark.slow
def test_record_holds_no_tensor_and_does_not_grow():
    tracer, kept, sizes = Tracer(globals(), ()), [], []
    tracer.start()
    try:
        early = torch.zeros(2)
        for step in range(4 * origins.MOST_TENSORS):
            kept.append(torch.ones(2) * step)
            sizes.append(len(tracer._origins._tensors))
    finally:
        record = tracer.stop()
    assert max(sizes) <= origins.MOST_TENSORS and len(tracer._origins._lines) < 10
    assert tracer._origins.of(early)[0].code is test_record_holds_no_tensor_and_does_not_grow.__code__
    last = weakref.ref(kept[-1])
    kept.clear()
    gc.collect()
    assert last() is None and not modules.tensors_in(vars(record))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_transformer_keeps_its_fast_path(nb):
    nb.ok("""
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
        x, padding = torch.randn(2, 4, 8), torch.tensor([[0, 0, 1, 1], [0, 0, 0, 1]]).bool()
    """)
    code = "with torch.no_grad():\n    pooled = encoder(x, src_key_padding_mask=padding).mean(1)"
    nb.ok(code)
    plain = nb["pooled"]
    nb.ok(traced(code))
    assert torch.equal(plain, nb["pooled"]) and "__call__" not in vars(torch.nn.TransformerEncoder)


def test_indented_cell(nb):
    nb.ok("  x = 1", raw=True)
    nb.ok("%%devcheck\n  x = 1", raw=True)
    assert str(nb.report) == "No problem found."


def test_cell_that_does_not_parse_gets_no_card(nb):
    assert isinstance(nb.run(traced("x = (")), SyntaxError) and nb.report is None


@pytest.mark.parametrize("magics", ["%%time\n%%devcheck", "%%devcheck\n%%time", "%%capture\n%%devcheck"])
def test_among_other_cell_magics(nb, magics):
    nb.run(f"{magics}\nmodes = torch._C._len_torch_function_stack()\ny = nn.Linear(2, 2)(torch.ones(2).double())")
    assert nb["modes"] == 1 and codes(nb) == ["input-dtype"]
    nb.ok("%devfix 1")


def test_unloading_inside_says_that_tracing_ends(nb, capsys):
    nb.ok(traced("%reload_ext devdoctor"))
    assert "not traced" in capsys.readouterr().err and torch._C._len_torch_function_stack() == 0
