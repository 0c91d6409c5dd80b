"""What a loop gets from a list, a data set or a loader. Nothing is iterated to find out."""

from __future__ import annotations

import dataclasses

from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate

from devdoctor.evidence.infer import user_calls
from devdoctor.evidence.infer.expressions import value_of
from devdoctor.evidence.live import libraries, packages, safe_read, tensors, values
from devdoctor.evidence.live.values import ANY, UNKNOWN, Value
from devdoctor.evidence.program.scopes import Site
from devdoctor.evidence.source import nodes


def element_of(iterable: Value, site: Site) -> Value:
    live = iterable.live
    if (wrapped := libraries.iterable_of(live)) is not safe_read.MISSING:
        return element_of(values.of(wrapped), site)
    if safe_read.is_a(live, range):
        return values.NUMBER
    if safe_read.is_a(live, DataLoader):
        return _batch_of(live, site)
    if iterable.kind == "other":
        return sample_of(iterable, site)
    return values.Value("other") if safe_read.as_dict(live) is not None else iterable.part(ANY)


def sample_of(dataset: Value, site: Site) -> Value:
    live = underlying_dataset(dataset.live)
    if type(live) is TensorDataset:
        columns = safe_read.items(safe_read.attribute(live, "tensors"))
        return values.container({key.name: _slice_of(values.of(column)) for key, column in columns})
    value = values.of(live)
    if value.kind != "other":
        return _slice_of(value) if value.is_tensor else value.part(ANY)
    scope = user_calls.open_function(site.scope.program, safe_read.attribute(live, "__getitem__"), live)
    results = nodes.returned(scope.node) if scope else []
    return value_of(Site(scope, results[-1])) if scope and results else UNKNOWN


def underlying_dataset(dataset: object) -> object:
    for _ in range(8):
        if safe_read.is_a(dataset, Subset):
            dataset = safe_read.attribute(dataset, "dataset")
    return dataset


def _batch_of(loader: object, site: Site) -> Value:
    collate = safe_read.attribute(loader, "collate_fn")
    if collate is not default_collate or packages.package_of(type(loader)) != "torch":
        return UNKNOWN
    sample = sample_of(values.of(safe_read.attribute(loader, "dataset")), site)
    if sample is UNKNOWN:  # data sets are read on the CPU, unless we can see otherwise
        return values.container({ANY: values.tensor("cpu", None)})
    return _collated(sample)


def _collated(sample: Value, depth: int = 2) -> Value:
    if sample.kind == "container" and depth:
        parts = {key.name: values.of(each) for key, each in safe_read.items(sample.live, 32)} or sample.parts
        return values.container({key: _collated(part, depth - 1) for key, part in parts.items()})
    if sample.kind in ("number", "array"):
        return values.tensor(tensors.default_device(), "float64" if sample.dtype == "float" else sample.dtype)
    if sample.is_tensor:
        return dataclasses.replace(values.tensor(sample.device, sample.dtype), whole=sample.whole)
    return sample


def _slice_of(column: Value) -> Value:
    return dataclasses.replace(values.tensor(column.device, column.dtype), whole=column.live)
