"""`skip_errors` in a graph. Its nodes only mark the errors that pass through them as skippable.

Whoever asked for the rows then finds the bad ones and asks again without them, so the views in
between, such as a concat or a zip, never see a row missing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Self

import numpy as np

from twinset.arguments import Indices, RowKeys
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import Indexed, RowWise
from twinset.graph.node import FieldKey, Node
from twinset.graph.skipped import (
    Limit,
    Limited,
    Sieve,
    check_count,
    limits_in,
    skippable,
    without_failures,
)
from twinset.graph.stage import KeyedReader, Stage, StagedStream
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.randomness import Scope, active_scope
from twinset.sources.in_turn import InTurn
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.values.tree import Tree


def skipping(node: Indexed | Stream, limit: object) -> Indexed | Stream:
    real = isinstance(limit, int | float | np.integer | np.floating) and not isinstance(limit, bool)
    if not real or not (0 <= (number := float(limit)) < 1 or (number > 0 and number.is_integer())):  # type: ignore[arg-type]
        raise ArgumentError("`limit` must be a whole number of rows, or a fraction below 1.")
    if isinstance(node, Indexed):
        return _SkippingView(node, Limit(number, len(node)))
    own = Limit(number, node.length())
    return _SkippingStream(_guarded(node, own), own)


def rows_left(node: Node, fields: Sequence[FieldKey] = ()) -> Node:
    """For a scan of `fields`, or of all, that needs no value for each row."""
    if not isinstance(node, Indexed):
        return node
    narrow = walk.project(node, fields) if fields else node
    return InTurn(narrow) if node.traits.skips else narrow


def items_left(node: Indexed, item: Callable[[int], Tree]) -> Iterator[Tree]:
    """For iterating without a loader."""
    allowed, failed = sum(limit.allows(len(node), True) for limit in limits_in(node)), 0
    for row in np.arange(len(node))[:, None]:
        good, kept, failures = without_failures(lambda _, row=row: item(int(row[0])), row)  # type: ignore[misc]
        failed += len(failures)
        check_count(failed, next(iter(failures), None), allowed)
        yield from [good] * len(kept)


class _Skipping(Limited):
    label = "skip_errors"

    def __init__(self, node: Node, limit: Limit) -> None:
        self.limit = limit
        self.attach([node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self.traits = replace(self.traits, skips=True, constant=False, executor=None)

    def __twinset_fingerprint__(self) -> object:
        return self.label, self.inputs, self.limit.value


class _SkippingView(_Skipping, RowWise):
    # No stage may move past it, since that stage's errors would no longer be marked.
    transparent = False

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        with skippable():
            return _loaded(self.inputs[0].fetch(rows, single))

    def fetch_with_keys(self, rows: Indices, keys: RowKeys, single: bool) -> Rows:
        with skippable():
            return _loaded(self.inputs[0].fetch_with_keys(rows, keys, single))

    def narrowed(self, fields: Sequence[FieldKey]) -> Self:
        return self

    def row_bytes(self) -> int:
        return self.inputs[0].row_bytes()


def _loaded(rows: Rows) -> Rows:
    """Work that was put off, such as reading files, may fail too."""
    if isinstance(rows, LazyColumns):
        rows.pending = rows.batch()
    return rows.evaluated()


class _SkippingStream(_Skipping, StreamView):
    transparent = True

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return self.inputs[0].open(epoch, key, state)

    def length(self) -> None:
        """A batch may be left out, and Lightning would wait for it to end the epoch."""
        return None


def _guarded(node: Stream, limit: Limit) -> Stream:
    """An iterator that has raised cannot go on, so only the stages after it are guarded."""
    if isinstance(node, InTurn):
        return node.with_inputs([_SkippingView(node.inputs[0], limit)])
    if not isinstance(node, StreamView):
        return node
    inputs = [_guarded(each, limit) for each in node.inputs]
    if isinstance(node, StagedStream):
        return _Guard(node.stage, limit).stream(inputs[0])
    return node.with_inputs(inputs)


class _Guard(Stage):
    def __init__(self, stage: Stage, limit: Limit) -> None:
        self.stage, self.limit, self.label = stage, limit, stage.label
        self.pure, self.batched = stage.pure, stage.batched
        self.draws, self.costly = stage.draws, stage.costly

    def arguments(self) -> Mapping[str, object]:
        return self.stage.arguments()

    def stream(self, node: Stream) -> Stream:
        return _GuardedStream(node, self)

    def __call__(self, rows: Rows) -> Rows:
        with skippable():
            return self.stage(rows).evaluated()

    def with_keys(self, rows: Rows, keys: RowKeys) -> Rows:
        with skippable():
            return self.stage.with_keys(rows, keys).evaluated()


class _GuardedStream(StagedStream):
    """It is opened only if the loader cannot run its stage itself, as before a shuffle."""

    stage: _Guard

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _SkippingReader(self, epoch, key, state)

    def length(self) -> None:
        return None


class _SkippingReader(KeyedReader):
    def __init__(self, node: _GuardedStream, epoch: int | None, key: int, state: State) -> None:
        super().__init__(node, epoch, key, state)
        self._sieve = Sieve([node.stage.limit])

    def read(self, n: int) -> Rows:
        return self._sieve.read(n, self._advance)

    def _advance(self, n: int) -> tuple[Indices, Callable[[Indices], Rows], int]:
        rows, keys = self.next_rows(n)
        scope = active_scope()
        seed = None if scope is None else scope.next_seed()

        def load(positions: Indices) -> Rows:
            # Each attempt draws the same random numbers.
            with nullcontext() if seed is None else Scope(seed):
                return self._stage.with_keys(rows.take(positions), keys[positions])

        return rows.index, load, self.count
