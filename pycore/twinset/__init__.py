"""Datasets and data loading that give the same batches in Python and R."""

from twinset.errors import (
    ArgumentError,
    DataError,
    RowError,
    StateError,
    StorageError,
    TwinsetError,
    WorkerError,
)
from twinset.files.features import read_features, stream_features
from twinset.files.read import read
from twinset.files.stream import stream
from twinset.loader import DataLoader
from twinset.orders.samplers import StratifiedSampler, WeightedSampler
from twinset.protocol.dataset import Dataset
from twinset.protocol.iterable import IterableDataset
from twinset.sources.foreign import as_dataset
from twinset.sources.table import TableDataset
from twinset.sources.tensor import TensorDataset
from twinset.views.concat import concat
from twinset.views.mix import mix
from twinset.views.zip import round_robin_zip

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "DataError",
    "DataLoader",
    "Dataset",
    "IterableDataset",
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
