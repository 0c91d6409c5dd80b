"""How the user would write a device, a dtype or one of torch's names at a given place."""

from __future__ import annotations

import ast
import collections
import sys

from devdoctor.evidence.failure import meant_device
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.live import libraries, modules, tensors, torch_names
from devdoctor.evidence.live.values import Aspect
from devdoctor.evidence.program import bindings
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes


def conversion(site: Site, aspect: Aspect, want: str) -> str:
    """The method call that gives a tensor that device or dtype: `.to(device)`, `.cuda()`, `.float()`."""
    if aspect == "dtype":
        like = _like_an_input(site, "dtype", want) if want in tensors.FLOATS and _in_layer(site) else None
        method = torch_names.CAST_METHODS.get(want)
        return f".to({like or torch_name(site, want)})" if like or not method else f".{method}()"
    if want == "cpu" and not _in_layer(site):
        return ".cpu()"
    spelled = device(site, want)
    return (
        ".cuda()"
        if spelled == _quoted(site, "cuda") and site.scope.program.cells_with(".cuda()")
        else f".to({spelled})"
    )


def keyword_value(site: Site, aspect: Aspect, want: str) -> str:
    if aspect == "device":
        return device(site, want)
    like = _like_an_input(site, "dtype", want) if want in tensors.FLOATS and _in_layer(site) else None
    return like or torch_name(site, "long" if want == "int64" else want)


def device(site: Site, want: str) -> str:
    """Inside a function it follows the inputs or the weights, which keeps the function right on any device."""
    scope, program = site.scope, site.scope.program
    if like := _like_an_input(site, "device", want):
        return like
    written = [each for each in meant_device.device_expressions(program) if _is_setting(each.node)]
    counts = collections.Counter(ast.unparse(each.node) for each in written)
    candidates = [ast.unparse(each.node) for each in written if each.scope.node is scope.node and scope.function]
    if scope.self_name:
        candidates.append(f"{scope.self_name}.device")
    if _in_layer(site):
        candidates += [f"next({scope.self_name}.{each}()).device" for each in _weight_kinds(scope.instance)]
    candidates += [text for text, _ in counts.most_common()]
    variables = {**scope.namespace, **scope.variables}
    candidates += [name for name, each in variables.items() if tensors.device_name(each) and _is_public(name)]
    candidates += [
        f"{name}.device" for name, each in variables.items() if tensors.device_name(libraries.device_of(each))
    ]
    for text in dict.fromkeys(candidates):
        value = value_of(site.imagine(text))
        if value.kind == "device" and value.device == want and is_defined(site, text):
            return text
    kind = want.partition(":")[0]
    return _quoted(site, kind if tensors.device_name(kind) == want else want)


def torch_name(site: Site, dotted: str) -> str:
    """`nn.ModuleList` for "nn.ModuleList" if the user has `nn`, else `torch.nn.ModuleList`, by their alias."""
    parts = ["torch", *dotted.split(".")]
    for split in range(len(parts) - 1, 0, -1):
        module = sys.modules.get(".".join(parts[:split]))
        names = [name for name, each in list(site.scope.namespace.items()) if each is module and _is_public(name)]
        for name in sorted(names, key=lambda each: each != parts[split - 1]):
            if is_defined(site, name):
                return ".".join([name, *parts[split:]])
    return f'__import__("torch").{dotted}'


def is_defined(site: Site, text: str) -> bool:
    """Whether the expression's variable exists by this point when the notebook is run from the top."""
    expression = site.imagine(text)
    root = nodes.root_name(expression.node)
    if root is None:
        return False
    if site.scope.name == "__init__" and root.id == site.scope.self_name:
        stores = (each for each in site.scope.sites() if isinstance(getattr(each.node, "ctx", None), ast.Store))
        return any(text.startswith(each.text) and nodes.end(each.node) < nodes.start(site.node) for each in stores)
    binding, now = bindings.binding_of(expression.at(root), root.id), site.scope.program.now
    if binding is None:  # a builtin, or bound where we cannot see, unless it is only bound later
        is_local = root.id in bindings.own_bindings(site.scope)
        return not is_local and bindings.binding_of(now, root.id) is None
    home, here = binding.target.scope.source.cell, site.outermost.scope.source.cell
    return (
        not binding.is_global
        or site.outermost.scope.function is not None
        or not (home and here)
        or home.serial <= here.serial
    )


def _quoted(site: Site, text: str) -> str:
    """Before Python 3.12, an f-string cannot hold its own kind of quote."""
    strings = (site.at(each).text for each in nodes.ancestors(site.node) if isinstance(each, ast.JoinedStr))
    return f"'{text}'" if any(each.endswith('"') for each in strings) else f'"{text}"'


def _in_layer(site: Site) -> bool:
    return modules.is_module(site.scope.instance) and site.scope.name != "__init__"


def _weight_kinds(module: object) -> list[str]:
    return [each for each in ("parameters", "buffers") if modules.registered(module, f"_{each}")][:1]


def _like_an_input(site: Site, aspect: Aspect, want: str) -> str | None:
    function = site.scope.function
    if not isinstance(function, nodes.Function) or site.scope.name == "__init__":
        return None
    for parameter in nodes.parameter_nodes(function):
        value = value_of(site.imagine(parameter.arg))
        if value.is_tensor and getattr(value.placement, aspect) == want and not value.mixes_freely:
            return f"{parameter.arg}.{aspect}"
    return None


def _is_setting(node: ast.AST) -> bool:
    return nodes.is_reference(node) and not nodes.is_imagined(node)


def _is_public(name: object) -> bool:
    return type(name) is str and name.isidentifier() and not name.startswith("_")
