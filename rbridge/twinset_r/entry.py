"""What R can ask of the core. Each operation gets the session and its arguments as R sent them."""

from __future__ import annotations

import functools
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
from twinset.combining import as_dataset
from twinset.dataset import Dataset
from twinset.fetch import pickling
from twinset.files import credentials
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.summary import summarise
from twinset.graph.transform import as_transform
from twinset.iterable import IterableDataset
from twinset.randomness import Scope, active_scope, seed_globals
from twinset.recipe import current_node
from twinset.sources.foreign import node_of
from twinset.values.arrow import kind_of, with_kind
from twinset.values.column import as_column
from twinset.values.rows import Rows
from twinset.values.schema import Schema
from twinset.values.tree import map_leaves
from twinset.view import subset_of
from twinset.views.filter import passing_rows
from twinset.views.missing import complete_rows
from twinset.views.split import Split, by_member
from twinset.views.subset import Subset
from twinset.views.zip import Zip
from twinset_r import from_r, placement
from twinset_r.deferred import InR
from twinset_r.loader import Place, RLoader, ROutput, RPass, WorkerStart, as_text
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


def _node(source: object) -> Any:
    """While a batch is loading, nothing may have changed."""
    return (node_of if active_scope() else current_node)(as_dataset(source))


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
    return session.handle(placement.restore(data), "object")


# Datasets. R makes each with a recipe, which it can follow again in another process.


@operation
def make(session: Session, name: str, arguments: Any, named: Any) -> Any:
    """Call a public function of the core."""
    return session.handle(getattr(twinset, name)(*arguments, **_named(named)), "object")


@operation
def conceal(session: Session, uri: str) -> str:
    return credentials.conceal(uri)


@operation
def verb(session: Session, dataset: Any, name: str, arguments: Any, named: Any) -> Any:
    """Not looked up on the dataset, which may have a field of that name."""
    dataset = as_dataset(dataset)
    method = getattr(Dataset if isinstance(dataset, Dataset) else IterableDataset, name)
    return session.handle(method(dataset, *arguments, **_named(named)), "object")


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
    return session.handle(subset_of(as_dataset(dataset), _rows(indices)), "object")


@operation
def passing(session: Session, dataset: Any, verb: str, arguments: Any) -> Any:
    if verb == "filter":
        return positions(passing_rows(_node(dataset), as_transform(*arguments).keeps, ()))
    test = functools.partial(complete_rows, fields=arguments)
    return positions(passing_rows(_node(dataset), test, arguments))


@operation
def split(session: Session, dataset: Dataset, fractions: Any, seed: int, stratify: Any) -> Any:
    """The rows of each part, or None if the parts are made member by member, by `part`."""
    node, shares = _node(dataset), np.atleast_1d(fractions).tolist()
    if by_member(node):
        return None
    assigned = Split.of(node, shares, int(seed), stratify).assignment(node)
    return [positions(np.flatnonzero(assigned == number)) for number in range(len(shares))]


@operation
def part(
    session: Session, dataset: Dataset, fractions: Any, seed: int, stratify: Any, k: int
) -> Any:
    parts = Dataset.split(
        as_dataset(dataset), np.atleast_1d(fractions).tolist(), int(seed), stratify
    )
    return session.handle(parts[k - 1], "object")


@operation
def attribute(session: Session, target: Any, name: str) -> Any:
    return session.handle(getattr(target, name), "object")


@operation
def about(session: Session, source: Any) -> Any:
    node = _node(source)
    return {
        "iterable": not isinstance(node, Indexed),
        "batched": node.traits.batched,
        "subset": isinstance(node, Subset),
    }


@operation
def length(session: Session, source: Any) -> Any:
    dataset = as_dataset(source)
    return len(dataset) if isinstance(dataset, Dataset) else walk.length(node_of(dataset))


@operation
def rows_named(session: Session, dataset: Any, name: str) -> Any:
    """`indices` or `dropped`: rows, or for a zip, rows by member."""
    rows = getattr(dataset, name, None)
    return None if rows is None else map_leaves(lambda each, _: positions(np.asarray(each)), rows)


@operation
def sizes(session: Session, dataset: Any) -> Any:
    node = _node(dataset)
    return _for_r(session, Dataset.sizes(dataset) if isinstance(node, Zip) else walk.sizes(node))


@operation
def summary(session: Session, source: Any, name: str) -> Any:
    return summarise(_node(source), 1, name)


def _work(session: Session, rows: Rows) -> Any:
    work = InR.of(rows, session)
    return work.expression, session.handle(work, "object")


@operation
def fetch(session: Session, source: Any, rows: Any, single: bool) -> Any:
    node: Any = node_of(as_dataset(source))
    return _work(session, node.fetch(_rows(rows), single))


@operation
def open_(session: Session, source: Any) -> Any:
    return session.handle(_node(source).open_outside_loader(), "object")


@operation
def read(session: Session, reader: Any) -> Any:
    rows = reader.read(1)
    if not len(rows):
        return reader.close()
    return _work(session, rows)


# Python classes.


@operation
def python_class(session: Session, source: str, name: str, process: bool | None) -> Any:
    return session.handle(placement.FoundClass(source, name, process), "object")


@operation
def class_about(session: Session, cls: placement.FoundClass) -> Any:
    return _for_r(session, cls.about())


@operation
def instantiate(session: Session, cls: Any, arguments: Any, named: Any) -> Any:
    return session.handle(cls.create(arguments, _named(named)), "object")


@operation
def member(session: Session, instance: Any, action: str, *arguments: Any) -> Any:
    """Reach a field or a method of a Python dataset."""
    seed_globals()
    return _for_r(session, placement.act(instance, action, *arguments))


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
def control(session: Session, target: RLoader, place: Place, method: str, *given: Any) -> Any:
    """Call a method of a loader at `place`. Gives its result, and its progress if that is new."""
    before = target.move_to(session, place)
    seed = before.seed
    result: Any = None
    if method == "peek":
        run = target._peek_run()
        result = (*target._output.for_r(run, session), session.handle(run, "object"))
    elif method == "state_dict":
        result = json.dumps(target.state_dict())
    else:
        found = getattr(target, {"summary": "__repr__", "length": "_count"}.get(method, method))
        result = found(*given) if callable(found) else found
    after = target._progress
    return result, None if after is before and after.seed == seed else as_text(after)


@operation
def begin(session: Session, target: RLoader) -> Any:
    return session.handle(RPass(target), "object")


@operation
def pull(session: Session, current: RPass, place: Place, first: bool) -> Any:
    return current.pull(session, place, first)


@operation
def check(session: Session, current: RPass, fields: Any, row: int) -> None:
    """Compare a batch that R has computed with the others of its pass."""
    sorts = {
        tuple(key - 1 if isinstance(key, int) else key for key in path): (sort, levels or None)
        for path, sort, levels in fields
    }
    current.current.check(Schema(sorts, row - 1))
