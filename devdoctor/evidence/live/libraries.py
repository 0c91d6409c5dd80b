"""What devdoctor knows of libraries other than torch. It goes by names, and so imports none of them."""

from __future__ import annotations

import functools
import os
import pathlib
import sys
import sysconfig
import types
from typing import Any

from devdoctor.evidence.live import safe_read

# Packages whose objects may hold tensors. Other libraries' objects (figures, data frames) are never opened.
_OPENED = frozenset(
    {
        "accelerate",
        "argparse",
        "botorch",
        "diffusers",
        "flowtorch",
        "gpytorch",
        "lightning",
        "lightning_fabric",
        "nflows",
        "normflows",
        "peft",
        "pyro",
        "pytorch_lightning",
        "timm",
        "torch",
        "torch_geometric",
        "torchmetrics",
        "torchvision",
        "transformers",
        "types",
        "zuko",
    }
)
_HOST_ONLY = frozenset(["cv2", "matplotlib", "numpy", "pandas", "PIL", "plotly", "scipy", "seaborn", "sklearn"])
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "_FabricModule": "_original_module",
    "AcceleratedOptimizer": "optimizer",
    "LightningOptimizer": "_optimizer",
}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_OWN_FOLDER = str(pathlib.Path(__file__).parents[2]) + os.sep


def package_of(cls: type) -> str:
    return safe_read.class_module(cls).partition(".")[0]


def is_library_file(filename: str) -> bool:
    installed = any(part in filename for part in ("site-packages", "dist-packages", "torchinductor"))
    return installed or filename.startswith((_STANDARD_LIBRARY, _OWN_FOLDER))


@functools.cache
def is_user_package(package: str) -> bool:
    if package == "__main__":
        return True
    filename = safe_read.fields(sys.modules.get(package)).get("__file__")
    return type(filename) is str and not is_library_file(filename)


def may_hold_tensors(cls: type) -> bool:
    return package_of(cls) in _OPENED or is_user_package(package_of(cls))


def descends_from(obj: object, package: str, *names: str) -> bool:
    """Whether the object is an instance of a class of that package, by one of those names if any are given."""
    return any(
        package_of(base) == package and (not names or safe_read.class_name(base) in names)
        for base in safe_read.lineage(type(obj))
    )


def works_on_arrays(obj: object) -> bool:
    """Whether this is a module, function, class or object of a library that turns its arguments into NumPy arrays."""
    if type(obj) is types.FunctionType:
        return (obj.__module__ or "").partition(".")[0] in _HOST_ONLY
    if safe_read.is_a(obj, types.ModuleType):
        return str(safe_read.fields(obj).get("__name__")).partition(".")[0] in _HOST_ONLY
    return package_of(obj if safe_read.is_a(obj, type) else type(obj)) in _HOST_ONLY


def has_metrics() -> bool:
    return "torchmetrics" in sys.modules


def is_metric(obj: object) -> bool:
    return descends_from(obj, "torchmetrics", "Metric", "MetricCollection")


def metric_states(obj: object) -> tuple[str, ...]:
    """The plain attributes that a torchmetrics object's own `.to()` takes along."""
    names = [name for name, _ in safe_read.entries(safe_read.fields(obj).get("_defaults"))] if has_metrics() else ()
    return (*names, "_defaults", "_forward_cache", "_computed") if names and is_metric(obj) else ()


def is_offloaded(module: object) -> bool:
    """Whether accelerate or a quantizer decides where the module's weights are."""
    own = safe_read.fields(module)
    return "_hf_hook" in own or own.get("is_quantized") is True or descends_from(module, "bitsandbytes")


def is_quantized_for_cpu(module: object) -> bool:
    """torch's own int8 layers, which have no GPU kernels."""
    return safe_read.class_module(type(module)).startswith("torch.ao.nn.quantized")


def is_trainer(module_name: str) -> bool:
    return module_name.startswith(("lightning.pytorch.trainer.", "pytorch_lightning.trainer."))


def trainer_device(module: object) -> object:
    """Where Lightning had this module. It brings it back to the CPU on the way out of an error."""
    trainer = safe_read.fields(module).get("_trainer")
    strategy = safe_read.attribute(safe_read.attribute(trainer, "_accelerator_connector"), "strategy")
    return safe_read.attribute(strategy, "root_device")


def is_accelerator_object(obj: object) -> bool:
    return descends_from(obj, "accelerate", "Accelerator")


def unwrap(obj: Any) -> Any:
    """The module or optimizer inside `torch.compile`, DataParallel, Lightning and accelerate wrappers."""
    for _ in range(len(_WRAPPERS)):
        names = (_WRAPPERS.get(safe_read.class_name(base)) for base in safe_read.lineage(type(obj)))
        name = next(filter(None, names), None)
        inner = safe_read.attribute(obj, name) if name else safe_read.MISSING
        if inner is safe_read.MISSING:
            break
        obj = inner
    return obj
