"""Runs a user's `__getitem__` once for a whole batch, if it only indexes and converts arrays.

A copy of the method gets stand-ins for its index and for all else that it can reach: `self`, the
globals and the builtins. They allow reading and nothing else. So an attempt that fails has drawn no
random number and changed nothing, and the method is then called for each row as usual.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.sources.each_row import (
    EachRow,
    Index,
    StandIn,
    as_number,
    as_tensor,
    is_numeric_array,
    real,
    refuse,
    rows_of,
)
from twinset.values.column import as_column, byte_count, duplicate
from twinset.values.stacked import StackedItems, items_of
from twinset.values.tree import Tree, leaves

#: Fewer rows are quicker one by one.
_FEWEST_ROWS = 8
#: Where items are needed, as by a `collate_fn`, it pays to gather them first only if they are
#: many and small. The first few such batches do not count, since they may be only a look.
_FEWEST_ITEMS, _MOST_ITEM_BYTES, _LOOKS = 32, 2**11, 3
#: These would get past the stand-ins, tell them from real values, or catch their refusal.
_UNSAFE = ("IMPORT", "IS_OP", "MATCH", "PUSH_EXC_INFO", "STORE_ATTR", "DELETE_ATTR")
_UNSAFE_VARIABLES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF")
_CONSTANTS = {type(None), bool, int, float, str}
_CONTAINERS = (dict, list, tuple)
_TENSOR_MAKERS = ("tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor", "LongTensor")
_ABSENT = object()


class Vectoriser:
    """For one dataset. It gives up for good at the first batch that it cannot make."""

    def __init__(self) -> None:
        self.works, self._checked, self._cuts = True, False, 0

    def __call__(self, method: Any, rows: Indices) -> StackedItems | None:
        if len(rows) < _FEWEST_ROWS:
            return None
        try:
            # Row by row, numpy's warnings name the user's own line.
            with np.errstate(divide="raise", over="raise", invalid="raise"):
                made = _run(method.__func__, _Outside(method.__self__), Index(rows.copy()))
            items = _GatheredItems(made, rows, self)
            if not self._checked:
                first = items_of(items.columns(), len(rows))[0]
                self._checked = _are_same(first, method(int(rows[0])))
            if self._checked:
                return items
        except Exception:
            pass
        self.works = False
        return None

    def note_cut(self, items: StackedItems) -> None:
        self._cuts += 1
        if self._cuts == _LOOKS:
            size = sum(byte_count(leaf) for _, leaf in leaves(items.columns())) / len(items)
            self.works = len(items) >= _FEWEST_ITEMS and size <= _MOST_ITEM_BYTES


class _GatheredItems(StackedItems):
    def __init__(self, made: Tree, index: Indices, maker: Vectoriser) -> None:
        self._maker = maker
        self._fields: list[EachRow] = []
        super().__init__(_columns(made, len(index), self._fields), index)

    @functools.cached_property
    def values(self) -> list[Tree]:  # type: ignore[override]
        self._maker.note_cut(self)
        as_views = not any(map(EachRow._is_new_tensor, self._fields))
        return items_of(self.columns(), len(self), as_views)


def _columns(made: Tree, n: int, fields: list[EachRow]) -> Tree:
    if type(made) is tuple and made:
        return tuple([_columns(part, n, fields) for part in made])
    if type(made) is dict and made:
        return {name: _columns(part, n, fields) for name, part in made.items()}
    if type(made) in _CONSTANTS:
        return [made] * n
    fields.append(made if isinstance(made, EachRow) else refuse())
    return made._column()


def _are_same(ours: Tree, theirs: Tree) -> bool:
    def facts(item: Tree) -> list[object]:
        return [(path, *_facts(leaf)) for path, leaf in leaves(item)]

    return facts(ours) == facts(theirs)


def _facts(leaf: Any) -> tuple[object, ...]:
    # A tensor whose memory numpy has seen can never be resized, and this may be the dataset's.
    values = np.asarray(as_column(duplicate(leaf)).values)
    cls = np.ndarray if type(leaf) is np.memmap else type(leaf)
    return cls, getattr(leaf, "dtype", None), values.shape, values.tobytes()


def _run(function: FunctionType, /, *arguments: Any, **options: Any) -> Any:
    if type(function) is not FunctionType:
        refuse()
    code, scope, named = function.__code__, function.__globals__, function.__kwdefaults__
    names: dict[str, Any] = {"__builtins__": {}}
    for name in _globals_of(code):
        if (value := scope.get(name, vars(builtins).get(name, _ABSENT))) is not _ABSENT:
            names[name] = _outside(value)
    cells, defaults = function.__closure__, function.__defaults__
    cells = cells and tuple([CellType(_outside(cell.cell_contents)) for cell in cells])
    copied = FunctionType(code, names, None, defaults and tuple(map(_outside, defaults)), cells)
    copied.__kwdefaults__ = named and {name: _outside(value) for name, value in named.items()}
    return copied(*arguments, **options)


@functools.lru_cache(maxsize=256)
def _globals_of(code: CodeType) -> list[str]:
    """It refuses code that the stand-ins cannot confine."""
    steps, own = list(dis.get_instructions(code)), {*dir(_Outside), *dir(Index)}
    unsafe = any(
        step.opname.startswith(_UNSAFE)
        or (step.opname in _UNSAFE_VARIABLES and step.argval not in code.co_cellvars)
        for before, step in itertools.pairwise(steps)
        # Python 3.14 itself asks whether `tuple` is the builtin, and either answer will do.
        if before.opname != "LOAD_COMMON_CONSTANT" or step.opname != "IS_OP"
    )
    if unsafe or any(name in own or name.startswith("__") for name in code.co_names):
        refuse()
    inner = (part for part in code.co_consts if isinstance(part, CodeType))
    named = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
    return list({*named, *(name for part in inner for name in _globals_of(part))})


def _outside(value: object) -> Any:
    return value if type(value) in _CONSTANTS else _Outside(value)


class _Outside(StandIn):
    """Any object that the method reaches."""

    __slots__ = ("_object",)

    def __init__(self, value: Any) -> None:
        self._object = value

    def _real(self) -> Any:
        return self._object

    def __bool__(self) -> bool:
        return type(self._object) is FunctionType or bool(self._container())

    def __iter__(self) -> Any:
        return map(_outside, self._container())

    def _container(self) -> Any:
        return self._object if type(self._object) in _CONTAINERS else refuse()

    def __getattr__(self, name: str) -> Any:
        owner = self._object
        cls: Any = type(owner)
        if cls is dict and name in ("keys", "values", "items"):
            return lambda: list(map(_outside, getattr(owner, name)()))
        if cls.__getattribute__ is not object.__getattribute__ and cls is not ModuleType:
            refuse()
        fields = vars(owner)
        for level in cls.__mro__:
            if name in level.__dict__:
                value = level.__dict__[name]
                if type(value) is FunctionType:
                    value = MethodType(value, owner)
                elif hasattr(type(value), "__get__"):
                    refuse()
                return _outside(fields.get(name, value))
        return _outside(fields[name])

    def __getitem__(self, key: Any) -> Any:
        owner = self._object
        cls = type(owner)
        if cls in _CONTAINERS and type(key) in _CONSTANTS:
            return _outside(owner[key])
        if cls is list or is_numeric_array(owner):
            return rows_of(owner, key)
        return _run(cls.__getitem__, self, key) if reads_singly(owner) else refuse()

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        function = self._object
        if known := _known("torch" in sys.modules).get(id(function)):
            return known(function, *arguments, **options)
        if type(function) is MethodType:
            return _run(function.__func__, _Outside(function.__self__), *arguments, **options)  # type: ignore[arg-type]
        return _run(function, *arguments, **options)


@functools.cache
def _known(with_torch: bool) -> dict[int, Callable[..., Any]]:
    """By the id of a function: what to call in its place, with that function first."""

    def of_type(test: Any, value: EachRow, *classes: Any) -> Any:
        return test(value._example(), *real(classes))

    def as_it_is(make: Any, /, *arguments: Any, **options: Any) -> Any:
        return make(*arguments, **options)

    known: dict[Any, Callable[..., Any]] = {isinstance: of_type, int: as_number, float: as_number}
    known |= dict.fromkeys((dict, list, tuple, zip, enumerate), as_it_is)
    if with_torch:
        torch = sys.modules["torch"]
        known |= {getattr(torch, name): as_tensor for name in _TENSOR_MAKERS}
        known[torch.is_tensor] = of_type
    return {id(function): replacement for function, replacement in known.items()}


@functools.lru_cache(maxsize=64)
def reads_many(cls: type) -> bool:
    """Whether `__getitems__` exists and no more derived `__getitem__` would be bypassed."""
    for level in cls.__mro__:
        if "__getitems__" in vars(level) or "__getitem__" in vars(level):
            return vars(level).get("__getitems__") is not None
    return False


def reads_singly(dataset: Any) -> bool:
    """Whether torch's loader would end up calling `__getitem__` for each row."""
    cls: Any = type(dataset)
    subset = getattr(sys.modules.get("torch.utils.data"), "Subset", None)
    if cls is not subset:
        return not reads_many(cls)
    # It calls any `__getitems__` that it finds, even one that is inherited or delegated.
    while type(dataset) is subset:
        dataset = dataset.dataset
    return getattr(dataset, "__getitems__", None) is None
