"""The buttons under a corrected cell. They run in the page alone, so the kernel never waits for it.

The cell's text is data in an attribute, and never part of a script.
"""

from __future__ import annotations

import html
import json

_STYLE = "font:inherit;color:inherit;background:#8882;border:1px solid #8886;border-radius:2px;padding:1px 10px"
_TEXT = "JSON.parse(this.parentNode.dataset.cell)"
# An output's frame may be denied the clipboard.
_COPY = (
    f"Promise.resolve().then(() => navigator.clipboard.writeText({_TEXT})).then("
    "() => this.textContent = 'Copied', () => {"
    " const cell = this.parentNode.previousElementSibling; cell.open = true;"
    " getSelection().selectAllChildren(cell.lastElementChild);"
    " this.textContent = document.execCommand('copy') ? 'Copied' : 'Selected: press Ctrl+C' })"
)
# Colab's own outputs call `addCell`, but it is not documented.
_ADD = (
    f"Promise.resolve().then(() => google.colab.notebook.addCell({_TEXT}, 'code')).then("
    "() => this.textContent = 'Added; if you see no new cell, run %devfix --cells',"
    " () => this.textContent = 'Run %devfix --cells instead')"
)


def buttons(text: str, *, can_add_cell: bool) -> str:
    scripts = [("Copy", _COPY)]
    if can_add_cell:
        scripts.append(("Add as a new cell", _ADD))
    row = "".join(
        f'<button type="button" style="{_STYLE};cursor:pointer" onclick="{html.escape(script)}">{label}</button>'
        for label, script in scripts
    )
    return (
        f'<div style="display:flex;gap:6px;margin-bottom:4px" data-cell="{html.escape(json.dumps(text))}">{row}</div>'
    )
