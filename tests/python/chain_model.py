"""What each verb means, on plain lists. Nothing here imports twinset.

A row is a dict of Python values, with None for a missing one. A zip's row is a dict of rows.
Where the order is random, the model gives bounds on how often each row comes in an epoch.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace


class UnspecifiedError(Exception):
    """The docs do not fix this result, so no chain may depend on it."""


class RefusedError(Exception):
    """twinset must raise an ArgumentError here."""


@dataclass(frozen=True)
class Data:
    #: One epoch. If not `ordered`, it is only one of the possible epochs.
    rows: list
    #: How often each atom comes in a random epoch, at least and at most.
    least: Counter
    most: Counter
    #: Whether a pass without a shuffled loader gives exactly `rows`.
    ordered: bool = True
    #: Whether every epoch has as many rows as `rows`.
    counted: bool = True
    #: Whether every epoch has the same rows as `rows`, in some order.
    fixed: bool = True
    #: Whether several shuffled epochs are all but certain not to have the same rows.
    varies: bool = False
    #: None where the docs promise no sizes.
    sizes: list | None = None
    #: The `collater` and the `splits_by_rank` of the sources that are still read.
    collaters: frozenset = frozenset([None])
    splits_by_rank: frozenset = frozenset([False])
    #: Whether a source can be read only once.
    one_shot: bool = False
    #: Whether tokens come as separate items of unequal shape, which only padding can batch.
    uneven: bool = False
    #: Whether a saved dataset holds a row twice, so that a split may part the copies.
    copies: bool = False
    #: For data with a zip or a mix in them: gives the parts, from a function that splits positions.
    split_members: Callable | None = None
    #: The members, if this is a zip itself and not a view of one.
    members: dict = field(default_factory=dict)
    #: The members, if this is a concat itself. Another concat takes them over.
    concatenated: list = field(default_factory=list, init=False)


def is_zipped(row):
    return all(isinstance(value, dict) for value in row.values())


def atoms(row, path=()):
    """The parts of a row that no shuffle changes: each member's row, or each packed token."""
    if is_zipped(row):
        return [atom for name in row for atom in atoms(row[name], (*path, name))]
    if list(row) == ["t"]:
        return [(path, token) for token in row["t"]]
    return [(path, tuple(sorted(row.items())))]


def count(rows):
    return Counter(atom for row in rows for atom in atoms(row))


def total(counters):
    return sum(counters, Counter())


def source(rows, **traits):
    return Data(rows, count(rows), count(rows), **traits)


def _inherited(inputs):
    return {
        "collaters": frozenset().union(*(data.collaters for data in inputs)),
        "splits_by_rank": frozenset().union(*(data.splits_by_rank for data in inputs)),
        "one_shot": any(data.one_shot for data in inputs),
        "uneven": any(data.uneven for data in inputs),
        "copies": any(data.copies for data in inputs),
        "ordered": all(data.ordered for data in inputs),
    }


def split_picked(cut):
    """Rows picked from a zip or a mix stay apart, but the docs do not say which go where."""
    raise UnspecifiedError


def in_batches(data):
    """The input of a verb that works on whole batches."""
    if data.uneven:
        raise UnspecifiedError
    return data


def subset(data, positions):
    rows = [data.rows[i] for i in positions]
    return source(
        rows,
        sizes=None if data.sizes is None else [data.sizes[i] for i in positions],
        split_members=data.split_members and split_picked,
        **_inherited([data]),
    )


def keep(data, test):
    return subset(data, [i for i, row in enumerate(data.rows) if test(row)])


def keep_streamed(data, test):
    def passing(bound):
        return Counter({atom: n for atom, n in bound.items() if test(dict(atom[1]))})

    rows = [row for row in data.rows if test(row)]
    least, most = passing(data.least), passing(data.most)
    return replace(data, rows=rows, least=least, most=most, counted=data.fixed)


def flat_map(data, function):
    def made(bound):
        return total(count(function(dict(cells)) * n) for (_, cells), n in bound.items())

    data = as_stream(data)
    rows = [item for row in data.rows for item in function(row)]
    least, most = made(data.least), made(data.most)
    return replace(data, rows=rows, least=least, most=most, counted=data.fixed)


def is_complete(row, fields):
    cells = [row[name] for name in fields or row]
    return not any(cell is None or (isinstance(cell, tuple) and None in cell) for cell in cells)


def filled(row, value):
    def fill(cell):
        if isinstance(cell, tuple):
            return tuple(map(fill, cell))
        return value if cell is None else cell

    return {name: fill(cell) for name, cell in row.items()}


def scaled(row, name, mean, sd):
    return row if row[name] is None else {**row, name: (row[name] - mean) / sd}


def with_values(data, name, values):
    """The values belong to the rows in their unshuffled order, which is then fixed."""
    fixed = subset(in_batches(data), range(len(data.rows)))
    rows = [{**row, name: value} for row, value in zip(data.rows, values, strict=True)]
    return replace(fixed, rows=rows, least=count(rows), most=count(rows))


def window_ends(data, span, step):
    """The last row of each window. No collater is made for windows, so none applies."""
    if len(data.rows) < span:
        raise RefusedError
    if data.split_members:
        # Whether such windows can be split depends on which rows of the members they share.
        raise UnspecifiedError
    ends = subset(in_batches(data), range(span - 1, len(data.rows), step))
    return replace(ends, sizes=None, collaters=frozenset([None]))


def each_row(data, change):
    """Apply `change` to each row, or in a zip to each member's row."""

    def changed(row):
        return {name: changed(row[name]) for name in row} if is_zipped(row) else change(row)

    def moved(bound):
        result = Counter()
        for (path, cells), n in bound.items():
            is_token = isinstance(cells, int)
            result[(path, cells) if is_token else atoms(change(dict(cells)), path)[0]] += n
        return result

    def split_members(cut):
        return [each_row(part, change) for part in data.split_members(cut)]

    unchanged = data.split_members in (None, split_picked)
    return replace(
        data,
        rows=[changed(row) for row in data.rows],
        least=moved(data.least),
        most=moved(data.most),
        split_members=data.split_members if unchanged else split_members,
        members={},
    )


def _by_size(data, choose):
    if data.sizes is None:
        raise UnspecifiedError
    if data.members:
        return zipped({name: _by_size(member, choose) for name, member in data.members.items()})
    return subset(data, choose(data.sizes))


def sort_by_size(data):
    return _by_size(data, lambda sizes: sorted(range(len(sizes)), key=sizes.__getitem__))


def filter_by_size(data, limit):
    return _by_size(data, lambda sizes: [i for i, size in enumerate(sizes) if size <= limit])


def split(data, cut):
    """`cut(n)` gives the positions in each part of `n` rows."""
    if data.split_members:
        return data.split_members(cut)
    return [subset(data, positions) for positions in cut(len(data.rows))]


def _split_each(members, cut):
    """For each part, the members by name."""
    parts = zip(*(split(member, cut) for member in members.values()), strict=True)
    return [dict(zip(members, part, strict=True)) for part in parts]


def shuffle(data, buffer):
    return replace(data, ordered=data.ordered and buffer == 1)


def pack(data, length, drop_last):
    def tokens_of(bound):
        return total(count([{"t": dict(cells)["t"]}] * n) for (_, cells), n in bound.items())

    tokens = [token for row in data.rows for token in row["t"]]
    rows = [{"t": tuple(tokens[i : i + length])} for i in range(0, len(tokens), length)]
    rows = [row for row in rows if len(row["t"]) == length or not drop_last]
    traits = _inherited([data]) | {"uneven": False}
    if data.ordered:
        return source(rows, **traits)
    may_drop = drop_last and not (data.fixed and len(tokens) % length == 0)
    least = Counter() if may_drop else tokens_of(data.least)
    most = tokens_of(data.most)
    return Data(rows, least, most, counted=data.fixed, fixed=False, **traits)


def pack_by_sizes(data, length, drop_last):
    """A shuffled epoch joins the same documents in another order."""
    if data.sizes != [len(row["t"]) for row in data.rows] or data.split_members:
        raise UnspecifiedError
    fixed = subset(data, range(len(data.rows)))
    packed = pack(replace(fixed, ordered=False), length, drop_last)
    return replace(packed, ordered=True, collaters=frozenset([None]))


def concat(given):
    members = [member for each in given for member in each.concatenated or [each]]

    def split_members(cut):
        parts = [list(part.values()) for part in _split_each(dict(enumerate(members)), cut)]
        if not all(member.rows for part in parts for member in part):
            raise UnspecifiedError
        return [concat(part) for part in parts]

    sized = all(member.sizes is not None for member in members)
    joined = Data(
        [row for member in members for row in member.rows],
        total(member.least for member in members),
        total(member.most for member in members),
        counted=all(member.counted for member in members),
        fixed=all(member.fixed for member in members),
        varies=any(member.varies for member in members),
        sizes=[size for member in members for size in member.sizes] if sized else None,
        split_members=split_members if any(member.split_members for member in members) else None,
        **_inherited(members),
    )
    joined.concatenated.extend(members)
    return joined


def _cycled(member, turns, path=()):
    """The bounds on `turns` rows of a member that starts again whenever it runs out."""
    rounds = turns / len(member.rows)
    return [
        Counter({((*path, *at), cells): n * times for (at, cells), n in bound.items() if times})
        for bound, times in [(member.least, math.floor(rounds)), (member.most, math.ceil(rounds))]
    ]


def _distinct(data):
    return len(set(map(repr, data.rows)))


def _check_members(members):
    if not all(member.rows for member in members.values()):
        raise RefusedError


def zipped(members):
    _check_members(members)
    length = max(len(member.rows) for member in members.values())
    turns = [{name: i % len(members[name].rows) for name in members} for i in range(length)]
    least, most = zip(*(_cycled(members[name], length, (name,)) for name in members), strict=True)
    sized = all(member.sizes is not None for member in members.values())
    return Data(
        [{name: members[name].rows[i] for name, i in turn.items()} for turn in turns],
        total(least),
        total(most),
        fixed=False,
        varies=all(_distinct(member) >= 6 for member in members.values()),
        sizes=[max(members[name].sizes[i] for name, i in turn.items()) for turn in turns]
        if sized
        else None,
        split_members=lambda cut: [zipped(part) for part in _split_each(members, cut)],
        members=members,
        **_inherited(members.values()),
    )


def evaluated(members, key):
    """A zip with an `eval_key`."""
    _check_members(members)
    return replace(
        members[key],
        sizes=None,
        split_members=lambda cut: [
            evaluated(part, key) for part in _split_each({key: members[key]}, cut)
        ],
    )


def shares(members, weights, temperature):
    if temperature is None:
        return dict(zip(members, weights, strict=True))
    longest = max(len(member.rows) for member in members.values())
    if not longest:
        raise RefusedError
    powers = {name: (len(m.rows) / longest) ** (1 / temperature) for name, m in members.items()}
    return {name: float(f"{power:.12g}") for name, power in powers.items()}


def _turns(shares):
    """Whose turn it is, and which of theirs: turn t of a share p comes at time (t + 1/2) / p."""
    taken = dict.fromkeys(shares, 0)
    while True:
        name = min(shares, key=lambda name: (taken[name] + 0.5) / shares[name])
        yield name, taken[name]
        taken[name] += 1


def _interleaved(members, turns):
    given = Counter(name for name, _ in turns)
    least, most = zip(*(_cycled(members[name], given[name]) for name in members), strict=True)
    return Data(
        [members[name].rows[turn % len(members[name].rows)] for name, turn in turns],
        total(least),
        total(most),
        fixed=all(m.fixed and given[name] % len(m.rows) == 0 for name, m in members.items()),
        **_inherited(members.values()),
    )


def mix(members, shares, stop):
    _check_members(members)
    lengths = {name: len(member.rows) for name, member in members.items()}
    end = (max if stop == "all" else min)(lengths[name] / shares[name] for name in members)
    given = {name: round(end * shares[name]) for name in members}
    due = ((name, turn) for name, turn in _turns(shares) if turn < given[name])
    turns = list(itertools.islice(due, sum(given.values())))

    def varies(name):
        n = lengths[name]
        many_choices = _distinct(members[name]) == n and math.comb(n, given[name] % n) >= 100
        return many_choices or (members[name].varies and given[name] >= n)

    sized = all(member.sizes is not None for member in members.values())
    return replace(
        _interleaved(members, turns),
        varies=any(map(varies, members)),
        sizes=[members[name].sizes[turn % lengths[name]] for name, turn in turns]
        if sized
        else None,
        split_members=lambda cut: [mix(part, shares, stop) for part in _split_each(members, cut)],
    )


def mix_streamed(members, shares, stop):
    """With "first", a stream is found to have run out only when its next turn comes."""
    for member in members.values():
        if not (member.rows and member.counted) or (member.one_shot and stop == "all"):
            raise UnspecifiedError
    turns, end = [], max(len(member.rows) / shares[name] for name, member in members.items())
    for name, turn in _turns(shares):
        if (turn + 0.5) / shares[name] > end if stop == "all" else turn == len(members[name].rows):
            return as_stream(_interleaved(members, turns))
        turns.append((name, turn))


def as_stream(data):
    """No loader rearranges a stream, so rows in a known order are all that it can give."""
    return source(data.rows, **_inherited([data])) if data.ordered else data


def stored(data, test=None):
    """What `save` and `cache` hold: the rows, and none of the hooks."""
    rows = [row for row in data.rows if test is None or test(row)]
    if not rows or not data.ordered or True in data.splits_by_rank:
        raise UnspecifiedError
    return source(
        rows,
        sizes=[len(row["t"]) for row in rows] if "t" in rows[0] and "id" in rows[0] else None,
        copies=max(count(rows).values()) > 1,
    )
