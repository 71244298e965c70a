"""Several datasets, interleaved in exact proportions.

A member with the share p gives its turn number t at the time (t + 1/2) / p. So in any run of
consecutive rows, each member is within a row or so of its share.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices, one_of
from twinset.errors import ArgumentError, shown
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Route, routes_by
from twinset.graph.node import Node
from twinset.graph.stream import Digest, Reader, State, Stream, StreamView, add_digests
from twinset.hashing import derive
from twinset.randomness import Scope
from twinset.sources.in_turn import InTurn
from twinset.values.rows import Rows, join_rows, no_rows
from twinset.views.concat import Union
from twinset.views.cycling import Cycling, check_members, one_for_each
from twinset.views.relay import Relay

Shares = NDArray[np.float64]

_LONGEST = 2**31


def mixed(
    *members: Node, names: Sequence[str], weights: object, temperature: float | None, stop: str
) -> Indexed | Stream:
    one_of("stop", stop, ("all", "first"))
    check_members(names, members)
    if temperature is not None:
        lengths = [walk.length(member) for member in members]
        positive = isinstance(temperature, numbers.Real) and temperature > 0
        if weights is not None or not positive or None in lengths:
            raise ArgumentError(
                "`temperature` must be positive, and needs lengths and no `weights`."
            )
        # Rounded, since the last bit of a power varies by platform and could change the order.
        relative = np.array(lengths, np.float64) / max(length or 0 for length in lengths)
        weights = [float(f"{share:.12g}") for share in relative ** (1 / temperature)]
    given = [1] * len(members) if weights is None else one_for_each("weights", weights, names)
    shares = np.array([_as_float(weight) for weight in given])
    if not (np.isfinite(shares).all() and (shares >= 0).all() and shares.any()):
        raise ArgumentError(
            f"`weights` must be finite, not negative and not all 0, not {shown(given)}."
        )
    used = {n: m for n, m, share in zip(names, members, shares, strict=True) if share}
    if all(isinstance(member, Indexed) for member in used.values()):
        return Mix(used, shares[shares > 0], stop)
    streams = {name: InTurn(m) if isinstance(m, Indexed) else m for name, m in used.items()}
    return MixStream(streams, shares[shares > 0], stop)


def _as_float(weight: Any) -> float:
    try:
        return float(weight)
    except (TypeError, ValueError):
        return np.nan


def _schedule(first: Indices, counts: Indices, shares: Shares) -> tuple[Indices, Indices]:
    """The members and the turns, in order, of `counts` turns of each from its `first`."""
    members = np.repeat(np.arange(len(shares)), counts)
    turns = np.arange(len(members)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    order = np.argsort((turns + 0.5) / shares[members], kind="stable")
    return members[order], turns[order]


class _Mixing(Node):
    label = "mix"
    reorders = True

    def __init__(self, members: Mapping[str, Node], shares: Shares, stop: str) -> None:
        self.names: Sequence[str] = list(members)
        self.shares, self.stop = shares, stop
        self.attach(list(members.values()))

    def arguments(self) -> Mapping[str, object]:
        weights = [float(f"{share:.9g}") for share in self.shares / self.shares.sum()]
        return {"weights": weights, "stop": self.stop}


class Mix(_Mixing, Cycling, Union):
    #: How many rows each member gives in an epoch.
    counts: Indices | None = None

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        end = (max if self.stop == "all" else min)(np.array(self.lengths) / self.shares)
        if end * self.shares.sum() > _LONGEST:
            raise ArgumentError(f"These weights make an epoch of more than {_LONGEST:,} rows.")
        counts = np.rint(end * self.shares).astype(np.int64)
        if self.counts is None or not np.array_equal(counts, self.counts):
            self.counts = counts
            self._members, self._turns = _schedule(np.zeros_like(counts), counts, self.shares)

    def __len__(self) -> int:
        return len(self._members)

    def route(self, rows: Indices) -> list[Route]:
        routes = routes_by(self._members[rows], self._turns[rows])
        return [Route(number, at, self.rows_of(number, turns)) for number, at, turns in routes]


class MixStream(_Mixing, StreamView):
    #: Whether `stop="all"` ends at the same time as for map-style members, not half a turn later.
    ends_exactly = True

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _MixReader(self, epoch, key, state)

    def interleaved(self, files: int, buffer: int) -> Stream:
        return self


class _Member:
    """A member's rounds. It can look one row ahead, which its state does not count."""

    def __init__(self, name: str, stream: Stream, epoch: int | None, key: int, state: State):
        self._name, self._key, self._ahead = name, key, no_rows()
        turns, inner, looked = state or (0, None, False)
        self.turns: int = turns
        self.relay = Relay(lambda rounds: (stream, derive(key, rounds)), epoch, inner)
        self._remember()
        if looked:
            self.has_more()

    def _remember(self) -> None:
        self._inner, self.digest = self.relay.state(), self.relay.digest()

    def state(self) -> State:
        return None if self._inner is None else [self.turns, self._inner, bool(self._ahead)]

    def has_more(self) -> bool:
        """Whether its first round has another row."""
        if not (self.relay.number or self._ahead):
            with Scope(derive(self._key, -1, self.turns)):
                self._ahead = self.relay.read(1)
        return bool(self._ahead)

    def take(self, n: int, again: bool) -> list[Rows]:
        """Up to `n` rows, in one part for each round."""
        self.turns += n
        ahead, self._ahead = self._ahead, no_rows()
        rows = self.relay.read(n - len(ahead)) if n > len(ahead) else no_rows()
        parts = [join_rows([ahead, rows]) if ahead and rows else ahead or rows]
        while again and (n := n - len(parts[-1])):
            self.relay.advance()
            parts.append(self.relay.read(n))
            if not parts[-1]:
                raise ArgumentError(f"The member `{self._name}` has no rows when it starts again.")
        self._remember()
        return parts


class _MixReader(Reader):
    def __init__(self, mix: MixStream, epoch: int | None, key: int, state: State) -> None:
        self._mix, self._ended = mix, False
        self._members = [
            _Member(name, mix.inputs[n], epoch, derive(key, n), state and state[n])
            for n, name in enumerate(mix.names)
        ]
        self.inputs = [member.relay for member in self._members]
        self.continuous = any(relay.inputs[0].continuous for relay in self.inputs)

    def read(self, n: int) -> Rows:
        if self._ended:
            return no_rows()
        members, shares, again = self._members, self._mix.shares, self._mix.stop == "all"
        most = ((n + len(shares)) * shares / shares.sum()).astype(np.int64) + 2
        due, turns = (x[:n] for x in _schedule(np.array([m.turns for m in members]), most, shares))
        # For each member that is in its first round, how many rows that round has given.
        given = {number: m.turns for number, m in enumerate(members) if not m.relay.number}
        parts: list[Rows] = []
        places, ends = [], []
        for number, _, own in routes_by(due, np.arange(n)):
            rows = members[number].take(len(own), again)
            parts += filter(None, rows)
            places.append(own[: sum(map(len, rows))])
            if number in given:
                given[number] += len(rows[0])
                ends += own[len(rows[0]) :][:1].tolist()
        kept = n
        if not again:
            kept = min(ends, default=n)
        elif self._mix.ends_exactly:
            last = max(count / shares[number] for number, count in given.items())
            needed = int(((turns + 0.5) / shares[due] <= last).sum())
            kept = n if needed == n or any(members[m].has_more() for m in given) else needed
        elif len(ends) == len(given):
            kept = max(ends)
        self._ended = kept < n
        order = np.argsort(np.concatenate(places))[:kept]
        return join_rows(parts).take(order) if len(order) else no_rows()

    def state(self) -> State:
        states = [member.state() for member in self._members]
        return None if None in states else states

    def digest(self) -> Digest:
        return add_digests(member.digest for member in self._members)
