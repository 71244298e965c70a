"""Datasets and data loading that give the same batches in Python and R."""

from twinset.combining import as_dataset, concat, mix, round_robin_zip
from twinset.dataset import Dataset
from twinset.errors import (
    ArgumentError,
    DataError,
    RemoteError,
    RowError,
    StateError,
    StorageError,
    TwinsetError,
    WorkerError,
)
from twinset.iterable import IterableDataset
from twinset.loader import DataLoader
from twinset.orders.samplers import StratifiedSampler, WeightedSampler
from twinset.reading import read, read_features, stream, stream_features
from twinset.tables import TableDataset, TensorDataset

__version__ = "0.2.0"

__all__ = [
    "ArgumentError",
    "DataError",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RemoteError",
    "RowError",
    "StateError",
    "StorageError",
    "StratifiedSampler",
    "TableDataset",
    "TensorDataset",
    "TwinsetError",
    "WeightedSampler",
    "WorkerError",
    "as_dataset",
    "concat",
    "mix",
    "read",
    "read_features",
    "round_robin_zip",
    "stream",
    "stream_features",
]
