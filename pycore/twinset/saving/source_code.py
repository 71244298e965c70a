"""What a fingerprint needs to know about Python code: whose it is, and what it is made of."""

from __future__ import annotations

import dis
import functools
import importlib.metadata
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

#: What Python puts in every class, and what twinset derives from the rest.
_CLASS_NOISE = re.compile(
    r"__(dict|weakref|module|doc|firstlineno|static_attributes|annotat\w+|orig_bases|parameters"
    r"|slotnames|dataclass_\w+|abstractmethods)__|_abc_impl"
)


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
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


@functools.cache
def is_users(file: str | None, module: str) -> bool:
    """Whether code may change without a change of version."""
    if file is None or file == ".":
        return module.split(".")[0] not in (*sys.builtin_module_names, *sys.stdlib_module_names)
    if file.startswith("<frozen"):
        return False
    ours = Path(__file__).parents[1]
    homes = [sysconfig.get_path("stdlib"), str(ours), str(ours.with_name("twinset_r"))]
    installed = (
        re.search(r"[/\\](site|dist)-packages[/\\]", file) or "twinset_r" in Path(file).parts
    )
    return not (installed or any(file.startswith(home + os.sep) for home in homes))


@functools.cache
def version(module: str) -> str:
    """Neither Python's own modules nor twinset's change what a dataset gives."""
    top = module.split(".")[0]
    if top in sys.stdlib_module_names or top.startswith("twinset"):
        return top
    try:
        return f"{top} {importlib.metadata.version(top)}"
    except (importlib.metadata.PackageNotFoundError, ValueError):
        names = importlib.metadata.packages_distributions().get(top, [])
        return " ".join([top, *map(importlib.metadata.version, names)])
