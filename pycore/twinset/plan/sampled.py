"""The plan for a user's own sampler or batch sampler: a stream of row numbers."""

from __future__ import annotations

import array
import contextlib
import copy
import itertools
import operator
import sys
import zlib
from collections.abc import Generator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from twinset.arguments import Indices, many_indices
from twinset.errors import RowError, StateError
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import Hooks
from twinset.graph.stream import Digest, Reader, State, Stream
from twinset.hashing import derive
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Mark, Task
from twinset.randomness import Scope
from twinset.sources.iterated import Iterated, IteratorReader, offer_epoch
from twinset.sources.user import takes_any_key
from twinset.values.column import Column, as_column
from twinset.values.digest import items_checksum
from twinset.values.rows import Items, Rows, join_rows

#: A sampler that may be read ahead gives so many steps in its first read and in each later one,
#: and at least about so many rows.
_FIRST_STEPS, _STEPS_AHEAD, _ROWS_AHEAD = 32, 128, 2048
#: By a checksum of the state in which a loader left a sampler's generator: the next turn.
_turns: dict[int, int] = {}


class SampledPlan(StreamedPlan):
    def __init__(self, node: Indexed, sampler: Any, of_batches: bool, has_seed: bool) -> None:
        self._draws = _SamplerStream(sampler, 0 if has_seed else None, of_batches)
        super().__init__(self._draws)
        self.node, self._of_batches = node, of_batches
        self.name = "batch sampler" if of_batches else "sampler"

    def count(self, share: Share, key: int) -> int | None:
        return super().count(self._in_draws(share), key)

    def first_mark(self) -> Mark:
        return self._draws.first_mark()

    def may_merge(self, rows: Rows | None) -> bool:
        return type(rows) is RowDraws

    def tasks(self, start: Cursor, seed: int, share: Share, merge: bool = False) -> Generator[Task]:
        length = self._draws.rows = len(self.node)
        for task in super().tasks(start, seed, self._in_draws(share), merge):
            draws = cast(Rows, task.rows)
            if type(draws) is not RowDraws:
                yield self._with_rows(task, self._rows(draws.items(), length))
            elif draws.rows.dtype != object or len(task.cursors) == 1:
                # A rank's last batch may be made of two draws.
                yield self._with_rows(task, draws.flat())
            else:
                # The batches of one task must be of equal size.
                for rows, key, at in zip(draws.rows, task.batch_keys, task.cursors, strict=True):
                    yield self._with_rows(Task(rows, key, [at]), rows)

    def _with_rows(self, task: Task, rows: Indices | list[Any]) -> Task:
        if not len(rows):
            raise RowError("The batch sampler gave a batch without rows.")
        task.rows, task.upcoming = rows, rows if isinstance(rows, np.ndarray) else None
        # A batch sampler's positions count batches, so each batch numbers its own rows.
        task.epoch_key = None if self._of_batches else task.epoch_key
        return task

    def gives_keys(self, share: Share) -> bool:
        """Whether the dataset is read by something other than row numbers."""
        if not takes_any_key(self.node):
            return False
        with contextlib.closing(self.tasks((0, 0, None), 0, share)) as tasks:
            return any(isinstance(task.rows, list) for task in itertools.islice(tasks, 1))

    def _rows(self, draws: list[Any], length: int) -> Indices | list[Any]:
        """Row numbers, or the draws as they are if they are anything else."""
        if takes_any_key(self.node) and type(draws[0]) is not Column:
            keys = [key for draw in draws for key in draw] if self._of_batches else draws
            return keys if (rows := _as_rows(keys, length)) is None else rows
        if not self._of_batches and not all(map(_is_one_row, draws)):
            return [_flatten([draw]) for draw in draws]
        return many_indices(_flatten(draws), length)

    def _in_draws(self, share: Share) -> Share:
        return replace(share, batch_size=1) if self._of_batches else share


def _as_rows(draws: list[Any], length: int) -> Indices | None:
    """The draws, if all are rows of a dataset of this length."""
    if draws and operator.countOf(map(type, draws), int) == len(draws):
        with contextlib.suppress(OverflowError):
            rows = np.frombuffer(array.array("Q", draws), np.uint64)
            return rows.view(np.int64) if rows.max() < length else None
    return None


def _as_row_draws(draws: list[Any], of_batches: bool, length: int) -> RowDraws | None:
    if of_batches and set(map(type, draws)) != {list}:
        return None
    sizes = list(map(len, draws)) if of_batches else None
    if of_batches:
        draws = draws[0] if len(draws) == 1 else list(itertools.chain(*draws))
    rows = _as_rows(draws, length)
    return None if rows is None else RowDraws.cut(rows, sizes)


def _is_one_row(draw: object) -> bool:
    return type(draw) is int or not np.ndim(as_column(draw).values)


def _checksum(draws: list[Any], total: int) -> int:
    try:
        return zlib.crc32(_flatten(draws).astype("<i8", copy=False).data, total)
    except (ValueError, TypeError, OverflowError):
        return items_checksum(draws, total)


def _flatten(draws: list[Any]) -> Indices:
    if set(map(type, draws)) == {int}:
        return np.array(draws, np.int64)
    rows = np.concatenate([np.asarray(as_column(draw).values).reshape(-1) for draw in draws])
    # R gives whole doubles.
    untyped = all(as_column(draw).kind.untyped for draw in draws)
    return rows.astype(np.int64) if untyped else rows


class RowDraws(Rows):
    """Draws that are row numbers or batches of them. Uneven batches are an array of arrays."""

    def __init__(self, rows: Indices) -> None:
        self.rows, self.index = rows, np.arange(len(rows))

    @staticmethod
    def cut(rows: Indices, sizes: list[int] | None) -> RowDraws:
        """As batches of these sizes, if any are given."""
        if sizes is None or len(set(sizes)) == 1:
            return RowDraws(rows if sizes is None else rows.reshape(len(sizes), sizes[0]))
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return RowDraws(np.fromiter((rows[low:high] for low, high in edges), object, len(sizes)))

    def flat(self) -> Indices:
        return np.concatenate(self.rows) if self.rows.dtype == object else self.rows.reshape(-1)

    def items(self) -> list[Any]:
        uneven = self.rows.dtype == object
        return [rows.tolist() for rows in self.rows] if uneven else list(self.rows.tolist())

    def batch(self) -> Indices:
        return self.rows

    def take(self, positions: Indices) -> Rows:
        return RowDraws(self.rows[positions])

    def between(self, low: int, high: int) -> Rows:
        return RowDraws(self.rows[low:high])


class _SamplerStream(Stream):
    #: The length of the dataset.
    rows = 0

    def __init__(self, sampler: Any, turn: int | None, of_batches: bool) -> None:
        """Loaders without a seed that share a sampler's generator differ by their `turn`."""
        self._sampler, self._stream = sampler, _as_stream(sampler)
        self._turn, self.of_batches, self.is_torchs = turn, of_batches, _is_torchs(sampler)
        by_rank = hasattr(getattr(sampler, "sampler", sampler), "num_replicas")
        self.hooks = Hooks(splits_by_rank=by_rank or walk.splits_by_rank(self._stream))

    def first_mark(self) -> Mark:
        """A state within the first read needs the turn too."""
        return {"state": [0, 0, None, self._own_turn()]}

    def _own_turn(self) -> int:
        if self._turn is None:
            self._turn = _take_turn(self._sampler)
        return self._turn

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        if state:
            self._turn = state[3] if state[3:] else 0
        turn = self._own_turn()
        sampler = _for_epoch(self._sampler, epoch or 0, turn)
        stream = self._stream if sampler is self._sampler else _as_stream(sampler)
        return _SamplerReader(self, stream, epoch, derive(key), state, turn)

    def length(self) -> int | None:
        return self._stream.length()


def _as_stream(sampler: Any) -> Stream:
    node = getattr(sampler, "__twinset__", None)
    return node if isinstance(node, Stream) else Iterated(sampler)


def _is_torchs(sampler: object) -> bool:
    """Whether it only draws numbers, so that nothing shows if it does so early."""
    own = type(sampler).__module__ in ("torch.utils.data.sampler", "torch.utils.data.distributed")
    return own and (not hasattr(sampler, "sampler") or _is_torchs(sampler.sampler))


def _take_turn(sampler: Any) -> int:
    """How many loaders have used a sampler's generator since the user seeded or used it."""
    torch = sys.modules.get("torch")
    generator = getattr(getattr(sampler, "sampler", sampler), "generator", None)
    is_torchs = torch is not None and isinstance(sampler, torch.utils.data.Sampler)
    if torch is None or not (is_torchs and isinstance(generator, torch.Generator)):
        return 0
    turn = _turns.get(zlib.crc32(generator.get_state().numpy()), 0)
    torch.rand((), generator=generator, device=generator.device)
    _turns[zlib.crc32(generator.get_state().numpy())] = turn + 1
    return turn


def _for_epoch(sampler: Any, epoch: int, turn: int) -> Any:
    """A torch sampler's own generator depends on all earlier epochs, so use one that does not."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(sampler, torch.utils.data.Sampler):
        return sampler
    if isinstance(getattr(sampler, "generator", None), torch.Generator):
        sampler = copy.copy(sampler)
        seed = derive(sampler.generator.initial_seed(), epoch, *[turn] * bool(turn))
        sampler.generator = torch.Generator(sampler.generator.device).manual_seed(seed)
    elif type(sampler) is torch.utils.data.BatchSampler:
        sampler = copy.copy(sampler)
        sampler.sampler = _for_epoch(sampler.sampler, epoch, turn)
        offer_epoch(sampler.sampler, epoch)
    return sampler


class _SamplerReader(Reader):
    """Resumes by the sampler's own state, or by a replay that must give the same rows."""

    def __init__(
        self,
        of: _SamplerStream,
        source: Stream,
        epoch: int | None,
        key: int,
        state: State,
        turn: int,
    ):
        self._scope, self._of, self._turn = Scope(key, lasting=True), of, turn
        count, checksum, inner, *_ = state or (0, 0, None)
        with self._scope:
            self.inputs = [source.open(epoch, key, inner)]
        #: Whether nothing shows that draws are made early.
        self._reads_ahead = False
        if isinstance(reader := self.inputs[0], IteratorReader):
            self._reads_ahead = reader.continuous and (of.is_torchs or reader.is_self_contained())
            reader.checks, reader.is_plain = False, self._reads_ahead
        self._count, self._checksum = (0, 0) if inner is None else (count, checksum)
        while self._count < count and len(self._noted(self._draws(min(count - self._count, 4096)))):
            pass
        if (self._count, self._checksum) != (count, checksum):
            raise StateError(
                f"The sampler's first {count} draws are not those it gave before the state was "
                "saved. Draw from the global generators, or give it a `state_dict`."
            )

    def read(self, n: int) -> Rows:
        """It may give more than `n`."""
        if not self._reads_ahead:
            return self._noted(self._draws(n))
        steps = _STEPS_AHEAD if self._count else _FIRST_STEPS
        draws = self._draws(n * max(steps, 0 if self._of.of_batches else _ROWS_AHEAD // n))
        if 0 < len(draws) < n:
            # This would end the pass, but R keeps an error for the next call.
            draws = join_rows([draws, self._draws(n - len(draws))])
        return self._noted(draws)

    def _draws(self, n: int) -> Rows:
        with self._scope:
            drawn = self.inputs[0].read(n)
            return drawn if type(drawn) in (Items, RowDraws) else Items(drawn.items(), drawn.index)

    def _noted(self, drawn: Rows) -> Rows:
        self._count += len(drawn)
        known: RowDraws | None
        if type(drawn) is RowDraws and drawn.flat().max(initial=0) < self._of.rows:
            known = drawn
        else:
            draws = drawn.items()
            known = _as_row_draws(draws, self._of.of_batches, self._of.rows)
        if known is not None:
            self._checksum = zlib.crc32(known.flat().astype("<i8", copy=False).data, self._checksum)
            return known
        if draws:
            self._checksum = _checksum(draws, self._checksum)
        return Items(draws, np.arange(self._count - len(draws), self._count))

    def state(self) -> State:
        return [self._count, self._checksum, super().state(), self._turn]

    def digest(self) -> Digest:
        """A state vouches only for whole reads. Digests of reads of another size do not compare."""
        return {f"sampler/{_STEPS_AHEAD}": self._checksum} if self._reads_ahead else {}
