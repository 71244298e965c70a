"""One R, wherever it runs, and the calls that go to it and come from it.

A message is `list(op, arguments, released, warnings, options)` in R's
serialisation format, where `op` is "value" or "error" in a reply. A transport only moves bytes, and
must let a call arrive while one is waiting for its reply. `R/bridge.R` is the other half.
"""

from __future__ import annotations

import base64
import ctypes
import itertools
import os
import sys
import threading
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from twinset.saving.watching import Touch, enlist
from twinset.values.lazy import LazyTake, gathered
from twinset.values.strides import Array
from twinset_r import conditions, from_r, wire
from twinset_r.filling import Filling
from twinset_r.interrupts import interruptibly
from twinset_r.wire import Vector

#: Within one process, a vector of at least so many numbers goes through Arrow's C interface.
_LONG = 2**16


class Services(NamedTuple):
    """What a session needs of the layers above it. The package sets this when it is imported."""

    operations: Mapping[str, Callable[..., object]]
    link: Callable[[Session, object], Vector | None]
    proxy: Callable[[Session, Mapping[str, Vector]], object]


class Session(ABC):
    services: ClassVar[Services]
    #: Whether R and Python share an address space.
    shares_memory = True
    #: Whether the user's program is in R.
    r_is_host = False

    def __init__(self) -> None:
        #: Whether R wants int64 as `bit64::integer64`. Each message from R says.
        self.integer64 = False
        #: Python objects that R holds a handle to.
        self._held: dict[int, Any] = {}
        self._ids = itertools.count(1)
        #: Ids of R objects that Python has dropped. A finaliser cannot call R, so they wait.
        self.released: deque[int] = deque()
        self._lock = threading.RLock()
        self._filling = Filling()
        #: How many calls have gone to R.
        self.calls = 0
        #: Gives the `RReader` that last made a full read, for `RPass`.
        self.last_reader: Callable[[], Any] | None = None

    @abstractmethod
    def exchange(self, message: bytearray) -> wire.Message:
        """Send a call to R, and return the bytes of its reply."""

    def call(self, op: str, *arguments: object) -> Any:
        """Run one of the operations in `R/operations.R`. Returns a `Vector` or None."""
        with self._lock:
            if op != "touched":
                enlist(self, self._watch, self._touched)
            self.calls += 1
            status, payload = self._open(self.exchange(self._seal(op, arguments, ())))
        if status == "error":
            raise conditions.raised_by_r(payload, self)
        return payload

    def _watch(self) -> None:
        self.call("watch")

    def _touched(self) -> Iterable[Touch]:
        kinds, names = (list(part.data) for part in self.call("touched").data)
        return zip(kinds, map(os.fsdecode, names), strict=True)

    def value(self, op: str, *arguments: object) -> Any:
        """Like `call`, with the result as an ordinary Python value."""
        return from_r.python(self.call(op, *arguments), self)

    def serve(self, request: wire.Message) -> bytearray:
        """Run one of the operations in `entry.py` for R."""
        with warnings.catch_warnings(record=self.r_is_host) as caught:
            try:
                op, arguments = self._open(request)
                result = interruptibly(self.services.operations[op], self, *arguments.data)
                return self._seal("value", result, caught or ())
            except (Exception, KeyboardInterrupt, conditions.NeedsOwnProcess) as error:
                return self._seal("error", conditions.report_for_r(error, self), caught or ())

    def _seal(
        self, op: str, payload: object, caught: Iterable[warnings.WarningMessage]
    ) -> bytearray:
        released = [self.released.popleft() for _ in range(len(self.released))]
        return wire.dumps((op, payload, released, [str(each.message) for each in caught]))

    def _open(self, message: wire.Message) -> tuple[str, Any]:
        op, payload, released, notices, integer64 = wire.loads(message).data
        self.integer64 = integer64 is not None
        for key in released.data.tolist() if released is not None else ():
            self._held.pop(key, None)
        for kind, notice in from_r.python(notices, self) or ():
            if kind == "warning":
                warnings.warn(notice, conditions.RWarning, stacklevel=2)
            else:
                print(notice, end="", file=sys.stderr)
        return op.data[0], payload

    def handle(self, value: object, kind: str) -> Vector:
        """What R turns into a handle that keeps `value` alive."""
        return Vector(wire.PERSISTENT, [kind, str(self.hold(value))])

    def hold(self, value: object) -> int:
        key = next(self._ids)
        self._held[key] = value
        return key

    def held(self, key: int) -> Any:
        return self._held[key]

    def link(self, value: object) -> Vector | None:
        """What stands for a function or a dataset in R. None for any other value."""
        return self.services.link(self, value)

    def resolve(self, link: dict[str, Vector]) -> object:
        """The Python object, or the proxy of the R object, that a link from R stands for."""
        if "id" not in link:
            return self._held[from_r.scalar(link["python"])]
        return self.services.proxy(self, link)

    def attach(self, vector: Vector) -> Vector:
        """Send a long vector through Arrow, so that R copies it once, from where it is."""
        data = vector.data
        long = vector.type in (wire.INTEGER, wire.DOUBLE) and data.size >= _LONG
        if not (long and self.shares_memory):
            return vector
        shape = {"dim": Vector(wire.INTEGER, np.array(data.shape))} if data.ndim > 1 else {}
        flat = np.ascontiguousarray(data.T, wire.DTYPES[vector.type]).reshape(-1)
        attributes = base64.b64encode(wire.dumps(shape | vector.attributes)).decode()
        return Vector(wire.PERSISTENT, ["vector", *self._export(pa.array(flat)), attributes])

    def arrow(self, batch: pa.RecordBatch) -> Vector:
        """A record batch as a nanoarrow array."""
        return Vector(wire.PERSISTENT, ["arrow", *self._export(batch), str(batch.nbytes)])

    def _export(self, exportable: pa.Array | pa.RecordBatch) -> list[str]:
        """R moves the two C structures out. Their capsules release whatever it has not taken."""
        capsules = exportable.__arrow_c_array__()
        names = (b"arrow_schema", b"arrow_array")
        addresses = [_capsule_pointer(c, name) for c, name in zip(capsules, names, strict=True)]
        return [str(self.hold(capsules)), *map(str, addresses)]

    def tensors(self, values: Array | LazyTake, n: int | None) -> Vector:
        """An array or a `LazyTake` as an R torch tensor, or as a list of `n` of equal size."""
        key = self.hold(values) if self.shares_memory else 0
        about = [str(key), str(n or 0), values.dtype.name, " ".join(map(str, values.shape))]
        about.append(str(values.nbytes))
        if not self.shares_memory:
            about.append(base64.b64encode(gathered(values).tobytes()).decode())
        return Vector(wire.PERSISTENT, ["tensor", *about])

    def fill(self, targets: Iterable[tuple[int, list[int]]], wait: bool) -> bool:
        """Start writing these (key, addresses) tensors, and finish the earlier ones, or all.

        Gives whether any writes are still under way.
        """
        earlier = len(self._filling)
        for key, addresses in targets:
            self._filling.start(self._held.pop(key), addresses)
        self._filling.finish(keep=0 if wait else len(self._filling) - earlier)
        return bool(self._filling)

    def finish_filling(self) -> None:
        self._filling.finish(keep=0)


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
