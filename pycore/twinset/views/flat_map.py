"""Any number of rows for each row: a stage that makes them, and a stream that gives them out."""

from __future__ import annotations

from twinset.errors import StateError, Verb
from twinset.graph.indexed import Indexed
from twinset.graph.stage import StagedStream, fresh_key
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.graph.transform import Transform
from twinset.sources.in_turn import InTurn
from twinset.values.rows import Rows
from twinset.views.chunked import BufferedReader
from twinset.views.map import MapItems

#: The function gets so many rows at a time, and a resume gives it those again.
_CHUNK_ROWS = 32


def flat_mapped(node: Indexed | Stream, function: object) -> Stream:
    """The function runs in a stage of its own, so that `skip_errors` covers it."""
    stage = _MapToMany(function)
    stream = InTurn(node) if isinstance(node, Indexed) else node
    return _Flatten(StagedStream(stream, stage), stage.transform)


class _MapToMany(MapItems):
    label = ""

    def __call__(self, rows: Rows) -> Rows:
        return self.transform.to_many(rows)


class _Flatten(StreamView):
    label = "flat_map"
    reorders = True

    def __init__(self, node: Stream, transform: Transform) -> None:
        self.transform = transform
        self.attach([node])

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _FlattenReader(self, epoch, fresh_key() if epoch is None else key, state)


class _FlattenReader(BufferedReader):
    def __init__(self, view: _Flatten, epoch: int | None, key: int, state: State) -> None:
        super().__init__(view.inputs[0], _CHUNK_ROWS, epoch, key, state and state[:3])
        self._transform = view.transform
        self.refill()
        if state and state[3] != self.buffered:
            raise StateError(
                "The function of {verb} now makes {now} rows where it made {before} when the state "
                "was saved. If it is random, draw from the global generators.",
                verb=Verb("flat_map"),
                now=self.buffered,
                before=state[3],
            )

    def load(self, number: int) -> int:
        chunk = self.next_chunk()
        self._rows: Rows = self._transform.flattened(chunk) if len(chunk) else chunk
        return len(self._rows)

    def part(self, low: int, high: int) -> Rows:
        return self._rows.between(low, high)

    def state(self) -> State:
        state = super().state()
        return state and [*state, self.buffered]
