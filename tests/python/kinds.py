"""Small datasets of each kind, in a module so that workers and plain pickle can find them."""

import os
import random

import numpy as np

import twinset as ts


class ByItem(ts.Dataset):
    def __init__(self, n=7):
        self.n = n

    def __len__(self):
        return self.n

    def getitem(self, index):
        return {"x": np.full(2, index * 0.5), "meta": (index, f"row {index}")}


class ByBatch(ts.Dataset):
    def __init__(self, n=7):
        self.n, self.calls = n, []

    def __len__(self):
        return self.n

    def getbatch(self, indices):
        self.calls.append(len(indices))
        return (indices,)


class Plain:
    """Knows nothing of twinset."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index, float(index)


class Counter(ts.IterableDataset):
    def __init__(self, n=10):
        self.n = n

    def __iter__(self):
        return ((row,) for row in range(self.n))


class Seeking(Counter):
    """Its iterator can jump, and counts the items that it makes."""

    made = 0

    def __iter__(self):
        return SeekingIterator(self)


class SeekingIterator:
    def __init__(self, owner):
        self.owner, self.row = owner, 0

    def __next__(self):
        if self.row == self.owner.n:
            raise StopIteration
        self.row += 1
        self.owner.made += 1
        return (self.row - 1,)

    def state_dict(self):
        return {"row": self.row}

    def load_state_dict(self, state):
        self.row = state["row"]


class SelfCounting(Counter):
    """Keeps its position on the dataset."""

    row = 0

    def __iter__(self):
        while self.row < self.n:
            self.row += 1
            yield (self.row - 1,)
        self.row = 0

    def state_dict(self):
        return {"row": self.row}

    def load_state_dict(self, state):
        self.row = state["row"]


class Noisy(ByItem):
    def getitem(self, index):
        import torch

        return index, random.random(), np.random.rand(), np.random.randn(), torch.rand(())


class Pids(ByItem):
    def getitem(self, index):
        return index, os.getpid()


def double(value):
    return (value[0] * 2,)


def is_even(item):
    return item[0] % 2 == 0


class Made:
    """Ten rows, each made by a function of its number."""

    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.make(index)


class Streamed:
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return map(self.make, range(10))
