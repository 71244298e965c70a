"""What R can ask of the core. Each operation gets the session and its arguments as R sent them."""

from __future__ import annotations

import functools
import itertools
import json
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import twinset
from twinset.arguments import Indices
from twinset.combining import as_dataset
from twinset.dataset import Dataset, parts_of
from twinset.fetch import pickling
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Reader
from twinset.graph.summary import summarise
from twinset.iterable import IterableDataset
from twinset.randomness import Scope, active_scope, seed_globals
from twinset.ranks import peers
from twinset.recipe import current_node
from twinset.sources.foreign import node_of
from twinset.store import credentials
from twinset.values.arrow import to_record_batch
from twinset.values.column import Leaf, as_column
from twinset.values.rows import Rows
from twinset.values.schema import Schema
from twinset.values.tree import Path, Tree, branches, map_leaves, named_branches
from twinset.view import subset_of, view
from twinset.views import fitted
from twinset.views.encode import Encode
from twinset.views.filter import filter_test, passing_rows
from twinset.views.look import collect, field_names
from twinset.views.missing import complete_rows
from twinset.views.pack import packed
from twinset.views.split import Split, by_member, fold_fractions, fold_parts
from twinset.views.standardize import Standardize
from twinset.views.subset import Subset
from twinset.views.tokens import Packing
from twinset.views.zip import Zip
from twinset_r import from_r, parts, placement, tables
from twinset_r.conditions import cause_for_r
from twinset_r.deferred import InR
from twinset_r.loader import Place, RLoader, RPass, WorkerStart, as_text
from twinset_r.session import Session
from twinset_r.to_r import Converter, argument, positions
from twinset_r.wire import Vector, text

Operation = Callable[..., object]
OPERATIONS: dict[str, Operation] = {}
#: An R list of arguments. An empty one arrives as a tuple, even where names are expected.
Arguments = tuple[Any, ...]
Named = Mapping[str, object] | tuple[()] | None


def operation(function: Operation, name: str = "") -> Operation:
    """Register `function`. It gets ordinary Python values, with whole doubles as ints."""

    def serve(session: Session, *given: Vector | None) -> object:
        return function(session, *(from_r.python(each, session, whole=True) for each in given))

    OPERATIONS[(name or function.__name__).rstrip("_")] = serve
    return function


def unconverted(function: Operation) -> Operation:
    """Register a function that gets R's vectors as they are, which saves time in each batch."""
    OPERATIONS[function.__name__] = function
    return function


def maker(function: Operation, name: str = "") -> Operation:
    """An operation that needs no session, and whose result stays in Python behind a handle."""

    def make(session: Session, *given: object) -> Vector:
        return session.handle(function(*given), "object")

    return operation(make, name or function.__name__)


maker(getattr, "attribute")
maker(placement.restore, "unpickle")
maker(placement.FoundClass, "python_class")


def _rows(indices: int | Indices) -> Indices:
    """R's indices, which it has checked, as rows from 0."""
    return np.array(indices, np.int64, ndmin=1) - 1


def _node(source: object) -> Any:
    """The node of a dataset, checked for changes unless a batch is loading."""
    return (node_of if active_scope() else current_node)(as_dataset(source))


def _named(values: Named) -> dict[str, object]:
    return dict(values or {})


@unconverted
def seeded(session: Session, seed: Vector, op: Vector, *given: Vector | None) -> object:
    """Another operation, for R code that is itself loading a batch."""
    with Scope(from_r.scalar(seed)):
        return OPERATIONS[from_r.scalar(op)](session, *given)


@operation
def versions(session: Session) -> object:
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "core": twinset.__version__,
        "numpy": np.__version__,
        "pyarrow": pa.__version__,
    }


@unconverted
def fill(session: Session, numbers: Vector, addresses: Vector) -> bool:
    """`numbers` are whether to wait, the keys of the values, and how many addresses each has."""
    wait, *rest = numbers.data.tolist()
    keys, counts = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    each = (int(address, 16) for address in addresses.data)
    targets = [list(itertools.islice(each, count)) for count in counts]
    return session.fill(zip(keys, targets, strict=True), wait)


@operation
def call(session: Session, function: Operation, arguments: Arguments, named: Named) -> object:
    seed_globals()
    return argument(session, function(*arguments, **_named(named)))


@operation
def pickle_(session: Session, value: object) -> bytes:
    return pickling.dumps_whole(value)


@operation
def revision(session: Session, value: object) -> str:
    return repr(pickling.Revision(value).checksum)


# Datasets. R makes each with a recipe, which it can follow again in another process.


@maker
def make(name: str, arguments: Arguments, named: Named) -> object:
    """Call a public function of the core."""
    return getattr(twinset, name)(*arguments, **_named(named))


@operation
def conceal(session: Session, uri: str) -> str:
    return credentials.conceal(uri)


@maker
def verb(dataset: object, name: str, arguments: Arguments, named: Named) -> object:
    """Call a verb. It is looked up on the class, because a field may have the same name."""
    dataset = as_dataset(dataset)
    method = getattr(Dataset if isinstance(dataset, Dataset) else IterableDataset, name)
    return method(dataset, *arguments, **_named(named))


@maker
def pack(dataset: object, length: int, drop_last: bool, eos: object, positions: bool) -> object:
    packing = Packing(length, bool(drop_last), eos, positions, base=1)
    return view(packed, as_dataset(dataset), packing=packing)


@maker
def arrays(leaves: Tree) -> object:
    def frozen(leaf: Leaf, path: Path) -> Leaf:
        leaf = from_r.owned(leaf)
        values = as_column(leaf).values
        if isinstance(values, np.ndarray) and as_column(leaf).kind is not from_r.R_TENSOR:
            values.flags.writeable = False
        return leaf

    own = map_leaves(frozen, leaves)
    return twinset.TensorDataset(**own) if isinstance(own, dict) else twinset.TensorDataset(*own)


@unconverted
def table(session: Session, data: Vector, rows: Vector | None = None) -> Vector:
    """A data frame of so many rows, or the address of an Arrow stream."""
    if rows is not None:
        return session.handle(tables.from_frame(data, from_r.scalar(rows)), "object")
    stream = pa.RecordBatchReader._import_from_c(int(from_r.scalar(data)))
    return session.handle(tables.from_arrow_table(stream.read_all()), "object")


@maker
def subset(dataset: Dataset, indices: int | Indices) -> object:
    return subset_of(as_dataset(dataset), _rows(indices))


@operation
def passing(session: Session, dataset: object, verb: str, arguments: Arguments) -> object:
    if verb == "filter":
        return positions(passing_rows(_node(dataset), filter_test(*arguments), ()))
    test = functools.partial(complete_rows, fields=arguments)
    return positions(passing_rows(_node(dataset), test, arguments))


@operation
def split_seed(session: Session, drawn: int) -> int:
    return peers.split_seed(drawn, may_import_torch=not session.r_is_host)


def _parts(how: dict[str, Any], rows: int) -> tuple[Any, ...]:
    """The arguments of `parts_of` for a split, or for `k` folds."""
    if "k" in how:
        shares, wanted = fold_fractions(how["k"], rows), fold_parts(how["k"])
    else:
        shares = np.atleast_1d(how["fractions"]).tolist()
        wanted = [[number] for number in range(len(shares))]
    seed = None if how["seed"] is None else int(how["seed"])
    return shares, seed, how["stratify"], how["group"], wanted


@operation
def split(session: Session, dataset: Dataset, how: dict[str, Any]) -> object:
    """The rows of each part. They are None if the parts are made member by member, by `part`."""
    node = _node(dataset)
    *arguments, wanted = _parts(how, len(node))
    if by_member(node):
        return [None] * len(wanted)
    return [positions(np.asarray(x)) for x in Split.of(node, *arguments).choices(node, wanted)]


@maker
def part(dataset: Dataset, how: dict[str, Any], number: int) -> object:
    shares, seed, stratify, group, wanted = _parts(how, len(_node(dataset)))
    return parts_of(as_dataset(dataset), shares, seed, stratify, group, [wanted[number - 1]])[0]


@operation
def fields(session: Session, source: object) -> object:
    return argument(session, field_names(_node(source)))


@operation
def field_count(session: Session, source: object) -> object:
    """None if only a user's code could tell."""
    rows = walk.specimen(_node(source))
    return None if rows is None else len(named_branches(rows.batch()) or ())


@operation
def frame(session: Session, source: object, keys: Arguments, limit: int | None) -> object:
    node = _node(source)
    if any(isinstance(key, int) for key in keys):
        names = dict(enumerate(field_names(node)))
        keys = tuple(names.get(key, key) for key in keys)
    rows = collect(node, keys, limit)
    batch = rows.batch()
    fields = {"value": batch} if branches(batch) is None else batch
    return Converter(session, rows.index).frame(fields, len(rows))


@operation
def to_arrow(session: Session, source: object) -> object:
    return session.arrow(to_record_batch(collect(_node(source)).batch()))


@operation
def statistics(session: Session, source: object, keys: Arguments, labels: Arguments) -> object:
    return argument(session, fitted.statistics(_node(source), keys, labels))


@operation
def fit(session: Session, source: object, verb: str, keys: Arguments) -> object:
    stage = Standardize if verb == "standardize" else Encode
    return argument(session, stage.fit(_node(source), keys))


@operation
def about(session: Session, source: object) -> object:
    node = _node(source)
    return {
        "iterable": not isinstance(node, Indexed),
        "batched": node.traits.batched,
        "subset": isinstance(node, Subset),
        "draws": bool(node.traits.draws),
    }


@operation
def length(session: Session, source: object) -> object:
    dataset = as_dataset(source)
    return len(dataset) if isinstance(dataset, Dataset) else walk.length(node_of(dataset))


@operation
def rows_named(session: Session, dataset: object, name: str) -> object:
    """`indices` or `dropped`: rows, or for a zip, rows by member."""
    rows = getattr(dataset, name, None)
    return None if rows is None else map_leaves(lambda each, _: positions(np.asarray(each)), rows)


@operation
def sizes(session: Session, dataset: Dataset) -> object:
    node = _node(dataset)
    return argument(session, Dataset.sizes(dataset) if isinstance(node, Zip) else walk.sizes(node))


@operation
def summary(session: Session, source: object, name: str) -> object:
    return summarise(_node(source), 1, name)


def _work(session: Session, rows: Rows) -> object:
    work = InR.of(rows, session)
    return work.expression, session.handle(work, "object")


@operation
def fetch(session: Session, source: object, rows: int | Indices, single: bool) -> object:
    node: Any = node_of(as_dataset(source))
    return _work(session, node.fetch(_rows(rows), single))


@maker
def open_(source: object) -> object:
    return _node(source).open_outside_loader()


@operation
def read(session: Session, reader: Reader) -> object:
    rows = reader.read(1)
    if len(rows):
        return _work(session, rows)
    reader.close()
    return None


# Python classes.


@operation
def class_about(session: Session, cls: placement.FoundClass) -> object:
    return argument(session, cls.about())


@maker
def instantiate(cls: placement.FoundClass, arguments: Arguments, named: Named) -> object:
    return cls.create(arguments, _named(named))


@operation
def member(session: Session, instance: object, action: str, *arguments: object) -> object:
    """Reach a field or a method of a Python dataset."""
    seed_globals()
    return argument(session, placement.act(instance, action, *arguments))


# Loaders.


@maker
def loader(dataset: object, options: dict[str, Any]) -> object:
    start = options.pop("worker_start", None)
    options["worker_init_fn"] = start and WorkerStart(start)
    if isinstance(options.get("seed"), str):
        options["seed"] = int(options["seed"])
    return RLoader(dataset, **options)


@operation
def control(session: Session, target: RLoader, place: Place, method: str, *given: Any) -> object:
    """Call a method of a loader at `place`. Gives its result, and its progress if that is new."""
    before = target.move_to(session, place)
    seed = before.seed
    result: object = None
    if method in ("peek", "collate"):
        epochs = target._epochs
        run = epochs.peek() if method == "peek" else parts.collated(epochs, session, *given)
        result = (*target.output.for_r(run, session), session.handle(run, "object"))
    elif method in target.parts:
        batches = target.parts[method].batches(target.drop_last and method == "batch_sampler")
        result = session.handle(batches, "object")
    elif method == "rows":
        result = len(target.parts["sampler"])
    elif method == "state_dict":
        result = json.dumps(target.state_dict())
    elif method == "length":
        result = target._epochs.count()
    else:
        found = getattr(target, "__repr__" if method == "summary" else method)
        result = found(*given) if callable(found) else found
    after = target._epochs.progress
    return result, None if after is before and after.seed == seed else as_text(after)


@operation
def skipped(session: Session, target: RLoader) -> object:
    failures = target._epochs.tally.failures
    rows = np.array([failure.row for failure in failures], np.int64)
    return positions(rows), text([cause_for_r(failure.cause) for failure in failures])


@operation
def sampled(session: Session, batches: Iterator[list[Any]]) -> object:
    return parts.next_batches(batches)


@unconverted
def pull(
    session: Session, numbers: Vector, progress: Vector | None, answer: Vector | None
) -> object:
    """The next run of a pass. Given a loader, it begins a pass, and adds the handle of that."""
    key, received, read_back, first = numbers.data.tolist()
    source = session.held(key)
    current = source if isinstance(source, RPass) else RPass(source)
    place = (from_r.scalar(progress), received, bool(read_back))
    run = current.pull(session, place, bool(first), answer)
    return *run, None if current is source else session.handle(current, "object")


@operation
def check(session: Session, current: RPass, fields: Any, row: int) -> None:
    """Compare a batch that R has computed with the others of its pass."""
    sorts = {
        tuple(key - 1 if isinstance(key, int) else key for key in path): (sort, levels or None)
        for path, sort, levels in fields
    }
    current.current.check(Schema(sorts, row - 1))
