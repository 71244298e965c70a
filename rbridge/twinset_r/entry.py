"""What R can ask of the core. Each operation gets the session and its arguments as R sent them."""

from __future__ import annotations

import json
import platform
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

import twinset
from twinset.arguments import Indices
from twinset.fetch import pickling
from twinset.protocol.dataset import Dataset
from twinset.protocol.summary import summarise
from twinset.randomness import Scope, seed_globals
from twinset.sources.foreign import as_dataset
from twinset.values.arrow import kind_of, with_kind
from twinset.values.column import as_column
from twinset.values.rows import Rows
from twinset.values.tree import map_leaves
from twinset.views.filter import Predicate, passing_rows
from twinset.views.missing import Complete
from twinset.views.split import split_rows
from twinset.views.subset import Subset
from twinset.views.zip import RoundRobinZip
from twinset_r import from_r, python_classes
from twinset_r.deferred import InR
from twinset_r.loader import RLoader, ROutput, RPass, WorkerStart
from twinset_r.session import Session
from twinset_r.to_r import Converter, positions
from twinset_r.wire import Vector

OPERATIONS: dict[str, Callable[..., Any]] = {}


def operation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register `function`. It gets ordinary Python values, with whole doubles as ints."""

    def serve(session: Session, *given: Vector | None) -> Any:
        return function(session, *(from_r.python(each, session, whole=True) for each in given))

    OPERATIONS[function.__name__.rstrip("_")] = serve
    return function


def _for_r(session: Session, value: Any) -> Any:
    return Converter(session).value(value, exact_ints=True)


def _rows(indices: Any) -> Indices:
    """R has checked these already."""
    return np.array(indices, np.int64, ndmin=1) - 1


def _mapped(source: Any) -> Dataset:
    dataset = as_dataset(source)
    assert isinstance(dataset, Dataset)
    return dataset


def _named(values: Any) -> dict[str, Any]:
    return dict(values or {})


def seeded(session: Session, seed: Vector, op: Vector, *given: Vector | None) -> Any:
    """Another operation, for R code that is itself loading a batch."""
    with Scope(from_r.scalar(seed)):
        return OPERATIONS[from_r.scalar(op)](session, *given)


OPERATIONS["seeded"] = seeded


@operation
def versions(session: Session) -> Any:
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "core": twinset.__version__,
        "numpy": np.__version__,
        "pyarrow": pa.__version__,
    }


@operation
def fill(session: Session, keys: Any, addresses: Any, wait: bool) -> None:
    session.fill(zip(keys, (int(each, 16) for each in addresses), strict=True), wait)


@operation
def call(session: Session, function: Any, arguments: Any, named: Any) -> Any:
    seed_globals()
    return _for_r(session, function(*arguments, **_named(named)))


@operation
def pickle_(session: Session, value: Any) -> bytes:
    return pickling.dumps_whole(value)


@operation
def revision(session: Session, value: Any) -> str:
    return repr(pickling.revision(value)[0])


@operation
def unpickle(session: Session, data: bytes) -> Any:
    return session.handle(python_classes.restore(data), "object")


# Datasets. R makes each with a recipe, which it can follow again in another process.


@operation
def make(session: Session, name: str, arguments: Any, named: Any) -> Any:
    """Call a public function of the core."""
    return session.handle(getattr(twinset, name)(*arguments, **_named(named)), "object")


@operation
def verb(session: Session, dataset: Any, name: str, arguments: Any, named: Any) -> Any:
    result = getattr(as_dataset(dataset), name)(*arguments, **_named(named))
    return session.handle(result, "object")


@operation
def arrays(session: Session, leaves: Any) -> Any:
    def frozen(leaf: Any, path: Any) -> Any:
        leaf = from_r.owned(leaf)
        values = as_column(leaf).values
        if isinstance(values, np.ndarray) and as_column(leaf).kind is not from_r.R_TENSOR:
            values.flags.writeable = False
        return leaf

    own = map_leaves(frozen, leaves)
    made = twinset.TensorDataset(**own) if isinstance(own, dict) else twinset.TensorDataset(*own)
    return session.handle(made, "object")


@operation
def table(session: Session, data: Any) -> Any:
    if isinstance(data, str):
        data = pa.RecordBatchReader._import_from_c(int(data)).read_all()
    # "Tables keep their types", so R's doubles are float64 here, as tensors too.
    schema = pa.schema([_typed(field) for field in data.schema])
    return session.handle(twinset.TableDataset(pa.table(data.columns, schema=schema)), "object")


def _typed(field: pa.Field) -> pa.Field:
    return with_kind(field, replace(kind_of(field), untyped=False))


@operation
def subset(session: Session, dataset: Dataset, indices: Any) -> Any:
    return session.handle(Subset(_mapped(dataset), _rows(indices)), "object")


@operation
def passing(session: Session, dataset: Any, verb: str, arguments: Any) -> Any:
    test = Predicate(*arguments) if verb == "filter" else Complete(arguments)
    return positions(passing_rows(_mapped(dataset), test))


@operation
def split(session: Session, dataset: Dataset, fractions: Any, seed: int, stratify: Any) -> Any:
    parts = split_rows(_mapped(dataset), np.atleast_1d(fractions).tolist(), int(seed), stratify)
    return [positions(rows) for rows in parts]


@operation
def attribute(session: Session, target: Any, name: str) -> Any:
    return session.handle(getattr(target, name), "object")


@operation
def about(session: Session, source: Any) -> Any:
    dataset = as_dataset(source)
    return {
        "iterable": not isinstance(dataset, Dataset),
        "batched": isinstance(dataset, Dataset) and dataset._batched,
        "subset": type(getattr(dataset, "_core", None) or dataset) is Subset,
    }


@operation
def length(session: Session, source: Any) -> Any:
    dataset = as_dataset(source)
    return len(dataset) if isinstance(dataset, Dataset) else dataset._length()


@operation
def rows_named(session: Session, dataset: Any, name: str) -> Any:
    """`indices` or `dropped`: rows, or for a zip, rows by member."""
    rows = getattr(dataset, name, None)
    return None if rows is None else map_leaves(lambda each, _: positions(np.asarray(each)), rows)


@operation
def sizes(session: Session, dataset: Any) -> Any:
    found = _mapped(dataset)
    return _for_r(session, found.sizes() if isinstance(found, RoundRobinZip) else found._tokens())


@operation
def summary(session: Session, source: Any, name: str) -> Any:
    return summarise(as_dataset(source), 1, name)


def _work(session: Session, rows: Rows) -> Any:
    work = InR.of(rows, session)
    return work.expression, session.handle(work, "object")


@operation
def fetch(session: Session, source: Any, rows: Any, single: bool) -> Any:
    return _work(session, _mapped(source)._fetch(_rows(rows), single))


@operation
def open_(session: Session, source: Any) -> Any:
    dataset = as_dataset(source)
    assert not isinstance(dataset, Dataset)
    return session.handle(dataset._open(None, None), "object")


@operation
def read(session: Session, reader: Any) -> Any:
    rows = reader.read(1)
    if not len(rows):
        return reader.close()
    return _work(session, rows)


# Python classes.


@operation
def python_class(session: Session, source: str, name: str, process: bool | None) -> Any:
    return session.handle(python_classes.FoundClass(source, name, process), "object")


@operation
def class_about(session: Session, cls: python_classes.FoundClass) -> Any:
    return _for_r(session, cls.about())


@operation
def instantiate(session: Session, cls: Any, arguments: Any, named: Any) -> Any:
    return session.handle(cls.create(arguments, _named(named)), "object")


@operation
def member(session: Session, instance: Any, action: str, *arguments: Any) -> Any:
    """Reach a field or a method of a Python dataset."""
    seed_globals()
    return _for_r(session, python_classes.act(instance, action, *arguments))


# Loaders.


@operation
def loader(session: Session, dataset: Any, options: Any) -> Any:
    options = dict(options)
    start = options.pop("worker_start", None)
    options |= {
        "output": ROutput(options["output"]),
        "worker_init_fn": start and WorkerStart(start),
    }
    if isinstance(options.get("seed"), str):
        options["seed"] = int(options["seed"])
    return session.handle(RLoader(dataset, **options), "object")


@operation
def control(
    session: Session, target: RLoader, progress: str | None, method: str, *given: Any
) -> Any:
    """Call a method of a loader that stands at `progress`. Gives its result and progress."""
    target.resume(session, progress)
    result: Any = None
    if method == "peek":
        run = target._peek_run()
        result = (*target.for_r(run, session), session.handle(run, "object"))
    elif method == "state_dict":
        result = json.dumps(target.state_dict())
    elif method == "summary":
        result = repr(target)
    elif method == "length":
        result = target._count()
    else:
        found = getattr(target, method)
        result = found(*given) if callable(found) else found
    return result, target.progress()


@operation
def begin(session: Session, target: RLoader) -> Any:
    return session.handle(RPass(target), "object")


@operation
def pull(session: Session, current: RPass, progress: str | None, first: bool) -> Any:
    return current.pull(session, progress, first)
