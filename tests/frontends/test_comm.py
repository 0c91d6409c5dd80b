"""The kernel's end of the JupyterLab protocol, in the orders of messages that a browser test cannot force."""

import pytest

MODEL = "model, x = nn.Linear(2, 2), torch.ones(2, dtype=torch.float64)"


def sent(kernel, kind):
    return [content["data"] for content in kernel.contents("comm_msg") if content["data"].get("type") == kind]


def connect(kernel, protocol=1):
    kernel.wait(
        kernel.send("comm_open", {"comm_id": "page", "target_name": "devdoctor", "data": {"protocol": protocol}})
    )


def tell(kernel, kind, **content):
    kernel.wait(kernel.send("comm_msg", {"comm_id": "page", "data": {"type": kind, **content}}))


@pytest.fixture
def failed(kernel):
    connect(kernel)
    kernel.ok(MODEL, cell_id="made")
    kernel.run("y = model(x)", cell_id="used")
    return {cell["id"]: cell["key"] for cell in sent(kernel, "watch")[-1]["cells"]}


def test_page_of_another_version_is_told_and_not_used(kernel):
    connect(kernel, protocol=2)
    assert sent(kernel, "hello") == [{"type": "hello", "protocol": 1}] and kernel.contents("comm_close")
    kernel.run(f"{MODEL}\ny = model(x)", cell_id="used")
    kernel.click("Fix and re-run")
    assert "succeeded" in kernel.status() and not sent(kernel, "write")


def test_edit_that_crosses_the_write_takes_the_fix_back(kernel, failed):
    kernel.click("Fix and re-run")
    (write,) = sent(kernel, "write")
    assert write["run"] == failed["used"] and kernel.value("x.dtype is torch.float32")
    tell(kernel, "written", id=write["id"], refused={"key": failed["made"], "why": "edited"})
    assert "has been edited" in kernel.status() and kernel.value("x.dtype is torch.float64")
    kernel.click("Fix only")
    assert sent(kernel, "write")[0]["run"] is None


def test_edit_that_crosses_an_undo_is_reported(kernel, failed):
    kernel.click("Fix only")
    kernel.click("Undo")
    tell(kernel, "written", id=sent(kernel, "write")[0]["id"], refused={"key": failed["made"], "why": "deleted"})
    assert "in the kernel only" in kernel.status() and kernel.value("x.dtype is torch.float64")


def test_magic_with_code_below_it_reruns_at_once(kernel, failed):
    kernel.ok("%devfix\nprint(y.dtype)")
    assert sent(kernel, "write")[0]["run"] is None and kernel.printed == "torch.float32\n"


def test_panel_leaves_the_last_report_alone(kernel, failed):
    tell(kernel, "audit")
    assert "Linear parameters" in sent(kernel, "audit")[0]["html"]
    kernel.ok("%devfix --no-rerun")


def test_cell_from_before_the_load_is_known_when_the_page_runs_it_corrected(kernel):
    kernel.ok("%unload_ext devdoctor")
    kernel.run(f"{MODEL}\ny = model(x)", cell_id="early")
    kernel.ok("%load_ext devdoctor")
    connect(kernel)
    kernel.click("Fix and re-run")
    (edit,) = sent(kernel, "write")[0]["edits"]
    kernel.ok(edit["after"], cell_id="early")
    assert kernel.shows_buttons and "succeeded" in kernel.status()
    kernel.click("Undo")
    assert sent(kernel, "write")[0]["edits"] == [{**edit, "before": edit["after"], "after": edit["before"]}]
