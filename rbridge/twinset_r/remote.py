"""Python datasets that live in a child process, because they need PyTorch and R is the host."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import signal
import sys
import threading
from collections import deque
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.fetch import pickling, process, worker
from twinset.fetch.process import POLL_SECONDS, is_child
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.iterable import BuiltInIterable, Reader
from twinset.randomness import Scope, active_scope
from twinset.saving.fingerprint import Unhashable, fingerprint
from twinset.sources.foreign import as_dataset
from twinset.values.column import as_column, is_tensor
from twinset.values.rows import Columns, Items, Rows
from twinset.values.tree import branches, rebuild
from twinset_r import python_classes


class _Server:
    """Runs in the child. Its public methods are what the parent may ask."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._scopes: dict[int, Scope] = {}
        self._keys = itertools.count()

    def _keep(self, value: Any) -> int:
        key = next(self._keys)
        self._objects[key] = value
        return key

    def serve(self, released: list[int], folder: str, method: str, *arguments: Any) -> Any:
        for key in released:
            self._objects.pop(key)
            self._scopes.pop(key, None)
        os.chdir(folder)
        with contextlib.suppress(KeyboardInterrupt):
            try:
                signal.signal(signal.SIGINT, _stop_once)
                return getattr(self, method)(*arguments)
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def find(self, source: str, name: str) -> Any:
        found = python_classes.PythonClass(source, name)
        return self._keep(found), found.about()

    def create(self, key: int, arguments: Any, named: Any) -> Any:
        return self._adopt(self._objects[key].create(arguments, named))

    def restore(self, data: bytes) -> Any:
        return self._adopt(pickle.loads(data))

    def _adopt(self, instance: Any) -> tuple[int, bool | None]:
        dataset = as_dataset(instance)
        return self._keep(instance), dataset._batched if isinstance(dataset, Dataset) else None

    def pickle(self, key: int) -> bytes:
        return pickling.dumps_whole(self._objects[key])

    def revision(self, key: int) -> str:
        return repr(pickling.revision(self._objects[key])[0])

    def fingerprint(self, key: int) -> Any:
        try:
            parts = fingerprint({"dataset": self._objects[key]}, Path(), has_key=False)
        except ArgumentError:
            known = fingerprint({"dataset": self._objects[key]}, Path(), has_key=True)
            return Unhashable("a Python object with a part that has no fingerprint"), repr(
                known
            ).encode()
        return repr(parts).encode()

    def act(self, key: int, action: str, *arguments: Any) -> Any:
        return _without_torch(python_classes.act(self._objects[key], action, *arguments))

    def on_dataset(self, key: int, seed: int | None, method: str, *arguments: Any) -> Any:
        return self._run(as_dataset(self._objects[key]), seed, method, arguments)

    def open(self, key: int, seed: int | None, epoch: int | None, state: str | None) -> Any:
        scope = Scope(seed or 0, lasting=True)
        with scope:
            reader = as_dataset(self._objects[key])._open(epoch, state)  # type: ignore[union-attr]
        self._scopes[(key := self._keep(reader))] = scope
        return key, reader.stateful

    def read(self, key: int, seed: int | None, n: int) -> Any:
        reader = self._objects[key]
        with self._scopes[key]:
            return self._run(reader, seed, "read", (n,)), reader.state()

    def _run(self, target: Any, seed: int | None, method: str, arguments: Any) -> Any:
        if seed is not None:
            with Scope(seed):
                return self._run(target, None, method, arguments)
        return _without_torch(getattr(target, method)(*arguments))


def _stop_once(*signal_and_frame: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _without_torch(value: Any) -> Any:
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
        self.child = process.python_child(__name__, {})
        self.released: deque[int] = deque()
        self._requests: SimpleQueue[tuple[bytes, SimpleQueue[Any]]] = SimpleQueue()
        #: The request whose answer is still wanted.
        self._wanted: bytes | None = None
        threading.Thread(target=self._trade, name="twinset-remote", daemon=True).start()

    def ask(self, method: str, *arguments: Any) -> Any:
        released = [self.released.popleft() for _ in range(len(self.released))]
        request = pickling.dumps_whole(("serve", released, os.getcwd(), method, *arguments))
        answers: SimpleQueue[Any] = SimpleQueue()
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
                        self.child.process.send_signal(signal.SIGINT)
                answers.put(channel.receive())
            except Exception as error:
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

    def _ask(self, method: str, *arguments: Any) -> Any:
        return self._connection.ask(method, self._key, *arguments)


class RemoteClass(_Remote):
    def __init__(self, source: str, name: str) -> None:
        key, self._about = _connection().ask("find", source, name)
        super().__init__(_connection(), key)

    def __del__(self) -> None:
        if hasattr(self, "_key"):
            super().__del__()

    def about(self) -> Any:
        return self._about

    def create(self, arguments: Any, named: Any) -> Any:
        return _instance(self._connection, *self._ask("create", arguments, named))


class _RemoteInstance(_Remote):
    def _act(self, action: str, *arguments: Any) -> Any:
        result = self._ask("act", action, *arguments)
        if action == "snapshot" and result is not None:
            return pickle.dumps(_Pickled(result))
        return result

    def __reduce__(self) -> Any:
        return _Pickled(self._ask("pickle")).__reduce__()

    def _fingerprint(self) -> Any:
        return self._ask("fingerprint")

    def _revision(self) -> str:
        return f"{self._key}.{self._ask('revision')}"


class _Pickled:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> Any:
        return _restore_anywhere, (self._data,)


def _restore_anywhere(data: bytes) -> Any:
    """A worker may import PyTorch itself."""
    return (
        as_dataset(pickle.loads(data))
        if is_child() or "torch" in sys.modules
        else restore_remotely(data)
    )


def restore_remotely(data: bytes) -> Any:
    return _instance(_connection(), *_connection().ask("restore", data))


def _instance(connection: _Connection, key: int, batched: bool | None) -> Any:
    if batched is None:
        return RemoteIterable(connection, key)
    dataset = RemoteDataset(connection, key)
    dataset._is_batched = batched
    return dataset


def _scope_key() -> int | None:
    """The child seeds as this process would have, so that a worker gives the same batch."""
    scope = active_scope()
    return None if scope is None else scope.key


class RemoteDataset(_RemoteInstance, BuiltIn):
    _is_batched = False
    _gathers_purely = False

    def __len__(self) -> int:
        return int(self._ask("on_dataset", None, "__len__"))

    def _gather(self, indices: Indices, single: bool) -> Rows:
        rows: Rows = self._ask("on_dataset", _scope_key(), "_fetch", indices, single)
        return rows

    def sizes(self) -> Any:
        return self._ask("on_dataset", None, "_tokens")

    @property
    def _gathers_batches(self) -> bool:
        return self._is_batched


class RemoteIterable(_RemoteInstance, BuiltInIterable):
    def _length(self) -> int | None:
        length: int | None = self._ask("on_dataset", None, "_length")
        return length

    def _splits_by_rank(self) -> bool | None:
        splits: bool | None = self._ask("on_dataset", None, "_splits_by_rank")
        return splits

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        key, stateful = self._ask("open", _scope_key(), epoch, state)
        reader = _RemoteReader(self._connection, key)
        reader.stateful = stateful
        return reader


class _RemoteReader(_Remote, Reader):
    _state: str | None = None

    def read(self, n: int) -> Rows:
        scope = active_scope()
        rows: Rows
        rows, self._state = self._ask("read", None if scope and scope.lasting else _scope_key(), n)
        return rows

    def state(self) -> str | None:
        return self._state
