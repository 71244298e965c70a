"""Plain text."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import pyarrow as pa

from twinset.files.format import Block, Format, Inferred, Place
from twinset.files.paths import File
from twinset.files.records import read_records


class Text(Format):
    """Each line is a row with the field `text`."""

    takes = ("encoding",)

    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        names = self.options.chosen(["text"], file)
        with closing(read_records(file, self.options, place)) as source:
            for records in source:
                lines = records.data.decode().replace("\r\n", "\n").split("\n")[:-1]
                batch = pa.record_batch({"text": pa.array(lines)})
                yield Block(batch.select(names), records.place_after)
