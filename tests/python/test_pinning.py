"""`pin_memory`. Without a GPU, a copy with a mark stands in for a pinned tensor."""

import dataclasses
import types
from collections import OrderedDict, UserDict, namedtuple

import numpy as np
import pytest
import torch

import twinset as ts
from contract import check_resume, epoch
from kinds import Made, Streamed
from twinset.values.tree import leaves


@pytest.fixture(autouse=True)
def _can_pin(monkeypatch):
    def marked(tensor):
        copy = tensor.clone()
        copy.is_pinned = lambda: True
        return copy

    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
        monkeypatch.setattr(torch.cuda, "set_device", {3: None}.__getitem__)
        monkeypatch.setattr(torch.Tensor, "pin_memory", marked)


Pair = namedtuple("Pair", "x y")


@dataclasses.dataclass(frozen=True)
class Fields:
    x: object


class Row(tuple):
    pass


class Encoding(UserDict):
    pass


class PinsItself:
    def __init__(self, x):
        self.x = x

    def pin_memory(self):
        return PinsItself(self.x.pin_memory())


CONTAINERS = {
    "list": (lambda x: ["text", [x]], lambda batch: batch[1][0]),
    "named tuple": (lambda x: Pair(x, None), lambda batch: batch.x),
    "own tuple": (lambda x: Row([x, torch.Size([2])]), lambda batch: batch[0]),
    "ordered": (lambda x: OrderedDict(x=x), lambda batch: batch["x"]),
    "own mapping": (lambda x: Encoding(x=x), lambda batch: batch["x"]),
    "read-only mapping": (lambda x: types.MappingProxyType({"x": x}), lambda batch: batch["x"]),
    "dataclass": (Fields, lambda batch: batch.x),
    "own method": (PinsItself, lambda batch: batch.x),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", CONTAINERS)
def test_a_pinned_batch_keeps_its_class(name, workers):
    wrap, find = CONTAINERS[name]
    options = {"collate_fn": lambda rows: wrap(torch.tensor(rows)), "num_workers": workers}
    batches = list(ts.DataLoader(range(10), 4, pin_memory=True, **options))
    assert {type(batch) for batch in batches} == {type(wrap(None))}
    assert all(find(batch).is_pinned() for batch in batches)
    assert torch.cat(list(map(find, batches))).tolist() == list(range(10))


@pytest.mark.parametrize("workers", [0, 2])
def test_pinning_changes_no_batch_and_no_state(workers):
    def sometimes_bad(row):
        return {"x": torch.rand(2), "y": 1 // (row % 4), "ids": [1] * row}

    table = ts.TableDataset({"x": np.arange(10.0), "ids": [[1] * row for row in range(10)]})
    for dataset in table, ts.as_dataset(Made(sometimes_bad)).skip_errors(5), Streamed(np.float32):

        def make(pin=True, dataset=dataset):
            return ts.DataLoader(dataset, 3, pin_memory=pin, num_workers=workers, seed=1, pad=9)

        assert epoch(make()) == epoch(make(pin=False))
        assert all(leaf.is_pinned() for batch in make() for _, leaf in leaves(batch))
        check_resume(make)


def test_an_error_comes_after_the_pinned_batches_before_it():
    dataset = Made(lambda row: 6 // (6 - row))
    batches = iter(ts.DataLoader(dataset, 3, num_workers=1, pin_memory=True))
    assert [next(batches).tolist() for _ in range(2)] == [[1, 1, 1], [2, 3, 6]]
    with pytest.raises(ZeroDivisionError):
        next(batches)
