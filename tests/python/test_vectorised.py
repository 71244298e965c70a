"""A `__getitem__` that runs once for a whole batch gives what it gives row by row."""

import collections
import contextlib
import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data

import twinset as ts
from contract import check_resume, plain
from twinset.sources.foreign import node_of
from twinset.values.stacked import StackedItems
from twinset.values.tree import leaves

ROWS = 50
DRAWN = np.random.default_rng(0)
SCALE, STEPS = 3, 0
calls = []


class Made(data.Dataset):
    transform = None

    def __init__(self):
        self.a, self.ids = DRAWN.normal(size=(ROWS, 2, 3)), DRAWN.integers(0, 255, ROWS + 9)
        self.x, self.y = torch.from_numpy(self.a).float(), torch.from_numpy(self.ids)
        self.pixels = DRAWN.integers(0, 255, (ROWS, 4, 5), np.uint8)
        self.labels, self.names = self.ids.tolist(), list(map(str, self.ids))
        self.fields, self.mean = {"x": self.x, "y": self.y}, self.x.mean(0)[0]
        self.order, self.gaps = DRAWN.permutation(ROWS), [1] * (ROWS - 9) + [None] * 9
        self.mixed, self.counts = [1, 2.5] * ROWS, collections.Counter()
        self.huge = np.full(ROWS, 2**60 + 2**36 + 1)
        self.wide = torch.from_numpy(DRAWN.random((ROWS, 2100)))
        self.weights = self.x.clone().requires_grad_()
        self.inner, self.rng = data.TensorDataset(self.x, self.x), np.random.default_rng(1)

    def __len__(self):
        return ROWS

    def pair(self, i, scale=2, *, source=None):
        return self.x[i] * scale, self.y[i]

    @property
    def counted(self):
        calls.append(1)
        return self.x


def made(getitem):
    return type("Own", (Made,), {"__getitem__": getitem})()


def as_in_tutorials(self, idx):
    if torch.is_tensor(idx):
        idx = idx.tolist()
    sample = {"x": torch.tensor(self.a[idx], dtype=torch.float32)}
    sample["y"] = torch.tensor(self.labels[idx], dtype=torch.long)
    if self.transform:
        sample = self.transform(sample)
    return sample


def twice(self, i):
    x = self.x[i] * 2
    return x, x, x.float(), x[1], x.view(-1), self.x[i], self.x[i]


ROW_WISE = {
    "tensors": lambda self, i: (self.x[i], self.y[i]),
    "arrays": lambda self, i: {"a": self.a[i], "id": self.ids[i], "both": (self.pixels[i], i)},
    "one array": lambda self, i: self.a[i],
    "lists": lambda self, i: (self.labels[i], self.names[i], "constant", 1.5),
    "subscripts": lambda self, i: (self.x[i, 1], self.a[i, :, ::-1], self.x[i][..., -1][None]),
    "little of a wide row": lambda self, i: self.wide[i][:3],
    "tutorial": as_in_tutorials,
    "numbers": lambda self, i: (int(self.y[i]), float(self.ids[i]), self.x[i, 0, 0].item()),
    "made tensors": lambda self, i: (
        torch.from_numpy(self.a[i]).to(torch.float32),
        torch.as_tensor(self.ids[i]),
        torch.FloatTensor(self.a[i]),
        torch.tensor(self.huge[i], dtype=torch.float32),
        self.ids[i].astype(np.float32),
    ),
    "arithmetic": lambda self, i: ((self.x[i] - self.mean) / SCALE, 1 - self.pixels[i] / 255),
    "shapes": lambda self, i: (self.y[i].unsqueeze(0), self.pixels[i].reshape(-1, 2)),
    "windows": lambda self, i: (self.y[i : i + 8], self.ids[i + 1 : i + 9]),
    "rows by rows": lambda self, i: (self.x[self.order[i]], self.y[i + 1]),
    "comprehension": lambda self, i: {name: each[i] for name, each in self.fields.items()},
    "another method": lambda self, i: self.pair(i),
    "another dataset": lambda self, i: self.inner[i],
    "one value twice": twice,
}


def in_place(self, i):
    x = self.x[i]
    x *= 2
    return x


def counts_steps(self, i):
    global STEPS
    STEPS += 1
    return self.x[i], STEPS


def counts_in_a_field(self, i):
    self.counts[0] += 1
    return self.x[i], self.counts[0]


def catches(self, i):
    try:
        return self.x[i] * (2 if i else 1)
    except Exception:
        return self.x[i]


def imports(self, i):
    import random

    return self.x[i], random.random()


def matches(self, i):
    match self.labels[i], i:
        case int(), 7:
            return -self.x[i]
    return self.x[i]


OTHERS = {
    "draws": lambda self, i: self.x[i] + torch.rand(3),
    "draws in Python": lambda self, i: (self.x[i], random.random()),
    "own generator": lambda self, i: self.a[i] * self.rng.random(),
    "depends on the row": lambda self, i: self.x[i] * 2 if i == 9 else self.x[i],
    "depends on a value": lambda self, i: self.x[i] if self.labels[i] else self.x[i] * 2,
    "None in a list": lambda self, i: (self.x[i], 0 if self.gaps[i] is None else 1),
    "types in a list": lambda self, i: (self.x[i], isinstance(self.mixed[i], int)),
    "the row as text": lambda self, i: (self.x[i], f"{i}", str(i), "%s" % i),  # noqa: UP031
    "identity": lambda self, i: (self.x[i], self.x is self.x),
    "over a row": lambda self, i: self.x[i] / self.x[i].max(),
    "wider operand": lambda self, i: self.x[i, 0, 0] * self.mean,
    "windows past the end": lambda self, i: len(self.ids[i : i + 20]),
    "a property": lambda self, i: (self.counted[i], len(calls)),
    "a class": lambda self, i: (self.x[i], i.__class__.__name__),
    "gradients": lambda self, i: self.weights[i],
    "complex": lambda self, i: self.x[i].to(torch.complex64) * self.mean,
    "wide unsigned": lambda self, i: self.x[i].to(torch.uint32).long(),
    "a list": lambda self, i: [self.x[i], self.y[i]],
    "wide rows": lambda self, i: self.wide[i],
    "in place": in_place,
    "a global": counts_steps,
    "a field": counts_in_a_field,
    "catches": catches,
    "imports": imports,
    "matches": matches,
}


class RowByRow(data.Dataset):
    def __init__(self, dataset):
        self.getitem = dataset.__getitem__

    def __len__(self):
        return ROWS

    def __getitem__(self, i):
        return self.getitem(i + 0 * id(self))


def described(tree):
    return [
        (path, type(leaf), getattr(leaf, "dtype", None), np.shape(leaf), plain(leaf))
        for path, leaf in leaves(tree)
    ]


def is_vectorised(dataset):
    return isinstance(node_of(dataset).fetch(np.arange(ROWS)), StackedItems)


def both_ways(getitem, **options):
    global DRAWN, STEPS
    for wrap in (lambda dataset: dataset, RowByRow):
        DRAWN, STEPS, calls[:] = np.random.default_rng(0), 0, []
        loader = ts.DataLoader(wrap(made(getitem)), 12, shuffle=True, seed=1, **options)
        yield [described(batch) for _ in range(2) for batch in loader]


@pytest.mark.parametrize("options", [{}, {"output": "numpy"}, {"collate_fn": tuple}, {"pad": 0}])
@pytest.mark.parametrize("name", ROW_WISE)
def test_it_gives_the_same_batches_and_items(name, options):
    assert is_vectorised(made(ROW_WISE[name]))
    assert not is_vectorised(RowByRow(made(ROW_WISE[name])))
    at_once, one_by_one = both_ways(ROW_WISE[name], **options)
    assert at_once == one_by_one


@pytest.mark.parametrize("name", OTHERS)
def test_other_code_runs_once_for_each_row(name):
    assert not is_vectorised(made(OTHERS[name]))
    tried, one_by_one = both_ways(OTHERS[name])
    assert tried == one_by_one


@pytest.mark.parametrize("name", ROW_WISE)
def test_each_field_has_its_own_row_major_memory(name):
    dataset = made(ROW_WISE[name])
    loader = ts.DataLoader(dataset, 10, shuffle=True, seed=1)
    before = list(map(described, loader))
    loader.set_epoch(0)
    for batch, expected in zip(loader, before, strict=True):
        for number, (_, leaf) in enumerate(leaves(batch)):
            assert described(batch)[number] == expected[number]
            if torch.is_tensor(leaf):
                assert leaf.is_contiguous()
                leaf.fill_(77)
    loader.set_epoch(0)
    assert list(map(described, loader)) == before


def test_a_change_shows_in_the_next_batch():
    dataset = made(as_in_tutorials)
    batches = iter(ts.DataLoader(dataset, 10))
    next(batches)
    dataset.a = np.ones((ROWS, 1))
    assert next(batches)["x"].tolist() == [[1]] * 10
    dataset.transform = lambda sample: sample | {"x": sample["x"] * 3}
    assert next(batches)["x"].tolist() == [[3]] * 10
    dataset.transform = lambda sample: sample | {"x": torch.rand(1)}
    assert len(next(batches)["x"].unique()) == 10


@pytest.mark.parametrize(
    ("getitem", "error", "row"),
    [
        (lambda self, i: self.x[i + 5], IndexError, 45),
        (lambda self, i: torch.from_numpy(self.ids[i]), TypeError, 0),
        (lambda self, i: self.x[i][:, 1:].view(-1), RuntimeError, 0),
        (lambda self, i: self.missing[i], AttributeError, 0),
    ],
)
def test_an_error_is_the_methods_own(getitem, error, row):
    with pytest.raises(error, match=f"row {row}"):
        list(ts.DataLoader(made(getitem), 10))


@pytest.mark.parametrize(
    "getitem", [lambda self, i: torch.tensor(self.x[i]), lambda self, i: self.a[i] / 0]
)
def test_a_warning_names_the_methods_own_file(getitem):
    with warnings.catch_warnings(record=True, action="always") as caught:
        list(ts.DataLoader(made(getitem), 10))
    assert {warning.filename for warning in caught} == {__file__}


def test_a_tensor_of_bytes_is_a_mask_and_no_row():
    dataset = made(lambda self, i: self.x[self.order[i]])
    node, rows = node_of(dataset), np.arange(10)
    assert node.fetch(rows).batch().shape == (10, 2, 3)
    dataset.order = torch.ones(ROWS, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        assert node.fetch(rows).batch().shape == (10, 1, ROWS, 2, 3)


def test_the_datasets_tensors_can_still_grow():
    dataset = made(ROW_WISE["tensors"])
    list(ts.DataLoader(dataset, 10))
    assert len(dataset.x.resize_(2 * ROWS, 2, 3)) == 2 * ROWS


def test_torchs_split_and_our_views():
    dataset = made(ROW_WISE["tensors"])
    part, _ = data.random_split(data.TensorDataset(dataset.x, dataset.y[:ROWS]), [ROWS, 0])
    assert is_vectorised(part)
    assert plain(ts.DataLoader(part, ROWS).peek()[1]) == plain(dataset.y[part.indices])

    def viewed(source):
        halves = ts.as_dataset(source).split([0.5, 0.5], seed=1)
        view = ts.concat([halves[0], halves[1].map(lambda item: (-item[0], item[1]))])
        return ts.DataLoader(view.filter(lambda item: item[1] > 9), 20, True, seed=1)

    assert list(map(described, viewed(dataset))) == list(map(described, viewed(RowByRow(dataset))))
    check_resume(lambda: viewed(dataset))


def test_a_method_for_many_rows_is_not_bypassed():
    class Many(Made):
        def __getitem__(self, i):
            return self.y[i]

        def __getitems__(self, rows):
            return [-1] * len(rows)

    class Derived(Many):
        def __getitem__(self, i):
            return self.x[i]

    every = list(range(ROWS))
    nested = data.Subset(data.Subset(Derived(), every), every)
    for dataset in Many(), data.Subset(Many(), every), nested:
        assert ts.DataLoader(dataset, 10).peek().tolist() == [-1] * 10


def test_workers_and_saving_get_the_same_items(tmp_path):
    dataset = made(ROW_WISE["arrays"])
    expected = list(map(described, ts.DataLoader(RowByRow(dataset), 10)))
    assert list(map(described, ts.DataLoader(dataset, 10, num_workers=1))) == expected
    ts.as_dataset(dataset).save(tmp_path / "saved")
    assert described(ts.read(tmp_path / "saved")[3]) == described(dataset[3])
    rows = pickle.loads(pickle.dumps(node_of(dataset).fetch(np.arange(9))))
    assert described(rows.items()[3]) == described(dataset[3])


def test_a_collate_fn_cannot_grow_one_new_item_into_the_next():
    def padded(items):
        with contextlib.suppress(RuntimeError):
            items[0].resize_(12).zero_()
        return items[1]

    dataset = made(lambda self, i: self.x[i] * 2)
    assert torch.equal(ts.DataLoader(dataset, 40, collate_fn=padded).peek(), dataset[1])
