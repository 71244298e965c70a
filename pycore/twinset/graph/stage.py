"""Steps that change each row on its own, and the two views that apply one."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from twinset.arguments import Indices, RowKeys
from twinset.graph.indexed import Indexed, RowWise
from twinset.graph.node import FieldKey, Node
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.hashing import derive, hash_each
from twinset.randomness import Scope, active_scope, draw_seed
from twinset.values.rows import Rows


class Stage(ABC):
    """A step from rows to as many rows. Its attributes are as in `Traits`."""

    label = ""
    pure = True
    batched = True
    costly = False
    draws = False
    executor: Callable[..., Iterator[Any]] | None = None

    @abstractmethod
    def __call__(self, rows: Rows) -> Rows: ...

    def with_keys(self, rows: Rows, keys: RowKeys) -> Rows:
        """A loader calls this if the stage `draws`."""
        return self(rows)

    def arguments(self) -> Mapping[str, object]:
        return {}

    def view(self, node: Indexed) -> Indexed:
        return StagedView(node, self)

    def view_for(self, node: Indexed, rows: Indices) -> Indexed:
        """`view`, for a subset that will read only `rows`."""
        return self.view(node)

    def stream(self, node: Stream) -> Stream:
        return StagedStream(node, self)

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        """This stage for a batch of only `fields`, or None if it needs more."""
        return None


class Unchanged(Stage):
    """Stands for a stage whose fields nobody reads."""

    def __init__(self, stage: Stage) -> None:
        self.label = stage.label

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        return self

    def __call__(self, rows: Rows) -> Rows:
        return rows


class Staged(Node):
    transparent = False

    def __init__(self, node: Node, stage: Stage) -> None:
        self.stage, self.label = stage, stage.label
        self.attach([node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        below, stage = self.traits, self.stage
        self.traits = replace(
            below,
            pure=below.pure and stage.pure,
            batched=stage.batched,
            constant=below.constant and stage.pure and not stage.draws,
            costly=below.costly or stage.costly,
            draws=below.draws + stage.draws,
            executor=stage.executor if stage.executor == below.executor else None,
        )

    def arguments(self) -> Mapping[str, object]:
        return self.stage.arguments()


class StagedView(Staged, RowWise):
    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        # An unknown field or a wrong type shows now, rather than at the first batch.
        self.specimen()

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        return self.stage(self.inputs[0].fetch(rows, single and not self.stage.batched))

    def fetch_with_keys(self, rows: Indices, keys: RowKeys, single: bool) -> Rows:
        if not self.traits.draws:
            return self.fetch(rows, single)
        given = self.inputs[0].fetch_with_keys(rows, keys, single and not self.stage.batched)
        return self.stage.with_keys(given, keys)

    def narrowed(self, fields: Sequence[FieldKey]) -> Self | None:
        view, stage = copy.copy(self), self.stage.narrowed(fields)
        view.stage = stage or self.stage
        return None if stage is None else view


class StagedStream(Staged, StreamView):
    inputs: tuple[Stream, ...]

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        if self.stage.draws:
            return KeyedReader(self, epoch, key, state)
        return _StagedReader(self.inputs[0].open(epoch, key, state), self.stage, self.own_key(key))

    def own_key(self, key: int) -> int | None:
        return None if self.stage.pure else derive(key, -3, self.traits.depth)

    def length(self) -> int | None:
        return self.inputs[0].length()

    def specimen(self) -> Rows | None:
        specimen = super().specimen() if self.stage.pure else None
        return None if specimen is None else self.stage(specimen)


class _StagedReader(Reader):
    def __init__(self, source: Reader, stage: Stage, key: int | None) -> None:
        super().__init__(source)
        self._stage, self._key, self._count = stage, key, 0

    def read(self, n: int) -> Rows:
        rows = self.inputs[0].read(n)
        self._count += len(rows)
        if len(rows) and self._key is not None and getattr(active_scope(), "lasting", False):
            # Otherwise its draws would change those of the iterator, and so the order.
            with Scope(derive(self._key, self._count)):
                return self._stage(rows)
        return self._stage(rows) if len(rows) else rows


class KeyedReader(Reader):
    """Gives each row a key from its position, which the state holds if the stage `draws`."""

    def __init__(self, node: StagedStream, epoch: int | None, key: int, state: State) -> None:
        count, inner = state if state and node.stage.draws else (0, state)
        super().__init__(node.inputs[0].open(epoch, key, inner))
        self.count: int = count
        self._stage = node.stage
        # Outside a loader, each pass has other keys.
        self._key = fresh_key() if epoch is None and node.stage.draws else key

    def next_rows(self, n: int) -> tuple[Rows, RowKeys]:
        rows = self.inputs[0].read(n)
        self.count += len(rows)
        return rows, hash_each(self._key, np.arange(self.count - len(rows), self.count))

    def read(self, n: int) -> Rows:
        rows, keys = self.next_rows(n)
        return self._stage.with_keys(rows, keys) if len(rows) else rows

    def state(self) -> State:
        inner = super().state()
        return [self.count, inner] if inner is not None and self._stage.draws else inner


def fresh_key() -> int:
    """For rows that no loader has numbered: from the batch being loaded, or else from numpy."""
    scope = active_scope()
    return draw_seed(False) if scope is None else scope.next_seed()
