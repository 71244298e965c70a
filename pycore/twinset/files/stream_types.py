"""Chooses the types of a CSV or JSON stream, which cannot change once it has given a row."""

from __future__ import annotations

import contextlib
import json

import numpy as np

from twinset.files.fileset import FileSet
from twinset.files.format import Inferred
from twinset.store.atomic import write_json
from twinset.store.cache_folder import place_for

#: Unless `infer` says otherwise, all rows are looked at in files of up to this size in all.
_LOCAL_BYTES, _REMOTE_BYTES, _REMOTE_FILES = 2**28, 2**24, 64
#: A compressed file counts as so many times its size, and is read for at most so many blocks.
_COMPRESSION, _MOST_BLOCKS = 4, 1024
#: Of larger files, the first blocks of a few.
_FIRST_BLOCKS, _FEW_FILES = 2, 8
#: The types of smaller files are found again each time.
_KEPT_FROM_BYTES = 2**22


def infer_types(found: FileSet) -> Inferred:
    format, options = found.format, found.format.options
    if not format.infers_types:
        return None
    if options.infer == "all":
        return _of_all_rows(found, None)
    given = options.columns and set(options.columns) <= set(options.types)
    if options.infer is None and not given and _is_small(found):
        return _of_all_rows(found, _MOST_BLOCKS)
    filled = [file for file in found.files if not found.is_local or file.size()] or found.files
    chosen = np.unique(np.linspace(0, len(filled) - 1, _FEW_FILES).astype(int))
    return format.infer_schema([filled[number] for number in chosen], _FIRST_BLOCKS)


def _is_small(found: FileSet) -> bool:
    if not found.is_local:
        return len(found.files) <= _REMOTE_FILES and found.stored_bytes() <= _REMOTE_BYTES
    sizes = (file.size() * (_COMPRESSION if file.compression else 1) for file in found.files)
    return sum(sizes) <= _LOCAL_BYTES


def _of_all_rows(found: FileSet, blocks: int | None) -> Inferred:
    """The result is kept on disk, since each epoch may run in a new process."""
    if found.stored_bytes() < _KEPT_FROM_BYTES:
        return found.format.infer_schema(found.files, blocks)
    kept = place_for("types", found.identity())
    with contextlib.suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())["inferred"]
    with found.unchanged():
        inferred = found.format.infer_schema(found.files, blocks)
    # A stream needs no disk to write to.
    with contextlib.suppress(OSError):
        kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_json({"inferred": inferred}, kept)
    return inferred
