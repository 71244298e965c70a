"""Where the files of each row of a tar shard lie. Finding that out reads each header once."""

from __future__ import annotations

import array
import contextlib
import os
import secrets
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.files.paths import File
from twinset.files.ranged import RangeReader
from twinset.files.webdataset import KEY, as_array, samples
from twinset.store.cache_folder import place_for

#: Starts the names of the columns of offsets. No field's name has a slash.
_MARK = "/"


def index_of(file: File, columns: Sequence[str] | None) -> pa.RecordBatch:
    """Each row's key and label, and its `extents`. That of a remote shard is kept on disk."""
    if file.home is None or file.version() is None:
        return _scanned(file, columns)
    kept = place_for("indexes", f"{file.home.identity(file.path)} {file.version()} {columns}")
    with contextlib.suppress(OSError, pa.ArrowException):
        return pa.ipc.open_file(kept.read_bytes()).get_batch(0)
    index, draft = _scanned(file, columns), f"{kept}.{secrets.token_hex(4)}"
    with contextlib.suppress(OSError):
        kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with pa.OSFile(draft, "wb") as sink, pa.ipc.new_file(sink, index.schema) as writer:
            writer.write_batch(index)
        os.replace(draft, kept)
    return index


def extents(index: pa.RecordBatch) -> dict[str, Indices]:
    """For each field: the offset and the size of each row's file, or -1 if it has none."""
    names = [name for name in index.schema.names if name.startswith(_MARK)]
    return {name[1:]: index[name].values.to_numpy().reshape(-1, 2) for name in names}


def _scanned(file: File, columns: Sequence[str] | None) -> pa.RecordBatch:
    found: dict[str, array.array[int]] = defaultdict(lambda: array.array("q"))
    keys, labels = list[str](), []
    with (
        file.blamed(),
        open(file.path, "rb", 2**12) if file.is_local else RangeReader(file.remote()) as source,
    ):

        def read(size: int, offset: int) -> bytes:
            source.seek(offset)
            return source.read(size)

        for key, _, parts in samples(read, 0, columns, "label".__eq__):
            for name, (member, _) in parts.items():
                found[name].extend((len(keys), member.offset, member.size))
            keys.append(key)
            labels.append(parts["label"][1] if "label" in parts else None)
        index = {KEY: pa.array(keys, pa.large_string()), "label": as_array("label", labels, keys)}
    for name, numbers in found.items():
        own, every = np.frombuffer(numbers, np.int64).reshape(-1, 3), np.full((len(keys), 2), -1)
        every[own[:, 0]] = own[:, 1:]
        index[_MARK + name] = pa.FixedSizeListArray.from_arrays(every.reshape(-1), 2)
    return pa.record_batch(index)
