"""WebDataset's tar shards, in which neighbouring files with one stem make a row."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from twinset.errors import DataError
from twinset.files.file_bytes import LARGEST
from twinset.files.format import Block, Format, Inferred, Place
from twinset.files.image_listing import IMAGE_SUFFIXES
from twinset.files.paths import File
from twinset.files.tar_members import Member, ReadAt, members
from twinset.values.arrow import with_kind
from twinset.values.column import Kind

KEY = "key"
_TEXT = re.compile(r"(.*\.)?(txt|text|json|caption|transcript)")
_BLOCK_ROWS, _BLOCK_BYTES = 256, 2**22
#: A stream learns the fields from so many rows for each block that it may look at.
_SAMPLED_ROWS = 32
_CHECKED_ROWS, _MOST_FIELDS = 4096, 256


class Sample(NamedTuple):
    key: str
    #: Where its first header is.
    start: int
    #: By field: each file, and its bytes if they were wanted.
    parts: dict[str, tuple[Member, bytes | None]]


def samples(
    read: ReadAt, at: int, columns: Sequence[str] | None, wanted: Callable[[str], bool]
) -> Iterator[Sample]:
    sample, fields, first_fields = None, set[str](), dict[str, set[str]]()
    for member in members(read, at):
        folder, slash, name = member.name.removeprefix("./").rpartition("/")
        stem, _, suffix = name.partition(".")
        if not (stem and suffix):
            continue
        if sample is None or sample.key != folder + slash + stem:
            if sample is not None:
                _check_is_whole(sample, first_fields)
                yield sample
            sample = Sample(folder + slash + stem, member.start, {})
        field = _field(suffix.lower(), columns or ())
        if field in sample.parts or field == KEY:
            raise DataError(
                f"the row {sample.key} has two values for `{field}`. If they are images, name "
                "their suffixes in `columns`, such as jpg and png."
            )
        fields.add(field)
        if len(fields) > _MOST_FIELDS:
            raise DataError(
                f"it has over {_MOST_FIELDS} fields, such as `{field}`. A file's field is all of "
                "its name after the first dot."
            )
        if member.size > LARGEST:
            raise DataError(f"{member.name} is larger than 1 GiB.")
        data = read(member.size, member.offset) if wanted(field) else None
        if data is not None and len(data) < member.size:
            raise DataError(f"this tar file is cut short, within {member.name}.")
        sample.parts[field] = member, data
    if sample is not None:
        _check_is_whole(sample, first_fields)
        yield sample


def _check_is_whole(sample: Sample, first_fields: dict[str, set[str]]) -> None:
    """`first_fields` are those of a shard's first rows. `tar` by default packs in any order."""
    if sample.key in first_fields and first_fields[sample.key].isdisjoint(sample.parts):
        raise DataError(
            f"the files of the row {sample.key} are not next to each other. Pack them with "
            "`tar --sort=name`."
        )
    if len(first_fields) < _CHECKED_ROWS:
        first_fields[sample.key] = set(sample.parts)


def _field(suffix: str, columns: Sequence[str]) -> str:
    is_image = suffix in IMAGE_SUFFIXES and suffix not in columns
    return "image" if is_image else "label" if suffix == "cls" else suffix


def is_bytes(field: str) -> bool:
    return field not in (KEY, "label") and not _TEXT.fullmatch(field)


def as_array(field: str, cells: Sequence[bytes | None], keys: Iterable[str]) -> pa.Array:
    """A field's values, from the bytes of its files."""
    if is_bytes(field):
        return pa.array(cells, pa.large_binary())
    values: list[object] = []
    for cell, key in zip(cells, keys, strict=True):
        try:
            value = cell if cell is None else int(cell) if field == "label" else cell.decode()
            if isinstance(value, int) and not -1 <= value < 2**31:
                raise ValueError
        except ValueError:
            kind = "a class number" if field == "label" else "UTF-8 text"
            raise DataError(f"the `{field}` of the row {key} is not {kind}.") from None
        values.append(None if value == -1 else value)
    return pa.array(values, pa.int64() if field == "label" else pa.large_string())


def arrow_field(name: str, array: pa.Array) -> pa.Field:
    return with_kind(pa.field(name, array.type), Kind(codes=name == "label"))


def in_order(fields: Iterable[str]) -> list[str]:
    """The same whatever order the files were packed in."""
    return [*sorted(set(fields), key=lambda name: (name != "image", name != "label", name)), KEY]


class WebDataset(Format):
    """A place is the offset of a row's first header."""

    infers_types = True

    def infer_schema(self, files: Sequence[File], blocks: int | None) -> Inferred:
        return self._fields(files, blocks and _SAMPLED_ROWS * blocks)

    def read_all(self, files: Sequence[File]) -> Iterator[tuple[File, pa.RecordBatch] | None]:
        fields = self._fields(files, None)
        for file in files:
            with file.blamed():
                yield from ((file, block.batch) for block in self.blocks(file, fields, None))

    def _fields(self, files: Sequence[File], rows: int | None) -> list[str]:
        """Those that the first `rows` rows of the files have, or the `columns` among them."""
        found, asked = set[str](), self.options.columns
        for file in files:
            with file.blamed(), closing(_ForwardReader(file, 0)) as source:
                for sample in itertools.islice(
                    samples(source.read, 0, asked, lambda _: False), rows
                ):
                    found.update(sample.parts)
        if asked and rows and found.intersection(asked):
            # The other fields may first come in a later row.
            spelled = dict(files[0].partitions).keys() - found
            return [name for name in asked if name not in spelled]
        return self.options.chosen(in_order(found), files[0])

    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        rows: list[Sample] = []
        with closing(_ForwardReader(file, place or 0)) as source:
            for sample in samples(
                source.read, place or 0, self.options.columns, inferred.__contains__
            ):
                if rows and (
                    len(rows) == _BLOCK_ROWS or sample.start - rows[0].start > _BLOCK_BYTES
                ):
                    yield _block(rows, inferred, sample.start)
                    rows = []
                if not self.options.columns and (new := sample.parts.keys() - inferred):
                    raise DataError(
                        f"the row {sample.key} has the field `{min(new)}`, which the first rows "
                        "lack. Name the fields to read with `columns`."
                    )
                rows.append(sample)
            if rows:
                yield _block(rows, inferred, source.last_offset)


def _block(rows: Sequence[Sample], fields: Sequence[str], end: int) -> Block:
    keys = [row.key for row in rows]
    arrays = {KEY: pa.array(keys, pa.large_string())}
    for name in (name for name in fields if name != KEY):
        arrays[name] = as_array(name, [row.parts.get(name, (None, None))[1] for row in rows], keys)
    schema = pa.schema(map(arrow_field, arrays, arrays.values()))
    # `select` keeps the number of rows, even if only a partition's column is wanted.
    batch = pa.record_batch(list(arrays.values()), schema=schema).select(fields)
    return Block(batch, [*(row.start for row in rows), end].__getitem__)


class _ForwardReader:
    """Reads a file that may be compressed or remote, and so never seeks."""

    def __init__(self, file: File, offset: int) -> None:
        self._stream = pa.BufferedInputStream(file.open_at(offset), 2**20)
        self._position = self.last_offset = offset

    def read(self, size: int, offset: int) -> bytes:
        self.last_offset = offset
        while (gap := offset - self._position) and (skipped := self._stream.read(min(gap, 2**20))):
            self._position += len(skipped)
        data: bytes = self._stream.read(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._stream.close()
