"""Follows a call into the user's own function."""

from __future__ import annotations

import ast
import types
from typing import Any

from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.live import libraries, modules, safe_read
from devdoctor.evidence.live.safe_read import MISSING
from devdoctor.evidence.program.scopes import Program, Scope, Site
from devdoctor.evidence.source import nodes

MAX_DEPTH = 4


def undecorated(obj: object) -> types.FunctionType | None:
    for _ in range(8):
        if type(obj) is types.MethodType:
            obj = obj.__func__
        elif "__wrapped__" in safe_read.fields(obj):
            obj = safe_read.fields(obj)["__wrapped__"]
    return obj if type(obj) is types.FunctionType else None


def callee_of(call: Site) -> tuple[types.FunctionType | None, Any]:
    """The Python function that a call runs, and the `self` that it is given, or MISSING."""
    if not isinstance(call.node, ast.Call):
        return None, MISSING
    callee = value_of(call.at(call.node.func)).live
    if callee is MISSING:
        return None, MISSING
    if safe_read.is_a(callee, type):
        return undecorated(safe_read.attribute(callee, "__init__")), None
    if type(callee) is types.MethodType:
        return undecorated(callee), callee.__self__
    if modules.is_module(callee):
        callee = libraries.unwrap(callee)
        return undecorated(safe_read.attribute(callee, "forward")), callee
    if function := undecorated(callee):
        receiver = nodes.receiver(call.node)
        owner = libraries.unwrap(value_of(call.at(receiver)).live) if receiver else MISSING
        is_method = safe_read.class_attribute(type(owner), nodes.called_name(call.node) or "") is callee
        return function, owner if is_method else MISSING
    return undecorated(safe_read.class_attribute(type(callee), "__call__")), callee


def enter(call: Site) -> Scope | None:
    """The scope of the user's function for this call, with its parameters tied to the call's arguments."""
    program = call.scope.program
    for scope in program.running:
        if scope.caller == call and scope.arguments:
            return scope
    if (key := ("enter", call.node)) not in call.scope.memo:
        function, instance = callee_of(call)
        deep = call.scope.depth >= MAX_DEPTH
        call.scope.memo[key] = None if deep else open_function(program, function, instance, call)
    found: Scope | None = call.scope.memo[key]
    return found


def made_under(site: Site, depth: int = 2) -> list[Site]:
    """The calls in a piece of code, and those in the user's functions that it calls."""
    found = [site.at(each) for each in nodes.own_nodes(site.node) if isinstance(each, ast.Call)]
    scopes = filter(None, map(enter, found)) if depth else ()
    return found + [each for scope in scopes for each in made_under(Site(scope, scope.node), depth - 1)]


def as_called(site: Site) -> list[Site]:
    """A place in a function that is not running, once for each call of that function; any other place as it is."""
    scope = site.scope
    if scope.function is None or scope.now or scope.caller or scope.name.startswith("__"):
        return [site]
    entered = filter(None, map(enter, scope.program.calls(scope.name))) if scope.name else ()
    return [Site(each, site.node) for each in entered if each.function is scope.function] or [site]


def open_function(
    program: Program, function: object, instance: Any = MISSING, call: Site | None = None
) -> Scope | None:
    function = undecorated(function)
    definition = function and program.definition(function)
    if not function or not definition:
        return None
    source, node = definition
    scope = Scope(program, source, node, function.__globals__, caller=call)
    names = [each.arg for each in nodes.parameter_nodes(node)]
    if instance is not MISSING and instance is not None and names:
        scope.variables[names[0]] = instance
    if call:
        scope.arguments = match_arguments(call, node, bound=instance is not MISSING)
        for name, default in _defaults(function).items():
            if name not in scope.arguments and is_explicit(call.node):
                scope.variables.setdefault(name, default)
    return scope


def match_arguments(call: Site, function: nodes.Function, *, bound: bool) -> dict[str, Site]:
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    matched = {}
    if bound and names and isinstance(call.node, ast.Call):
        receiver = nodes.receiver(call.node)
        is_direct = receiver is not None and nodes.called_name(call.node) == getattr(function, "name", "")
        if getattr(function, "name", "") != "__init__":
            matched[names[0]] = call.at(receiver if receiver and is_direct else call.node.func)
        names = names[1:]
    for position, name in enumerate(names):
        if node := nodes.argument(call.node, position, name):
            matched[name] = call.at(node)
    for each in function.args.kwonlyargs:
        if node := nodes.keyword(call.node, each.arg):
            matched[each.arg] = call.at(node)
    return matched


def is_explicit(call: ast.AST) -> bool:
    """Whether a call has no `*args` or `**kwargs`."""
    if not isinstance(call, ast.Call):
        return False
    return all(each.arg for each in call.keywords) and not any(isinstance(each, ast.Starred) for each in call.args)


def _defaults(function: types.FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return {**dict(positional), **(function.__kwdefaults__ or {})}
