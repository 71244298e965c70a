"""Digests of all that a cache's rows depend on, each under a name that a message can show."""

from __future__ import annotations

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import io
import itertools
import json
import os
import random
import re
import sys
import threading
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.errors import ArgumentError
from twinset.fetch.pickling import mapped_region
from twinset.saving import source_code
from twinset.saving.file_stamps import FileStamps, TooManyFilesError
from twinset.store.forms import Classes, class_name
from twinset.store.path_columns import NamedFiles, files_among
from twinset.values.column import as_column, is_tensor

_NAMED_DEPTH = 4
_NAMED_KEYS = 32
#: A larger mapping holds data, and not an object's settings.
_MOST_FIELDS = 256
_OPAQUE = "the state of a "
_NO_DATA = (type(threading.Lock()), type(threading.RLock()))


def is_opaque(part: str) -> bool:
    """Whether a part is an object's state as plain bytes, which may change as it is used."""
    return part.startswith(_OPAQUE)


def file_of(part: str) -> str | None:
    """The path that a part stands for, "" if it stands for many, and None if for no file."""
    if not part.startswith("the file"):
        return None
    return "" if part.startswith("the files that") else part.removeprefix("the file ")


class Unhashable:
    """Stands for a value in another language that has no fingerprint."""

    def __init__(self, what: str) -> None:
        self.what = what


class Fingerprint:
    """`parts` has the digests by name, and `key` is the digest of them all."""

    def __init__(self, roots: Mapping[str, object], cache: Path, has_key: bool) -> None:
        self._cache, self._has_key = cache, has_key
        self._digests: dict[str, Any] = {}
        #: Holding what was seen keeps its id from being reused.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._files = FileStamps(cache)
        #: Whether some part was left to the user's `key`.
        self.needs_key = False
        #: The classes that it came across, and the sources whose rows may name files.
        self.classes: Classes = {}
        self.sources: list[NamedFiles] = []
        for name, value in roots.items():
            self.visit(value, (name,))
        self.parts = {name: digest.hexdigest()[:24] for name, digest in self._digests.items()}
        self.key = hashlib.sha256(json.dumps(self.parts, sort_keys=True).encode()).hexdigest()
        self._seen.clear()

    def _add(self, where: tuple[str, ...], *parts: Any) -> None:
        # Users know a value by its name in their function, and not by the way to that.
        path = ".".join(where[:_NAMED_DEPTH]).removeprefix("dataset.stage.transform.")
        name = where[0] if where[0].startswith("the ") else f"`{path}`"
        digest = self._digests.setdefault(name, hashlib.sha256())
        for part in parts:
            data = memoryview(
                part.encode(errors="surrogatepass") if isinstance(part, str) else part
            )
            digest.update(data.nbytes.to_bytes(8, "little"))
            digest.update(data)

    def visit(self, value: Any, where: tuple[str, ...], in_code: bool = False) -> None:
        if value is None or type(value) in (bool, int, float, complex, range, type(...)):
            self._add(where, repr(value))
        elif isinstance(value, str | os.PathLike):
            self._add(where, "text", os.fsdecode(value))
            self._visit_path(os.fsdecode(value), where, in_code)
        elif isinstance(value, bytes | bytearray):
            self._add(where, "bytes", value)
        elif type(value) is tuple:
            self._visit_each(value, where, in_code)
        elif id(value) in self._seen:
            self._add(where, f"again {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = (len(self._seen), value)
            self._visit_object(value, where)

    def _visit_each(self, values: Any, where: tuple[str, ...], in_code: bool = False) -> None:
        self._add(where, f"{type(values).__name__} of {len(values)}")
        if set(map(type, values)) <= {int, float, bool}:
            self._add(where, repr(values))
            return
        for value in values:
            # A long list, such as a vocabulary, is like a column.
            self.visit(value, where, in_code or len(values) > _NAMED_KEYS)

    def _visit_named(self, values: Mapping[Any, Any], where: tuple[str, ...]) -> None:
        for key, value in values.items():
            named = len(values) <= _NAMED_KEYS and isinstance(key, str)
            at = (*where, key.strip("_")) if named else where
            self.visit(key, at, in_code=True)
            self.visit(value, at, in_code=len(values) > _MOST_FIELDS)
        self._add(where, "mapping")

    def _visit_object(self, value: Any, where: tuple[str, ...]) -> None:
        if hasattr(type(value), "__twinset_fingerprint__") and not isinstance(value, type):
            self.visit(value.__twinset_fingerprint__(), where)
        elif isinstance(value, NamedFiles):
            self.sources.append(value)
        elif type(value) is list:
            self._visit_each(value, where)
        elif type(value) in (dict, types.MappingProxyType):
            self._visit_named(value, where)
        elif isinstance(value, set | frozenset):
            apart = [Fingerprint({"": each}, self._cache, self._has_key).key for each in value]
            self._add(where, *sorted(apart))
        elif isinstance(value, np.ndarray) or is_tensor(value):
            self._visit_array(value, where)
        elif isinstance(value, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
            self._visit_table(value, where)
        elif hasattr(value, "__arrow_c_stream__") and type(value).__module__.startswith("polars"):
            self._visit_table(value.to_arrow(), where)
        elif isinstance(value, types.ModuleType):
            self._visit_module(value.__name__, where)
        elif isinstance(value, type | types.FunctionType):
            self._visit_definition(value, where)
        elif isinstance(value, types.CodeType):
            self._add(where, value.co_code, value.co_exceptiontable, repr(value.co_names))
            self._add(where, repr(value.co_varnames))
            self._visit_each(value.co_consts, where, in_code=True)
        elif isinstance(value, property):
            self.visit((value.fget, value.fset), where)
        elif isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            self.visit(value.__wrapped__, where)
        elif isinstance(value, functools.cached_property):
            self.visit(value.func, where)
        elif isinstance(value, types.MethodType):
            self.visit((value.__func__, value.__self__), where)
        elif not isinstance(value, _NO_DATA) and not any(value is each for each in _ambient()):
            self._visit_instance(value, where)

    def _visit_instance(self, value: Any, where: tuple[str, ...]) -> None:
        """Any other object counts by what pickle would keep of it."""
        try:
            reduce: Any = copyreg.dispatch_table.get(type(value), lambda it: it.__reduce_ex__(4))
            reduced: Any = None if isinstance(value, Unhashable) else reduce(value)
        except Exception:
            reduced = None
        if reduced is None:
            what = value.what if isinstance(value, Unhashable) else f"a {type(value).__name__}"
            self._refuse(where, f"it is {what}")
        elif isinstance(reduced, str):
            self._add(where, reduced)
        else:
            self.visit(type(value), where)
            for part in reduced[:5]:
                if isinstance(part, bytes):
                    self._add((_OPAQUE + type(value).__name__,), part)
                elif isinstance(part, Iterator):
                    self.visit(list(part), where)
                else:
                    self.visit(_without_cached(part, type(value)), where)

    def _refuse(self, where: tuple[str, ...], why: str) -> None:
        if not self._has_key:
            raise ArgumentError(
                f"The cache cannot tell when `{'.'.join(where)}` changes: {why}. "
                "Pass a `key`, and change it whenever that does."
            )
        self.needs_key = True
        self._add(where, "left to the key")

    def _visit_array(self, value: Any, where: tuple[str, ...]) -> None:
        self._add(where, str(value.dtype), str(tuple(value.shape)))
        if isinstance(value, np.memmap) and (region := mapped_region(value)):
            self.visit((region[0], region[1], region[4]), where)
            return
        column = as_column(value.to_dense() if is_tensor(value) else value)
        self.visit(column.missing, where)
        if column.values.dtype.kind in "OUT":
            self._visit_each(column.values.reshape(-1).tolist(), where)
        else:
            self._add(where, np.ascontiguousarray(column.values).reshape(-1).view(np.uint8).data)

    def _visit_table(self, value: Any, where: tuple[str, ...]) -> None:
        table = pa.table(value if hasattr(value, "schema") else {"": value})
        self._add(where, table.schema.remove_metadata().serialize())
        for column in table.columns:
            for chunk in column.chunks:
                self._visit_chunk(chunk, where)

    def _visit_chunk(self, chunk: pa.Array, where: tuple[str, ...]) -> None:
        if pa.types.is_dictionary(chunk.type):
            self._visit_chunk(chunk.dictionary, where)
            chunk = chunk.indices
        sink = _Hashing()
        with pa.ipc.new_stream(sink, pa.schema([("", chunk.type)])) as writer:
            writer.write_batch(pa.record_batch([chunk], [""]))
        self._add(where, sink.digest.digest())
        for text in files_among(chunk):
            self._visit_path(text, where, in_code=True)

    def _visit_definition(self, value: Any, where: tuple[str, ...]) -> None:
        module = sys.modules.get(value.__module__)
        theirs = module is not None and not source_code.is_users(
            getattr(module, "__file__", None), value.__module__
        )
        if isinstance(value, types.FunctionType):
            # A decorator's wrapper takes the module of what it wraps, which is in its closure.
            theirs = not source_code.is_users(value.__code__.co_filename, "__main__")
            cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
            for name, cell in cells.items():
                with contextlib.suppress(ValueError):
                    content = cell.cell_contents
                    self.visit(content, (*where, name))
        else:
            self.classes[class_name(value)] = value
        if theirs:
            self._add(where, value.__qualname__, source_code.version(value.__module__ or ""))
        elif isinstance(value, type):
            self.visit(value.__bases__, where)
            self._visit_named(dict(source_code.members(value)), (value.__name__,))
        else:
            self.visit((value.__code__, value.__defaults__, value.__kwdefaults__), where)
            self._visit_named(getattr(value, "__dict__", {}), where)
            self._visit_uses(value)

    def _visit_uses(self, function: types.FunctionType) -> None:
        """The globals that a function reads, and the modules that it imports."""
        code = list(source_code.instructions(function.__code__))
        for at, instruction in enumerate(code):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                value = function.__globals__[name]
                # Of a user's module, only the attribute that follows counts.
                for following in itertools.takewhile(_loads_attribute, code[at + 1 : at + 5]):
                    if not (_is_users_module(value) and following.argval in vars(value)):
                        break
                    value, name = vars(value)[following.argval], f"{name}.{following.argval}"
                self.visit(value, (name,))
            elif instruction.opname == "IMPORT_NAME":
                level, wanted = code[at - 2].argval, code[at - 1].argval
                package = function.__globals__.get("__package__")
                with contextlib.suppress(ImportError, ValueError, AttributeError):
                    name = importlib.util.resolve_name("." * level + name, package)
                    self._visit_module(name, (name,), wanted or ())

    def _visit_module(self, name: str, where: tuple[str, ...], wanted: Sequence[str] = ()) -> None:
        """A library counts by its version, and a user's module by what is `wanted` or by all."""
        top = name.split(".")[0]
        spec = getattr(sys.modules.get(top), "__spec__", None)
        spec = spec or (None if top in sys.modules else importlib.util.find_spec(top))
        if spec is not None and not source_code.is_users(
            spec.origin if spec.has_location else ".", top
        ):
            self._add(where, name, source_code.version(name))
            return
        __import__(name, fromlist=wanted)
        defined = {k: v for k, v in vars(sys.modules[name]).items() if not k.startswith("__")}
        chosen = wanted and defined.keys() >= set(wanted)
        self._visit_named({k: defined[k] for k in wanted} if chosen else defined, where)

    def _visit_path(self, text: str, where: tuple[str, ...], in_code: bool) -> None:
        if not in_code and re.fullmatch(r"[a-z][a-z0-9+]+://\w\S*", text):
            self._refuse(where, "it names something remote")
        try:
            stamps = self._files.named_by(text, words_are_folders=not in_code)
        except TooManyFilesError as error:
            return self._refuse(where, str(error))
        if stamps:
            many = self._files.texts > _NAMED_KEYS
            group = f"the files that `{'.'.join(where[:_NAMED_DEPTH])}` names"
            self._add((group if many else f"the file {text}",), *stamps)


def _loads_attribute(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _is_users_module(value: object) -> bool:
    if not isinstance(value, types.ModuleType):
        return False
    return source_code.is_users(getattr(value, "__file__", "."), value.__name__)


def _ambient() -> tuple[Any, ...]:
    """Where text is printed does not matter, and each chunk seeds the global generators."""
    return sys.stdout, sys.stderr, getattr(random.random, "__self__", None), np.random.mtrand._rand


def _without_cached(state: Any, cls: type) -> Any:
    """What a `cached_property` has computed follows from the rest."""
    if type(state) is not dict:
        return state
    cached = functools.cached_property
    return {k: v for k, v in state.items() if not isinstance(getattr(cls, str(k), None), cached)}


class _Hashing(io.RawIOBase):
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        return len(data)
