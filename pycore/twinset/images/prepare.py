"""The stage that decodes, crops, resizes, flips and normalises."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from twinset.arguments import Indices, RowKeys
from twinset.errors import DataError, Field, Row
from twinset.files.file_bytes import FileSource
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage, StagedView, Unchanged, fresh_key
from twinset.graph.stream import Stream
from twinset.hashing import hash_each
from twinset.images.batch import FailedImageError, Settings, decoder, prepared
from twinset.images.cells import Cells, cells_of_batch, cells_of_items
from twinset.images.memory import BatchMemory
from twinset.images.painting import Planes
from twinset.images.pixels import BadImageError
from twinset.values.column import TORCH, Column
from twinset.values.lazy import LazyColumns, gathered
from twinset.values.rows import Columns, Items, Rows
from twinset.values.tree import Key, Tree, branches, field_of, key_of, rebuild


class PrepareImages(Stage):
    label = "prepare_images"
    costly = True

    def __init__(self, settings: Settings, node: Indexed | Stream) -> None:
        decoder()
        self.settings, self.draws = settings, settings.framing.is_random
        self.batched = node.traits.batched and settings.framing.size is not None
        self._memory = BatchMemory()
        #: Keeps its random choices apart from those of an earlier step on the same row.
        self._salt = node.traits.draws
        #: They know the files behind their rows, which an error names.
        self._sources = [each for each in walk.nodes(node) if isinstance(each, FileSource)]

    def __twinset_fingerprint__(self) -> object:
        own = self.settings
        # With `skip_errors`, `max_pixels` decides which rows are left.
        framing = repr(asdict(own.framing))
        return own.field, framing, own.scaling, own.channels, own.folder, own.max_pixels

    def view(self, node: Indexed) -> Indexed:
        return _PreparedView(node, self)

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        """So that a split by label, say, decodes nothing."""
        if not all(isinstance(name, str) for name in (self.settings.field, *fields)):
            return None
        return self if self.settings.field in fields else Unchanged(self)

    def __call__(self, rows: Rows) -> Rows:
        key = fresh_key() if self.draws and len(rows) else 0
        return self.with_keys(rows, hash_each(key, np.arange(len(rows))))

    def with_keys(self, rows: Rows, keys: RowKeys) -> Rows:
        folder, lazy = self.settings.folder, isinstance(rows, LazyColumns)
        if isinstance(rows, Columns) and not rows.has_own_items:
            tree = rows.pending if isinstance(rows, LazyColumns) else rows.tree
            key, leaf = self._field(tree)
            images = self._prepared(cells_of_batch(leaf, key, folder), keys, rows.index, tree)
            whole = _replaced(tree, key, images)
            result = LazyColumns(whole, rows.index) if lazy else Columns(whole, rows.index)
            # As items, images of unequal size are an error only if they are collated.
            as_items = isinstance(images, list) and len(images)
            return Items(result.items(), rows.index) if as_items else result
        items = rows.items()
        found = [self._field(item) for item in items]
        cells = cells_of_items([value for _, value in found], folder)
        images = self._prepared(cells, keys, rows.index, None)
        each = enumerate(zip(items, found, strict=True))
        return Items(
            [_replaced(item, key, images[at]) for at, (item, (key, _)) in each], rows.index
        )

    def _field(self, tree: Tree) -> tuple[Key, Tree]:
        """The key and the value of the field. The key is None if the tree is the image itself."""
        field, children = self.settings.field, branches(_as_branch(tree))
        if field is None or (children is None and field == "image"):
            return None, tree
        return key_of(tree, field), field_of(_as_branch(tree), field)

    def _prepared(
        self, cells: Cells, keys: RowKeys, index: Indices, batch: Tree
    ) -> Column | list[Column]:
        try:
            images = prepared(cells, hash_each(self._salt, keys), self.settings, self._memory)
        except FailedImageError as error:
            at, problem = error.position, error.problem
        else:
            return list(map(_as_tensor, images)) if isinstance(images, list) else _as_tensor(images)
        if at is None:
            field = Field(() if self.settings.field is None else (self.settings.field,))
            raise DataError("{field} {problem}.", field=field, problem=str(problem))
        row = int(index[at])
        name = cells.name(at) or self._file_of(row, cells, at) or _name_beside(batch, at)
        raise _bad_row(name, row, problem)

    def _file_of(self, row: int, cells: Cells, at: int) -> str | None:
        """The file that is this row of some source, if it has the bytes that failed."""
        try:
            value = cells.value(at)
        except (BadImageError, OSError):
            return None
        for source in self._sources if isinstance(value, memoryview) else ():
            if row < len(source) and (name := source.file_with(row, value)):
                return name
        return None


class _PreparedView(StagedView):
    def row_bytes(self) -> int:
        """Without decoding, and with the encoded bytes, which are held at the same time."""
        if not isinstance(self.stage, PrepareImages):
            return super().row_bytes()
        own = self.stage.settings
        height, width = own.framing.size or (512, 512)
        pixels = height * width * own.channels * (1 if own.scaling is None else 4)
        return pixels + self.inputs[0].row_bytes()


def _as_tensor(planes: Planes) -> Column:
    """Users' code sees it as a tensor, since torchvision's transforms pass over numpy arrays."""
    return Column(planes, None, TORCH)


def _as_branch(tree: Tree) -> Tree:
    """A user's item may have its fields in a list."""
    return tuple(tree) if type(tree) is list and len(tree) else tree


def _replaced(tree: Tree, key: Key, value: object) -> Tree:
    if key is None:
        return value
    branch = _as_branch(tree)
    return rebuild(branch, [value if k == key else v for k, v in (branches(branch) or {}).items()])


def _name_beside(batch: Tree, at: int) -> str | None:
    """What another field of the batch calls the row."""
    for key in ("path", "key") if isinstance(batch, Mapping) else ():
        values: Sequence[object] = gathered(batch.get(key, ()))
        if hasattr(values, "to_pylist") and isinstance(name := values.to_pylist()[at], str):
            return name
    return None


def _bad_row(name: str | None, row: int, problem: Exception) -> DataError:
    if isinstance(problem, OSError):
        name = name if problem.filename is None else os.fsdecode(problem.filename)
        problem = BadImageError(f"cannot be read: {problem.strerror or problem}".rstrip("."))
    template = (
        "The image in row {row} {problem}."
        if name is None
        else ("The image {name}, in row {row}, {problem}.")
    )
    return DataError(template, name=name, row=Row(row), problem=str(problem))
