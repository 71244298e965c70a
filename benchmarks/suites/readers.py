"""Reading files, and saved datasets that are wide or hold text and missing values."""

import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import twinset as ts
from timing import medians, per_batch, report, seconds

RANDOM = np.random.default_rng(0)
WRITE_FLIGHTS = "write.csv(nycflights13::flights, commandArgs(TRUE), row.names = FALSE)"


def cpu_seconds(action: Callable[[], object]) -> float:
    """Of all threads together."""
    start = time.process_time()
    action()
    return time.process_time() - start


def against_pandas(name: str, file: Path) -> None:
    ours, theirs = ts.read(file), pd.read_csv(file, float_precision="round_trip")
    [table] = ts.DataLoader(ours, len(ours), output="arrow")
    for column in theirs.select_dtypes("number"):
        np.testing.assert_array_equal(table[column].to_numpy(zero_copy_only=False), theirs[column])
    readers = {"twinset": lambda: ts.read(file)[0], "pandas": lambda: pd.read_csv(file)}
    readers["bare"] = lambda: pyarrow.csv.read_csv(file)
    for unit, clock, bound in (("ms", seconds, (">=", 1.5)), ("ms of CPU", cpu_seconds, ())):
        values = medians({n: lambda r=r, c=clock: c(r) * 1e3 for n, r in readers.items()})
        report(f"Reading a CSV of {name}", unit, values, ("pandas", "twinset", *bound))


def csv(folder: Path) -> None:
    subprocess.run(["Rscript", "-e", WRITE_FLIGHTS, folder / "flights.csv"], check=True)
    against_pandas("flights", folder / "flights.csv")
    floats = pd.DataFrame(RANDOM.normal(size=(100_000, 16))).add_prefix("x")
    floats.to_csv(folder / "floats.csv", index=False)
    against_pandas("floats", folder / "floats.csv")


def wide(folder: Path) -> None:
    rows, fresh = 256, (folder / f"saved-{n}" for n in itertools.count())
    tables = {n: pa.table({f"c{i}": RANDOM.random(rows) for i in range(n)}) for n in (500, 5000)}
    for n, table in tables.items():
        table.to_pandas().to_csv(folder / f"{n}.csv", index=False)
        pyarrow.parquet.write_table(table, folder / f"{n}.parquet")
        ts.TableDataset(table).save(folder / str(n))
    tasks: dict[str, Callable[[int], object]] = {
        "reading CSV": lambda n: ts.read(folder / f"{n}.csv")[0],
        "reading Parquet": lambda n: ts.read(folder / f"{n}.parquet")[0],
        "saving": lambda n: ts.TableDataset(tables[n]).save(next(fresh)),
        "a shuffled epoch of a saved dataset": lambda n: list(
            ts.DataLoader(ts.read(folder / str(n)), 32, shuffle=True, output="numpy")
        ),
    }
    for name, task in tasks.items():
        actions = {
            f"{n:,} columns": lambda n=n, t=task: cpu_seconds(lambda: t(n)) * 1e3 for n in tables
        }
        target = ("5,000 columns", "500 columns", "<=", 15)
        report(f"Wide tables, {name}", "ms of CPU", medians(actions, 5), target)
    stored = sum(file.stat().st_size for file in (folder / "5000").iterdir())
    sizes = {"on disk": stored / 1e6, "data": tables[5000].nbytes / 1e6}
    report("Wide tables, 5,000 columns saved", "MB", sizes, (*sizes, "<=", 1.3))


def shuffled(folder: Path) -> None:
    rows = 400_000
    words = pa.array([f"sentence number {n} " * (1 + n % 5) for n in range(rows)])
    gaps = {
        f"x{n}": pa.array(RANDOM.random(rows), mask=RANDOM.random(rows) < 0.1) for n in range(8)
    }
    for name, columns in (("text", {"text": words}), ("missing values", gaps)):
        in_memory = ts.TableDataset(columns)
        sources = {"saved": in_memory.save(folder / name), "in memory": in_memory}
        epochs = {
            label: per_batch(lambda d=d: ts.DataLoader(d, 256, shuffle=True, output="numpy"))
            for label, d in sources.items()
        }
        report(f"Python, {name} shuffled", "µs a batch", medians(epochs), (*epochs, "<=", 1.5))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TWINSET_CACHE_DIR"] = scratch
        for measure in (csv, wide, shuffled):
            measure(Path(scratch))
