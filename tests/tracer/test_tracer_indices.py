"""The tracer stops a label or an index that is out of range, and no other."""

import pytest
import torch

from tests.tracer.test_tracer import codes, traced

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("usual_imports")]


SETUP = """
    import torch.nn.functional as F
    table, ids = torch.rand(4, 5, device=device), torch.tensor([1, 5, 0, 2], device=device)
    layer = nn.Sequential(nn.Embedding(3, 2)).to(device)
"""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("nn.CrossEntropyLoss()(table, ids)", "`ids` holds 5, but 5 classes allow only 0 to 4"),
        ("F.nll_loss(table, target=ids.view(-1))", "`ids` holds 5, but 5 classes allow only 0 to 4"),
        ("F.one_hot(ids, 3)", "`ids` holds 5, but 3 classes allow only 0 to 2"),
        ("layer(ids)", "`ids` holds 5, but 3 embedding rows allow only 0 to 2"),
        ("table.gather(1, ids[:, None])", "`ids` holds 5, but dimension 1 of size 5 allows only 0 to 4"),
        ("torch.index_select(table, dim=0, index=ids)", "`ids` holds 5, but dimension 0 of size 4 allows only 0"),
        ("table[..., None, ids]", "`ids` holds 5, but dimension 1 of size 5 allows only -5 to 4"),
        ("table[[0, -9]] = 0", "holds -9, but dimension 0 of size 4 allows only -4 to 3"),
        ("logits = table - 7\nF.binary_cross_entropy(logits, table)", "but binary cross entropy allows only 0 to"),
        ("def loss(y):\n    return F.cross_entropy(table, y)\nloss(ids)", "`ids` holds 5"),
    ],
)
def test_bad_value_is_stopped_and_the_gpu_stays_usable(nb, code, message):
    nb.ok(SETUP)
    assert message in str(nb.run(traced(code)))
    assert codes(nb) == ["index-out-of-range"] and message in nb.report.findings[0].title
    assert nb["(ids + 1).sum().item()"] == 12


def test_good_values_pass(nb):
    nb.ok(SETUP)
    nb.ok(
        traced("""
        F.cross_entropy(table, ids, ignore_index=5), F.cross_entropy(table, table.softmax(1))
        F.cross_entropy(table, torch.where(ids == 5, -100, ids)), F.cross_entropy(table[0], ids[0])
        table[:, -ids], table[table > 0.5], table[ids[:0]], table[ids < 3, ids[0]], table.take(ids)
        table[[True] * 4]
    """)
    )
    assert not codes(nb)


def test_on_the_cpu_the_error_is_torchs_own(nb):
    code = "nn.Embedding(3, 2)(torch.tensor([7]))"
    assert str(nb.run(traced(code))) == str(nb.run(code))


def test_labels_from_workers(nb):
    error = nb.run(
        traced("""
        data = torch.utils.data.TensorDataset(torch.rand(6, 3), torch.tensor([1, 2, 3] * 2))
        for scores, labels in torch.utils.data.DataLoader(data, 3, num_workers=2):
            nn.functional.cross_entropy(scores.to(device), labels.to(device))
    """)
    )
    assert isinstance(error, IndexError) and "`labels` counts from 1" in str(nb.report)


@pytest.mark.parametrize(
    "code",
    [
        "t[range(4), bad]",
        "t[np.arange(4), bad]",
        "t[np.int64(0), bad]",
        "t[np.array([0, 9])]",
        "t[list(np.array([0, 9]))]",
        "t[:, (0, 7)]",
        "t[[[0, 1], [2, 9]], :]",
        "F.cross_entropy(t, bad.byte())",
        "t.gather(axis=1, index=bad[:, None])",
        "t.index_put_((bad,), t[0, 0])",
        "torch.take_along_dim(t, bad * 9)",
        "torch.embedding(t, bad)",
        "F.linear_cross_entropy(t, t[:3], bad)",
        "torch.func.grad(lambda r: F.cross_entropy(r, bad))(t)",
    ],
)
def test_other_spellings_are_stopped_too(nb, code):
    if "linear_cross_entropy" in code and not hasattr(torch.nn.functional, "linear_cross_entropy"):
        pytest.skip("this torch has no linear_cross_entropy")
    nb.ok("t, bad = torch.rand(4, 5).cuda(), torch.tensor([0, 1, 2, 7]).cuda()")
    assert "stopped before it reached the GPU" in str(nb.run(traced(code)))
    assert nb["bad.sum().item()"] == 10


GPT2 = """
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=2, n_positions=16)).to(device)
ids = torch.ones(1, 20, dtype=torch.long, device=device)
batch = dict(input_ids=ids[:, :8], labels=ids[:, :8] + 90)
out, labels = torch.rand(3, 3, device=device), torch.tensor([0, 1, 2], device=device)
"""


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("F.cross_entropy(out, labels - 1)", "`labels - 1` holds -1"),
        ("model(ids)", "`position_ids` holds 19"),
        ("model(**batch)", "`batch['labels']` holds 91"),
        ("F.binary_cross_entropy(torch.tensor([1.0000001], device=device), out[0, :1])", "holds 1.0000001, but"),
    ],
)
def test_message_names_the_tensor_that_holds_the_value(nb, code, message):
    pytest.importorskip("transformers")
    nb.ok(GPT2)
    assert message in str(nb.run(traced(code)))


@pytest.mark.parametrize("ignored", ["np.int64(255)", "torch.tensor(255)"])
def test_valid_ignore_index_passes(nb, ignored):
    code = f"F.cross_entropy(torch.rand(2, 3).cuda(), torch.tensor([0, 255]).cuda(), ignore_index={ignored})"
    nb.ok(code)
    nb.ok(traced(code))
    assert str(nb.report) == "No problem found."


def test_make_fx_graph_is_as_untraced(nb):
    nb.ok("from torch.fx.experimental.proxy_tensor import make_fx")
    nb.ok("layer, ids = nn.Embedding(5, 4).to(device), torch.tensor([1], device=device)")
    nb.ok("plain = make_fx(layer)(ids).code")
    nb.ok(traced("seen = make_fx(layer)(ids).code"))
    assert nb["seen"] == nb["plain"]


def test_aliased_loss_on_a_dict_batch(nb):
    nb.ok("from torch.nn.functional import cross_entropy as ce\nitem = {'cls': torch.tensor([0, 3])}")
    error = nb.run(traced("ce(torch.rand(2, 3, device=device), item['cls'].to(device))"))
    assert "`item['cls']` holds 3" in str(error)
