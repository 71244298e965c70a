"""Several datasets, interleaved in exact proportions.

A member with the share p gives its turn number t at the time (t + 1/2) / p. So in every stretch of
the mix, each member is within a row or so of its share.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices, many_indices
from twinset.errors import ArgumentError
from twinset.hashing import derive
from twinset.protocol.dataset import Dataset
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, Reader
from twinset.randomness import Scope, pass_key
from twinset.sources.in_turn import InTurn
from twinset.values import jsonable
from twinset.values.rows import Rows, join_rows, no_rows
from twinset.views.concat import check_alike, joint_sample
from twinset.views.members import Cycling, named_members, one_for_each

_LONGEST = 2**31


def mix(
    datasets: Mapping[str, Any],
    weights: Mapping[str, float] | Sequence[float] | None = None,
    temperature: float | None = None,
    stop: str = "all",
) -> Dataset | IterableDataset:
    """Interleave named datasets that have the same fields.

    Shares follow `weights`, or each member's length to the power `1 / temperature`; by default they
    are equal. With `stop="all"`, an epoch ends once every row has come, and members that run out
    start again. With `stop="first"`, it ends when one member runs out, and no row comes twice.

    >>> ts.mix({"a": [1, 2, 3, 4], "b": [0]}, weights=[2, 1])[:]
    array([1, 0, 2, 3, 0, 4])
    """
    members = named_members(datasets)
    if stop not in ("all", "first"):
        raise ArgumentError(f'`stop` must be "all" or "first", not {stop!r}.')
    shares = _shares(members, weights, temperature)
    members = {name: m for (name, m), share in zip(members.items(), shares, strict=True) if share}
    mapped = {name: member for name, member in members.items() if isinstance(member, Dataset)}
    check_alike(list(mapped.values()))
    if len(mapped) == len(members):
        return Mix(mapped, shares[shares > 0], stop)
    iterables = members | {name: InTurn(member) for name, member in mapped.items()}
    return MixIterable(iterables, shares[shares > 0], stop)


def _shares(members: Mapping[str, Any], weights: Any, temperature: Any) -> NDArray[np.float64]:
    if temperature is not None:
        lengths = [len(m) if isinstance(m, Dataset) else m._length() for m in members.values()]
        if weights is not None or not temperature > 0 or None in lengths:
            raise ArgumentError(
                "`temperature` must be positive, and needs lengths and no `weights`."
            )
        # Rounded, since the last bit of a power varies by platform and could change the order.
        relative = np.array(lengths, np.float64) / max(length or 0 for length in lengths)
        weights = [float(f"{share:.12g}") for share in relative ** (1 / temperature)]
    given = [1] * len(members) if weights is None else one_for_each("weights", weights, members)
    shares = np.asarray(given, np.float64)
    if not (np.isfinite(shares).all() and (shares >= 0).all() and shares.any()):
        raise ArgumentError(f"`weights` must be finite, not negative and not all 0, not {given}.")
    return shares


def _schedule(first: Sequence[int], counts: Sequence[int], shares: Any) -> tuple[Indices, Indices]:
    """The members and the turns, in order, of `counts` turns of each from its `first`."""
    members = np.repeat(np.arange(len(shares)), counts)
    turns = np.concatenate([np.arange(a, a + n) for a, n in zip(first, counts, strict=True)])
    order = np.argsort((turns + 0.5) / shares[members], kind="stable")
    return members[order], turns[order]


def _interleave(parts: Sequence[Rows], members: Indices) -> Rows:
    """`parts` has the rows of each member in turn, and `members` says whose turn it is."""
    restore = np.empty(len(members), np.int64)
    restore[np.argsort(members, kind="stable")] = np.arange(len(members))
    return join_rows([part for part in parts if len(part)] or parts[:1]).take(restore)


class Mix(Cycling):
    def __init__(self, datasets: Mapping[str, Dataset], shares: Any, stop: str) -> None:
        super().__init__(datasets)
        lengths = np.array(list(self._lengths.values()))
        end = (max if stop == "all" else min)(lengths / shares)
        if end * shares.sum() > _LONGEST:
            raise ArgumentError(f"These weights make an epoch of more than {_LONGEST:,} rows.")
        #: How many rows each member gives in an epoch.
        self.counts = dict(zip(datasets, np.rint(end * shares).astype(int).tolist(), strict=True))
        self._members, self._turns = _schedule([0] * len(shares), [*self.counts.values()], shares)

    def _label(self) -> str:
        return "mix"

    def __len__(self) -> int:
        return len(self._members)

    def _each(self, indices: Indices) -> list[tuple[Dataset, Any, Indices]]:
        members, turns = self._members[indices], self._turns[indices]
        each = [
            (member, members == number, self._rows_of(name, turns[members == number]))
            for number, (name, member) in enumerate(self.datasets.items())
        ]
        return [entry for entry in each if len(entry[2])] or each[:1]

    def _gather(self, indices: Indices, single: bool) -> Rows:
        parts = [member._fetch(rows, single) for member, _, rows in self._each(indices)]
        return _interleave(parts, self._members[indices])

    def prefetch(self, indices: Any) -> None:
        for member, _, rows in self._each(many_indices(indices, len(self))):
            if member._prefetches:
                member.prefetch(rows)

    def sizes(self) -> Any:
        sizes = np.empty(len(self), np.int64)
        for member, own, rows in self._each(np.arange(len(self))):
            sizes[own] = member._tokens()[rows]
        return sizes

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        return joint_sample([member._sample(rows) for member, _, rows in self._each(indices)])


class MixIterable(BuiltInIterable):
    def __init__(self, datasets: Mapping[str, Any], shares: Any, stop: str) -> None:
        self.datasets, self._shares, self._stop = dict(datasets), shares, stop

    def _label(self) -> str:
        return "mix"

    def _inputs(self) -> list[Any]:
        return list(self.datasets.values())

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _MixReader(self, epoch, state)


class _Member:
    """One member of a mix of iterables, which may start again when it ends."""

    def __init__(self, name: str, source: Any, key: int, epoch: int | None, state: Any) -> None:
        self._name, self._source, self._key, self._epoch = name, source, key, epoch
        turns, rounds, inner = state or [0, 0, None]
        self.turns: int = turns or 0
        self.rounds: int = rounds or 0
        self._start(inner)

    def _start(self, state: str | None) -> None:
        self._scope = Scope(derive(self._key, self.rounds), lasting=True)
        with self._scope:
            self.reader: Reader = self._source._open(self._epoch, state)

    def read(self, n: int, again: bool) -> tuple[list[Rows], int | None]:
        """Up to `n` rows, and how many came before the member first ended, if it did just now."""
        parts, first_end = [self._read(n)], None
        while lacking := n - sum(map(len, parts)):
            if not self.rounds:
                first_end = n - lacking
            if not again:
                break
            self.reader.close()
            self.rounds += 1
            self._start(None)
            parts.append(self._read(lacking))
            if not len(parts[-1]):
                raise ArgumentError(f"The member `{self._name}` has no rows when it starts again.")
        self.turns += n
        return parts, first_end

    def _read(self, n: int) -> Rows:
        if self.reader.stateful:
            return self.reader.read(n)
        with self._scope:
            return self.reader.read(n)


class _MixReader(Reader):
    def __init__(self, mixed: MixIterable, epoch: int | None, state: str | None) -> None:
        self._shares, self._again = mixed._shares, mixed._stop == "all"
        states = jsonable.loads(state) if state else [None] * len(mixed.datasets)
        key = pass_key()
        self._members = [
            _Member(name, source, derive(key, number), epoch, states[number])
            for number, (name, source) in enumerate(mixed.datasets.items())
        ]
        self.stateful = all(member.reader.stateful for member in self._members)
        self._ended = False

    def read(self, n: int) -> Rows:
        if self._ended:
            return no_rows()
        turns = [member.turns for member in self._members]
        due = _schedule(turns, [n] * len(turns), self._shares)[0][:n]
        parts: list[Rows] = []
        ends = []
        supplied = np.ones(n, bool)
        for number, member in enumerate(self._members):
            own = np.flatnonzero(due == number)
            if len(own):
                rows, first_end = member.read(len(own), self._again)
                parts += rows
                supplied[own[sum(map(len, rows)) :]] = False
                ends += [] if first_end is None else [int(own[first_end])]
        mixed = _interleave(parts, due[supplied])
        self._ended = bool(ends) and (not self._again or all(m.rounds for m in self._members))
        return mixed.take(np.arange((max if self._again else min)(ends))) if self._ended else mixed

    def state(self) -> str | None:
        states = [[member.turns, member.rounds, member.reader.state()] for member in self._members]
        return None if any(state[2] is None for state in states) else jsonable.dumps(states)

    def close(self) -> None:
        for member in self._members:
            member.reader.close()
