"""Rewrites a case without changing what it means, to check that no rule depends on how a notebook is written."""

from __future__ import annotations

import ast
import dataclasses
import random
import re
from collections.abc import Callable

from tests.clinic.case import Case


def rewritten(case: Case, seed: int) -> Case:
    chance = random.Random(f"{case.name} {seed}")
    for change in (_in_functions, _renamed, _aliased, _reindented, _padded):
        if chance.random() < 0.7:
            case = change(case, chance)
    return case


def _everywhere(case: Case, change: Callable[[str], str]) -> Case:
    cells, reference, culprits = (list(map(change, texts)) for texts in (case.cells, case.reference, case.culprits))
    return dataclasses.replace(case, cells=cells, reference=reference, culprits=culprits, check=change(case.check))


def _parse(cell: str) -> ast.Module:
    return ast.parse(re.sub(r"^\s*%%.*|(?<=^)%\w+ ?", "", cell, flags=re.M))


def _renamed(case: Case, chance: random.Random) -> Case:
    nodes = [node for cell in (*case.cells, *case.reference, case.check) for node in ast.walk(_parse(cell))]
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    # A word that is also an attribute, a keyword or part of a string is left, so that plain substitution is right.
    others = " ".join(str(getattr(node, field, "")) for node in nodes for field in ("attr", "arg", "name", "module"))
    others += " " + " ".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    members = (member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body)
    others += " " + " ".join(ast.unparse(member) for member in members if not isinstance(member, ast.FunctionDef))
    names = sorted(variables - set(re.findall(r"\w+", others)) - {"_", "f"})
    fresh = {name: f"{chance.choice(['v', 'größe', '值'])}{number}" for number, name in enumerate(names)}
    return _everywhere(case, lambda text: re.sub(r"\w+", lambda word: fresh.get(word[0], word[0]), text))


def _aliased(case: Case, chance: random.Random) -> Case:
    if not re.search(r"^import torch$", case.cells[0], flags=re.M):
        return case
    alias = chance.choice(["th", "tch"])

    def change(text: str) -> str:
        text = re.sub(r"(?<![\w.\"'])(?<!from )(?<!import )torch(?=\.)", alias, text)
        return re.sub(r"^import torch$", f"import torch as {alias}", text, flags=re.M)

    return _everywhere(case, change)


def _reindented(case: Case, chance: random.Random) -> Case:
    unit = chance.choice(["\t", "  ", "   "])
    if any(re.search(r"^(\t|  \S)", cell, flags=re.M) for cell in case.cells):
        return case
    cells = [
        re.sub(r"^(?:    )+", lambda indent: unit * (len(indent[0]) // 4), cell, flags=re.M) for cell in case.cells
    ]
    return dataclasses.replace(case, cells=cells)


def _padded(case: Case, chance: random.Random) -> Case:
    opening, newline = chance.choice(["\n\n", "# Schritt für Schritt ✓\n", "%pwd\n"]), chance.choice(["\n", "\r\n"])
    cells = [cell if cell.lstrip().startswith("%%") else (opening + cell).replace("\n", newline) for cell in case.cells]
    return dataclasses.replace(case, cells=cells)


def _in_functions(case: Case, chance: random.Random) -> Case:
    """Turn cells into `a, b = stage(a)`, where the function has the cell as its body."""
    cells, known = [], set()
    for number, cell in enumerate(case.cells):
        tree = _parse(cell)
        scoped = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.Import, ast.ImportFrom, ast.Delete)
        comprehended = {
            id(part) for node in ast.walk(tree) if isinstance(node, ast.comprehension) for part in ast.walk(node.target)
        }
        stores = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        assigned = sorted({store.id for store in stores if id(store) not in comprehended})
        is_plain = not re.search(r"^\s*%|^\t|^  \S", cell, flags=re.M) and not any(
            isinstance(node, scoped) for node in ast.walk(tree)
        )
        # A function of the user's that reads these globals would miss them while the stage runs.
        is_read = any(
            re.search(rf"^\s+.*\b{name}\b", earlier, flags=re.M)
            for name in assigned
            for earlier in case.cells[:number]
            if "def " in earlier
        )
        if assigned and is_plain and not is_read and chance.random() < 0.7:
            passed, results = ", ".join(sorted(known.intersection(assigned))), ", ".join(assigned)
            body = re.sub(r"^(?=.)", "    ", cell, flags=re.M)
            cell = (
                f"def stage{number}({passed}):\n{body}\n    return {results}\n\n\n{results} = stage{number}({passed})"
            )
        known.update(assigned)
        cells.append(cell)
    return dataclasses.replace(case, cells=cells)
