"""Infers the result of a call whose value is gone, or has not been computed yet."""

from __future__ import annotations

import ast
import dataclasses

import torch

from devdoctor.evidence.infer import promotion, user_calls
from devdoctor.evidence.infer.expressions import placement_of, value_of
from devdoctor.evidence.infer.iteration import element_of
from devdoctor.evidence.live import libraries, safe_read, tensors, torch_names, values
from devdoctor.evidence.live.values import ANY, NUMBER, UNKNOWN, Value
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes
from devdoctor.findings import Placement

_PASS_THROUGH = frozenset({"iter", "list", "tuple", "reversed", "tqdm", "cycle", "islice", "progress_bar"})
_KEEP_MODULE = frozenset({"train", "eval", "requires_grad_", "apply", "to_event", "expand", "condition"})
_NUMPY_FLOATS = frozenset(
    {"zeros", "ones", "empty", "eye", "linspace", "rand", "randn", "random", "normal", "uniform", "standard_normal"}
)
_SPLITS = frozenset({"split", "chunk", "unbind"})


def result_of(site: Site, call: ast.Call) -> Value:
    name, receiver_node = nodes.called_name(call) or "", nodes.receiver(call)
    receiver = value_of(site.at(receiver_node)) if receiver_node else UNKNOWN
    callee = value_of(site.at(call.func))
    if receiver.is_tensor or (receiver_node and receiver is UNKNOWN and name in torch_names.CONVERSIONS):
        return _tensor_method(site, name, receiver)
    if receiver.kind == "array":
        return _array_method(site, name, receiver)
    if legacy := torch_names.legacy_type(callee.live):
        return values.tensor(tensors.device_name("cuda" if legacy[0] else "cpu"), tensors.dtype_name(legacy[1]))
    if receiver.kind == "module_like" and (name in torch_names.CONVERSIONS or name in _KEEP_MODULE):
        return receiver if receiver.is_live else Value("module_like", converted(site, receiver.placement))
    if receiver.kind == "container" and name in ("items", "values"):
        typical = receiver.part(ANY)
        return values.container({ANY: typical if name == "values" else values.container({0: UNKNOWN, 1: typical})})
    if receiver.kind == "module_like" and name in ("parameters", "buffers"):
        placement = placement_of(receiver, site.scope.program)
        return values.container({ANY: values.tensor(placement.device, placement.dtype)})
    if safe_read.is_a(callee.live, type) and (made := _constructed(site, callee.live)):
        return made
    if function := torch_names.name_of(callee.live) if receiver.kind != "module_like" else None:
        return _torch_function(site, function)
    if result := _user_result(site):
        return result
    if callee.kind == "module_like" or receiver.kind == "module_like":
        return _output(site, callee if callee.kind == "module_like" else receiver)
    return _python_function(site, name, call)


def converted(call: Site, before: Placement) -> Placement:
    """The placement after `.to(...)`, `.cuda()`, `.float()` or their kin. What cannot be read becomes unknown."""
    name, (device, dtype) = nodes.called_name(call.node), (before.device, before.dtype)
    given = argument_values(call, skip=("non_blocking", "copy", "memory_format"))
    if name == "cpu":
        device = "cpu"
    elif name == "cuda":
        first = given[0] if given else values.of("cuda")
        device = f"cuda:{first.live}" if type(first.live) is int else first.device
    elif name in torch_names.CASTS:
        dtype = torch_names.CASTS[name]
    elif name in torch_names.MOVES:
        for each in given:
            if legacy := torch_names.legacy_type(each.live):
                device, dtype = tensors.device_name("cuda" if legacy[0] else "cpu"), tensors.dtype_name(legacy[1])
            elif each.is_tensor:
                device, dtype = each.device, each.dtype
            elif each.kind == "dtype":
                dtype = each.dtype
            elif each.kind == "device" or type(each.live) is int:
                device = each.device or (f"cuda:{each.live}" if each.is_live else None)
            else:
                device, dtype = None, None if name != "to" or "dtype" in call.text else dtype
    return Placement(device, dtype, before.shape)


def argument_values(call: Site, skip: tuple[str, ...] = ()) -> list[Value]:
    assert isinstance(call.node, ast.Call)
    given = [*call.node.args, *(each.value for each in call.node.keywords if each.arg not in skip)]
    return [value_of(call.at(node)) for node in given]


def ambient_device(site: Site) -> str | None:
    """Where a factory with no `device` puts its tensor."""
    for block in nodes.enclosing(site.node):
        for each in block.items if isinstance(block, ast.With) else ():
            if (context := value_of(site.at(each.context_expr))).kind == "device":
                return context.device
    return tensors.default_device()


def _option(call: Site, name: str, default: str | None) -> str | None:
    if (node := nodes.keyword(call.node, name)) is None:
        return default if user_calls.is_explicit(call.node) or not getattr(call.node, "keywords", None) else None
    value = value_of(call.at(node))
    if value.live is None:
        return default
    found: str | None = getattr(value.placement, name)
    return found if value.kind == name else None


def _tensor_method(site: Site, name: str, receiver: Value) -> Value:
    if name in torch_names.CONVERSIONS:
        placement = converted(site, receiver.placement)
        return dataclasses.replace(values.tensor(None, None), placement=placement, whole=receiver.whole)
    if name == "numpy":
        return Value("array", Placement("cpu", receiver.dtype))
    if name.startswith("new"):
        return values.tensor(_option(site, "device", receiver.device), _option(site, "dtype", receiver.dtype))
    return _operation(site, name, [receiver, *argument_values(site)])


def _array_method(site: Site, name: str, receiver: Value) -> Value:
    keeps = name in ("reshape", "copy", "flatten", "ravel", "squeeze", "transpose")
    return Value("array", Placement("cpu", receiver.dtype if keeps else None)) if keeps or name == "astype" else UNKNOWN


def _torch_function(site: Site, name: str) -> Value:
    given = argument_values(site, skip=("device", "dtype", "generator"))
    first = given[0] if given else UNKNOWN
    if name == "device":
        index = f":{given[1].live}" if len(given) == 2 and type(given[1].live) is int else ""
        return values.of(f"{first.live}{index}") if type(first.live) is str else Value("device", first.placement)
    if name == "from_numpy":
        return values.tensor("cpu", first.dtype)
    if name == "Tensor":
        return values.tensor(tensors.default_device(), tensors.default_dtype())
    if name.endswith("_like"):
        return values.tensor(_option(site, "device", first.device), _option(site, "dtype", first.dtype))
    if name in torch_names.FACTORIES:
        copies = name in ("tensor", "as_tensor")
        device = first.device if copies and first.is_tensor else ambient_device(site)
        shape = () if (copies and first.kind == "number") or (first.kind == "container" and _is_empty(site)) else None
        dtype = _option(site, "dtype", _natural_dtype(name, given))
        return values.tensor(_option(site, "device", device), dtype, shape)
    if name == "normal" and all(each.kind != "tensor" for each in given):
        return values.tensor(_option(site, "device", ambient_device(site)), tensors.default_dtype())
    return _operation(site, name, given)


def _is_empty(call: Site) -> bool:
    """`torch.zeros(())` has no dimensions, whereas `torch.tensor([])` has one."""
    size = nodes.argument(call.node, 0, "size")
    return isinstance(size, ast.Tuple | ast.List) and not size.elts and "tensor" not in call.text


def _natural_dtype(name: str, given: list[Value]) -> str | None:
    if name in torch_names.INDEX_FACTORIES:
        return "int64"
    if name not in ("arange", "full", "tensor", "as_tensor"):
        return tensors.default_dtype()
    data = given[1:2] if name == "full" else given if name == "arange" else given[:1]
    while any(each.kind == "container" for each in data):
        data = [part for each in data for part in (each.parts.values() or [each.part(ANY)])]
    dtypes = {each.dtype for each in data}
    if "float" in dtypes:
        return tensors.default_dtype()
    if name == "arange":
        return "int64" if all(each.kind == "number" for each in data) else None
    return dtypes.pop() if len(dtypes) == 1 else None


def _operation(site: Site, name: str, operands: list[Value]) -> Value:
    if name in torch_names.RETURN_NUMBERS:
        return NUMBER
    flat = [leaf for each in operands for leaf in ([found for _, found in each.leaves()] or [each])]
    if name in torch_names.REARRANGEMENTS and name not in ("cat", "stack"):
        flat = flat[:1]
    result = promotion.combine(flat, divides=name in ("div", "true_divide", "exp", "log", "sqrt", "sin", "cos"))
    if not result.is_tensor:
        return UNKNOWN
    dtype = (
        "int64" if name in torch_names.RETURN_INDICES else "bool" if name in torch_names.RETURN_BOOLS else result.dtype
    )
    if name in ("masked_fill", "gather", "index_select", "scatter") or name.endswith("_") or name in torch_names.LOSSES:
        dtype = flat[0].dtype
    elif name == "sum" and dtype == "bool":
        dtype = "int64"
    reduces = (name in torch_names.REDUCTIONS and len(operands) == 1) or name in torch_names.LOSSES
    keeps_shape = name not in torch_names.REARRANGEMENTS or name in ("detach", "clone", "Parameter")
    shape = () if reduces or (keeps_shape and result.placement.shape == ()) else None
    value = values.tensor(result.device, _option(site, "dtype", dtype), shape)
    if (
        name in torch_names.RETURN_VALUES_AND_INDICES
        and not reduces
        and len(flat) - len(_placed(flat)) >= (name != "sort")
    ):
        indices = values.tensor(result.device, "int64")
        return values.container({0: value, 1: indices, "values": value, "indices": indices})
    return values.container({ANY: value}) if name in _SPLITS else value


def _placed(operands: list[Value]) -> list[Value]:
    return [each for each in operands if each.is_tensor]


def _constructed(site: Site, cls: type) -> Value | None:
    if type.__subclasscheck__(torch.distributions.Distribution, cls) or type.__subclasscheck__(torch.nn.Module, cls):
        given = [each for each in argument_values(site) if each.kind in ("tensor", "module_like")]
        placements = [placement_of(each, site.scope.program) for each in given]
        joined = promotion.combine([Value("tensor", each) for each in placements])
        is_scalar = not given and not type.__subclasscheck__(torch.nn.Module, cls)
        device = joined.device if given else _option(site, "device", ambient_device(site))
        known = given or libraries.builds_on_default_device(cls)
        return Value("module_like", Placement(device if known else None, joined.dtype, () if is_scalar else None))
    if given_fields := record_arguments(site, cls):
        return values.container({key: value_of(each) for key, each in given_fields.items()})
    return None if torch_names.name_of(cls) in (None, "Parameter", "Tensor", "Variable", "device") else Value("other")


def record_arguments(call: Site, cls: object) -> dict[object, Site]:
    """What a call gives each field of a dataclass or named tuple; the latter's also by position."""
    found: dict[object, Site] = {}
    for position, name in enumerate(safe_read.field_names(cls) if safe_read.is_a(cls, type) else ()):
        if node := nodes.argument(call.node, position, name):
            found[name] = call.at(node)
            found |= {position: call.at(node)} if tuple in safe_read.lineage(cls) else {}  # type: ignore[arg-type]
    return found


def _user_result(site: Site) -> Value | None:
    scope = user_calls.enter(site)
    if scope is None or scope.name == "__init__":
        return None
    results = [value_of(Site(scope, node)) for node in nodes.returned(scope.node)]
    if not results or any((each.kind, each.device) != (results[-1].kind, results[-1].device) for each in results):
        return None
    return results[-1] if results[-1].kind != "unknown" and (results[-1].device or not results[-1].is_tensor) else None


def _output(site: Site, holder: Value) -> Value:
    """A layer's output is where the layer is; one without weights leaves it where the input was."""
    if torch_names.layer_name(holder.live) in torch_names.LOSSES:
        return _operation(site, torch_names.layer_name(holder.live), argument_values(site))
    inputs = [leaf for each in argument_values(site) for _, leaf in each.leaves()]
    own = placement_of(holder, site.scope.program)
    joined = promotion.combine([Value("tensor", own), *inputs] if own.device else inputs)
    dtype = None if is_under_autocast(site) else own.dtype or joined.dtype
    return values.tensor(joined.device, dtype) if joined.is_tensor else UNKNOWN


def is_under_autocast(site: Site) -> bool:
    blocks = (each for each in nodes.enclosing(site.node) if isinstance(each, ast.With))
    contexts = [each.context_expr for block in blocks for each in block.items]
    contexts += getattr(site.scope.function, "decorator_list", [])
    is_here = any(nodes.called_name(each) == "autocast" for each in contexts)
    return is_here or (site.scope.caller is not None and is_under_autocast(site.scope.caller))


def _python_function(site: Site, name: str, call: ast.Call) -> Value:
    given = [value_of(site.at(node)) for node in call.args]
    if name in ("len", "int", "float", "range"):
        number = Value("number", Placement(dtype="float" if name == "float" else "int64"))
        return values.container({ANY: number}) if name == "range" else number
    if name in _NUMPY_FLOATS or name == "array":
        root = nodes.root_name(call.func)
        if root and safe_read.fields(value_of(site.at(root)).live).get("__name__") == "numpy":
            plain = name != "array" and not nodes.keyword(call, "dtype")
            return Value("array", Placement("cpu", "float64" if plain else None))
    if not given:
        return UNKNOWN
    if name == "next":
        return element_of(given[0], site)
    if name in _PASS_THROUGH:
        return given[0] if given[0].kind == "container" else values.container({ANY: element_of(given[0], site)})
    if name in ("enumerate", "zip"):
        elements = [element_of(each, site) for each in given[: 1 if name == "enumerate" else None]]
        return values.container({ANY: values.container(dict(enumerate([NUMBER] * (name == "enumerate") + elements)))})
    return UNKNOWN
