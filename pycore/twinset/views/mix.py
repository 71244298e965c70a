"""Several datasets, interleaved in exact proportions.

A member with the share p gives its turn number t at the time (t + 1/2) / p. So in any run of
consecutive rows, each member is within a row or so of its share.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Route, routes_by
from twinset.graph.node import Node
from twinset.graph.stream import Digest, Reader, State, Stream, StreamView, add_digests
from twinset.hashing import derive
from twinset.sources.in_turn import InTurn
from twinset.values.rows import Rows, join_rows, no_rows
from twinset.views.concat import Union
from twinset.views.cycling import Cycling, check_members, one_for_each
from twinset.views.relay import Relay

Shares = NDArray[np.float64]

_LONGEST = 2**31


def mixed(
    *members: Node, names: Sequence[str], weights: Any, temperature: float | None, stop: str
) -> Indexed | Stream:
    if stop not in ("all", "first"):
        raise ArgumentError(f'`stop` must be "all" or "first", not {stop!r}.')
    check_members(names, members)
    if temperature is not None:
        lengths = [walk.length(member) for member in members]
        if weights is not None or not temperature > 0 or None in lengths:
            raise ArgumentError(
                "`temperature` must be positive, and needs lengths and no `weights`."
            )
        # Rounded, since the last bit of a power varies by platform and could change the order.
        relative = np.array(lengths, np.float64) / max(length or 0 for length in lengths)
        weights = [float(f"{share:.12g}") for share in relative ** (1 / temperature)]
    given = [1] * len(members) if weights is None else one_for_each("weights", weights, names)
    shares = np.asarray(given, np.float64)
    if not (np.isfinite(shares).all() and (shares >= 0).all() and shares.any()):
        raise ArgumentError(f"`weights` must be finite, not negative and not all 0, not {given}.")
    used = {n: m for n, m, share in zip(names, members, shares, strict=True) if share}
    if all(isinstance(member, Indexed) for member in used.values()):
        return Mix(used, shares[shares > 0], stop)
    streams = {name: InTurn(m) if isinstance(m, Indexed) else m for name, m in used.items()}
    return MixStream(streams, shares[shares > 0], stop)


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
    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _MixReader(self, epoch, key, state)


class _MixReader(Reader):
    """Its state has each member's number of turns and its relay's state, which counts rounds."""

    def __init__(self, mix: MixStream, epoch: int | None, key: int, state: State) -> None:
        def relay(number: int, inner: State) -> Relay:
            member, own = mix.inputs[number], derive(key, number)
            return Relay(lambda rounds: (member, derive(own, rounds)), epoch, inner)

        turns, states = state or ([0] * len(mix.inputs), [None] * len(mix.inputs))
        self._mix, self._turns, self._ended = mix, np.array(turns, np.int64), False
        self.inputs = self._relays = [relay(*each) for each in enumerate(states)]
        self.continuous = any(each.inputs[0].continuous for each in self._relays)
        # Kept by member, so that a read asks only those that it has moved.
        self._states = [each.state() for each in self._relays]
        self._digests = [each.digest() for each in self._relays]

    def read(self, n: int) -> Rows:
        if self._ended:
            return no_rows()
        shares, again = self._mix.shares, self._mix.stop == "all"
        most = ((n + len(shares)) * shares / shares.sum()).astype(np.int64) + 2
        due = _schedule(self._turns, most, shares)[0][:n]
        parts: list[Rows] = []
        places, ends = [], []
        for number, _, own in routes_by(due, np.arange(n)):
            first_round = not self._relays[number].number
            rows = self._take(number, len(own), again)
            parts += rows
            places.append(own[: sum(map(len, rows))])
            if first_round and len(rows[0]) < len(own):
                ends.append(int(own[len(rows[0])]))
        order = np.argsort(np.concatenate(places))
        self._ended = bool(ends) and (not again or all(each.number for each in self._relays))
        if self._ended:
            order = order[: max(ends) if again else min(ends)]
        return join_rows([part for part in parts if len(part)] or parts[:1]).take(order)

    def _take(self, number: int, n: int, again: bool) -> list[Rows]:
        """Up to `n` rows of a member, in one part for each of its rounds."""
        relay = self._relays[number]
        self._turns[number] += n
        parts = [relay.read(n)]
        while again and (n := n - len(parts[-1])):
            relay.advance()
            parts.append(relay.read(n))
            if not len(parts[-1]):
                name = self._mix.names[number]
                raise ArgumentError(f"The member `{name}` has no rows when it starts again.")
        self._states[number], self._digests[number] = relay.state(), relay.digest()
        return parts

    def state(self) -> State:
        return None if None in self._states else [self._turns.tolist(), list(self._states)]

    def digest(self) -> Digest:
        return add_digests(self._digests)
