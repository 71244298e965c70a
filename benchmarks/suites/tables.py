"""Flights from a CSV file to tensors, windows of a series, and single rows of a table."""

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch.utils import data

import twinset as ts
import workloads
from timing import medians, per_batch, report, seconds

WRITE_FLIGHTS = "write.csv(nycflights13::flights, commandArgs(TRUE), row.names = FALSE)"
NUMBERS, LABELS = ["dep_delay", "distance", "hour", "month"], ["carrier", "origin"]
COLUMNS, SIZE = [*NUMBERS, *LABELS, "arr_delay"], 256


def prepared(train: ts.Dataset) -> ts.Dataset:
    statistics = train.statistics()
    return (
        train.standardize(*NUMBERS, "arr_delay", statistics=statistics)
        .encode(*LABELS, statistics=statistics, one_hot=True)
        .select(x=NUMBERS + LABELS, y="arr_delay", dtype="float32")
    )


def training_rows(file: Path) -> ts.Dataset:
    return ts.read(file, columns=COLUMNS).drop_missing().split([0.8, 0.2], seed=1)[0]


def by_scikit_learn(train: pd.DataFrame) -> list[torch.Tensor]:
    encoder = OneHotEncoder(sparse_output=False, dtype=np.float32)
    features = ColumnTransformer([("n", StandardScaler(), NUMBERS), ("l", encoder, LABELS)])
    x, y = features.fit_transform(train), StandardScaler().fit_transform(train[["arr_delay"]])
    return [torch.from_numpy(np.ascontiguousarray(each, np.float32)) for each in (x, y[:, 0])]


def by_pandas(file: Path, engine: str, batched: bool) -> data.DataLoader:
    frame = pd.read_csv(file, usecols=COLUMNS, engine=engine).dropna()
    rows = data.TensorDataset(*by_scikit_learn(train_test_split(frame, test_size=0.2)[0]))
    if not batched:
        return data.DataLoader(rows, SIZE, shuffle=True)
    return data.DataLoader(rows, None, sampler=torch.randperm(len(rows)).split(SIZE))


def by_hand(file: Path) -> Iterator[Any]:
    options = pa.csv.ConvertOptions(include_columns=COLUMNS, auto_dict_encode=True)
    table = pa.csv.read_csv(file, convert_options=options).drop_null().combine_chunks()
    rows = np.flatnonzero(workloads.RANDOM.random(len(table)) < 0.8)
    numbers = np.array([table[name].to_numpy()[rows] for name in [*NUMBERS, "arr_delay"]], "f4")
    *x, y = (numbers - numbers.mean(1, keepdims=True)) / numbers.std(1, keepdims=True)
    labels = [table[name].chunk(0) for name in LABELS]
    one_hot = [np.eye(len(c.dictionary), dtype="f4")[c.indices.to_numpy()[rows]] for c in labels]
    return gathered([np.column_stack([*x, *one_hot]), y])


def gathered(arrays: list[np.ndarray]) -> Iterator[Any]:
    order = workloads.RANDOM.permutation(len(arrays[0]))
    for at in range(0, len(order), SIZE):
        yield [torch.from_numpy(array[order[at : at + SIZE]]) for array in arrays]


def exhaust(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def timed(actions: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    return medians({n: lambda a=action: seconds(a) * 1e3 for n, action in actions.items()}, rounds)


def flights(file: Path) -> None:
    train = training_rows(file)
    ready = prepared(train)[:]
    for ours, theirs in zip(
        ready.values(), by_scikit_learn(train.to_arrow().to_pandas()), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)

    usual = "pandas, scikit-learn and torch"
    tuned = "the same with pyarrow's reader and a sampler of batches"
    values = timed(
        {
            "twinset": lambda: exhaust(ts.DataLoader(prepared(training_rows(file)), SIZE, True)),
            usual: lambda: exhaust(by_pandas(file, "c", False)),
            tuned: lambda: exhaust(by_pandas(file, "pyarrow", True)),
            "bare": lambda: exhaust(by_hand(file)),
        }
    )
    targets = [(peer, "twinset", ">=", 2) for peer in (usual, tuned)]
    report("Python, flights from CSV to the end of a first epoch", "ms", values, *targets)

    sources = {"twinset": prepared(train), "a ready matrix": ts.TensorDataset(**ready)}
    loaders = {name: ts.DataLoader(source, SIZE, True) for name, source in sources.items()}
    values = medians({name: per_batch(lambda x=each: x) for name, each in loaders.items()}, 15)
    report("Python, flights in later epochs", "µs a batch", values, (*values, "<=", 1.5))


class Windows(data.Dataset):
    def __init__(self, series: torch.Tensor, length: int, horizon: int) -> None:
        self.series, self.length, self.horizon = series, length, horizon

    def __len__(self) -> int:
        return len(self.series) - self.length - self.horizon + 1

    def __getitem__(self, start: int) -> tuple[torch.Tensor, torch.Tensor]:
        end = start + self.length
        return self.series[start:end], self.series[end : end + self.horizon]


def windows(width: int, length: int, horizon: int) -> None:
    series = torch.rand(100_000, width)
    ours = ts.TensorDataset(series).windows(length, horizon=horizon)
    theirs = Windows(series, length, horizon)
    spans = sliding_window_view(series.numpy(), (length + horizon, width))[:, 0]
    assert len(ours) == len(theirs) == len(spans)
    assert all(torch.equal(a, b) for (a,), b in zip(ours[77], theirs[77], strict=True))
    values = medians(
        {
            "twinset": per_batch(lambda: ts.DataLoader(ours, SIZE, True)),
            "torch": per_batch(lambda: data.DataLoader(theirs, SIZE, True), 100),
            "bare": per_batch(lambda: gathered([spans[:, :length], spans[:, length:]])),
        },
        5,
    )
    workload = f"Python, windows of {length} + {horizon} steps of {width} series"
    report(workload, "µs a batch", values, ("torch", "twinset", ">=", 5))


def single_rows(name: str, table: pa.Table, field: str) -> None:
    sources = {"twinset": ts.TableDataset(table), "Hugging Face": datasets.Dataset(table)}
    rows = workloads.RANDOM.integers(len(table), size=2000).tolist()

    def by_item(ds: Any) -> Any:
        return ds.filter(lambda row: row[field] % 2 == 0)

    def by_batch(ds: Any) -> Any:
        if isinstance(ds, ts.Dataset):
            return ds.filter(lambda batch: batch[field] % 2 == 0, batched=True)
        arrays = ds.with_format("numpy")
        return arrays.filter(lambda x: x % 2 == 0, input_columns=field, batched=True)

    assert len({len(test(ds)) for test in (by_item, by_batch) for ds in sources.values()}) == 1
    for task, action, count in (
        ("`ds[i]`", lambda ds: [ds[row] for row in rows], len(rows)),
        ("iteration", exhaust, len(table)),
        ("`filter`", by_item, len(table)),
        ("a batched `filter`", by_batch, len(table)),
    ):
        values = timed({n: lambda ds=ds, a=action: a(ds) for n, ds in sources.items()}, 3)
        values = {peer: 1e3 * value / count for peer, value in values.items()}
        target = ("Hugging Face", "twinset", ">=", 1)
        report(f"Python, {task} on {name}", "µs a row", values, target)


def growth() -> None:
    def fit(rows: int, columns: int) -> Callable[[], object]:
        numbers = {f"x{n}": workloads.RANDOM.random(rows) for n in range(columns)}
        ds = ts.TableDataset({**numbers, "group": np.arange(rows) // 5})

        def run() -> None:
            [(train, _), *_] = ds.folds(5, seed=1, group="group")
            exhaust(ts.DataLoader(train.standardize(*numbers).select(x=list(numbers)), SIZE, True))

        return run

    base = "100,000 rows of 20 columns"
    sizes = {base: (10**5, 20), "10 times the rows": (10**6, 20)}
    sizes["10 times the columns"] = (10**5, 200)
    values = timed({name: fit(*size) for name, size in sizes.items()}, 3)
    ratios = [(name, base) for name in values if name != base]
    report("Growth, grouped folds to a standardised epoch", "ms", values, *ratios)


torch.set_num_threads(1)
datasets.disable_progress_bars()
with tempfile.TemporaryDirectory() as folder:
    csv = Path(folder, "flights.csv")
    subprocess.run(["Rscript", "-e", WRITE_FLIGHTS, csv], check=True)
    flights(csv)
    single_rows("flights", ts.read(csv).subset(slice(20_000)).to_arrow(), "flight")
single_rows("tokens", pa.table({"ids": workloads.token_rows(5000), "y": range(5000)}), "y")
windows(1, 48, 1)
windows(7, 96, 24)
growth()
