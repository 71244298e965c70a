"""The sources and functions that a chain's code names, as a user would write them.

Each source takes `ids` and the names of its fields. A row's values follow from its id.
"""

import json
import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import twinset as ts

TYPES = {"id": pa.int64(), "v": pa.float64(), "c": pa.int64(), "t": pa.list_(pa.int64())}


def record(number, fields):
    """`v` is sometimes missing, `c` is a code from 1, and `t` has tokens, none of them 0."""
    values = {
        "id": number,
        "v": None if number % 4 == 3 else number + 0.5,
        "c": number % 3 + 1,
        "t": tuple(range(number * 10, number * 10 + size_of(number))),
    }
    return {name: values[name] for name in fields.split()}


def size_of(number):
    return number * 7 % 5 + 1


def item(number, fields):
    row = record(int(number), fields)
    return {
        name: np.array(cell) if name == "t" else math.nan if cell is None else cell
        for name, cell in row.items()
    }


def items(ids, fields):
    return [item(number, fields) for number in ids]


def arrays(ids, fields):
    rows = items(ids, fields)
    columns = {name: [row[name] for row in rows] for name in fields.split()}
    return {name: cells if name == "t" else np.array(cells) for name, cells in columns.items()}


def tensors(ids, fields):
    import torch

    return {name: torch.from_numpy(array) for name, array in arrays(ids, fields).items()}


def table(ids, fields, chunk=100):
    schema = pa.schema({name: TYPES[name] for name in fields.split()})
    whole = pa.Table.from_pylist([record(number, fields) for number in ids], schema)
    return pa.Table.from_batches(whole.to_batches(chunk))


def files(ids, fields, stem, extension, rows_each):
    """Write the rows to files unless they are there already, and return the paths."""
    paths = []
    for start in range(0, len(ids), rows_each):
        paths.append(path := stem.with_name(f"{stem.name}-{start}.{extension}"))
        if not path.exists():
            WRITERS[extension](table(ids[start : start + rows_each], fields), path)
    return paths


def write_arrow(rows, path):
    with pa.ipc.new_file(path, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=3)


WRITERS = {
    "parquet": lambda rows, path: pyarrow.parquet.write_table(rows, path, row_group_size=3),
    "arrow": write_arrow,
    "csv": pyarrow.csv.write_csv,
    "jsonl": lambda rows, path: path.write_text(
        "".join(json.dumps(row) + "\n" for row in rows.to_pylist())
    ),
}


def saved(ids, fields, path):
    if not path.exists():
        ts.TableDataset(table(ids, fields)).save(path)
    return path


class Rows:
    def __init__(self, ids, fields):
        self.ids, self.fields = ids, fields


class Hooks(Rows):
    """Has sizes, and notes the rows that are read before `prefetch` is told of them."""

    def __init__(self, ids, fields):
        super().__init__(ids, fields)
        self.told, self.untold = set(), set()

    def __len__(self):
        return len(self.ids)

    def sizes(self):
        return [size_of(number) for number in self.ids]

    def prefetch(self, indices):
        self.told.update(map(int, indices))

    def ids_at(self, indices):
        self.untold.update(set(map(int, indices)) - self.told)
        return [self.ids[index] for index in indices]


class ByItem(Hooks, ts.Dataset):
    def getitem(self, index):
        return items(self.ids_at([index]), self.fields)[0]


class ByBatch(Hooks, ts.Dataset):
    def getbatch(self, indices):
        return arrays(self.ids_at(indices), self.fields)


class Foreign(Hooks):
    def __getitem__(self, index):
        return items(self.ids_at([index]), self.fields)[0]


class Collating(ByItem):
    def collater(self, rows):
        return {"Collating": [repr(plain(row)) for row in rows]}


class ForeignCollating(Foreign):
    def collater(self, rows):
        return {"ForeignCollating": [repr(plain(row)) for row in rows]}


def torch_tensor_dataset(ids, fields):
    import torch

    return torch.utils.data.TensorDataset(*tensors(ids, fields).values())


def torch_subset(ids, fields):
    """It has `__getitems__`."""
    import torch

    return torch.utils.data.Subset(items(ids[::-1], fields), range(len(ids))[::-1])


def torch_chain(ids, fields):
    import torch

    return torch.utils.data.ChainDataset([Generating(ids, fields)])


class Generating(Rows, ts.IterableDataset):
    def __iter__(self):
        yield from items(self.ids, self.fields)


class Sized(Generating):
    def __len__(self):
        return len(self.ids)


class Position(Rows):
    row = 0

    def __next__(self):
        if self.row == len(self.ids):
            raise StopIteration
        self.row += 1
        return item(self.ids[self.row - 1], self.fields)

    def state_dict(self):
        return {"row": self.row}

    def load_state_dict(self, state):
        self.row = state["row"]


class IteratorWithState(Rows, ts.IterableDataset):
    def __iter__(self):
        return Position(self.ids, self.fields)


class DatasetWithState(Rows, ts.IterableDataset):
    row = 0

    def __iter__(self):
        while self.row < len(self.ids):
            self.row += 1
            yield item(self.ids[self.row - 1], self.fields)
        self.row = 0

    def state_dict(self):
        return {"row": self.row}

    def load_state_dict(self, state):
        self.row = state["row"]


class SelfShuffling(Rows, ts.IterableDataset):
    """Draws from Python's and numpy's global generators as it goes."""

    def __iter__(self):
        left = items(self.ids, self.fields)
        while left:
            yield left.pop((random.randrange(len(left)) + np.random.randint(3)) % len(left))


class Rotating(Rows, ts.IterableDataset):
    """Epoch e starts at row e."""

    first = 0

    def set_epoch(self, epoch):
        self.first = epoch

    def __iter__(self):
        return Position([*self.ids[self.first :], *self.ids[: self.first]], self.fields)


class Shard(IteratorWithState):
    splits_by_rank = True


class GeneratedShard(Generating):
    splits_by_rank = True


def first_id(row):
    return row["id"] if "id" in row else first_id(next(iter(row.values())))


def not_multiple_of(divisor):
    return lambda row: int(first_id(row)) % divisor != 0


def add_one(value):
    """Add 1 to each `v` of an item or a batch."""
    if all(isinstance(cell, dict) for cell in value.values()):
        return {name: add_one(member) for name, member in value.items()}
    return value if value.get("v") is None else {**value, "v": value["v"] + 1}


def repeated(row):
    """None, one or two copies."""
    return [row] * (int(row["id"]) % 3)


def last_step(windows):
    last = windows[-1] if isinstance(windows, tuple) else windows
    return {name: steps[:, -1] for name, steps in last.items()}


def draw_and_add_one(value):
    """Its draws must not change the order of a source that uses the same generators."""
    random.random()
    np.random.rand()
    return add_one(value)


def plain(value, name=None):
    """An item as the model writes it: sorted fields, None for NaN, and no padding."""
    if isinstance(value, dict):
        return {key: plain(value[key], key) for key in sorted(value)}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        cells = [plain(cell) for cell in value]
        while name == "t" and cells and cells[-1] == 0:
            cells.pop()
        return tuple(cells)
    return None if value != value else value


def unbatch(batch):
    """A batch as a list of plain items."""
    columns = [unbatch(cells) if isinstance(cells, dict) else cells for cells in batch.values()]
    return [plain(dict(zip(batch, row, strict=True))) for row in zip(*columns, strict=True)]


def id_as_image(row):
    """An image of one colour, which spells the id."""
    colour = np.frombuffer(int(row["id"]).to_bytes(3), np.uint8)
    return {**row, "id": np.tile(colour, (9, 12, 1))}


def id_of_image(row):
    return {**row, "id": int.from_bytes(row["id"][:, 3, 3].tolist())}
