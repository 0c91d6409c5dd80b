"""Whose code is it: the user's, or which library's? It goes by names, and so imports no library."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from pathlib import Path

from devdoctor.evidence.live import safe_read

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_OWN_FOLDER = str(Path(__file__).parents[2]) + os.sep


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


def is_user_class(cls: type) -> bool:
    return is_user_package(package_of(cls))


def descends_from(obj: object, package: str, *names: str) -> bool:
    """Whether the object is an instance of a class of that package, by one of those names if any are given."""
    return any(
        package_of(base) == package and (not names or safe_read.class_name(base) in names)
        for base in safe_read.lineage(type(obj))
    )
