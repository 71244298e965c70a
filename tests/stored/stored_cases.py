"""The datasets and loaders that the stored samples come from. See README.md."""

import collections
import dataclasses
import datetime as dt
import decimal
import functools
import hashlib
import json
import random
import tempfile
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch

import twinset as ts


def plain(value):
    """The values of a batch, as JSON holds them."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return plain(value.tolist())
    return value if isinstance(value, int | float | str | None) else str(value)


def typed(value):
    """The values of an item or a batch, with their types and nesting, as JSON holds them."""
    if isinstance(value, dict):
        return {"dict": [[key, typed(part)] for key, part in value.items()]}
    if hasattr(value, "_fields"):
        return {type(value).__name__: typed(value._asdict())}
    if isinstance(value, list | tuple):
        return {type(value).__name__: [typed(part) for part in value]}
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return f"{value.dtype}{list(value.shape)} {shortened(str(plain(value)))}"
    if isinstance(value, dt.datetime):
        return f"datetime {value.isoformat()} {value.tzinfo}"
    return f"{type(value).__name__} {value}"


def shortened(text):
    return text if len(text) < 400 else hashlib.sha256(text.encode()).hexdigest()


def contents(dataset):
    """All that a stored dataset gives: items, a batch, Arrow columns and a cache's source rows."""
    rows = len(dataset)
    found = {
        "rows": rows,
        "items": [typed(dataset[row]) for row in range(0, rows, 1 + rows // 8)],
        "indices": plain(getattr(dataset, "indices", None)),
    }
    try:
        found["batch"] = typed(dataset[:])
    except ts.DataError:
        # An array of integers has no room for a missing value.
        found["batch"] = None
    found["arrow"] = [
        [field.name, *map(shortened, arrow_column(batch[field.name]))]
        for batch in ts.DataLoader(dataset, max(1, rows), output="arrow")
        for field in batch.schema
    ]
    return found


def arrow_column(column):
    levels = column.dictionary.to_pylist() if pa.types.is_dictionary(column.type) else ""
    shown = column.cast(pa.int64()) if column.type == pa.timestamp("ns") else column
    return f"{column.type} {levels}".strip(), str(plain(shown.to_pylist()))


# Saved datasets and caches. Each function writes one to a path.

Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass
class Point:
    x: float
    tag: str


def categories(codes, ordered=False):
    levels = ["low", "high", "unused", "mid"]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32()), levels, ordered=ordered)


def save_leaves(path):
    moments = [dt.datetime(2020, 3, 29, hour, 30, 0, 250) for hour in (0, 4, 23)]
    integers = ["int8", "int16", "int32", "uint8", "uint16"]
    columns = {name: np.array([np.iinfo(name).max, 0, 1], name) for name in integers} | {
        "int64": [-5, 0, 7],
        "float32": np.array([0.1, np.inf, -0.0], np.float32),
        "float64": [0.1, float("nan"), 1e300],
        "bool": [True, False, True],
        "text": ["", "NA", "gr\u00fc\u00df \u65e5\u672c \U0001f600"],
        "bytes": [b"", b"\0\xff", b"abc"],
        "category": categories([3, 0, 1]),
        "ordered": categories([1, 1, 0], ordered=True),
        "date": [dt.date(1969, 12, 31), dt.date(2020, 2, 29), dt.date(2100, 1, 1)],
        "naive": moments,
        "zoned": [moment.replace(tzinfo=ZoneInfo("Europe/Paris")) for moment in moments],
        "duration": [dt.timedelta(seconds=seconds) for seconds in (-1.5, 0, 90000)],
        "ragged": [[1, 2], [], [3]],
        "words": [["a"], [], ["b", "c"]],
        "code": [1, 3, 2],
        "codes": [[1], [2, 3], []],
    }
    ts.TableDataset(pa.table(columns)).as_index("code", 1).as_index("codes", 1).save(path)


def save_missing(path):
    columns = {
        "integer": [1, None, 3],
        "float": [None, float("nan"), 0.5],
        "bool": [True, False, None],
        "text": ["NA", None, ""],
        "bytes": [None, b"", b"a"],
        "category": categories([None, 3, 0]),
        "date": [dt.date(2020, 1, 1), None, dt.date(2020, 1, 3)],
        "time": pa.array([None, 0, 10**15], pa.timestamp("us", "UTC")),
        "ragged": [[1.5, None], None, []],
        "nothing": pa.nulls(3),
    }
    ts.TableDataset(pa.table(columns)).save(path)


def save_python_only(path):
    columns = {
        "int64": [-(2**63), 2**63 - 1],
        "uint32": np.array([0, 2**32 - 1], np.uint32),
        "uint64": np.array([0, 2**64 - 1], np.uint64),
        "float16": np.array([0.5, 65504], np.float16),
        "decimal": [decimal.Decimal("1.10"), decimal.Decimal("-20.05")],
        "clock": [dt.time(0, 0, 1), dt.time(23, 59, 59, 5)],
        "nanoseconds": pa.array([1, 10**18 + 1], pa.timestamp("ns")),
        "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int32())),
    }
    ts.TableDataset(pa.table(columns)).save(path)


def save_nested(path):
    def item(row):
        return {
            "tuple": (row, (row / 2, f"t{row}")),
            "pair": Pair(np.full(2, row, np.int16), {"deep": row % 2 == 0}),
            "point": Point(row + 0.5, "p"),
            "array": np.arange(6, dtype=np.float32).reshape(2, 3) + row,
            "tensor": torch.arange(4, dtype=torch.int16).reshape(2, 2) * row,
            "scalar_tensor": torch.tensor(row / 4),
            "late": None if row < 2 else dt.date(2020, 1, row),
        }

    ts.as_dataset(range(3)).map(item).save(path)


def save_ragged(path):
    def item(row):
        return {
            "image": np.full((1 + row, 2), row, np.uint8),
            "lists": [[row], [1, 2]],
            "records": [{"id": n, "name": str(n)} for n in range(row + 1)],
        }

    ts.as_dataset(range(3)).map(item).save(path)


def save_pages(path):
    wide = (np.arange(1100)[:, None] // 7 + np.arange(61)).astype(np.uint8)
    ts.TensorDataset(x=np.arange(1100, dtype=np.int32), wide=wide).save(path)


def cache_filtered(path):
    def item(row):
        return {"x": np.full(2, row, np.float32), "ids": list(range(row))}, 1, f"r{row}"

    source = ts.as_dataset(range(9)).subset([8, 0, 3, 5, 2]).map(item)
    return source.cache(path, lambda item: len(item[0]["ids"]) % 2 == 0)


def cache_sharded(path):
    """A build ends a shard at each of its checkpoints, and three of these parts have rows."""
    return complete_table(32).cache(path, lambda item: item["x"] // 4 % 3 == 0 and item["x"] != 13)


def cache_empty(path):
    return ts.TensorDataset(x=np.arange(3)).cache(path, lambda item: False)


def save_empty(path):
    ts.TableDataset(table(3)).subset([]).save(path)


CACHES = {
    "filtered_cache": cache_filtered,
    "sharded_cache": cache_sharded,
    "empty_cache": cache_empty,
}
DATASETS = CACHES | {
    "stream_cache": lambda path: Counting(14).map(as_pair).cache(path, keeps_pair),
    "leaves": save_leaves,
    "missing": save_missing,
    "python_only_leaves": save_python_only,
    "python_only_keys": lambda path: ts.as_dataset([{0: 1, 5: 2, "a": 3}]).save(path),
    "nested": save_nested,
    "ragged": save_ragged,
    "bare": lambda path: ts.as_dataset(["a", "bc"]).save(path),
    "pages": save_pages,
    "empty": save_empty,
}


def as_pair(row):
    return Pair(row, f"r{row}")


def keeps_pair(pair):
    return pair.left % 3 > 0


# The sources of the loaders. Those of one loader start at different numbers.


def numbers(n=22, start=0):
    return ts.TensorDataset(x=np.arange(start, start + n))


def table(n=14, start=0):
    rows = range(start, start + n)
    return pa.table(
        {
            "x": rows,
            "y": [None if row % 5 == 3 else row / 2 for row in rows],
            "day": [dt.date(2020, 1, 1) + dt.timedelta(row) for row in rows],
            "text": [f"\u00e9{row}" for row in rows],
            "kind": categories([row % 2 * 3 for row in rows]),
        }
    )


def complete_table(n=14, start=0):
    return ts.TableDataset(table(n, start).drop_columns("y"))


def sentences(n=22):
    return ts.TableDataset({"ids": [[row] * (1 + row * 7 % 5) for row in range(n)]})


def wide_rows():
    """A row of 32 KiB makes pages of a few rows."""
    return ts.TensorDataset(x=np.arange(40), wide=np.zeros((40, 2**15), np.uint8))


class Items(ts.Dataset):
    def __init__(self, n=22, start=0):
        self.n, self.start = n, start

    def __len__(self):
        return self.n

    def getitem(self, index):
        return {"x": self.start + index}


class Batches(Items):
    def getbatch(self, indices):
        return {"x": self.start + indices}


class Noisy(Items):
    def getitem(self, index):
        return index, random.randrange(99), np.random.randint(99), torch.randint(99, ())


class Counting(ts.IterableDataset):
    """A generator, which has no state."""

    def __init__(self, n=22, start=0):
        self.rows = range(start, start + n)

    def __iter__(self):
        yield from self.rows


class Sized(Counting):
    def __len__(self):
        return len(self.rows)


class Shuffling(Counting):
    """Draws from each global generator, at the start and on the way."""

    def __iter__(self):
        rows = np.random.permutation(self.rows)[torch.randperm(len(self.rows)).numpy()].tolist()
        while rows:
            yield rows.pop(random.randrange(len(rows)))


class ByEpoch(Counting):
    def set_epoch(self, epoch):
        self.shift = epoch * 100

    def __iter__(self):
        return (row + self.shift for row in self.rows)


class Cursor:
    def __init__(self, rows):
        self.rows, self.at = rows, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.at == len(self.rows):
            raise StopIteration
        self.at += 1
        return self.rows[self.at - 1]

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class Seeking(Counting):
    """Its iterator has a state."""

    def __iter__(self):
        return Cursor(self.rows)


class RichCursor(Cursor):
    """Its state has each kind of value that a state may hold."""

    def others(self):
        return [b"\0\xff", "\u00e9", 2**70, 0.1, None, True, np.arange(2, dtype=np.int16) + self.at]

    def state_dict(self):
        return {"at": self.at, "others": self.others()}

    def load_state_dict(self, state):
        self.at = state["at"]
        assert typed(state["others"]) == typed(self.others())


class RichSeeking(Counting):
    def __iter__(self):
        return RichCursor(self.rows)


class Keeping(Counting):
    """The dataset itself has a state."""

    at = 0

    def __iter__(self):
        while self.at < len(self.rows):
            self.at += 1
            yield self.rows[self.at - 1]
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


class OwnShare(Seeking):
    splits_by_rank = True


class TorchStream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(22))


class DrawingSampler:
    def __iter__(self):
        return iter(np.random.permutation(22).tolist())


class SeekingSampler:
    def __iter__(self):
        return Cursor([row * 7 % 22 for row in range(22)])


class KeepingSampler:
    rows, at = range(21, -1, -1), 0
    __iter__ = Keeping.__iter__
    state_dict = Keeping.state_dict
    load_state_dict = Keeping.load_state_dict


class OwnShareSampler:
    splits_by_rank = True

    def __iter__(self):
        return iter(range(1, 44, 2))


class DrawingBatchSampler:
    def __iter__(self):
        return (part.tolist() for part in np.split(np.random.permutation(22), [1, 5, 7, 12, 18]))


def keeps(row):
    return row % 3 != 1


def by_chance(row):
    return random.random() < 0.7


def with_noise(row):
    return row * 100 + np.random.randint(99)


def tokens(row):
    return [row] * (1 + row % 4)


def x_of(item):
    return int(item["x"])


def three(first, second, third):
    return [first(14), second(17, 100), third(13, 200)]


def nested(members):
    return ts.concat([members[0], ts.concat(members[1:])])


def shuffled(members):
    return [member.shuffle(5) for member in members]


def mixed(first, second, **options):
    """The second member is short, so that with `stop="all"` it starts again several times."""
    return ts.mix({"a": first(22), "b": second(7, 100)}, **options)


def zipped():
    return ts.round_robin_zip({"a": numbers(), "b": Items(7, 100)})


def buffered(kind):
    return lambda *arguments: kind(*arguments).shuffle(5)


# Loaders.


@dataclasses.dataclass
class Case:
    """A loader. `data` makes its dataset, and options that are functions make their values."""

    data: object
    options: dict
    #: Whether `data` takes the folder of the samples.
    reads_files: bool
    #: The epochs that have states. With more than one, each has a state at its start too.
    epochs: tuple
    #: Whether there is a state after every batch, and not only after three of them.
    every_step: bool

    def loader(self, folder, data=None):
        if data is None:
            data = self.data(folder) if self.reads_files else self.data()
        options = {
            key: value() if callable(value) else value for key, value in self.options.items()
        }
        defaults = {"batch_size": 1 if {"batch_sampler", "max_tokens"} & set(options) else 4}
        return ts.DataLoader(data, **defaults | {"seed": 7, "output": "numpy"} | options)


LOADERS = {}
LATER = (0, 2)


def case(name, data, reads_files=False, epochs=(0,), every_step=False, **options):
    assert name not in LOADERS
    LOADERS[name] = Case(data, options, reads_files, epochs, every_step)


def file_case(name, data, **options):
    case(name, data, reads_files=True, **options)


def streamed(*names, **options):
    return lambda folder: ts.stream([folder / "inputs" / name for name in names], **options)


samplers = torch.utils.data
case("sequential", numbers, epochs=LATER)
case("random", numbers, shuffle=True, epochs=LATER)
case("random-4096", lambda: numbers(4096), shuffle=True, batch_size=512)
case("random-4097", lambda: numbers(4097), shuffle=True, batch_size=512, epochs=LATER)
case("random-drawn-seed", numbers, shuffle=True, seed=None)
case("random-largest-seed", numbers, shuffle=True, seed=2**64 - 1)
case("random-drop-last", numbers, shuffle=True, drop_last=True)
case("random-items", lambda: numbers(6), shuffle=True, batch_size=None)
case("random-tensors", lambda: ts.TensorDataset(torch.arange(22)), shuffle=True, output="torch")
case("random-rank", lambda: numbers(41), shuffle=True, rank=1, world_size=2)
case("quasi-random", numbers, order="quasi_random")
case("quasi-random-pages", lambda: wide_rows().map(x_of), order="quasi_random", window=8)
case("quasi-random-user", Items, order="quasi_random", window=8)
case(
    "quasi-random-subset",
    lambda: wide_rows().subset(range(38, 0, -2)).map(x_of),
    order="quasi_random",
    window=8,
)
case(
    "quasi-random-concat",
    lambda: ts.concat([wide_rows(), wide_rows()]).map(x_of),
    order="quasi_random",
    window=8,
    batch_size=12,
)
file_case(
    "quasi-random-saved",
    lambda folder: ts.read(folder / "datasets/pages", os_cache=False).select("x"),
    order="quasi_random",
    window=1024,
    batch_size=200,
    epochs=LATER,
)
case("weighted", numbers, sampler=lambda: ts.WeightedSampler(np.arange(22), 30), epochs=LATER)
case("stratified", numbers, sampler=lambda: ts.StratifiedSampler(np.arange(22) % 5 // 3))
case("sampler-list", numbers, sampler=list(range(21, 0, -1)))
case("sampler", numbers, sampler=DrawingSampler, epochs=LATER)
case("sampler-rank", numbers, sampler=DrawingSampler, batch_size=2, rank=1, world_size=2)
case("sampler-iterator-state", numbers, sampler=SeekingSampler)
case("sampler-own-state", numbers, sampler=KeepingSampler)
case("sampler-own-share", lambda: numbers(44), sampler=OwnShareSampler, rank=1, world_size=2)
case("batch-sampler", numbers, batch_sampler=DrawingBatchSampler)
case("torch-sequential", numbers, sampler=lambda: samplers.SequentialSampler(range(22)))
case("torch-random", numbers, sampler=lambda: samplers.RandomSampler(range(22)), epochs=LATER)
case("torch-subset", numbers, sampler=lambda: samplers.SubsetRandomSampler(range(3, 22)))
case("torch-weighted", numbers, sampler=lambda: samplers.WeightedRandomSampler(range(22), 22))
case(
    "torch-distributed",
    lambda: numbers(44),
    sampler=lambda: samplers.DistributedSampler(range(44), 2, 1),
    rank=1,
    world_size=2,
    epochs=LATER,
)
case(
    "torch-batches",
    numbers,
    batch_sampler=lambda: samplers.BatchSampler(samplers.RandomSampler(range(22)), 4, False),
)
case("max-tokens", sentences, max_tokens=14)
case("max-tokens-shuffled", sentences, max_tokens=14, shuffle=True, epochs=LATER)
case("max-tokens-multiple", sentences, max_tokens=14, shuffle=True, batch_multiple=2, batch_size=4)
case("max-tokens-rank", sentences, max_tokens=10, shuffle=True, rank=1, world_size=2)

MAP_STYLE = {
    "arrays": lambda: ts.TensorDataset(np.arange(28.0).reshape(14, 2) / 4, np.arange(14) % 2 == 0),
    "table": complete_table,
    "table-filled": lambda: ts.TableDataset(table()).fill_missing({"y": -1}).select("y", "kind"),
    "table-complete": lambda: ts.TableDataset(table(20)).drop_missing().select("x"),
    "list": lambda: [f"r{row}" for row in range(14)],
    "as-dataset": lambda: ts.as_dataset(range(22)),
    "torch-dataset": lambda: samplers.TensorDataset(torch.arange(22)),
    "user-items": Items,
    "user-batches": Batches,
    "user-noise": lambda: Noisy(14),
    "subset": lambda: numbers(50).subset(range(45, 3, -2)),
    "subset-of-user": lambda: Items(50).subset(range(45, 3, -2)),
    "split": lambda: numbers(40).split([0.5, 0.5], seed=3)[1],
    "filter": lambda: numbers(30).filter(lambda item: keeps(item["x"])),
    "select": lambda: ts.TableDataset(table()).select(a=["x", "x"], b="text"),
    "as-index": lambda: numbers(22, 1).as_index("x", base=1),
    "map": lambda: numbers().map(x_of).map(with_noise),
    "map-batches": lambda: numbers().map_batches(lambda batch: batch["x"] * 2),
    "sorted": lambda: sentences(16).filter_by_size(4).sort_by_size(),
    "concat": lambda: ts.concat(three(numbers, numbers, numbers)),
    "concat-tables": lambda: ts.concat([complete_table(7), complete_table(7, 100)]),
    "concat-nested": lambda: nested(three(numbers, Items, Batches)),
    "concat-views": lambda: nested(three(numbers, numbers, numbers)).subset(range(0, 44, 2)),
    "mix": lambda: mixed(numbers, numbers, weights=[2, 1]),
    "mix-first": lambda: mixed(numbers, Items, weights=[2, 1], stop="first"),
    "mix-temperature": lambda: mixed(numbers, numbers, temperature=2),
    "mix-mapped": lambda: mixed(numbers, numbers).select("x").map(lambda item: item),
    "mix-subset": lambda: mixed(numbers, numbers).subset(range(0, 40, 2)),
    "mix-in-concat": lambda: ts.concat([numbers(5, 200), mixed(numbers, numbers)]),
    "mix-of-concat": lambda: ts.mix(
        {"a": ts.concat([numbers(9), Items(5, 50)]), "b": Items(5, 99)}
    ),
    "zip": zipped,
    "zip-arrays": lambda: ts.round_robin_zip({"a": numbers(), "b": numbers(7, 100)}),
    "zip-mapped": lambda: zipped().map(lambda item: (item["a"]["x"], item["b"]["x"])),
    "zip-subset": lambda: zipped().subset(range(2, 20)),
    "zip-eval": lambda: ts.round_robin_zip({"a": numbers(30), "b": numbers()}, eval_key="b"),
}
for name, data in MAP_STYLE.items():
    case(f"map-style-{name}", data, shuffle=True, epochs=LATER if name in ("mix", "zip") else (0,))
for name in ("concat", "mix", "zip"):
    case(f"map-style-{name}-in-order", MAP_STYLE[name])
file_case("read-csv", lambda folder: ts.read(folder / "inputs/a.csv"), shuffle=True)
file_case("read-parquet", lambda folder: ts.read(folder / "inputs/a.parquet"), shuffle=True)
file_case("read-features", lambda folder: ts.read_features(folder / "inputs/a.pt"), shuffle=True)
file_case(
    "read-cache",
    lambda folder: ts.read(folder / "datasets/stream_cache"),
    shuffle=True,
    batch_size=2,
)

SCRATCH = tempfile.TemporaryDirectory()


@functools.cache
def written(name, start):
    """Files that later releases read with other pages, columns or types. They are not stored."""
    folder = Path(SCRATCH.name, f"{name}-{start}")
    (folder / "k=1").mkdir(parents=True)
    rows, wide = np.arange(start, start + 150), name.startswith("wide")
    # 2,048 bytes a row is just the size at which one more column halves a page's rows.
    table = pa.table({"x": rows} | {f"c{n}": rows * n for n in range(1, 300 if wide else 256)})
    if name == "years":
        table = table.set_column(1, "day", pa.array([f"13/{1 + row % 9}/47" for row in rows]))
    if name == "labels":
        about = {"info": {"features": {"y": {"_type": "ClassLabel", "names": ["no", "yes"]}}}}
        table = table.set_column(1, "y", pa.array(rows % 3 - 1))
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
    if name == "index":
        index = {"kind": "range", "name": "id", "start": 5, "stop": 155, "step": 1}
        table = table.replace_schema_metadata({"pandas": json.dumps({"index_columns": [index]})})
    if name in ("wide-csv", "partitions", "years"):
        pyarrow.csv.write_csv(table, folder / ("k=1/a.csv" if name == "partitions" else "a.csv"))
    else:
        pyarrow.parquet.write_table(table, folder / "k=1/a.parquet")
    return folder


def reread(name, start=0, **options):
    return ts.read(written(name, start), **options).select("x")


def cached(name, source):
    return source.cache(Path(SCRATCH.name, name))


def nested_block(row):
    return {"x": np.int32(row), "in": {"block": np.zeros(2**13 - 1, np.int32)}}


PAGED = {
    **{
        name: functools.partial(reread, name)
        for name in ("wide-csv", "wide-parquet", "partitions", "index", "labels", "years")
    },
    "wide-copy": lambda: reread("wide-csv", os_cache=False),
    "partitions-copy": lambda: reread("partitions", os_cache=False),
    "wide-subset": lambda: reread("wide-csv").subset(range(140, 0, -2)),
    "wide-and-partitions": lambda: ts.concat([reread("wide-csv"), reread("partitions", 500)]),
    "wide-cache": lambda: cached("wide", ts.read(written("wide-csv", 0))).select("x"),
    "nested-cache": lambda: cached("nested", ts.as_dataset(range(70)).map(nested_block)).select(
        "x"
    ),
}
for name, data in PAGED.items():
    case(f"reread-{name}", data, order="quasi_random", window=64, batch_size=16)
case("reread-at-random", PAGED["partitions"], shuffle=True, batch_size=16)

case("generator", Counting, epochs=LATER)
case("generator-sized", Sized, drop_last=True)
case("generator-one-shot", lambda: (row for row in range(22)))
case("generator-items", lambda: Counting(6), batch_size=None)
case("generator-shuffling", Shuffling, epochs=LATER)
case("generator-by-epoch", ByEpoch, epochs=LATER)
case("torch-iterable", TorchStream)
case("iterator-state", Seeking, epochs=LATER)
case("iterator-rich-state", RichSeeking)
case("dataset-state", Keeping, epochs=LATER)
for name in (
    "a.csv",
    "a.csv.gz",
    "a.jsonl",
    "a.jsonl.gz",
    "a.txt",
    "a.parquet",
    "a.arrow",
    "a.npy",
):
    file_case(f"stream-{name}", streamed(name))
file_case("stream-csv-files", streamed("a.csv", "b.csv"), every_step=True)
file_case("stream-csv-columns", streamed("a.csv", columns=["x"]), epochs=LATER)
file_case("stream-parquet-files", streamed("a.parquet", "b.parquet", columns=["x"]), batch_size=7)
for name in ("a.pt", "a.features"):
    file_case(
        f"stream-{name}", lambda folder, name=name: ts.stream_features(folder / "inputs" / name)
    )
file_case("stream-saved", lambda folder: ts.stream(folder / "datasets/pages"), batch_size=130)
file_case(
    "stream-shards", lambda folder: ts.stream(folder / "datasets/sharded_cache"), batch_size=3
)
file_case(
    "quasi-random-shards",
    lambda folder: ts.read(folder / "datasets/sharded_cache").select("x"),
    order="quasi_random",
    window=4,
    batch_size=2,
)
file_case("stream-cache", lambda folder: ts.stream(folder / "datasets/stream_cache"), batch_size=2)


def csv_numbers(folder, *names):
    return streamed(*names)(folder).map(x_of)


STREAM_VIEWS = {
    "filter": lambda rows: rows.filter(keeps),
    "random-filter": lambda rows: rows.filter(by_chance),
    "map": lambda rows: rows.map(with_noise),
    "shuffle": lambda rows: rows.shuffle(6),
    "shuffle-twice": lambda rows: rows.shuffle(6).shuffle(9),
    "pack": lambda rows: rows.map(tokens).pack(3, drop_last=True),
    "filter-shuffle-map": lambda rows: rows.filter(by_chance).shuffle(6).map(with_noise),
    "map-shuffle-filter": lambda rows: rows.map(with_noise).shuffle(6).filter(by_chance),
    "shuffle-pack-shuffle": lambda rows: rows.shuffle(6).map(tokens).pack(3).shuffle(5),
}
for name, view in STREAM_VIEWS.items():
    epochs = LATER if name == "shuffle" else (0,)
    case(f"{name}-stateless", lambda view=view: view(Counting(28)), epochs=epochs)
    case(f"{name}-stateful", lambda view=view: view(Seeking(28)), epochs=epochs)
case("shuffle-shuffling", lambda: Shuffling().shuffle(6))
case("shuffle-dataset-state", lambda: Keeping().shuffle(6))
file_case("shuffle-files", lambda folder: csv_numbers(folder, "a.csv", "b.csv").shuffle(6))
file_case("pack-file", lambda folder: streamed("a.jsonl")(folder).select(ids="ids").pack(2))
file_case(
    "select-file", lambda folder: streamed("a.csv")(folder).drop_missing().select("x", "text")
)

MEMBERS = {
    "stateless": lambda: three(Counting, Counting, Counting),
    "stateful": lambda: three(Seeking, Keeping, Seeking),
    "stateful-first": lambda: three(Seeking, Counting, Seeking),
    "stateless-first": lambda: three(Counting, Seeking, Counting),
    "shuffling": lambda: three(Shuffling, Shuffling, Shuffling),
    "shuffled-stateless": lambda: shuffled(three(Counting, Counting, Counting)),
    "shuffled-stateful": lambda: shuffled(three(Seeking, Seeking, Seeking)),
}
for name, members in MEMBERS.items():
    case(f"concat-{name}", lambda members=members: ts.concat(members()))
    case(f"nested-concat-{name}", lambda members=members: nested(members()))
for name in ("stateless", "stateful", "shuffled-stateless", "shuffled-stateful"):
    members = MEMBERS[name]
    case(f"shuffle-of-concat-{name}", lambda members=members: ts.concat(members()).shuffle(6))
    case(
        f"mix-of-concat-{name}",
        lambda members=members: ts.mix({"a": ts.concat(members()), "b": Seeking(9, 300)}, [4, 1]),
    )
case("concat-at-edges", lambda: ts.concat([Seeking(8), Seeking(12, 100)]), every_step=True)
case(
    "concat-of-random-filters",
    lambda: ts.concat([member.filter(by_chance) for member in MEMBERS["stateful"]()]),
)
file_case(
    "concat-files",
    lambda folder: ts.concat([csv_numbers(folder, name) for name in ("a.csv", "b.csv")]),
)
file_case(
    "concat-shuffled-files",
    lambda folder: ts.concat(shuffled(csv_numbers(folder, name) for name in ("a.csv", "b.csv"))),
)

PAIRS = {
    "stateless": (Counting, Counting),
    "stateful": (Seeking, Keeping),
    "one-stateful": (Counting, Seeking),
    "shuffling": (Shuffling, Shuffling),
    "shuffled-stateless": (buffered(Counting), buffered(Counting)),
    "shuffled-stateful": (buffered(Seeking), buffered(Seeking)),
}
for name, pair in PAIRS.items():
    epochs = LATER if name == "shuffled-stateful" else (0,)
    case(f"mix-all-{name}", lambda pair=pair: mixed(*pair), epochs=epochs)
    case(f"mix-first-{name}", lambda pair=pair: mixed(*pair, weights=[2, 1], stop="first"))
case("mix-temperature", lambda: mixed(Sized, Sized, temperature=2))
case("shuffle-of-mix", lambda: mixed(Seeking, Seeking).shuffle(6))
case("mix-of-mix", lambda: ts.mix({"a": mixed(Seeking, Seeking), "b": Seeking(9, 300)}, [4, 1]))
case("concat-of-mix", lambda: ts.concat([Seeking(6, 300), mixed(Seeking, Seeking)]))
file_case(
    "mix-files",
    lambda folder: ts.mix({name: csv_numbers(folder, f"{name}.csv") for name in "ab"}, [3, 1]),
)

for rank in (0, 1):
    case(f"rank-{rank}-stateless", lambda: Counting(41), rank=rank, world_size=2)
    case(f"rank-{rank}-shuffle", lambda: Seeking(41).shuffle(6), rank=rank, world_size=2)
case("rank-uneven", lambda: Seeking(49), rank=2, world_size=3, batch_size=3, even_ranks=False)
file_case("rank-files", streamed("a.csv", "b.csv"), rank=1, world_size=2, batch_size=2)
case("own-share", OwnShare, rank=1, world_size=2, epochs=LATER)
case("own-share-shuffle", lambda: OwnShare().shuffle(6), rank=1, world_size=2)
case("own-share-concat", lambda: ts.concat([OwnShare(9), OwnShare(13, 100)]), rank=1, world_size=2)

#: For some loaders, data that must refuse their states.
OTHER_DATA = {
    "sequential": lambda folder: numbers(23),
    "random": lambda folder: numbers(22, 1),
    "map-style-table": lambda folder: complete_table(14, 1),
    "map-style-subset-of-user": lambda folder: Items(50).subset(range(21)),
    "map-style-concat": lambda folder: ts.concat(three(numbers, numbers, numbers)[::-1]),
    "map-style-mix": lambda folder: ts.mix({"a": numbers(22, 1), "b": numbers(7)}, [2, 1]),
    "map-style-zip-arrays": lambda folder: ts.round_robin_zip({"a": numbers(), "b": numbers(7)}),
    "reread-wide-csv": lambda folder: reread("wide-csv", 1),
    "reread-partitions": lambda folder: reread("partitions", 1),
    "reread-labels": lambda folder: reread("labels", 1),
    "generator": lambda folder: numbers(),
    "stream-a.csv": streamed("b.csv"),
    "stream-csv-files": streamed("b.csv", "a.csv"),
    "shuffle-stateful": lambda folder: Seeking(28).shuffle(7),
}


def batches(loader):
    """The values of each batch. A long batch is recorded as its digest."""
    values = map(plain, loader)
    return [value if len(str(value)) < 400 else shortened(str(value)) for value in values]
