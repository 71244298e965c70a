"""What a fingerprint needs to know about Python code: whose it is, and what it is made of."""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_OURS = str(Path(__file__).parents[1])
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_PACKAGES = re.compile(r"[/\\](site|dist)-packages[/\\]")
#: What Python puts in every class, and what twinset derives from the rest.
_CLASS_NOISE = re.compile(
    r"__(dict|weakref|module|doc|firstlineno|static_attributes|annotat\w+|orig_bases|parameters"
    r"|slotnames|dataclass_\w+|abstractmethods)__|_abc_impl"
)


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from instructions(constant)


def members(cls: type) -> Iterator[tuple[str, Any]]:
    for name, member in vars(cls).items():
        derived = getattr(member, "twinset_derived", False)
        slot = (
            isinstance(member, types.MemberDescriptorType)
            or type(member).__name__ == "_tuplegetter"
        )
        if not (_CLASS_NOISE.fullmatch(name) or slot or (derived and name != "__getitem__")):
            yield name, member


def is_users(file: str | None, module: str) -> bool:
    """Whether code may change without a change of version."""
    if file is None or file == ".":
        return module.split(".")[0] not in (*sys.builtin_module_names, *sys.stdlib_module_names)
    return whose(file) == "user"


@functools.cache
def whose(file: str) -> str:
    """One of "user", "library", "twinset", "python" and Python's "machinery" for source files."""
    if file.startswith(_OURS + os.sep) or "twinset_r" in Path(file).parts:
        return "twinset"
    if _PACKAGES.search(file):
        return "library"
    if not file.startswith(("<frozen", _STANDARD)):
        return "user"
    return "machinery" if re.search("importlib|zipimport|linecache|tempfile", file) else "python"


def is_installed(path: str) -> bool:
    return bool(_PACKAGES.search(path)) or path.startswith((_STANDARD, _OURS + os.sep))


@functools.cache
def version(module: str) -> str:
    """Neither Python's own modules nor twinset's change what a dataset gives."""
    top = module.split(".")[0]
    if top in sys.stdlib_module_names or top.startswith("twinset"):
        return top
    # It takes as long to import as a tenth of twinset.
    from importlib import metadata

    try:
        return f"{top} {metadata.version(top)}"
    except (metadata.PackageNotFoundError, ValueError):
        names = metadata.packages_distributions().get(top, [])
        return " ".join([top, *map(metadata.version, names)])
