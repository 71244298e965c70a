"""Python datasets that live in a child process, because they need PyTorch and R is the host."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self, cast

import numpy as np

from twinset.arguments import Indices
from twinset.combining import as_dataset
from twinset.fetch import pickling, process, settings, worker
from twinset.fetch.process import POLL_SECONDS, is_child
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Source
from twinset.graph.node import Collater, Hooks, Node, Traits
from twinset.graph.stream import Digest, Reader, State, Stream
from twinset.randomness import Scope, active_scope
from twinset.recipe import current_node
from twinset.saving.fingerprint import Fingerprint, Unhashable
from twinset.saving.watching import Touch, Watch, enlist
from twinset.sources.foreign import node_of
from twinset.sources.hooks import PythonCollater
from twinset.values.column import as_column, is_tensor
from twinset.values.rows import Columns, Items, Rows
from twinset.values.tree import Tree, branches, rebuild
from twinset_r import python_classes

_Answers = SimpleQueue[bytearray | Exception]


class _Server:
    """Runs in the child. Its public methods are what the parent may ask."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._datasets: dict[int, object] = {}
        self._scopes: dict[int, Scope] = {}
        self._arranged: tuple[object, Any] = (None, None)
        self._keys = itertools.count()

    def _keep(self, value: object) -> int:
        key = next(self._keys)
        self._objects[key] = value
        return key

    def serve(self, released: list[int], folder: str, method: str, *arguments: object) -> Any:
        for key in released:
            self._objects.pop(key)
            self._datasets.pop(key, None)
            self._scopes.pop(key, None)
        os.chdir(folder)
        with contextlib.suppress(KeyboardInterrupt):
            try:
                signal.signal(signal.SIGINT, _stop_once)
                return getattr(self, method)(*arguments)
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def find(self, source: str, name: str) -> int:
        return self._keep(python_classes.PythonClass(source, name))

    def about(self, key: int) -> object:
        return self._objects[key].about()

    def create(self, key: int, arguments: Sequence[object], named: dict[str, object]) -> int:
        return self._adopt(self._objects[key].create(arguments, named))

    def restore(self, data: bytes) -> int:
        return self._adopt(pickle.loads(data))

    def _adopt(self, instance: object) -> int:
        key = self._keep(instance)
        self._datasets[key] = as_dataset(instance)
        return key

    def describe(self, key: int) -> tuple[Traits, bool, bool | None, str | None]:
        """The traits, whether it is map-style, `splits_by_rank`, and the name of its collater."""
        node = current_node(self._datasets[key])
        collater = walk.collater(node) if isinstance(node, Indexed) else None
        name = str(getattr(collater.code, "__qualname__", "collater")) if collater else None
        return node.traits, isinstance(node, Indexed), walk.splits_by_rank(node), name

    def pickle(self, key: int) -> bytes:
        return pickling.dumps_whole(self._objects[key])

    def revision(self, key: int) -> str:
        return repr(pickling.Revision(self._objects[key]).checksum)

    def fingerprint(self, key: int) -> object:
        found = Fingerprint({"dataset": self._objects[key]}, Path(), has_key=True)
        unknown = Unhashable("a Python object with a part that has no fingerprint")
        files = [file for source in found.sources for file in source]
        return found.key.encode(), files, unknown if found.needs_key else None

    def watch(self) -> None:
        self._watch = Watch().__enter__()

    def touched(self) -> set[Touch]:
        self._watch.__exit__(None)
        return self._watch.touched

    def act(self, key: int, action: str, *arguments: object) -> object:
        return _without_torch(python_classes.act(self._objects[key], action, *arguments))

    def length(self, key: int) -> int | None:
        return walk.length(node_of(self._datasets[key]))

    def steps(self, key: int) -> list[object]:
        return [step for node in walk.nodes(node_of(self._datasets[key])) for step in node.steps()]

    def sample(self, key: int, rows: Indices) -> Tree | None:
        routed = walk.routed(node_of(self._datasets[key]), rows)  # type: ignore[arg-type]
        samples = tuple((source.whole or source).sample(own) for source, own in routed)
        return None if any(each is None for each in samples) else _without_torch(samples)

    def on_node(self, key: int, seed: int | None, order: int | None, job: str, *given: Any) -> Any:
        node: Any = node_of(self._datasets[key])
        if self._arranged[0] != (node, order):
            self._arranged = (node, order), node.arranged(order)
        node = self._arranged[1]
        with contextlib.nullcontext() if seed is None else Scope(seed):
            if job == "collate":
                items = Items(given[0], np.arange(len(given[0])))
                return _without_torch(cast(Collater, walk.collater(node))(items).batch())
            function = node.fetch if job == "fetch" else functools.partial(getattr(walk, job), node)
            return _without_torch(function(*given))

    def open(self, key: int, seed: int | None, *arguments: Any) -> tuple[int, bool, State]:
        stream: Any = node_of(self._datasets[key])
        with Scope(seed or 0, lasting=True) as scope:
            reader = stream.open(*arguments)
        self._scopes[(key := self._keep(reader))] = scope
        return key, reader.continuous, reader.state()

    def read(self, key: int, seed: int | None, n: int) -> tuple[Rows, State, Digest]:
        reader = self._objects[key]
        with self._scopes[key] if seed is None else Scope(seed):
            return _without_torch(reader.read(n)), reader.state(), reader.digest()


def _stop_once(*signal_and_frame: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _without_torch(value: Tree) -> Tree:
    """The parent cannot unpickle a tensor, or a class that only this process has loaded."""
    if isinstance(value, Columns):
        return Columns(_without_torch(value.tree), value.index)
    if isinstance(value, Rows):
        return Items(_without_torch(value.items()), value.index)
    if isinstance(value, list):
        return [_without_torch(part) for part in value]
    if (children := branches(value)) is not None:
        model = dict.fromkeys(value._fields) if hasattr(value, "_fields") else value
        return rebuild(model, map(_without_torch, children.values()))
    return as_column(value).values if is_tensor(value) else value


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel, server = process.connect_to_parent(), _Server()
    for message in worker.listen(channel):
        (body, buffers), notices = worker.attempt(server, bytes(message))
        channel.send(pickle.dumps((body, [bytearray(buffer) for buffer in buffers], notices), 5))


class _Connection:
    """A thread trades the messages, where no interrupt can cut one short.

    reticulate owns the handler of Ctrl-C, so it cannot be held back as it is under a Python host.
    """

    def __init__(self) -> None:
        self.child = process.python_child(__name__, dict(settings.environments[-1]()))
        self.released: deque[int] = deque()
        self._requests: SimpleQueue[tuple[bytes, _Answers]] = SimpleQueue()
        #: The request whose answer is still wanted.
        self._wanted: bytes | None = None
        threading.Thread(target=self._trade, name="twinset-remote", daemon=True).start()

    def ask(self, method: str, *arguments: object) -> Any:
        if method != "touched":
            enlist(self, lambda: self.ask("watch"), lambda: self.ask("touched"))
        released = [self.released.popleft() for _ in range(len(self.released))]
        request = pickling.dumps_whole(("serve", released, os.getcwd(), method, *arguments))
        answers: _Answers = SimpleQueue()
        answer = None
        try:
            self._wanted = request
            self._requests.put((request, answers))
            while answer is None:
                with contextlib.suppress(Empty):
                    answer = answers.get(timeout=POLL_SECONDS)
        finally:
            self._wanted = None
        if isinstance(answer, Exception):
            raise answer
        return worker.conclude(*pickle.loads(answer))

    def _trade(self) -> None:
        while True:
            request, answers = self._requests.get()
            try:
                channel = self.child.channel
                channel.send(request)
                while not channel.wait(POLL_SECONDS):
                    if self._wanted is not request:
                        self.child.interrupt()
                answers.put(channel.receive())
            except Exception as error:
                self.child.close(grace=0.2)
                answers.put(error)


_current: list[_Connection] = []


def _connection() -> _Connection:
    if not (_current and _current[0].child.is_alive()):
        _current[:] = [_Connection()]
    return _current[0]


class _Remote:
    def __init__(self, connection: _Connection, key: int) -> None:
        self._connection, self._key = connection, key

    def __del__(self) -> None:
        self._connection.released.append(self._key)

    def _ask(self, method: str, *arguments: object) -> Any:
        return self._connection.ask(method, self._key, *arguments)


class RemoteClass(_Remote):
    def about(self) -> object:
        return self._ask("about")

    def create(self, arguments: Sequence[object], named: dict[str, object]) -> object:
        return RemoteInstance(self._connection, self._ask("create", arguments, named))


def find_remotely(source: str, name: str) -> RemoteClass:
    return RemoteClass(_connection(), _connection().ask("find", source, name))


class RemoteInstance(_Remote):
    @property
    def __twinset__(self) -> Indexed | Stream:
        traits, indexed, splits_by_rank, collater = self._ask("describe")
        traits = replace(
            traits, pure=False, constant=False, in_memory=False, limited=False, capped=False
        )
        if not indexed:
            return _RemoteStream(self, traits, Hooks(splits_by_rank=splits_by_rank))
        hook = collater and _RemoteCollater(self.collate, collater)
        return _RemoteSource(self, traits, Hooks(collater=hook, splits_by_rank=splits_by_rank))

    def collate(self, items: list[Tree]) -> Tree:
        return self._ask("on_node", _scope_key(), None, "collate", items)

    def act(self, action: str, *arguments: object) -> object:
        result = self._ask("act", action, *arguments)
        if action == "snapshot" and result is not None:
            return pickle.dumps(_Pickled(result))
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_anywhere, (self._ask("pickle"),)

    def __twinset_fingerprint__(self) -> object:
        return self._ask("fingerprint")

    def __twinset_revision__(self) -> str:
        return f"{self._key}.{self._ask('revision')}"


@dataclass
class _Pickled:
    """Pickles as the object that the child pickled into `data`."""

    data: bytes

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_anywhere, (self.data,)


def _restore_anywhere(data: bytes) -> object:
    """A worker may import PyTorch itself."""
    return pickle.loads(data) if is_child() or "torch" in sys.modules else restore_remotely(data)


def restore_remotely(data: bytes) -> RemoteInstance:
    return RemoteInstance(_connection(), _connection().ask("restore", data))


def _scope_key() -> int | None:
    """The child seeds as this process would have, so that a worker gives the same batch."""
    scope = active_scope()
    return None if scope is None else scope.key


@dataclass(frozen=True)
class _RemoteCollater(PythonCollater):
    name: str

    @property
    def code(self) -> object:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return _collater_of, (self.function.__self__,)  # type: ignore[attr-defined]


def _node_of(instance: object) -> Any:
    return node_of(as_dataset(instance))


def _collater_of(instance: object) -> Collater | None:
    return walk.collater(_node_of(instance))


class _RemoteNode(Node):
    label = "Python dataset"

    def __init__(self, owner: RemoteInstance, traits: Traits, hooks: Hooks) -> None:
        self.owner, self.traits, self.hooks = owner, traits, hooks

    def __reduce__(self) -> tuple[object, ...]:
        return _node_of, (self.owner,)

    def steps(self) -> Any:
        return self.owner._ask("steps")


class _RemoteSource(_RemoteNode, Source):
    _order: int | None = None

    def __len__(self) -> int:
        return int(self.owner._ask("length"))

    def _ask(self, job: str, *arguments: object) -> Any:
        return self.owner._ask("on_node", _scope_key(), self._order, job, *arguments)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        fetched: Rows = self._ask("fetch", rows, single)
        return fetched

    def sample(self, rows: Indices) -> Tree | None:
        return self.owner._ask("sample", rows)

    def sizes(self) -> Indices:
        return np.asarray(self._ask("sizes"))

    def read_ahead(self, rows: Indices) -> None:
        if self.traits.prefetches:
            self._ask("prefetch", rows)

    def arranged(self, key: int | None) -> Self:
        view = type(self)(self.owner, self.traits, self.hooks)
        view._order = key
        return view


class _RemoteStream(_RemoteNode, Stream):
    def length(self) -> int | None:
        length: int | None = self.owner._ask("length")
        return length

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        opened = self.owner._ask("open", _scope_key(), epoch, key, state)
        return _RemoteReader(self.owner._connection, *opened)


class _RemoteReader(_Remote, Reader):
    def __init__(self, connection: _Connection, key: int, continuous: bool, state: State) -> None:
        super().__init__(connection, key)
        self.continuous, self._state = continuous, state
        self._digest: Digest = {}

    def read(self, n: int) -> Rows:
        scope = active_scope()
        rows: Rows
        seed = None if scope and scope.lasting else _scope_key()
        rows, self._state, self._digest = self._ask("read", seed, n)
        return rows

    def state(self) -> State:
        return self._state

    def digest(self) -> Digest:
        return self._digest
