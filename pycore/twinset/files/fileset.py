"""The rows of several files as one table, the same for random access and for a stream."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from twinset.errors import ArgumentError
from twinset.files.format import Block, Format, Inferred, Options, Place
from twinset.files.leases import leased
from twinset.files.paths import File
from twinset.files.typed import Typed
from twinset.store.requests import in_parallel
from twinset.store.widening import conform

#: What `Format.model` last gave, with the files' versions. Finding it may read a whole column.
_MODELS: weakref.WeakKeyDictionary[Format, tuple[list[str | None], pa.RecordBatch | None]]
_MODELS = weakref.WeakKeyDictionary()


class FileSet:
    """The files as they are when this is made. One that changes afterwards is an error."""

    def __init__(self, files: Sequence[File], format: Format) -> None:
        self.is_local = all(file.is_local for file in files)
        self.files = files if self.is_local else in_parallel(File.pinned, files)
        self.format, self._versions = format, [file.version() for file in self.files]
        self._partitions = partition_columns(files, format.options)

    def stored_bytes(self) -> int:
        return sum(file.size() for file in self.files)

    def identity(self) -> str:
        """Changes when the files do, or the way to read them."""
        stamps = [(file.stamp(), file.partitions) for file in self.files]
        return repr((type(self.format).__name__, vars(self.format), stamps))

    @contextmanager
    def unchanged(self, numbers: Collection[int] | None = None) -> Iterator[None]:
        """Checks these files, or all, before and after. A changed file explains any other error."""
        self._check(numbers)
        try:
            yield
        except Exception:
            self._check(numbers)
            raise
        self._check(numbers)

    @contextmanager
    def held(self, numbers: Collection[int] | None = None) -> Iterator[None]:
        """Like `unchanged`, for reading the files' maps."""
        files = self.files if numbers is None else [self.files[number] for number in numbers]
        with leased([file.path for file in files]), self.unchanged(numbers):
            yield

    def _check(self, numbers: Collection[int] | None) -> None:
        for number in range(len(self.files)) if numbers is None else numbers:
            self.files[number].check_version(self._versions[number])

    def _model(self) -> pa.RecordBatch | None:
        known = _MODELS.get(self.format)
        if known is None or known[0] != self._versions or None in self._versions:
            known = _MODELS[self.format] = self._versions, self.format.model(self.files)
        return known[1]

    def blocks(
        self, numbers: Iterable[int], inferred: Inferred, place: Place
    ) -> Generator[tuple[int, Block]]:
        """These files' blocks that have rows, with the file's number, from a place in the first."""
        model = self._model()
        for number in numbers:
            file, start, place = self.files[number], place, None
            blocks = self.format.blocks(file, inferred, start)
            with self.unchanged([number]), file.blamed(), closing(blocks):
                for block in filter(lambda block: len(block.batch), blocks):
                    self._check([number])
                    batch = self._finished(number, block.batch, model)
                    yield number, Block(batch, block.place_after)

    def batches(self) -> Generator[tuple[File, pa.RecordBatch] | None]:
        """All rows, as `Format.read_all` gives them."""
        model, count, unseen = self._model(), 0, set(self.format.options.columns or ())
        if model is not None:
            unseen.clear()
            yield self.files[0], self._finished(0, model, model)
        numbers = {id(file): number for number, file in enumerate(self.files)}
        with self.unchanged():
            for found in self.format.read_all(self.files):
                if found is None:
                    count = 0
                    yield None
                    continue
                file, batch = found
                with file.blamed():
                    batch = self._finished(numbers[id(file)], batch, model)
                yield file, self.format.with_row_numbers(batch, count)
                count += len(batch)
                unseen = unseen and unseen - set(batch.schema.names)
        if unseen:
            raise self.files[0].fault(None, f"no row has the field `{min(unseen)}`.")

    def mapped(self) -> tuple[pa.Table, list[int]] | None:
        """The files' own bytes as a table, if they allow it, and the rows of each file."""
        if not (isinstance(self.format, Typed) and self.is_local):
            return None
        found = []
        for number, file in enumerate(self.files):
            with self.held([number]), file.blamed():
                if (own := self.format.mapped(file)) is None:
                    return None
            found.append([batch for batch in own if len(batch)])
        model, batches = self._model(), []
        for number, own in enumerate(found):
            with self.held([number]), self.files[number].blamed():
                batches += [self._finished(number, batch, model) for batch in own]
        table = pa.Table.from_batches(batches or [self._finished(0, model, model)])
        return table, [sum(map(len, own)) for own in found]

    def finished(self, number: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self._finished(number, batch, self._kept_model)

    @functools.cached_property
    def _kept_model(self) -> pa.RecordBatch | None:
        return self._model()

    def _finished(
        self, number: int, batch: pa.RecordBatch, model: pa.RecordBatch | None
    ) -> pa.RecordBatch:
        """A file's batch with the types of all files, and with its partition columns."""
        if model is not None and model.num_columns:
            batch = conform(batch, model)
        for name, values in self._partitions.items():
            if batch.schema.get_field_index(name) < 0:
                batch = batch.append_column(name, pa.repeat(values[number], len(batch)))
        if self._partitions and (columns := self.format.options.columns):
            batch = batch.select([n for n in columns if batch.schema.get_field_index(n) >= 0])
        return batch


def partition_columns(files: Sequence[File], options: Options) -> dict[str, pa.Array]:
    """The columns that folders such as year=2024 spell out, with a value for each file."""
    spelled = [dict(file.partitions) for file in files]
    return {
        key: _partition_column([each.get(key) for each in spelled], options.types.get(key))
        for key in {key: None for each in spelled for key in each}
        if key in (options.columns or [key])
    }


def _partition_column(values: list[str | int | None], asked: pa.DataType | None) -> pa.Array:
    if any(isinstance(value, str) for value in values):
        values = [None if value is None else str(value) for value in values]
    try:
        return pa.array(values) if asked is None else pa.array(values).cast(asked)
    except pa.ArrowException as error:
        raise ArgumentError(f"A partition's name does not fit `types`: {error}") from None
