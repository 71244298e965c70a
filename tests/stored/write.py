"""Writes samples with the installed twinset: `python write.py FOLDER`. See README.md."""

import base64
import gzip
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from stored_cases import DATASETS, LOADERS, batches, contents, table

import twinset as ts


def write_inputs(folder):
    folder.mkdir()
    for name, rows in {"a": table(14), "b": table(17, 100)}.items():
        rows = rows.drop_columns("y")
        lines = [f'{row["x"]},{row["day"]},"{row["text"]},\n"\n' for row in rows.to_pylist()]
        (folder / f"{name}.csv").write_bytes("".join(["x,day,text\n", *lines]).encode())
        pyarrow.parquet.write_table(rows, folder / f"{name}.parquet", row_group_size=5)
    rows = table(14).drop_columns("y")
    with pa.ipc.new_file(folder / "a.arrow", rows.schema) as writer:
        writer.write_table(rows, max_chunksize=5)
    lines = [json.dumps({"x": row, "ids": [row] * (1 + row % 3)}) + "\n" for row in range(14)]
    (folder / "a.jsonl").write_bytes("".join(lines).encode())
    (folder / "a.txt").write_bytes("".join(f"\u00e9 {row}\r\n" for row in range(14)).encode())
    for name in ("a.csv", "a.jsonl"):
        (folder / f"{name}.gz").write_bytes(gzip.compress((folder / name).read_bytes(), mtime=0))
    np.save(folder / "a.npy", np.arange(28, dtype=np.int16).reshape(14, 2))
    features = [
        {"input_ids": [101, row], "input_mask": [1, 1], "segment_ids": [0, 1]} for row in range(14)
    ]
    torch.save(features, folder / "a.pt")
    records = [base64.b64encode(pickle.dumps(feature)) + b"\n" for feature in features]
    (folder / "a.features").write_bytes(b"".join(records))


def record_epochs(case, folder):
    """Each chosen epoch of one loader that is never interrupted."""
    loader = case.loader(folder)
    for epoch in range(max(case.epochs) + 1):
        states, seen = [loader.state_dict()], []
        for batch in loader:
            seen += batches([batch])
            states.append(loader.state_dict())
        # The test takes a batch and saves again, so two batches must follow a state.
        last = len(seen) - 2
        assert last >= 1
        if case.every_step:
            steps = range(1, last + 1)
        elif len(case.epochs) == 1:
            steps = sorted({1, (last + 2) // 2, last})
        else:
            steps = [0, (last + 2) // 2]
        if epoch in case.epochs:
            yield epoch, {"batches": seen, "states": {step: states[step] for step in steps}}


def write_json(path, entries):
    """One entry a line."""
    lines = [
        f"{json.dumps(name)}:{json.dumps(entry, separators=(',', ':'), allow_nan=False)}"
        for name, entry in entries.items()
    ]
    path.write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def write_datasets(folder):
    folder.mkdir()
    write_inputs(folder / "inputs")
    for name, write in DATASETS.items():
        write(folder / "datasets" / name)
    here = Path(__file__).resolve().parent
    subprocess.run(["Rscript", "write.R", folder], cwd=here, check=True)
    for lock in folder.glob("datasets/*/.twinset-*"):
        lock.unlink()
    saved = sorted((folder / "datasets").iterdir())
    write_json(folder / "datasets.json", {path.name: contents(ts.read(path)) for path in saved})
    write_json(folder / "states.json", {})


def main(folder):
    """A folder that exists only gains the loaders that it has no record of."""
    if not folder.exists():
        write_datasets(folder)
    states = json.loads((folder / "states.json").read_bytes())
    for name, case in LOADERS.items():
        if name not in states:
            states[name] = dict(record_epochs(case, folder))
    write_json(folder / "states.json", states)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
