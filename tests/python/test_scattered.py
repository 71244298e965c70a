import copy
import gc
import mmap
import pickle
import weakref

import numpy as np
import pyarrow as pa
import pytest

from twinset.graph.partition import Located, Partition
from twinset.sources.chunks import ChunkedColumn
from twinset.values.collate import arrow_cells
from twinset.values.column import as_column
from twinset.values.lazy import LazyLists, LazyTake, gathered
from twinset.values.ragged import Padded

ROWS = np.array([11, 0, 4, 7, 3, 8])
CHUNKS = Partition([4, 4, 4])
#: The numbers in a row (None for lists), and how many bytes each chunk lies further into its map.
LAYOUTS = {
    "on a grid": (2, 0),
    "unaligned": (2, 1),
    "short rows off a grid": (3, 8),
    "long rows off a grid": (100, 8),
    "lists": (None, 8),
}


def chunk(number, width, shift):
    """Four rows at the end of a memory map of their own."""
    values = np.arange(4 * (width or 3)) + 1000 * number
    memory = mmap.mmap(-1, 2**20)
    start = len(memory) - values.nbytes - (shift if shift == 1 else shift * number)
    memory[start : start + values.nbytes] = values.tobytes()
    flat = pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(memory)[start:]])
    if width is None:
        return pa.ListArray.from_arrays([0, 7, 7, 11, 12], flat), weakref.ref(memory)
    return pa.FixedSizeListArray.from_arrays(flat, width), weakref.ref(memory)


def scattered(layout):
    arrays, maps = zip(*(chunk(number, *layout) for number in range(3)), strict=True)
    type = arrays[0].type
    column = ChunkedColumn(pa.field("x", type), pa.array([], type), CHUNKS)
    for number, array in enumerate(arrays):
        column.admit(number, array)
    return column, pa.concat_arrays(arrays).take(ROWS).to_pylist(), maps


def as_lists(leaf):
    values = as_column(gathered(leaf)).values
    return [list(row) for row in (arrow_cells(values) if isinstance(values, pa.Array) else values)]


@pytest.fixture(params=LAYOUTS.values(), ids=list(LAYOUTS))
def layout(request):
    return request.param


def test_rows_outlive_their_chunks_and_then_free_them(layout):
    column, expected, maps = scattered(layout)
    rows = column.take(Located(CHUNKS, ROWS))
    for number in range(3):
        column.evict(number)
    gc.collect()
    assert as_lists(rows) == expected
    if isinstance(rows, LazyTake):
        target = np.empty(rows.shape, rows.dtype)
        rows[:2].into(target[:2])
        rows[2:].into(target[2:])
        assert target.tolist() == np.concatenate(list(rows.batches(3))).tolist() == expected
    if isinstance(rows, LazyLists):
        [padded] = Padded(rows.ragged, np.array(-1)).batches(1)
        assert padded.tolist() == [row + [-1] * (7 - len(row)) for row in expected]
    del rows
    gc.collect()
    assert [memory() for memory in maps] == [None] * 3


@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_hold_the_same_rows(layout, twin):
    column, expected, _ = scattered(layout)
    rows, other = twin(column.take(Located(CHUNKS, ROWS))), twin(column)
    del column
    gc.collect()
    assert as_lists(rows) == as_lists(other.take(Located(CHUNKS, ROWS))) == expected


def test_no_attribute_is_an_array_over_the_gaps(layout):
    column = scattered(layout)[0]
    due, sizes = [column, column.take(Located(CHUNKS, ROWS))], []
    while due:
        value = due.pop()
        repr(value)
        if isinstance(value, np.ndarray):
            sizes.append(value.nbytes)
        elif isinstance(value, dict | tuple) or type(value).__module__.startswith("twinset"):
            due += [part for part in gc.get_referents(value) if not isinstance(part, type)]
    assert 0 < max(sizes) < 10_000


def test_rows_that_are_not_there_are_refused(layout):
    column = scattered(layout)[0]
    for row in (-1, 12):
        with pytest.raises(IndexError, match="out of range"):
            column.take(Located(CHUNKS, np.array([0, row])))
    with pytest.raises(ValueError, match="another column"):
        column.take(Located(Partition([8, 4]), ROWS))
    column.evict(1)
    with pytest.raises(IndexError, match="not held"):
        column.take(Located(CHUNKS, ROWS))
