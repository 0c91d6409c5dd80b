"""Whether the other uses of a variable would still work with another device or dtype. In doubt, they would not."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from devdoctor.evidence.flow import aliasing
from devdoctor.evidence.flow.trail import decides
from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.infer.operations import Operation, operation_at
from devdoctor.evidence.live import safe_read, tensors, torch_names
from devdoctor.evidence.live.values import Aspect
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.bindings import Binding
from devdoctor.evidence.program.scopes import Scope, Site
from devdoctor.evidence.source import nodes

_INDIFFERENT = frozenset({"len", "print", "float", "int", "bool", "type", "isinstance", "str", "repr", "save"})
_CARRY_NO_ROUNDING = torch_names.MATCH_DTYPES | torch_names.LOSSES | torch_names.TAKE_INDICES | {"compare", ""}
_MAX_DEPTH = 5


@dataclass(frozen=True)
class Tolerance:
    aspect: Aspect
    want: str
    settled: set[ast.AST] = field(default_factory=set)  # uses that are being fixed, or have been asked about

    def of_variable(self, binding: Binding, depth: int = 0) -> bool:
        if isinstance(node := binding.target.node, ast.Attribute):
            sites = binding.target.scope.program.sites_with(node.attr, kind=ast.Attribute)
            return self.of_all((each for each in sites if _reads_attribute(each.node, node.attr)), depth)
        return self.of_all(bindings.uses(binding), depth)

    def of_callers(self, function: Scope) -> bool:
        references = (
            site
            for site in function.program.sites_with(function.name)
            if getattr(site.node, "id", None) == function.name or _reads_attribute(site.node, function.name)
        )
        calls_made = [site.at(nodes.parent(site.node) or site.node) for site in references]
        is_named = bool(function.name) and not function.name.startswith("__")
        return (
            is_named
            and all(nodes.called_name(each.node) == function.name for each in calls_made)
            and self.of_all(calls_made)
        )

    def of_all(self, uses: Iterable[Site], depth: int = 0) -> bool:
        return depth <= _MAX_DEPTH and all(use.node in self.settled or self._of(use, depth) for use in uses)

    def _of(self, use: Site, depth: int) -> bool:
        """Climb from a use until the value is converted, dropped, or meets something."""
        node, above = use.node, nodes.parent(use.node)
        value = value_of(use)
        is_tensorless = value.kind == "container" and value.is_live and not any(value.leaves())
        if node in self.settled or value.kind in ("number", "other") or is_tensorless:
            return True
        match above:
            case ast.Expr() | ast.FormattedValue() | ast.If() | ast.While() | ast.Assert():
                return True
            case ast.Return() if above not in self.settled:
                self.settled.add(above)
                return self.of_callers(use.scope)
            case ast.Attribute():
                return self._of_attribute(use, above, depth)
            case ast.Subscript() if above.value is node:
                is_plain_store = isinstance(above.ctx, ast.Store) and not operation_at(use.at(above)).operand("index")
                if self.aspect == "dtype" and not is_plain_store and not aliasing.only_passes_on(use.at(above)):
                    return False
                return is_plain_store or self._of(use.at(above), depth)
            case ast.Tuple() | ast.List() | ast.Starred() | ast.keyword() | ast.UnaryOp():
                return self._of(use.at(above), depth)
            case ast.Assign() | ast.For() | ast.comprehension():
                return self._of_new_variables(use.at(above), depth)
            case ast.Call() | ast.BinOp() | ast.Compare() | ast.AugAssign() | ast.Subscript():
                return self._of_operation(use, use.at(above), depth)
        return False

    def _of_attribute(self, use: Site, attribute: ast.Attribute, depth: int) -> bool:
        if attribute.attr in torch_names.METADATA or attribute.attr in ("keys", "backward"):
            return True
        if attribute.attr in ("device", "numpy"):
            return self.aspect == "dtype" and self.want != "bfloat16"
        if (call := nodes.method_call(use.node)) is None:
            return self._of(use.at(attribute), depth)
        if decides(use.at(call), self.aspect):
            return True
        if attribute.attr in ("items", "values") and value_of(use).kind == "container":
            return self._of(use.at(call), depth)
        return self._of_operation(use, use.at(call), depth)

    def _of_new_variables(self, statement: Site, depth: int) -> bool:
        scope = statement.scope
        if scope.function is None and scope.now is None:
            return False  # an earlier cell made a variable from it, which would now differ from a fresh run's
        targets = getattr(statement.node, "targets", None) or [getattr(statement.node, "target", statement.node)]
        if any(isinstance(each, ast.Subscript | ast.Attribute) for each in targets):
            return False
        self.settled.add(statement.node)
        names = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
        return all(self.of_variable(bindings.binding_at(statement.at(name)), depth + 1) for name in names)

    def _of_operation(self, use: Site, site: Site, depth: int) -> bool:
        callee = value_of(site.at(site.node.func)).live if isinstance(site.node, ast.Call) else None
        is_identity_test = isinstance(site.node, ast.Compare) and isinstance(site.node.ops[0], ast.Is | ast.IsNot)
        is_optimizer = safe_read.is_a(callee, type) and safe_read.class_module(callee).startswith("torch.optim")
        if nodes.called_name(site.node) in _INDIFFERENT or is_identity_test or is_optimizer:
            return True
        operation = operation_at(site)
        others = [each for each in operation.operands if not nodes.contains(each.site.node, use.node)]
        others = [each for each in others if not nodes.contains(use.node, each.site.node)]
        is_arithmetic = not aliasing.only_passes_on(site) and not operation.module_likes
        if self.aspect == "dtype" and is_arithmetic and operation.name not in _CARRY_NO_ROUNDING:
            return False  # its result would change
        if self.aspect == "dtype" and self.want in tensors.FLOATS and _may_take_integers(operation, use):
            return False
        if any(getattr(each.placement, self.aspect) == self.want for each in others):
            # If this has run well as it is, the other operand must have been elsewhere at the time.
            return use.scope.function is not None or not use.scope.program.has_run(site) or self.aspect == "dtype"
        if scope := user_calls.enter(site):
            passed = [name for name, each in scope.arguments.items() if each.node is use.node]
            parameters = [bindings.own_bindings(scope)[name][0] for name in passed]
            return bool(parameters) and all(self.of_variable(each, depth + 1) for each in parameters)
        apart = [each for each in others if not each.value.mixes_freely and not _same_root(each.site, use)]
        unknown = [each for each in operation.unknown if not nodes.contains(each.node, use.node)]
        if not operation.name or operation.name in torch_names.MIX_DEVICES or apart or unknown:
            return False
        return isinstance(site.node, ast.AugAssign) or self._of(site, depth)


def _may_take_integers(operation: Operation, use: Site) -> bool:
    is_lookup = operation.name in torch_names.TAKE_INDICES | torch_names.CLASS_TARGET_LOSSES or bool(
        operation.module_likes
    )
    return (
        is_lookup
        and operation.name not in torch_names.FLOAT_TARGET_LOSSES | {"Linear"}
        and value_of(use).dtype not in tensors.FLOATS
    )


def _reads_attribute(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load)


def _same_root(first: Site, second: Site) -> bool:
    """As in `x - x.mean()`."""
    names = [getattr(nodes.root_name(each.node), "id", None) for each in (first, second)]
    return names[0] == names[1] and names[0] not in (None, "self") and value_of(first.imagine(names[0] or "")).is_tensor
