"""A terminal, nbclient, papermill, VS Code's way of naming cells, and plain scripts."""

import os
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.frontend import WIDGET_VIEW

pytestmark = pytest.mark.slow

MODEL = "import torch; model = torch.nn.Linear(2, 2); x = torch.ones(2).double()"
TITLE = "`x` is float64, but `model` is float32"
HALF_ADAM = "half = torch.nn.Linear(2, 2).half(); adam = torch.optim.Adam(half.parameters())"


def notebook_of(*cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(text) for text in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python", "language": "python"}
    for cell in notebook.cells:
        cell.metadata.tags = ["raises-exception"] * ("model(x)" in cell.source)
    return notebook


def assert_cured_and_readable_without_a_kernel(notebook):
    error, card = notebook.cells[2].outputs
    assert error.output_type == "error" and WIDGET_VIEW not in card.data
    assert TITLE in card.data["text/plain"] and "%devfix 1" in card.data["text/html"]
    assert "\x1b" not in card.data["text/plain"]
    assert notebook.cells[4].outputs[0].text == "torch.float32\n"
    assert "eps-underflow" in notebook.cells[5].outputs[0].data["text/plain"]


HEADLESS = (
    "%load_ext devdoctor",
    MODEL,
    "y = model(x)",
    "%devfix",
    "print(y.dtype)",
    f"{HALF_ADAM}\n%devcheck --strict",
)


def test_nbclient():
    notebook = notebook_of(*HEADLESS)
    with pytest.raises(CellExecutionError, match="--strict found: eps-underflow"):
        NotebookClient(notebook).execute()
    assert_cured_and_readable_without_a_kernel(notebook)


def test_papermill(tmp_path):
    nbformat.write(notebook_of(*HEADLESS), tmp_path / "in.ipynb")
    run = subprocess.run(
        [sys.executable, "-m", "papermill", "in.ipynb", "out.ipynb"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 1 and b"--strict found: eps-underflow" in run.stderr
    saved = nbformat.read(tmp_path / "out.ipynb", 4)
    saved.cells = [cell for cell in saved.cells if cell.cell_type == "code"]
    assert_cured_and_readable_without_a_kernel(saved)


def test_cells_named_as_vs_code_names_them(kernel):
    """It sends a URI as the cell's id, and its hook gives each cell a file name of its own choosing."""
    kernel.ok("import os\nNAME = 'IPYKERNEL_CELL_NAME'")
    kernel.ok("get_ipython().events.register('post_run_cell', lambda _: os.environ.pop(NAME, None))")
    for number, cell in enumerate((MODEL, "def run():\n    return model(torch.ones(2).double())", "y = run()")):
        kernel.ok(f"os.environ[NAME] = '<ipython-input-{number}-0f3a>'", silent=True)
        error = kernel.run(cell, cell_id=f'vscode-notebook-cell:/a "b".ipynb#W{number}sZmlsZQ%3D%3D')
    assert error and "input-dtype" in kernel.cards[0]
    kernel.ok("%devfix")
    assert kernel.reply["payload"] == [] and kernel.value("list(y.shape)") == [2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_terminal(tmp_path):
    import pexpect

    environment = {**os.environ, "TERM": "xterm", "IPYTHONDIR": str(tmp_path), "PROMPT_TOOLKIT_NO_CPR": "1"}
    environment.pop("NO_COLOR", None)
    options = ["-m", "IPython", "--no-banner", "--ext=devdoctor"]
    terminal = pexpect.spawn(
        sys.executable, options, env=environment, encoding="utf-8", dimensions=(50, 200), timeout=120
    )

    def enter(line, number):
        terminal.expect(rf"In \[\S*{number}\S*\]")
        terminal.send(f"{line}\r")

    try:
        enter(MODEL, 1)
        enter("y = model(torch.ones(2, dtype=torch.float64)); print('shape', *y.shape)", 2)
        terminal.expect(r"\x1b\[1;31m✖ `torch.ones")
        terminal.expect_exact("To apply it: %devfix 1")
        enter("%devfix", 3)
        terminal.expect_exact("shape 2")
        enter("; print('again', y.dtype)", 4)  # typed after the corrected cell, which is waiting at the prompt
        terminal.expect_exact("shape 2\r\nagain torch.float32")
        enter("import os; os.environ['NO_COLOR'] = '1'; model(x)", 5)
        terminal.expect_exact(f"\n✖ {TITLE}")
        terminal.expect_exact("To apply it")
        assert "\x1b" not in terminal.before
    finally:
        terminal.close(force=True)


def test_script_needs_no_ipython(tmp_path):
    script = f"""
import sys, devdoctor
{MODEL}
{HALF_ADAM}
try:
    model(x)
except RuntimeError as error:
    print(devdoctor.diagnose(error))
print(devdoctor.check())
assert "IPython" not in sys.modules
"""
    (tmp_path / "train.py").write_text(script)
    shown = subprocess.check_output([sys.executable, "-X", "utf8", tmp_path / "train.py"], encoding="utf-8")
    assert f"✖ {TITLE}" in shown and "train.py line 6   model(x)" in shown and "[eps-underflow]" in shown
