"""The rules' pages, as Markdown, for `%devexplain` and for `docs/rules.md`."""

from __future__ import annotations

import re

from devdoctor.rules.rule import Rule
from devdoctor.rules.tiers import all_rules

_LONGEST = 20_000
# What many rules cover is asked last, so that a more particular wording wins.
_GENERAL = ("integer-arithmetic", "input-dtype", "input-not-moved")


def index() -> str:
    rows = (f"| `{rule.code}` | {rule.page.partition(chr(10))[0]} |" for rule in _by_code())
    return "\n".join(["| Code | Cause |", "|---|---|", *rows])


def find(query: str) -> str | None:
    """The page of a code, or of the rule that covers an error message."""
    by_code = (rule for rule in all_rules() if rule.code == query.strip("`'\"").replace("_", "-"))
    ordered = sorted(all_rules(), key=lambda rule: _GENERAL.index(rule.code) + 1 if rule.code in _GENERAL else 0)
    by_message = (rule for rule in ordered if rule.messages and re.search(rule.messages, query[:_LONGEST]))
    rule = next(by_code, None) or next(by_message, None)
    return _page(rule) if rule else None


def manual() -> str:
    introduction = "Each finding carries one of these codes. `%devexplain CODE` shows the same page in a notebook."
    note = "<!-- Generated from the rules' docstrings by `make docs`. -->"
    return "\n\n".join(["# Rules", note, introduction, index(), *map(_page, _by_code())]) + "\n"


def _by_code() -> list[Rule]:
    return sorted(all_rules(), key=lambda rule: rule.code)


def _page(rule: Rule) -> str:
    return f"## {rule.code}\n\n{rule.page}"
