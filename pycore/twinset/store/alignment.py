"""Pads pages so that a shard's widest column lies on one grid, whose step is the size of a row.

numpy can then gather rows from all pages in one step, as if they were a single array.
"""

from __future__ import annotations

import math

import pyarrow as pa

from twinset.graph.layout import PAGE_BYTES
from twinset.sources.scattered import address, row_width

_KEY = "twinset.padding"
#: Arrow aligns every buffer to this many bytes.
_ARROW_STEP = 8
#: Wider rows gain little, and would waste more than a few percent of a page.
_WIDEST = PAGE_BYTES // 32


def grid(model: pa.RecordBatch) -> tuple[int, int]:
    """The position of the column to align, and the step in bytes."""
    steps = [math.lcm(row_width(each) or 1, _ARROW_STEP) for each in model.schema.types]
    step = max((step for step in steps if step <= _WIDEST), default=_ARROW_STEP)
    return (steps.index(step) if step > _ARROW_STEP else -1), step


class Padder:
    def __init__(self, model: pa.RecordBatch) -> None:
        self._column, self._step = grid(model)

    def metadata(self, page: pa.RecordBatch, position: int) -> dict[str, str] | None:
        """What to write with a page that starts at byte `position` of its file."""
        offset = None if self._column < 0 else self._offset(page)
        return None if offset is None else {_KEY: " " * (-(position + offset) % self._step)}

    def _offset(self, page: pa.RecordBatch) -> int | None:
        """How far into the page's message the column lies, without padding."""
        # The levels of a category are not part of the message.
        bare = [c.indices if pa.types.is_dictionary(c.type) else c for c in page.columns]
        page, sink = pa.record_batch(bare, page.schema.names), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, page.schema) as writer:
            writer.write_batch(page.slice(0, 0))
            start = sink.tell()
            writer.write_batch(page, {_KEY: ""})
        stream = sink.getvalue()
        found = address(list(pa.ipc.open_stream(stream))[1].column(self._column))
        return None if found is None else int(found - stream.address - start)
