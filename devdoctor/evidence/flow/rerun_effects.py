"""The statements of a failed cell that have run, and whose effect a re-run would compound or discard."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.query import value_of
from devdoctor.evidence.live import modules, safe_read, torch_names
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.scopes import Program, Scope, Site
from devdoctor.evidence.source import nodes
from devdoctor.findings import Span

_GROWS = frozenset({"append", "extend", "insert", "pop", "popleft", "remove", "add", "push", "put", "write", "update"})
_TRAINS = frozenset({"step", "fit", "partial_fit"})
_IDEMPOTENT = torch_names.CONVERSIONS | {"eval", "train", "detach", "clone", "contiguous", "reshape", "view", "astype"}
_SETTING = frozenset({"requires_grad_", "zero_", "fill_", "copy_", "detach_", "clip_grad_norm_", "clip_grad_value_"})
_MAX_DEPTH = 3


def repeats(program: Program) -> list[Span]:
    cell = program.now.scope
    if cell.now is None:
        return []
    found = {site.node: site.span(note) for site, note in _effects(cell, cell, 0)}
    return list(found.values())


def _effects(scope: Scope, cell: Scope, depth: int) -> Iterator[tuple[Site, str]]:
    for site in scope.sites():
        is_running = site.node is scope.now
        if (stream := _stream(site)) and _has_begun(site) and _outlives(stream, cell):
            yield stream, "is partly used, and would continue from there"
        if not is_running and not (isinstance(site.node, ast.stmt | ast.Call) and _may_have_run(site)):
            continue
        if not is_running and (note := _effect(site, cell)):
            yield site, note
        elif depth < _MAX_DEPTH and (inner := _entered(site)):
            yield from _effects(inner, cell, depth + 1)
            if (
                is_running
                and _may_have_run(site)
                and (earlier := user_calls.open_function(scope.program, *user_calls.callee_of(site), site))
            ):
                yield from _effects(earlier, cell, depth + 1)


def _stream(site: Site) -> Site | None:
    """The iterator that a loop or a `next()` takes items from."""
    node = site.node
    taken = (
        node.iter
        if isinstance(node, ast.For | ast.comprehension)
        else node
        if nodes.called_name(node) == "next"
        else None
    )
    names = (site.at(part) for part in ast.walk(taken) if nodes.is_reference(part)) if taken else ()
    return next(
        (
            name
            for name in names
            if safe_read.class_attribute(type(value_of(name).live), "__next__") is not safe_read.MISSING
        ),
        None,
    )


def _has_begun(site: Site) -> bool:
    return site.scope.now is None or nodes.start(nodes.statement(site.node)) <= nodes.start(site.scope.now)


def _entered(site: Site) -> Scope | None:
    running = (scope for scope in site.scope.program.running if scope.caller == site)
    return next(running, None) or (user_calls.enter(site) if isinstance(site.node, ast.Call) else None)


def _may_have_run(site: Site) -> bool:
    now = site.scope.now
    if now is None or nodes.end(site.node) <= nodes.start(now):
        return True
    shared = [loop for loop in nodes.loops_around(now) if nodes.contains(loop, site.node)]
    return any(not _is_first_round(site.at(loop), now) for loop in shared)


def _is_first_round(loop: Site, now: ast.AST) -> bool:
    """A count tells; without one, a mistake that nothing guards is taken to have failed at once."""
    if isinstance(node := loop.node, ast.For) and nodes.called_name(node.iter) in ("range", "enumerate"):
        is_range = nodes.called_name(node.iter) == "range"
        counter = node.target if is_range else next(ast.iter_child_nodes(node.target), node.target)
        given = getattr(node.iter, "args", [])
        first = (given[0] if len(given) > 1 else None) if is_range else nodes.argument(node.iter, 1, "start")
        count = value_of(loop.at(now).imagine(ast.unparse(counter))).live
        begin = value_of(loop.at(first)).live if first else 0
        if type(count) is int and type(begin) is int:
            return count == begin
    guards = (above for above in nodes.enclosing(now) if isinstance(above, ast.If | ast.IfExp))
    return not any(nodes.contains(loop.node, guard) for guard in guards)


def _effect(site: Site, cell: Scope) -> str | None:
    node, name, receiver = site.node, nodes.called_name(site.node) or "", nodes.receiver(site.node)
    if receiver and (name in _TRAINS or (name == "train" and value_of(site.at(receiver)).kind != "module_like")):
        if user_calls.enter(site):
            return None
        return "would train further" if _outlives(site.at(receiver), cell) else "its training would be discarded"
    if receiver and (name in _GROWS or (name.endswith("_") and not name.endswith("__") and name not in _SETTING)):
        is_library_function = type(value_of(site.at(receiver)).live) is type(ast)
        return "would be applied again" if not is_library_function and _outlives(site.at(receiver), cell) else None
    if isinstance(node, ast.AugAssign) and _outlives(site.at(node.target), cell):
        return "would be applied again"
    if isinstance(node, ast.Assign) and (site.scope is cell or not isinstance(node.targets[0], ast.Name | ast.Tuple)):
        written = [part for target in node.targets for part in getattr(target, "elts", [target])]
        if any(_feeds_itself(site.at(part), node.value, cell) for part in written):
            return "would be applied again"
    return None


def _feeds_itself(target: Site, value: ast.expr, cell: Scope) -> bool:
    text = ast.unparse(target.node)
    for read in ast.walk(value):
        if type(read) is type(target.node) and ast.unparse(read) == text:
            while (call := nodes.method_call(read)) and nodes.called_name(call) in _IDEMPOTENT:
                read = call
            is_whole = read is value or (isinstance(value, ast.Tuple) and read in value.elts)
            if not is_whole and _outlives(target.at(read), cell):
                return True
    return False


def _outlives(site: Site, cell: Scope) -> bool:
    """Whether the variable comes from before this cell, so that a re-run would not make it afresh."""
    root = nodes.root_name(site.node)
    if root is None:
        return False
    for binding in bindings.reaching(site.at(root), root.id):
        home = binding.target.scope
        if binding.kind == "parameter":
            return _outlives(binding.value, cell) if binding.value else modules.is_module(home.instance)
        if home.function is None and home is not cell:
            return True
        reads_itself = binding.value and any(
            getattr(node, "id", None) == root.id for node in ast.walk(binding.value.node)
        )
        if binding.kind == "loop" and binding.value and nodes.called_name(binding.value.node) == "parameters":
            return _outlives(binding.value, cell)
        if binding.kind != "augmented" and not reads_itself:
            return False
    return root.id in site.scope.namespace
