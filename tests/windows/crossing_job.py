"""`write FOLDER` stores datasets and loader states. `check FOLDER` opens and resumes them."""

import json
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from PIL import Image

import twinset as ts

ROWS = 60


def table():
    rows = np.arange(ROWS)
    return pa.table({"big": rows * 2**33, "x": rows / 4, "text": [f"é\r\n{row}" for row in rows]})


def items():
    return ts.as_dataset(
        [{"ids": np.arange(1 + row % 7), "pair": (row, 0.5)} for row in range(ROWS)]
    )


def write_data(folder):
    ts.TableDataset(table()).save(folder / "table")
    items().cache(folder / "items", lambda item: item["pair"][0] % 3 > 0)
    # Windows would sort these names in another order.
    for part, name in enumerate(["B", "a", "_c"]):
        (folder / "files" / f"n{name}").mkdir(parents=True)
        rows = table().slice(20 * part, 20)
        pyarrow.parquet.write_table(rows, folder / "files" / f"n{name}" / "x.parquet")
        (folder / "files" / f"n{name}.csv").write_text(
            "".join(["x\n", *(f"{x}\n" for x in rows["x"])])
        )
        (folder / "images" / name).mkdir(parents=True)
        for row in range(6):
            pixels = np.random.default_rng([part, row]).integers(0, 256, (8, 8, 3), np.uint8)
            Image.fromarray(pixels).save(folder / "images" / name / f"{row}.png")


def loaders(folder):
    saved, cached = ts.read(folder / "table"), ts.read(folder / "items")
    images = ts.read(folder / "images").prepare_images(size=8, crop="random", padding=2, flip=0.5)
    cases = {
        "random": (saved, {"shuffle": True}),
        "workers": (saved, {"shuffle": True, "num_workers": 1}),
        "quasi-random": (saved, {"order": "quasi_random"}),
        "split": (saved.split([0.75, 0.25], seed=1)[0], {"shuffle": True}),
        "padded": (cached, {"shuffle": True, "pad": 0}),
        "glob": (ts.read(folder / "files" / "*" / "*.parquet"), {"shuffle": True}),
        "stream": (ts.stream(folder / "files" / "*.csv").shuffle(9), {}),
        "images": (images, {"shuffle": True}),
    }
    for name, (dataset, options) in cases.items():
        with ts.DataLoader(dataset, 4, seed=3, output="numpy", **options) as loader:
            yield name, loader


def described(batches):
    return json.loads(json.dumps(list(batches), default=lambda a: [a.dtype.name, a.tolist()]))


def write(folder):
    write_data(folder)
    for name, loader in loaders(folder):
        batches = iter(loader)
        list(islice(batches, 2))
        record = {"state": loader.state_dict(), "rest": described(batches)}
        (folder / f"{name}.json").write_text(json.dumps(record))


def check(folder):
    assert ts.read(folder / "table").to_arrow().to_pydict() == table().to_pydict()
    assert ts.read(folder / "items").indices.tolist() == [row for row in range(ROWS) if row % 3]
    for name, loader in loaders(folder):
        record = json.loads((folder / f"{name}.json").read_text())
        loader.load_state_dict(record["state"])
        assert described(loader) == record["rest"] != [], name


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
    print(sys.platform)
