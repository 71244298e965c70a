"""Datasets and data loading that give the same batches in Python and R."""

from twinset.dataset import Dataset
from twinset.errors import (
    ArgumentError,
    DataError,
    RowError,
    StateError,
    TwinsetError,
    WorkerError,
)
from twinset.iterable import IterableDataset
from twinset.loader import DataLoader
from twinset.plan.samplers import StratifiedSampler, WeightedSampler
from twinset.sources.foreign import as_dataset
from twinset.sources.table import TableDataset
from twinset.sources.tensor import TensorDataset
from twinset.views.concat import concat

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "DataError",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RowError",
    "StateError",
    "StratifiedSampler",
    "TableDataset",
    "TensorDataset",
    "TwinsetError",
    "WeightedSampler",
    "WorkerError",
    "as_dataset",
    "concat",
]
