"""Other loaders over named arrays, each set up as its documentation advises for speed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import datasets
import grain
import numpy as np
import pyarrow as pa
import tensordict
import torch
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

datasets.disable_progress_bars()
Epoch = Callable[[], Iterable[Any]]


class Arrays:
    """Indexed by one row or, behind a batch sampler, by many."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays["y"])

    def __getitem__(self, index: Any) -> dict[str, Any]:
        return {name: array[index] for name, array in self.arrays.items()}


class Selected(Arrays):
    def __getitem__(self, index: torch.Tensor) -> dict[str, Any]:
        return {name: tensor.index_select(0, index) for name, tensor in self.arrays.items()}


class Permuted:
    """A sampler whose batches are tensors, which index far faster than lists."""

    def __init__(self, rows: int, size: int) -> None:
        self.rows, self.size = rows, size

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(torch.randperm(self.rows).split(self.size))


def hugging_face(arrays: dict[str, Any]) -> datasets.Dataset:
    columns = {}
    for name, array in arrays.items():
        column = pa.array(array.reshape(-1))
        if array.ndim > 1:
            column = pa.FixedSizeListArray.from_arrays(column, array[0].size)
        columns[name] = column
    return datasets.Dataset(pa.table(columns))


def hugging_face_epoch(dataset: datasets.Dataset, size: int) -> Epoch:
    formatted = dataset.with_format("numpy")
    return lambda: formatted.shuffle(keep_in_memory=True).iter(size)


def loaders(arrays: dict[str, Any], size: int) -> dict[str, Epoch]:
    tensors = Arrays({name: torch.from_numpy(array) for name, array in arrays.items()})
    batches = data.BatchSampler(data.RandomSampler(range(len(tensors))), size, False)
    container = tensordict.TensorDict(tensors.arrays, batch_size=[len(tensors)])
    no_threads = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    source = grain.MapDataset.source(Arrays(arrays))
    return {
        "torch": lambda: data.DataLoader(tensors, size, shuffle=True),
        "torch with a BatchSampler": lambda: data.DataLoader(tensors, None, sampler=batches),
        "torch, tuned": lambda: data.DataLoader(
            Selected(tensors.arrays), None, sampler=Permuted(len(tensors), size)
        ),
        "tensordict": lambda: data.DataLoader(
            container, size, shuffle=True, collate_fn=lambda x: x
        ),
        "torchdata": lambda: StatefulDataLoader(tensors, None, sampler=batches),
        "grain": lambda: source.shuffle(seed=1).batch(size).to_iter_dataset(no_threads),
        "Hugging Face": hugging_face_epoch(hugging_face(arrays), size),
    }


def check_rows(name: str, epoch: Epoch, arrays: dict[str, Any]) -> None:
    """An epoch must hold each row once, with its own values. `y` numbers the rows."""
    seen = []
    for batch in epoch():
        rows = np.asarray(batch["y"])
        seen.append(rows)
        for field, array in arrays.items():
            given = np.asarray(batch[field]).reshape(array[rows].shape)
            assert np.array_equal(given, array[rows]), f"{name} changed {field}"
    assert np.array_equal(np.sort(np.concatenate(seen)), arrays["y"]), f"{name} lost rows"
