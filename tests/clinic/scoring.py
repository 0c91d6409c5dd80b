"""Runs one case through devdoctor as a notebook user would, and scores it. See README.md."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

from tests import gpus
from tests.clinic.case import Case
from tests.clinic.shell import Shell
from tests.kernel import Kernel

Runner = Kernel | Shell
Result = tuple[dict[str, bool], str]  # what was scored, and why the first miss missed
SCORES = {
    "cure": ["named", "cured", "durable", "harmless"],
    "advice": ["named", "restrained"],
    "silent": ["named"],
    "healthy": ["quiet"],
    "unrelated": ["quiet"],
}
ALWAYS = {"valid", "harmless", "restrained", "quiet"}  # no --bar excuses a miss of these
TRACE = "%%devcheck\n"
PRINT_REPORT = (
    "print(__import__('json').dumps("
    "(lambda report: report and report.to_dict())(__import__('devdoctor').last_report())))"
)
PRINT_MODELS = (
    "print(__import__('json').dumps({name: id(value) for name, value in globals().items() if name[0] != '_'"
    " and isinstance(value, __import__('torch').nn.Module) and list(value.parameters())}))"
)


def obstacle(case: Case) -> str | None:
    """Why this machine cannot run the case, if it cannot."""
    is_about_the_machine = case.memory_mib < 1024 or case.name.startswith("invalid-device-ordinal")
    if is_about_the_machine and not gpus.SIMULATED:
        return "needs the simulator's small machine"
    return gpus.shortfall(case.devices)


def first_error(kernel: Runner, cells: list[str]) -> str | None:
    return next(filter(None, map(kernel.run, cells)), None)


def models(kernel: Runner, failed_cell: str) -> dict[str, int]:
    """The models that a fix must leave in place: all that the failed cell does not assign."""
    kernel.run(PRINT_MODELS, silent=True)
    assigned = " ".join(re.findall(r"([\w, ]+)(?:=|\bin\b)", failed_cell)).replace(",", " ").split()
    return {name: address for name, address in json.loads(kernel.printed).items() if name not in assigned}


def findings(kernel: Runner, *, required: bool = False) -> list[dict[str, Any]]:
    if error := kernel.run(PRINT_REPORT, silent=True):
        raise RuntimeError(f"last_report() failed: {error}")
    report = json.loads(kernel.printed)
    if report is None and not required:
        return []
    if report is None or report["faults"]:
        raise RuntimeError(f"devdoctor failed: {report and report['faults']}")
    return [finding for finding in report["findings"] if finding["severity"] != "info"]


def naming(case: Case, found: list[dict[str, Any]]) -> dict[str, bool]:
    """The scores of the first finding."""
    score = {"named": bool(found) and case.is_culprit(found[0]["culprit"])}
    if case.code:
        score["rule"] = bool(found) and found[0]["code"] == case.code
    return score


def validate(case: Case, broken: Runner, fresh: Runner) -> Result:
    """Without devdoctor: the case goes wrong as it claims, and its reference passes."""
    error = first_error(broken, case.cells)
    if bool(error) != (case.kind in ("cure", "advice", "unrelated")):
        return {"valid": False}, error or "no cell raised"
    if case.kind == "silent" and not broken.run(case.check):
        return {"valid": False}, "the check passes without the fix"
    if case.kind != "unrelated" and (failure := first_error(fresh, [*case.reference, case.check])):
        return {"valid": False}, f"the reference fails: {failure}"
    return {"valid": True}, error or ""


def cure(case: Case, live: Runner, fresh: Runner) -> Result:
    score, cells, clicks, note = dict.fromkeys(SCORES["cure"], False) | naming(case, []), list(case.cells), 0, ""
    score["harmless"] = all_safe = True
    for index in range(len(cells)):
        error = live.run(cells[index])
        while error:
            found = findings(live)
            if clicks == 0 and found:
                score |= (named := naming(case, found))
                note = "" if all(named.values()) else f"{found[0]['code']} blamed {found[0]['culprit']!r}; "
            fix = found[0]["fixes"][0] if found and found[0]["fixes"] else None
            if not fix or fix["safety"] == "manual" or clicks == case.clicks:
                return score, f"{note}after {clicks} clicks: {error}"
            all_safe &= fix["safety"] == "safe"
            for edit in fix["edits"]:
                cells = [edit["after"] if cell == edit["before"] else cell for cell in cells]
            clicks += 1
            before = models(live, cells[index])
            error = live.run("%devfix 1")
            if before.items() - models(live, cells[index]).items():
                return {**score, "harmless": False}, "the fix replaced a live model"
    live_error, restart_error = live.run(case.check), first_error(fresh, [cell.removeprefix(TRACE) for cell in cells])
    fresh_error = restart_error or fresh.run(case.check)
    score["cured"] = clicks > 0 and not live_error
    score["harmless"] = not (all_safe and (live_error or (fresh_error and not restart_error)))
    score["durable"] = clicks > 0 and not fresh_error and "devdoctor" not in "".join(cells)
    return score, note + (live_error or fresh_error or "")


def examine(case: Case, live: Runner, fresh: Runner) -> Result:
    if error := live.run("%load_ext devdoctor"):
        raise RuntimeError(error)
    if case.kind == "cure":
        return cure(case, live, fresh)
    error = first_error(live, case.cells)
    if case.kind in ("silent", "healthy") and (error := error or live.run("%devcheck")):
        raise RuntimeError(error)
    found = findings(live, required=case.kind in ("silent", "healthy"))
    note = f"found {[(finding['code'], finding['culprit']) for finding in found]}"
    if case.kind in ("healthy", "unrelated"):
        return {"quiet": not found}, note
    score = naming(case, found)
    if case.kind == "advice":
        score["restrained"] = all(fix["safety"] != "safe" for finding in found for fix in finding["fixes"])
    return score, note


def attend(
    case: Case, runner: Callable[[int, int], Any] = Kernel, *, validating: bool = False, traced: bool = False
) -> Result:
    if traced and not validating:
        # The tracer may know a better rule: it stops a bad label before the device-side assert.
        case = dataclasses.replace(case, code="", cells=[TRACE + cell.lstrip("\n") for cell in case.cells])
    with runner(case.devices, case.memory_mib) as live, runner(case.devices, case.memory_mib) as fresh:
        try:
            return (validate if validating else examine)(case, live, fresh)
        except Exception as error:
            return dict.fromkeys(["valid"] if validating else SCORES[case.kind], False), repr(error)
