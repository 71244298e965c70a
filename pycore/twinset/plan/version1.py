"""Loads states of format version 1, so that each finishes its epoch in the order it began.

That version recognised data by less, and nested the positions of streams as JSON text. Its concat
gave no key to its members: it did not arrange them, and a stream took the key of whichever read
happened to open it. A map drew from the random numbers of the iterator before it, and a
mix of streams ended a few repeated rows later. A shuffle read the files in order.
"""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.files.stream import FileStream
from twinset.graph import walk
from twinset.graph.identity import sampled
from twinset.graph.indexed import Indexed, Source
from twinset.graph.node import Node
from twinset.graph.stage import StagedStream
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.hashing import checksum
from twinset.plan.task import Mark
from twinset.plan.version1_files import Reading, is_reread, readings, with_old_pages
from twinset.randomness import active_scope
from twinset.sources.user import UserSource
from twinset.values.arrow import is_ragged, is_text
from twinset.values.column import Leaf, as_column
from twinset.values.tree import Tree, leaves
from twinset.views.chunked import Chunked
from twinset.views.concat import Concat, ConcatReader, ConcatStream
from twinset.views.mix import MixStream
from twinset.views.relay import Relay
from twinset.views.shuffle import Shuffle

#: By the id of each map-style dataset: its sampled sources, with their rows and values.
Samples = dict[int, list[tuple[Source, Indices, Tree]]]


def data_checksum(node: Node, saved: object) -> str:
    """The one that was `saved`, if version 1 could have found that for these data."""
    samples, kind = _samples(node), "stream " * isinstance(node, Stream)
    tables = [batch for own in samples.values() for source, _, batch in own if is_reread(source)]
    known: dict[int, tuple[Leaf, bytes]] = {}

    def canonical(leaf: Leaf) -> bytes:
        """Most leaves are the same in every reading."""
        if id(leaf) not in known:
            known[id(leaf)] = leaf, _canonical(leaf)
        return known[id(leaf)][1]

    def text(below: Node, reading: Reading) -> str:
        if isinstance(below, Indexed):
            own = samples[id(below)]
            if any(batch is None for _, _, batch in own):
                return f"rows {checksum(np.concatenate([rows for _, rows, _ in own]))}"
            read = tuple(reading.of(batch) if is_reread(s) else batch for s, _, batch in own)
            return f"values {_digest(read, canonical)}"
        if isinstance(below, FileStream):
            return f"files {checksum(np.array([file.info().size for file in below.files]))}"
        parts = [text(each, reading) for each in below.inputs]
        parts += [f"shuffled by {below.buffer}"] if isinstance(below, Shuffle) else []
        return " ".join(filter(None, parts))

    found = (f"{kind}{text(node, reading)}".strip() for reading in readings(tables))
    first = next(found)
    return str(saved) if first != saved and tables and str(saved) in found else first


def _samples(node: Node) -> Samples:
    if not isinstance(node, Indexed):
        return {key: own for each in node.inputs for key, own in _samples(each).items()}
    own = [
        (s, rows, None if s.owner is not None and not isinstance(s, UserSource) else s.sample(rows))
        for s, rows in sampled(node)
    ]
    return {id(node): own}


def _digest(tree: Tree, canonical: Callable[[Leaf], bytes]) -> str:
    return f"{zlib.crc32(b''.join(canonical(leaf) for _, leaf in leaves(tree))):08x}"


def _canonical(leaf: Any) -> bytes:
    column = as_column(leaf)
    values = column.values
    if column.kind.levels is not None and not isinstance(values, pa.Array):
        codes = zip(np.ravel(values), np.ravel(column.mask()), strict=True)
        values = [None if missing else column.kind.levels[code] for code, missing in codes]
    if isinstance(values, pa.Array):
        values = values.to_pylist() if is_text(values.type) or is_ragged(values.type) else None
    if isinstance(values, list):
        return b"\0".join(_digest(value, _canonical).encode() for value in values)
    if isinstance(values, str | bytes):
        return values.encode(errors="surrogatepass") if isinstance(values, str) else values
    if not isinstance(values, np.ndarray | np.generic | int | float):
        return b""
    if np.asarray(values).dtype.kind not in "biuf":
        return b""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.asarray(values).astype("<f4")
    gaps = np.isnan(floats) if column.missing is None else np.isnan(floats) | column.missing
    return np.where(gaps, np.float32("inf"), floats).astype("<f4").tobytes()


def converted_mark(mark: Mark, node: Node) -> Mark:
    if "state" not in mark:
        return mark
    if isinstance(node, Indexed):
        count, drawn, inner = json.loads(mark["state"])
        return {**mark, "state": [count, drawn, inner and json.loads(inner)]}
    state = _converted(mark["state"], node)
    return {} if state is None else {**mark, "state": state}


def _converted(text: str, node: Node) -> State:
    """None if only a replay can find the position."""
    if isinstance(node, ConcatStream):
        path: tuple[int, ...] = ()
        while path not in node.nesting:
            number, text = json.loads(text)
            path += (number,)
        number = node.nesting.index(path)
        member = node.inputs[number]
        inner = None if number and member.traits.keyed else _converted(text, member)
        return None if inner is None else [number, inner, {}]
    if isinstance(node, MixStream):
        saved = zip(json.loads(text), node.inputs, strict=True)
        states = [[turns, [n, _converted(inner, m), {}], False] for (turns, n, inner), m in saved]
        return None if any(state[1][1] is None for state in states) else states
    if isinstance(node, Chunked):
        number, text, used = json.loads(text)
        inner = _converted(text, node.inputs[0])
        return None if inner is None else [number, inner, used]
    is_view = node.inputs and isinstance(node.inputs[0], Stream)
    return _converted(text, node.inputs[0]) if is_view else json.loads(text)


def old_graph(node: Node, order: str) -> Any:
    """The graph for the rest of the epoch in which a state of version 1 was saved."""
    return _with_old_keys(_with_files_in_order(with_old_pages(node, order)))


def _with_files_in_order(node: Node) -> Node:
    if isinstance(node, StreamView):
        return node.with_inputs(list(map(_with_files_in_order, node.inputs)))
    return node.interleaved(0, 0) if isinstance(node, Stream) else node


def _with_old_keys(node: Node) -> Any:
    if not any(
        isinstance(each, Concat | ConcatStream | StagedStream | MixStream)
        for each in walk.nodes(node)
    ):
        return node
    inputs = list(map(_with_old_keys, node.inputs))
    if isinstance(node, StagedStream):
        return _OldStagedStream(inputs[0], node.stage)
    if isinstance(node, ConcatStream):
        return _OldConcatStream(*inputs, nesting=node.nesting)
    view = _OldConcat(*inputs) if isinstance(node, Concat) else node.with_inputs(inputs)
    if isinstance(view, MixStream):
        view.ends_exactly = False
    return view


class _OldStagedStream(StagedStream):
    def own_key(self, key: int) -> None:
        return None


class _OldConcat(Concat):
    def arranged(self, key: int | None) -> Self:
        return self


class _OldConcatStream(ConcatStream):
    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        def leg(number: int) -> tuple[Stream, int]:
            return self.inputs[number], getattr(active_scope(), "key", key)

        return _OldReader(_OldRelay(leg, epoch, state), self)


class _OldRelay(Relay):
    def own_rng(self, key: int) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


class _OldReader(ConcatReader):
    @property
    def continuous(self) -> bool:  # type: ignore[override]
        return self.relay.inputs[0].continuous

    def state(self) -> State:
        number = self.relay.number
        return None if number and self.concat.inputs[number].traits.keyed else super().state()
