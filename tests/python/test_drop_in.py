"""Ordinary idioms give the same batches through torch's loader and through twinset's."""

import collections
import copy
import dataclasses
import multiprocessing
import pickle
import random
import subprocess
import sys

import datasets
import numpy as np
import pytest
import torch
from torch.utils import data

import kinds
import twinset as ts
from contract import load, numbers, rows_in
from twinset.randomness import Scope

Pair = collections.namedtuple("Pair", "x y")
TENSORS = data.TensorDataset(torch.arange(20.0).reshape(10, 2), torch.arange(10))
HUB = datasets.Dataset.from_dict(
    {"x": np.arange(10, dtype=np.float32), "y": np.arange(10, dtype=np.int8), "t": [*"abcdefghij"]}
)


class Echo(data.Dataset):
    """Has no length, and shows what it was asked for."""

    def __getitem__(self, key):
        return repr(key)


class SizedEcho(Echo):
    def __len__(self):
        return 3


class OurEcho(ts.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, key):
        return repr(key)


class Counting(data.IterableDataset):
    def __iter__(self):
        return ({"x": torch.full((2,), row), "y": row} for row in range(7))


def items(make):
    return [make(row) for row in range(5)]


class Finished(data.TensorDataset):
    def __getitems__(self, rows):
        return self[rows]


IDIOMS = {
    "a finished batch": (Finished(*TENSORS.tensors), {"collate_fn": lambda batch: batch}),
    "tensors": (TENSORS, {}),
    "drop_last": (TENSORS, {"drop_last": True}),
    "no batches": (TENSORS, {"batch_size": None}),
    "subset": (data.Subset(TENSORS, [7, 1, 3, 3]), {}),
    "concat": (TENSORS + TENSORS, {}),
    "numbers": (items(lambda i: (i, i / 2, i > 2, np.float32(i), np.uint8(i))), {}),
    "arrays": (items(lambda i: {"a": np.full((2, 3), i, np.int16), "b": {"c": str(i)}}), {}),
    "named tuple": (items(lambda i: Pair(torch.ones(2) * i, i)), {}),
    "list of tensors": (items(lambda i: [torch.ones(2) * i, i]), {}),
    "list of texts": (items(lambda i: [f"q{i}", f"a{i}"]), {}),
    "bfloat16": (items(lambda i: torch.full((2,), i, dtype=torch.bfloat16)), {}),
    "iterable": (Counting(), {}),
    "collate_fn": (TENSORS, {"collate_fn": lambda rows: [int(y) for _, y in rows]}),
    "workers": (TENSORS, {"num_workers": 2}),
    "a list as sampler": (TENSORS, {"sampler": [9, 0, 0, 4]}),
    "a tensor as sampler": (TENSORS, {"sampler": torch.tensor([9, 0, 4, 2])}),
    "DistributedSampler": (TENSORS, {"sampler": data.DistributedSampler(TENSORS, 2, 1, False)}),
    "batch sampler": (TENSORS, {"batch_size": 1, "batch_sampler": [[0, 5], [9], [1, 2, 3]]}),
    "batches as draws": (
        TENSORS,
        {"batch_size": None, "sampler": data.BatchSampler(range(10), 4, False)},
    ),
    "tuples as keys": (SizedEcho(), {"sampler": [(0, 224), (1, 256), (2, 96), (0, 1)]}),
    "keys of our dataset": (OurEcho(), {"sampler": [(0, 224), (1, 256)]}),
    "keys out of range": (SizedEcho(), {"sampler": [-1, 7, 0, np.int32(1)]}),
    "keys without a length": (Echo(), {"sampler": ["a", "b"], "num_workers": 1}),
    "keys in batches": (Echo(), {"batch_size": 1, "batch_sampler": [["a", 1], [(2, 3)]]}),
    "a mapping": ({"a": 1, "b": 2}, {"sampler": ["b", "a", "b"]}),
    "Hugging Face": (HUB, {}),
    "Hugging Face, chosen rows": (HUB.select([8, 1, 5, 2]).with_format("torch", ["x", "y"]), {}),
    "Hugging Face, own items": (HUB, {"collate_fn": repr}),
    "Hugging Face, transform": (HUB.with_transform(lambda b: {"y": [-y for y in b["y"]]}), {}),
}


def shown(value):
    if torch.is_tensor(value):
        return value.dtype, value.tolist()
    if isinstance(value, dict):
        return {name: shown(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_fields", None), list(map(shown, value))
    return value


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_gives_what_it_gives_in_torch(name):
    dataset, options = IDIOMS[name]
    ours, theirs = (
        cls(dataset, **{"batch_size": 3} | options) for cls in (ts.DataLoader, data.DataLoader)
    )
    assert shown(list(ours)) == shown(list(theirs))


def test_it_is_torchs_loader_but_imports_no_torch():
    pytest.importorskip("torch")
    code = (
        "import sys, twinset as ts; loader = ts.DataLoader([1], output='numpy'); list(loader); "
        "assert 'torch' not in sys.modules; import torch; "
        "assert isinstance(loader, torch.utils.data.DataLoader)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": 4, "shuffle": True, "drop_last": True},
        {"batch_size": 4, "shuffle": True, "rank": 1, "world_size": 2},
        {"batch_size": 4, "sampler": ts.WeightedSampler(np.arange(11))},
        {"batch_size": 4, "sampler": data.RandomSampler(range(11))},
        {"max_tokens": 12, "shuffle": True, "mask": True, "pad": 7},
    ],
)
def test_its_parts_agree_with_its_batches(options):
    table = ts.TableDataset({"row": np.arange(11), "ids": [[1] * (1 + r % 4) for r in range(11)]})
    loader = ts.DataLoader(table, **options)
    for _ in range(2):
        rows = list(loader.batch_sampler)
        made = [loader.collate_fn([table[row] for row in batch]) for batch in rows]
        assert shown(made) == shown(list(loader))
        assert len(loader.batch_sampler) == len(rows) == len(loader)


def test_its_sampler_shows_and_sets_the_epoch():
    loader = load(numbers(20), 20, shuffle=True, seed=1)
    looks = [list(loader.sampler) for _ in range(3)]
    assert [rows.tolist() for _ in range(3) for (rows,) in loader] == looks
    loader.sampler.set_epoch(1)
    for same in (pickle.loads(pickle.dumps(loader)), copy.copy(loader), loader):
        assert list(same.sampler) == next(iter(same))[0].tolist() == looks[1] != looks[0]
    assert len(loader.sampler) == 20


def test_an_epoch_that_the_user_sets_on_a_sampler_stays():
    sampler = data.DistributedSampler(range(20), 2, 1)
    loader, orders = load(numbers(20), 10, sampler=sampler), []
    for epoch in (None, None, 1, 0, 0):
        if epoch is not None:
            sampler.set_epoch(epoch)
        orders.append(next(iter(loader))[0].tolist())
    assert [orders.index(order) for order in orders] == [0, 1, 1, 0, 0]


def test_a_subclass_keeps_its_own_attributes():
    class Own(ts.DataLoader[int]):
        def __init__(self, dataset):
            self.rank, self.epoch = "first", 7
            super().__init__(dataset, 2)
            self.shuffle, self.seed = "no", 3

    loader = Own([1, 2, 3])
    assert [batch.tolist() for batch in loader] == [[1, 2], [3]]
    assert (loader.rank, loader.epoch, loader.shuffle, loader.seed) == ("first", 7, "no", 3)


def test_a_change_to_its_batch_sampler_is_not_ignored():
    with pytest.raises(ts.ArgumentError, match="`batch_size` cannot be changed"):
        ts.DataLoader([1, 2, 3], 2).batch_sampler.batch_size = 3


def test_its_collate_fn_pads_alike_in_another_loader():
    rows = [{"ids": [1]}, {"ids": [2, 3]}]
    collate = ts.DataLoader(rows, pad=9).collate_fn
    assert ts.DataLoader(rows, 2, collate_fn=collate).peek()["ids"].tolist() == [[1, 9], [2, 3]]


def test_a_loader_that_was_looked_at_gives_a_new_process_all_rows():
    loader = ts.DataLoader([1, 2, 3], output="numpy")
    next(iter(loader))
    code = "assert len(list(loader)) == 3"
    child = multiprocessing.get_context("spawn").Process(
        None, exec, args=(code, {"loader": loader})
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_keys_resume():
    def make():
        return ts.DataLoader(Echo(), 2, sampler=[("a", row) for row in range(6)])

    first, second = make(), make()
    head = next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [head, *second] == list(make())


@dataclasses.dataclass(frozen=True)
class Example:
    ids: list
    label: int


@pytest.mark.parametrize("cached", [False, True])
def test_dataclass_items_collate(cached, tmp_path):
    dataset = ts.as_dataset([Example([1, 2], 0), Example([3], 1)])
    batch = ts.DataLoader(dataset.cache(tmp_path / "c") if cached else dataset, 2, mask=True).peek()
    assert type(batch) is Example
    assert (batch.ids.tolist(), batch.label.tolist()) == ([[1, 2], [3, 0]], [0, 1])
    assert batch.ids_mask.tolist() == [[True, True], [True, False]]


def test_a_hugging_face_table_has_sizes_and_is_padded():
    tokens = datasets.Dataset.from_dict({"input_ids": [[1], [2, 3, 4], [5, 6]]}).select([2, 0])
    assert ts.as_dataset(tokens).sizes().tolist() == [2, 1]
    batch = ts.DataLoader(tokens, max_tokens=4).peek()["input_ids"]
    assert shown(batch) == (torch.int64, [[5, 6], [1, 0]])


def test_a_hugging_face_table_with_images_and_nested_lists_has_sizes():
    pixels = [np.full((2, 2), value, np.uint8) for value in range(3)]
    columns = {"ids": [[1], [2, 3, 4], [5, 6]], "boxes": [[[0, 1]]] * 3, "image": pixels}
    table = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    table = table.select([2, 0, 1]).with_format("torch")
    batch = ts.DataLoader(table, max_tokens=4, pad={"ids": 9}).peek()
    assert ts.as_dataset(table).sizes().tolist() == [2, 1, 3]
    assert batch["ids"].tolist() == [[5, 6], [1, 9]]
    assert batch["image"][:, 0, 0, 0].tolist() == [2, 0]
    partly = table.with_format("torch", columns=["boxes"], output_all_columns=True)
    assert ts.as_dataset(partly).sizes().tolist() == [2, 1, 3]
    made_before = ts.as_dataset(table)
    table.set_transform(dict)
    for dataset in made_before, ts.as_dataset(table):
        with pytest.raises(ts.ArgumentError, match="no sizes"):
            dataset.sizes()


def test_a_hugging_face_table_may_have_words_and_structs():
    columns = {"words": [["a"], ["b", "c"]], "tags": [[1], [2, 3]], "meta": [{"n": 1}, {"n": 2}]}
    batch = ts.DataLoader(datasets.Dataset.from_dict(columns), max_tokens=4).peek()
    assert batch["words"] == columns["words"]
    assert (batch["tags"].tolist(), batch["meta"]["n"].tolist()) == ([[1, 0], [2, 3]], [1, 2])


def test_later_batches_of_plain_items_are_checked_too():
    rows = [{"x": torch.ones(2), "y": 1}] * 4
    for odd, message in [
        ({"y": True}, "logical"),
        ({"x": torch.ones(3)}, "shape"),
        ({"z": 1}, "z"),
    ]:
        with pytest.raises(ts.DataError, match=message):
            list(ts.DataLoader([*rows, rows[0], rows[0] | odd], 2))
    with pytest.raises(ts.DataError, match="logical"):
        list(ts.DataLoader([*rows, *[rows[0] | {"y": True}] * 2], 2))
    with pytest.raises(ts.DataError, match="9007199254740993"):
        list(ts.DataLoader([*[torch.ones(1).half()] * 3, torch.tensor([2**53 + 1])], 2))


def test_a_batch_leaves_the_spare_normal_deviates_alone():
    def draws(between):
        random.seed(1), np.random.seed(1)
        first = random.gauss(), np.random.normal()
        between()
        return first, random.gauss(), np.random.normal(), random.random(), np.random.rand()

    assert draws(lambda: list(load(kinds.Noisy(), seed=1))) == draws(lambda: None)
    with Scope(5) as scope:
        scope.seed_globals()
        assert random.random() == random.Random(5).random()


def test_loaders_that_share_a_samplers_generator_differ_and_resume():
    generator = torch.Generator()

    def make():
        return load(numbers(16), 4, sampler=data.RandomSampler(range(16), generator=generator))

    generator.manual_seed(0)
    first, second = rows_in(make()), rows_in(make())
    generator.manual_seed(0)
    assert rows_in(make()) == first != second
    head, rest = next(iter(interrupted := make())), make()
    rest.load_state_dict(interrupted.state_dict())
    assert rows_in([head, *rest]) == second


def test_a_shuffled_hugging_face_stream_reshuffles_and_resumes_whole():
    def make():
        stream = HUB.to_iterable_dataset(2).shuffle(seed=1, buffer_size=4)
        return ts.DataLoader(stream, 2, num_workers=1)

    with make() as first, make() as second:
        assert len({str([batch["t"] for batch in first]) for _ in range(4)}) == 4
        head = next(iter(first))
        second.load_state_dict(first.state_dict())
        assert sorted(t for batch in [head, *second] for t in batch["t"]) == [*"abcdefghij"]
