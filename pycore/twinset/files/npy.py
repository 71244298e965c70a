"""numpy's .npy files, and .bin files of bare numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import DataError
from twinset.files.format import Shape
from twinset.files.paths import File
from twinset.files.ranged import RangedFile
from twinset.files.typed import BLOCK_BYTES, Typed
from twinset.graph.layout import Layout, rows_per_page
from twinset.values.arrow import to_arrow

#: The shape, whether the order is Fortran's, and the type.
_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]
_MAGIC = b"\x93NUMPY"
#: Nearly every header fits in so many bytes.
_HEADER_BYTES = 4096
_MOST_PAGES = 2**20


class Plain(NamedTuple):
    """An array whose bytes, from `start` on in its file, are as they would be in memory."""

    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def even_pages(rows: int, row_shape: tuple[int, ...], item_bytes: int) -> Layout:
    """A saved dataset's pages. Those of single numbers are doubled until they are not too many."""
    width = math.prod(row_shape) * item_bytes
    least = 1 if row_shape else 1 << ((rows - 1) // _MOST_PAGES).bit_length()
    return Layout.even(rows, width, max(rows_per_page(width), least))


class Npy(Typed):
    """An item is a row of the array. A structured array has a named field for each of its own."""

    def _header(self, source: pa.NativeFile) -> _Header:
        try:
            version = np.lib.format.read_magic(source)
            read_header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
            shape, fortran, dtype = read_header(source)
        except (ValueError, AttributeError) as error:
            raise DataError(f"this is not a .npy file: {error}") from None
        if dtype.hasobject or not shape:
            raise DataError("it holds Python objects, which are never unpickled, or a scalar.")
        if source.size() < source.tell() + math.prod(shape) * dtype.itemsize:
            raise DataError("it is shorter than its header says.")
        return shape, fortran, dtype

    def _batches(
        self, file: File, source: pa.NativeFile, row: int
    ) -> Iterator[pa.RecordBatch | int]:
        shape, fortran, dtype = self._header(source)
        start, width = source.tell(), math.prod(shape[1:])
        yield min(row, shape[0])
        step = max(1, BLOCK_BYTES // max(1, width * dtype.itemsize))
        for at in range(row, shape[0], step):
            count = min(step, shape[0] - at)
            # In Fortran's order, each column of these rows lies by itself.
            spans = (
                [(c * shape[0] + at, count) for c in range(width)]
                if fortran
                else [(at * width, count * width)]
            )
            data = b"".join(
                source.read_at(n * dtype.itemsize, start + a * dtype.itemsize) for a, n in spans
            )
            array = np.frombuffer(data, dtype).reshape(
                (count, *shape[1:]), order="F" if fortran else "C"
            )
            yield self.batch_of(array, file)

    def _samples(self, file: File, source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        shape, _, dtype = self._header(source)
        yield self.batch_of(np.zeros((min(1, shape[0]), *shape[1:]), dtype), file)

    def _plain(self, source: pa.NativeFile) -> Plain | None:
        shape, fortran, dtype = self._header(source)
        is_plain = not fortran and dtype.kind in "iuf" and dtype.isnative
        return Plain(source.tell(), shape, dtype) if is_plain else None

    def plain(self, file: File) -> Plain | None:
        with file.blamed(), closing(file.open()) as source:
            if isinstance(source, RangedFile):
                source.reader.announce([(0, min(_HEADER_BYTES, source.size()))])
            return self._plain(source)

    def mapped(self, file: File) -> list[pa.RecordBatch] | None:
        with pa.memory_map(file.path) as source:
            if (plain := self._plain(source)) is None:
                return None
            array = np.frombuffer(source.read_buffer(), plain.dtype, math.prod(plain.shape))
        return [self.batch_of(array.reshape(plain.shape), file)]

    def shape(self, names: list[str]) -> Shape:
        return "value" if names == ["value"] else None

    def batch_of(self, array: NDArray[Any], file: File) -> pa.RecordBatch:
        fields = array.dtype.names
        columns = {}
        for name in self.options.chosen(fields or ["value"], file):
            part = array[name] if fields else array
            # Arrow would end fixed-width text at its first zero byte.
            native = (
                object if part.dtype.kind in "SU" and len(part) else part.dtype.newbyteorder("=")
            )
            columns[name] = to_arrow(part.astype(native, copy=False), name, (name,))[1]
        return pa.record_batch(columns or {"": pa.nulls(len(array))}).select(list(columns))


class Bin(Npy):
    """An item is one number, of the option `dtype`."""

    takes = ("dtype",)

    def _header(self, source: pa.NativeFile) -> _Header:
        dtype = np.dtype(self.options.dtype)
        if source.read_at(min(len(_MAGIC), source.size()), 0) == _MAGIC:
            raise DataError('it has the header of a .npy file. Set `format` to "npy".')
        source.seek(0)
        count, extra = divmod(source.size(), dtype.itemsize)
        if extra:
            raise DataError(f"its {source.size():,} bytes are no whole number of {dtype} values.")
        return (count,), False, dtype

    def model(self, files: Sequence[File]) -> pa.RecordBatch | None:
        for file in files:
            if file.compression:
                raise file.fault(None, "numbers are read where they lie, so decompress it first.")
        return super().model(files)

    def mapped(self, file: File) -> list[pa.RecordBatch] | None:
        return None if file.compression else super().mapped(file)
