"""The quick ways to a batch give what the long way gives."""

import collections
import contextlib
import dataclasses
import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import twinset as ts
from twinset import generators

GRID = torch.arange(600.0).reshape(100, 2, 3)
COMPLEX = torch.complex(GRID[:, 0, 0], GRID[:, 0, 1])
UNALIGNED = torch.frombuffer(bytearray(range(256)) * 4, dtype=torch.int64, offset=3, count=100)


class Items(data.IterableDataset):
    def __init__(self, item, rows=23):
        self.item, self.rows = item, rows

    def __iter__(self):
        return map(self.item, range(self.rows))


ITEMS = {
    "a tensor": lambda i: GRID[i],
    "a tuple": lambda i: (GRID[i], torch.tensor(i), i, str(i), np.full(2, i, np.int16)),
    "a dict": lambda i: {"x": GRID[i].half(), "y": torch.tensor(i % 2 == 0), "z": (i, GRID[i])},
    "arrays": lambda i: {"x": GRID[i].numpy().T, "y": np.array(i), "z": np.float32(i), "t": [i]},
    "arrays of another type later": lambda i: np.full(2, i, np.int8 if i < 6 else np.float32),
    "keys in two orders": lambda i: dict([("a", GRID[i]), ("b", -GRID[i])][:: 1 if i < 9 else -1]),
    "strided": lambda i: (GRID[i].T, i),
    "strided later": lambda i: (i, GRID[i, 0] if i < 13 else GRID[i : i + 3, 0, 0]),
    "expanded": lambda i: GRID[i, 0, :1].expand(10**4),
    "with a sign bit": lambda i: (COMPLEX[i].conj().imag, COMPLEX[i : i + 1].conj().imag),
    "another type later": lambda i: (
        GRID[i],
        torch.tensor(i, dtype=torch.int32 if i > 5 else None),
    ),
    "bfloat16": lambda i: (GRID[i].bfloat16(), GRID[i]),
    "empty": lambda i: (GRID[i, :0], GRID[i]),
    "unaligned": lambda i: (UNALIGNED[i], UNALIGNED[i : i + 2]),
    "with a gradient": lambda i: GRID[i].clone().requires_grad_(i > 6),
    "an int, then a float": lambda i: (GRID[i], i if i % 4 else i + 0.5),
}


def described(batch):
    if isinstance(batch, dict):
        return {name: described(value) for name, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(described, batch))
    return (batch.dtype, batch.requires_grad, batch.tolist()) if torch.is_tensor(batch) else batch


@pytest.mark.parametrize("name", ITEMS)
def test_an_iterable_gives_the_batches_of_its_list(name):
    items = Items(ITEMS[name])
    parts = [list(items)[at : at + 4] for at in range(0, 23, 4)]
    # A batch of its own loader is the first of its pass, and so goes the long way.
    each = [ts.DataLoader(list(part), 4).peek() for part in parts]
    assert list(map(described, ts.DataLoader(items, 4))) == list(map(described, each))
    assert list(map(described, ts.DataLoader(list(items), 4))) == list(map(described, each))


def test_a_refilled_tensor_keeps_each_value():
    memory = np.zeros(3, np.float32)
    tensor = torch.from_numpy(memory)

    def refilled(i):
        memory[:] = i
        return {"x": tensor, "same": memory}

    batches = list(ts.DataLoader(Items(refilled), 4))
    for field in ("x", "same"):
        assert torch.cat([batch[field] for batch in batches])[:, 2].tolist() == list(range(23))


@dataclasses.dataclass(frozen=True, slots=True)
class Holder:
    x: object


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Holder, lambda item: item.x),
        (lambda x: collections.OrderedDict(x=x), lambda item: item["x"]),
        (lambda x: collections.UserDict(x=x), lambda item: item["x"]),
        (lambda x: [{"x": x}], lambda item: item[0]["x"]),
        (lambda x: [[x, x], 1], lambda item: item[0][1]),
    ],
)
def test_a_refilled_tensor_keeps_each_value_in_any_container(wrap, unwrap):
    tensor = torch.zeros(1)
    seen = list(
        ts.DataLoader(Items(lambda i: wrap(tensor.fill_(i)), 3), None, collate_fn=lambda x: x)
    )
    assert [unwrap(item).item() for item in seen] == [0, 1, 2]
    assert type(seen[0]) is type(wrap(tensor))


def test_a_draw_that_equals_only_itself_is_not_copied():
    key = dataclasses.make_dataclass("Key", [], eq=False)()
    assert list(ts.DataLoader({key: 7}, sampler={key})) == [7]


def test_a_batch_that_was_read_ahead_in_inference_mode_can_be_trained_on():
    batches = iter(ts.DataLoader(Items(lambda i: (GRID[i], i)), 4))
    with torch.inference_mode():
        next(batches), next(batches)
    assert not any(field.is_inference() for field in next(batches))


def test_a_resumed_batch_may_span_two_stacked_reads():
    state, values = None, []
    for size, steps in [(4, 1), (3, 1), (4, 9)]:
        loader = ts.DataLoader(Items(lambda i: (GRID[i], i if i < 12 else i + 0.5), 15), size)
        if state:
            loader.load_state_dict(state)
        values += [y.tolist() for _, y in itertools.islice(loader, steps)]
        state = loader.state_dict()
    assert values == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9, 10], [11, 12.5, 13.5, 14.5]]


def test_an_iterator_that_starts_anew_after_its_end_ends():
    class Round(data.IterableDataset):
        at = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.at = (self.at + 1) % 7
            if not self.at:
                raise StopIteration
            return torch.tensor(self.at)

    assert [batch.tolist() for batch in ts.DataLoader(Round(), 4)] == [[1, 2, 3, 4], [5, 6]]


def test_a_late_misfit_or_error_names_its_row():
    with pytest.raises(ts.DataError, match=r"shape \(1, 3\) in row 14"):
        list(ts.DataLoader(Items(lambda i: (i, GRID[i, : 1 + (i != 14)])), 4))
    with pytest.raises(ZeroDivisionError, match="row 14"):
        list(ts.DataLoader(Items(lambda i: (GRID[i], 1 // (i - 14))), 4))


@pytest.mark.parametrize("options", [{"batch_size": 50}, {"batch_size": 7}, {"output": "numpy"}])
def test_a_replay_agrees_with_a_stacked_pass(options):
    def item(i, shift=0):
        return GRID[i % 100] + shift, torch.tensor(i), "text"

    loader = ts.DataLoader(Items(item, 1500), 50)
    assert len(list(itertools.islice(loader, 25))) == 25
    resumed, changed = (
        ts.DataLoader(Items(each, 1500), **{"batch_size": 50} | options)
        for each in (item, lambda i: item(i, i == 1149))
    )
    for each in (resumed, changed):
        each.load_state_dict(loader.state_dict())
    assert [int(y) for _, ys, _ in resumed for y in ys] == list(range(1250, 1500))
    with pytest.raises(ts.StateError, match="gave other items"):
        list(changed)


class Noisy(data.Dataset):
    stage = 0

    def __init__(self):
        self.fails = {}

    def __len__(self):
        return 5000

    def __getitem__(self, i):
        if error := self.fails.pop(i, None):
            raise error
        return i, self.stage, random.random() + np.random.normal() + torch.rand(()).item()


class Listed(data.Sampler):
    def __iter__(self):
        return iter(random.sample(range(5000), 5000))


ORDERS = {
    "in turn": dict,
    "shuffled": lambda: {"shuffle": True},
    "sampled": lambda: {"sampler": data.RandomSampler(range(5000))},
    "in batches": lambda: {
        "batch_size": 1,
        "batch_sampler": data.BatchSampler(data.RandomSampler(range(5000)), 24, False),
    },
    "by a list": lambda: {"sampler": Listed()},
    "sampled on a rank": lambda: ORDERS["sampled"]() | {"rank": 1, "world_size": 3},
}


@pytest.mark.parametrize("order", ORDERS)
def test_batches_that_share_a_task_are_those_of_workers_and_of_a_resume(order):
    def loader(**more):
        return ts.DataLoader(Noisy(), seed=3, **{"batch_size": 24} | ORDERS[order]() | more)

    here, batches, states = loader(), [], []
    for batch in here:
        batches.append(described(batch))
        states.append(here.state_dict())
    assert list(map(described, loader(num_workers=1))) == batches
    for at in (0, 1, 27, 28, 29, 60, len(batches) - 2):
        resumed = loader()
        resumed.load_state_dict(states[at])
        assert list(map(described, resumed)) == batches[at + 1 :]


@pytest.mark.parametrize("order", ORDERS)
def test_a_batch_is_loaded_only_when_it_is_due(order):
    dataset = Noisy()
    loader = ts.DataLoader(dataset, **{"batch_size": 100} | ORDERS[order]())
    for step, (_, stage, _) in enumerate(loader):
        assert set(stage.tolist()) == {step}
        dataset.stage += 1
    assert dataset.stage > 15


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt, StopIteration])
def test_a_pass_goes_on_with_the_batch_that_failed(error):
    dataset = Noisy()
    expected = list(map(described, ts.DataLoader(dataset, 100, seed=1)))
    dataset.fails[1234] = error()
    batches = iter(ts.DataLoader(dataset, 100, seed=1))
    first = [next(batches) for _ in range(12)]
    with pytest.raises(RuntimeError if error is StopIteration else error):
        next(batches)
    assert list(map(described, [*first, *batches])) == expected


@pytest.mark.parametrize("rows", [10, 16])
def test_a_stop_iteration_in_a_collate_fn_does_not_end_the_epoch(rows):
    loader = ts.DataLoader(list(range(rows)), 4, collate_fn=lambda b: next(i for i in b if i < 8))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader)


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[0, 1], [2, 3], [4]], [[[0, 1, 2, 3]], [[4]]]),
        ([[0, 1], [2, 3], [4, 5], [6], [7, 8, 9]], [[[0, 1], [4, 5, 6]], [[2, 3], [7, 8, 9]]]),
    ],
)
def test_ranks_share_the_unequal_batches_of_a_batch_sampler(batches, expected):
    for rank in range(2):
        loader = ts.DataLoader(list(range(10)), batch_sampler=batches, rank=rank, world_size=2)
        assert [batch.tolist() for batch in loader] == expected[rank]


@pytest.mark.parametrize("in_place", [True, False])
def test_the_spare_deviates_are_put_back(in_place, monkeypatch):
    assert generators._spare is not None
    if not in_place:
        monkeypatch.setattr(generators, "_spare", None)
        monkeypatch.setattr(generators, "_memory", None)

    def deviates(loader):
        np.random.seed(1)
        random.seed(1)
        return [(np.random.normal(), random.gauss(0, 1)) for _ in loader]

    assert deviates(ts.DataLoader(Noisy(), 1000)) == deviates(range(5))


def test_a_samplers_list_that_the_loop_can_change_is_not_read_ahead():
    rows = list(range(100))
    batches = iter(ts.DataLoader(range(100), 2, sampler=rows))
    next(batches)
    rows[10:] = [7] * 90
    assert torch.cat(list(batches)).tolist() == [*range(2, 10), *[7] * 90]


def test_a_list_that_differs_on_a_resume_is_noticed_within_the_first_read():
    class Unrepeatable(data.Sampler):
        def __iter__(self):
            return iter(np.random.default_rng().permutation(5000).tolist())

    first, second = (ts.DataLoader(range(5000), 8, sampler=Unrepeatable()) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ts.StateError, match="gave other items"):
        list(second)


def test_an_iterable_may_give_sparse_tensors():
    items = Items(lambda i: GRID[i].to_sparse())
    assert torch.equal(
        torch.cat([batch.to_dense() for batch in ts.DataLoader(items, 4)]), GRID[:23]
    )


def test_an_interrupt_while_the_generators_are_put_back(monkeypatch):
    restore, calls = generators.restore, itertools.count()

    def interrupted(states):
        if next(calls) == 3:
            raise KeyboardInterrupt
        restore(states)

    batches, before = iter(ts.DataLoader(Noisy(), 100, seed=1)), random.getstate()
    monkeypatch.setattr(generators, "restore", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(batches)
    assert random.getstate() == before
    assert next(batches)[0][0] == 300


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_collate_fn_cannot_change_one_item_through_another(dtype):
    def padded(items):
        weight = torch.ones((), dtype=dtype, requires_grad=True)
        loss = (weight * items[1][0]).sum()
        items[0][0].mul_(weight)
        loss.backward()
        with contextlib.suppress(RuntimeError):
            items[1][1].resize_(2).fill_(-1)
        return items[2][1].item()

    items = Items(lambda i: (GRID[i].to(dtype), torch.tensor(i)), 8)
    assert list(ts.DataLoader(items, 4, collate_fn=padded)) == [2, 6]
