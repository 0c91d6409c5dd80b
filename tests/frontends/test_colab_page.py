"""The card and its Copy buttons in Chromium, on a page of our own that has Colab's theme variables."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from devdoctor.render import html
from devdoctor.render.shared import Outcome
from tests.browser import chromium

SCREENSHOTS = Path(__file__).parents[2] / "screenshots"
CELL = 'if x < 1:\n\tprint("it\'s</pre> größe\\n")  # &amp;'
PAGE = """<html theme="dark"><style>
html[theme=dark] { --colab-primary-text-color: #d5d5d5; --colab-border-color: #5f6368; background: #383838;
    --colab-secondary-surface-color: #454545 }
</style><body>"""
pytestmark = [pytest.mark.xdist_group("colab-page"), pytest.mark.slow]


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 800, "height": 480})


def test_dark_theme_and_both_buttons_with_their_fallbacks(page, nb):
    nb.ok("model, x = nn.Linear(2, 2), torch.ones(2, dtype=torch.float64)")
    nb.fails("y = model(x)")
    outcome = Outcome("Fixed", True, (), "To keep it, copy:", (("In[3], corrected", CELL),), can_add_cells=True)
    page.set_content(PAGE + html.card(nb.report) + html.outcome(outcome))
    expect(page.get_by_text("is float64, but")).to_have_css("color", "rgb(213, 213, 213)")
    page.screenshot(path=SCREENSHOTS / "colab-dark.png")
    copy, add = page.get_by_role("button").all()

    copy.click()  # this page has neither the clipboard nor Colab
    expect(copy).not_to_have_text("Copy")
    assert page.evaluate("getSelection().toString()").strip() == CELL
    add.click()
    expect(add).to_have_text("Run %devfix --cells instead")

    page.evaluate("""() => {
        window.given = [];
        navigator.clipboard = {writeText: text => given.push(text)};
        window.google = {colab: {notebook: {addCell: (...all) => given.push(all)}}};
    }""")
    copy.click()
    add.click()
    expect(add).to_contain_text("Added")
    assert page.evaluate("given") == [CELL, [CELL, "code"]]
