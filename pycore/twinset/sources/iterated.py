"""A user's Python iterable as a stream."""

from __future__ import annotations

import contextlib
import copy
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twinset.errors import DataError, blame_row
from twinset.graph.node import Hooks, Traits
from twinset.graph.stream import Digest, Reader, State, Stream
from twinset.randomness import seed_globals
from twinset.sources.hooks import is_derived
from twinset.sources.hugging_face import has_shuffle_buffer, is_stream, resumed
from twinset.values import jsonable
from twinset.values.digest import items_checksum
from twinset.values.rows import Items, Rows, no_rows
from twinset.values.stacking import CopiedItems, Stacking, snapshot
from twinset.values.tree import Tree

#: A replay is checked by the first items, and after those by a sample of each read.
_ALL_CHECKED, _CHECKED_EVERY = 1024, 32


@dataclass
class _History:
    """What earlier passes over an iterable have shown."""

    had_rows: bool = False
    #: The id of their iterator, if it cannot start again, and what keeps that id from being reused.
    spent: int | None = None
    kept: object = None
    #: If it keeps its own position: the state in which an unfinished pass found it.
    start: list[State] = field(default_factory=list)
    #: If it can be read only once: the items that were looked at before its pass.
    first: list[Tree] = field(default_factory=list)


_histories: dict[int, _History] = {}


class Iterated(Stream):
    traits = Traits(pure=False, batched=False)

    def __init__(self, owner: Any) -> None:
        self.owner, self.label = owner, type(owner).__name__
        self.hooks = Hooks(splits_by_rank=getattr(owner, "splits_by_rank", None))

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return IteratorReader(self, self.owner, epoch, state)

    def length(self) -> int | None:
        try:
            return len(self.owner)
        except (TypeError, NotImplementedError):
            return None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_history": None}

    @property
    def history(self) -> _History:
        """Kept for as long as the iterable lives or, if Python cannot tell that, as this node."""
        with contextlib.suppress(TypeError):
            if id(self.owner) not in _histories:
                weakref.finalize(self.owner, _histories.pop, id(self.owner), None)
            return _histories.setdefault(id(self.owner), _History())
        history = vars(self)["_history"] = vars(self).get("_history") or _History()
        return history

    @property
    def is_one_shot(self) -> bool:
        return isinstance(self.owner, Iterator) and not _may_rewind(self.owner)

    def first_items(self, n: int) -> list[Tree]:
        """Look at the start of an iterator. Its pass still gets these items."""
        first = self.history.first
        seed_globals()
        if self.history.spent is None:
            first += map(snapshot, itertools.islice(self.owner, max(0, n - len(first))))
        return list(first)

    def note_iterator(self, iterator: object) -> None:
        fields = getattr(self.owner, "__dict__", {}).values()
        held = not _may_rewind(iterator) and any(iterator is v for v in (self.owner, *fields))
        if held and self.history.spent == id(iterator):
            raise self._used_up()
        self.history.spent = id(iterator) if held else None
        self.history.kept = iterator if held and iterator is not self.owner else None

    def note_end(self, rows: int) -> None:
        if not rows and (self.history.had_rows or self.is_one_shot):
            raise self._used_up()
        self.history.had_rows = bool(rows)

    def _used_up(self) -> DataError:
        return DataError(
            "This {name} can be read only once, and an earlier pass has done so. Give an iterable "
            "that starts again for each pass, such as a list or a class that makes a new iterator.",
            name=self.label,
        )


def _may_rewind(iterator: object) -> bool:
    """An iterator that is written in Python may start again in its `__iter__`."""
    return hasattr(getattr(type(iterator), "__iter__", None), "__code__")


class IteratorReader(Reader):
    """Resumes by the iterator's or the iterable's own state, if either has one."""

    language = "python"
    #: Whether the iterator is known neither to refill a buffer nor to rewind in its `__iter__`.
    is_plain = False
    _stacking: Stacking | None = None

    def __init__(self, stream: Iterated, iterable: Any, epoch: int | None, state: State) -> None:
        if self.language == "python":
            seed_globals()
        self._stream, self._first = stream, stream.history.first
        # Each pass over Hugging Face's starts afresh, whatever its state says until then.
        afresh = is_stream(iterable)
        self._unfinished = [] if epoch is None or afresh else _rewind(iterable, stream.history)
        # A loader's next pass rewinds by itself. Any other pass does so only if it is put back.
        self._way_back: list[Callable[[], object]] = []
        if epoch is not None:
            offer_epoch(iterable, epoch)
        elif _has_own_state(iterable) and not afresh:
            found = copy.deepcopy(iterable.state_dict())
            self._way_back.append(lambda: iterable.load_state_dict(found))
        where, count, saved = state or (None, 0, None)
        self.count: int = count
        #: The state until the first read, since a generator loads its own no sooner.
        self._opened_at: State = state or (["start", 0, None] if afresh else None)
        if where == "dataset" and afresh:
            self.iterator: Any = resumed(iterable, jsonable.decode(saved))
        else:
            if where == "dataset":
                iterable.load_state_dict(jsonable.decode(saved))
            self.iterator = iter(iterable)
        stream.note_iterator(self.iterator)
        if where == "iterator":
            self.iterator.load_state_dict(jsonable.decode(saved))
        holders = {"iterator": self.iterator, "dataset": iterable}
        self._holder = next(((k, v) for k, v in holders.items() if _has_own_state(v)), None)
        self._closes = self.iterator is not iterable
        self.continuous = self._holder is None
        #: Whether a saved state will need `checksum`, which follows the items.
        self.checks = self.continuous and epoch is not None
        self.checksum = 0

    def read(self, n: int) -> Rows:
        return self._counted(self.take(n), n)

    def read_stacked(self, n: int) -> Rows:
        if self._first or self.language != "python" or (self._stacking and not self._stacking.fits):
            return self.read(n)
        seed_globals()
        items, stacking = self._next_items(n), self._stacking
        try:
            if stacking is None:
                first = list(itertools.islice(items, 1))
                if not first:
                    return self._counted(no_rows(), n)
                stacking = self._stacking = Stacking(first[0], n)
                items = itertools.chain(first, items)
            rows = stacking.read(items, self.count)
        except Exception as error:
            blame_row(error, self.count + (stacking.count if stacking else 0))
            raise
        item_at = rows.values_at if type(rows) is CopiedItems else rows.values.__getitem__
        self._add_to_checksum(item_at, stacking.count)
        return self._counted(rows, n)

    def take(self, n: int) -> Rows:
        seed_globals()
        items, self._first[:n] = self._first[:n], []
        try:
            if self.is_plain:
                items += itertools.islice(self.iterator, n - len(items))
            else:
                items += map(snapshot, self._next_items(n - len(items)))
        except Exception as error:
            blame_row(error, self.count + len(items))
            raise
        self._add_to_checksum(items.__getitem__, len(items))
        return Items(items, np.arange(self.count, self.count + len(items)), from_user=True)

    def _next_items(self, n: int) -> Iterator[Tree]:
        """Not `islice`, which would call `__iter__` again and so rewind some iterators."""
        return map(next, itertools.repeat(self.iterator, n))

    def _add_to_checksum(self, item_at: Callable[[int], Tree], n: int) -> None:
        if self.checks:
            sampled = range(n) if self.count < _ALL_CHECKED else range(n - 1, -1, -_CHECKED_EVERY)
            self.checksum = items_checksum(map(item_at, sampled), self.checksum)

    def _counted(self, rows: Rows, asked: int) -> Rows:
        count, self._opened_at = len(rows), None
        self.count += count
        if count < asked:
            self._unfinished.clear()
            self._way_back.clear()
            self._stream.note_end(self.count)
        return rows

    def is_self_contained(self) -> bool:
        """Whether the iterator only runs over values that nothing else can reach or change."""
        kind = type(self.iterator)
        if kind is type(iter([0])):
            return _holders(self.iterator) <= _holders(iter([0]))
        return kind in (type(iter((0,))), type(iter(range(1))))

    def state(self) -> State:
        if self._holder is None:
            return None
        where, holder = self._holder
        return self._opened_at or [where, self.count, jsonable.encode(holder.state_dict())]

    def digest(self) -> Digest:
        return {self.language: self.checksum + self.count} if self.checks else {}

    def put_back(self) -> None:
        if self._way_back:
            self._way_back.pop()()

    def close(self) -> None:
        if self._closes and hasattr(self.iterator, "close"):
            self.iterator.close()


def _holders(list_iterator: Any) -> int:
    """How many references its list has."""
    return sys.getrefcount(list_iterator.__reduce__()[1][0])


class _Offered(int):
    """An epoch that the loader has set, and so not the user, even where the numbers are equal."""

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int(self),)


def offer_epoch(target: Any, epoch: int) -> None:
    """Call `set_epoch`, unless the `epoch` attribute shows that the user has done so.

    The last epoch offered is kept under the reserved name, so that it travels with a copy.
    """
    fields = getattr(target, "__dict__", {})
    ours = fields.get("__twinset__", 0)
    current = getattr(target, "epoch", ours)
    replaced = type(ours) is _Offered and current is not ours
    if hasattr(target, "set_epoch") and (current is None or (current == ours and not replaced)):
        target.set_epoch(_Offered(epoch))
        with contextlib.suppress(TypeError):
            fields["__twinset__"] = getattr(target, "epoch", 0)


def _rewind(iterable: Any, history: _History) -> list[State]:
    """Put a dataset that keeps its own position back to where an unfinished pass found it.

    Returns the record of the new pass, which the reader clears when it reaches the end.
    """
    if _has_own_state(iterable):
        if history.start:
            iterable.load_state_dict(jsonable.decode(history.start[0]))
        history.start = [jsonable.encode(iterable.state_dict())]
    return history.start


def _has_own_state(holder: object) -> bool:
    method = getattr(holder, "state_dict", None)
    own = method is not None and not is_derived(method) and hasattr(holder, "load_state_dict")
    return own and not has_shuffle_buffer(holder)
