"""Finds the statement that gave a name its value, through loops, calls and earlier cells."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from devdoctor.evidence.program.scopes import Program, Scope, Site
from devdoctor.evidence.source import nodes

_BINDERS = ast.Name | ast.arg | ast.alias | ast.stmt
Kind = Literal["assignment", "augmented", "loop", "parameter", "other"]


@dataclass(frozen=True)
class Binding:
    kind: Kind
    target: Site  # a name, a parameter, or an attribute
    statement: ast.AST  # the statement, comprehension clause or function that binds it
    value: Site | None = None  # what is assigned, iterated over or passed
    indices: tuple[int, ...] = ()  # the way into `value`, where that is unpacked

    @property
    def name(self) -> str:
        node = self.target.node
        return node.arg if isinstance(node, ast.arg) else self.target.text

    @property
    def is_global(self) -> bool:
        named = isinstance(self.target.node, ast.Name)
        return named and self.target.scope.function is None and not isinstance(self.statement, ast.comprehension)


def binding_at(target: Site) -> Binding:
    """How a name or attribute that is being stored to gets its value."""
    node = target.node
    if isinstance(node, ast.arg):
        return Binding("parameter", target, target.scope.node, target.scope.arguments.get(node.arg))
    indices: list[int] = []
    while isinstance(above := nodes.parent(node), ast.Tuple | ast.List):
        position = above.elts.index(node)  # type: ignore[arg-type]
        after_star = any(isinstance(each, ast.Starred) for each in above.elts[:position])
        indices.insert(0, position - len(above.elts) if after_star else position)
        node = above
    if isinstance(above, ast.For | ast.comprehension):
        return Binding("loop", target, above, target.at(above.iter), tuple(indices))
    if isinstance(above, ast.AugAssign):
        return Binding("augmented", target, above, target.at(above.value))
    if isinstance(above, ast.Assign | ast.AnnAssign | ast.NamedExpr) and (value := above.value):
        while indices and isinstance(value, ast.Tuple | ast.List) and _is_plain(value, indices[0]):
            value = value.elts[indices.pop(0)]
        return Binding("assignment", target, above, target.at(value), tuple(indices))
    return Binding("other", target, nodes.statement(node) or node)


def _is_plain(display: ast.Tuple | ast.List, index: int) -> bool:
    return index < len(display.elts) and not any(isinstance(each, ast.Starred) for each in display.elts)


def own_bindings(scope: Scope) -> dict[str, list[Binding]]:
    if "bindings" not in scope.memo:
        found: dict[str, list[Binding]] = {}
        declared: set[str] = set()
        for site in scope.sites(_BINDERS):
            node = site.node
            if isinstance(node, ast.Global | ast.Nonlocal) and scope.function:
                declared.update(node.names)
            elif isinstance(node, ast.arg) or (isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)):
                binding = binding_at(site)
                if not isinstance(binding.statement, ast.comprehension):
                    found.setdefault(binding.name, []).append(binding)
            elif isinstance(node, ast.alias):
                name = (node.asname or node.name).partition(".")[0]
                found.setdefault(name, []).append(Binding("other", site, node))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                found.setdefault(node.name, []).append(Binding("other", site, node))
        scope.memo["bindings"] = {name: each for name, each in found.items() if name not in declared}
    table: dict[str, list[Binding]] = scope.memo["bindings"]
    return table


def reaching(site: Site, name: str) -> Iterator[Binding]:
    """The bindings of a name that come before this place, latest first."""
    scope, program = site.scope, site.scope.program
    if local := _comprehension_binding(site, name):
        yield local
        return
    own = own_bindings(scope).get(name, [])
    yield from (each for each in reversed(own) if _reaches(each, site.node))
    if scope.function is None:
        earlier = program.cells[: program.cells.index(scope)] if scope in program.cells else []
        for cell in reversed(earlier):
            if name in cell.source.text:
                yield from reversed(own_bindings(cell).get(name, []))
    elif not own:
        outer = nodes.scope_node(scope.function)
        while isinstance(outer, ast.ClassDef):
            outer = nodes.scope_node(outer)
        if isinstance(outer, nodes.Function):
            around = program.scope_of(scope.source, outer)
            yield from reaching(Site(around, around.now or scope.function), name)
        elif scope.namespace is program.namespace:
            yield from reaching(_moment(site), name)


def binding_of(site: Site, name: str | None = None) -> Binding | None:
    return next(reaching(site, name or getattr(site.node, "id", "")), None)


def is_current(binding: Binding, name: str) -> bool:
    """Whether the variable still holds what this binding gave it."""
    scope = binding.target.scope
    now = scope.program.now if scope in scope.program.cells and binding.is_global else None
    now = now or (Site(scope, scope.now) if scope.now else None)
    return now is not None and binding_of(now, name) == binding


def is_rebound_from_afar(name: str, program: Program) -> bool:
    """After `global x` in some function, the order of the source no longer says which assignment came last."""
    written = (node for cell in program.cells_with("global ", "nonlocal ") for node in ast.walk(cell.node))
    return any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in written)


def is_conditional(binding: Binding, use: Site) -> bool:
    """Whether the use can be reached without passing the binding."""
    branches = (each for each in nodes.enclosing(binding.statement) if isinstance(each, ast.If | ast.Try | ast.Match))
    return any(not nodes.contains(each, use.node) for each in branches)


def uses(binding: Binding) -> Iterator[Site]:
    """Every place that reads what this binding of a name assigned."""
    name, scope = binding.name, binding.target.scope
    if binding.is_global and scope in scope.program.cells:
        scopes = [each for each in scope.program.scopes_with(name) if not _has_parameter(each, name)]
    else:
        scopes = [scope, *(scope.program.scope_of(scope.source, each) for each in nodes.functions(scope.node))]
    mentions = ((each, node) for each in scopes for node in nodes.own_nodes(each.node, ast.Name) if node.id == name)
    for home, node in mentions:
        site = Site(home, node)
        is_read = isinstance(node.ctx, ast.Load) or isinstance(nodes.parent(node), ast.AugAssign)
        for each in reaching(site, name) if is_read else ():
            if each.target.node is binding.target.node:
                yield site
            if each.kind != "augmented" and not is_conditional(each, site):
                break


def _has_parameter(scope: Scope, name: str) -> bool:
    return any(each.arg == name for each in nodes.own_nodes(scope.node, ast.arg))


def _moment(site: Site) -> Site:
    """The place at the top level at which a function reads its globals."""
    outermost = site.outermost
    return outermost if outermost.scope.function is None else site.scope.program.now


def _reaches(binding: Binding, node: ast.AST) -> bool:
    holder = binding.statement
    if binding.kind == "parameter":
        return True
    if isinstance(holder, ast.For):
        ready = nodes.end(holder.iter)
    else:
        ready = nodes.end(binding.target.node if isinstance(holder, ast.With | ast.AsyncFor) else holder)
    return ready <= nodes.start(node) and not _in_other_branch(holder, node)


def _in_other_branch(earlier: ast.AST, later: ast.AST) -> bool:
    return any(
        isinstance(fork, ast.If)
        and any(nodes.contains(each, earlier) for each in fork.body)
        and any(nodes.contains(each, later) for each in fork.orelse)
        for fork in nodes.enclosing(earlier)
    )


def _comprehension_binding(site: Site, name: str) -> Binding | None:
    for above in nodes.ancestors(site.node):
        if above is site.scope.node:
            break
        if isinstance(above, nodes.Comprehension):
            visible = []
            for clause in above.generators:
                if nodes.contains(clause.iter, site.node):
                    break
                visible += [node for node in ast.walk(clause.target) if getattr(node, "id", None) == name]
            if visible:
                return binding_at(site.at(visible[-1]))
    return None
