"""The statements that changed torch's global defaults."""

from __future__ import annotations

import ast

from devdoctor.evidence.program.scopes import Program, Site


def device_setting(program: Program) -> Site | None:
    return _latest(program, "set_default_device", "set_default_tensor_type")


def dtype_setting(program: Program) -> Site | None:
    return _latest(program, "set_default_dtype", "set_default_tensor_type")


def name_of(setting: Site | None) -> str | None:
    return setting.at(setting.node.func).text if setting and isinstance(setting.node, ast.Call) else None


def _latest(program: Program, *functions: str) -> Site | None:
    return next((call for call in reversed(program.calls(*functions)) if program.has_run(call)), None)
