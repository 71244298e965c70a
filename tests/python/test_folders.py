"""Which files of a folder become rows. The samples in hugging_face/ are from `datasets` 5.2."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import twinset as ts
from contract import load, read_every_way
from pictures import write_tar

SAMPLES = Path(__file__).parent / "hugging_face"


def rows(path, **options):
    return read_every_way(path, **options).to_pydict()


@pytest.fixture
def folder(tmp_path):
    def fill(*names):
        for number, name in enumerate(names):
            path = tmp_path / "data" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"n": number}) + "\n")
        return tmp_path / "data"

    return fill


def test_json_shards_are_read_and_metadata_is_not(folder):
    path = folder(
        *("a.json", "b.jsonl", "README.txt", "dataset_info.json", "load.py", "notes.txt"),
        *("Thumbs.db", "_SUCCESS", ".a.json.crc", "cache-0123456789abcdef.arrow"),
    )
    assert rows(path) == rows(path, format="jsonl") == rows(path / "*.json*") == {"n": [0, 1]}
    ts.read(path).cache(path / "cache")
    assert rows(path) == {"n": [0, 1]}


@pytest.mark.parametrize(
    "other", ["b.jsonl.xz", "part-00001", "b.txt", "b.orc", "metadata.json", "sub/b.csv"]
)
def test_what_may_be_data_is_named(folder, other):
    with pytest.raises(ts.ArgumentError, match=other):
        ts.read(folder("a.json", other))


@pytest.mark.linux
def test_a_broken_link_is_not_left_out(folder):
    path = folder("a.jsonl")
    (path / "b.jsonl").symlink_to(path / "gone")
    with pytest.raises(FileNotFoundError, match=r"b\.jsonl"):
        ts.read(path)


def test_a_delta_table_is_refused(folder):
    with pytest.raises(ts.DataError, match="Delta"):
        ts.read(folder("a.jsonl", "_delta_log/0.json"))


@pytest.mark.parametrize(
    "names",
    [
        ("train.jsonl", "dev.jsonl"),
        ("train/0.jsonl", "validation/0.jsonl"),
        ("c4-train.00000-of-00001.json", "c4-validation.00000-of-00001.json"),
        ("data/train-00000-of-00001-ab12.jsonl", "data/validation-00000-of-00001-cd34.jsonl"),
    ],
)
def test_several_splits_need_a_choice(folder, names):
    path = folder(*names)
    with pytest.raises(ts.ArgumentError, match=r"train.*`split`"):
        ts.stream(path)
    assert rows(path, split="train") == {"n": [0]}
    assert rows(path, split="validation") == {"n": [1]}
    assert len(ts.read(path / "**")) == 2
    with pytest.raises(ts.ArgumentError, match='no `split` "test"'):
        ts.read(path, split="test")


def test_configurations_are_not_merged(folder):
    path = folder("en/train.jsonl", "de/train.jsonl")
    (path / "README.md").write_text("---\nconfigs:\n- config_name: en\n- config_name: de\n---\n")
    with pytest.raises(ts.ArgumentError, match="configurations en, de"):
        ts.read(path)
    assert rows(path / "de") == {"n": [1]}


def test_saved_datasets_as_splits(tmp_path):
    for number, name in enumerate(("train", "test")):
        ts.TableDataset({"n": [number]}).save(tmp_path / "out" / name)
    assert rows(tmp_path / "out", split="test") == {"n": [1]}
    with pytest.raises(ts.DataError, match="is a saved dataset"):
        ts.read(tmp_path / "out")
    with pytest.raises(ts.ArgumentError, match="`split`"):
        ts.read(tmp_path / "out" / "test", split="train")


@pytest.mark.parametrize("layout", ["hub", "saved"])
def test_hugging_face(layout):
    with pytest.raises(ts.ArgumentError, match="holdout, train"):
        ts.read(SAMPLES / layout)
    assert rows(SAMPLES / layout, split="train") == {
        "text": ["a", "b", "c"],
        "label": ["pos", "neg", None],
        "tags": [[0], [1, 0], [1]],
        "about": [{"by": "v"}] * 3,
        "grid": [[[1, 1]]] * 3,
    }
    assert ts.read(SAMPLES / layout, split="train")[:2]["label"].tolist() == [1, 0]


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "txt": lambda frame, path: path.write_text("x\n"),
    "parquet": pd.DataFrame.to_parquet,
    "arrow": lambda frame, path: frame.to_feather(path, compression="uncompressed"),
    "tar": lambda frame, path: write_tar(path, {"a.cls": b"7"}),
    "npy": lambda frame, path: np.save(path, frame.to_numpy()),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_partition_folders_are_columns(tmp_path, suffix):
    for name in ("y=1/k=__HIVE_DEFAULT_PARTITION__", "y=2/k=a%20b"):
        (tmp_path / "t" / name).mkdir(parents=True)
        WRITERS[suffix](pd.DataFrame({"v": [7]}), tmp_path / "t" / name / f"0.{suffix}")
    own, *_ = found = rows(tmp_path / "t")
    assert list(found.items())[-2:] == [("y", [1, 2]), ("k", [None, "a b"])]
    assert rows(tmp_path / "t", columns=["y"]) == {"y": [1, 2]}
    assert list(rows(tmp_path / "t", columns=["k", own])) == ["k", own]


@pytest.mark.parametrize("layout", ["hub", "saved"])
def test_class_labels_in_lists_are_named_codes(layout, tmp_path):
    data = ts.read(SAMPLES / layout, split="train", columns=["tags"])
    cached = data.map(lambda item: item).cache(tmp_path / "cache")
    for each in (data, data.save(tmp_path / "saved"), cached):
        assert (each[1]["tags"] == "B").tolist() == [True, False]
        assert load(each, 3, pad=-100).peek()["tags"].tolist() == [[0, -100], [1, 0], [1, -100]]
    assert load(data, 3).state_dict()["data"] == load(cached, 3).state_dict()["data"]


def test_shards_with_other_names_for_the_labels_in_a_list_are_refused(tmp_path):
    for name in ("a", "b"):
        tags = {"_type": "List", "feature": {"_type": "ClassLabel", "names": [name]}}
        about = {"huggingface": json.dumps({"info": {"features": {"tags": tags}}})}
        table = pa.table({"tags": [[0]]}, metadata=about)
        pyarrow.parquet.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(ts.DataError, match="levels"):
        ts.read(tmp_path)


CARD = """---
license: mit
configs:
- config_name: main  # the usual one
  default: true
  data_files:
  - split: train
    path:
    - "x/b-*"
    - x/a.jsonl
  - split: hard
    path: x/train.jsonl
-   config_name: 'other'
    data_dir: y
    data_files: ["*.jsonl"]
tags:
- text
---
"""


def test_a_card_says_which_files_make_a_split(folder):
    root = folder("x/a.jsonl", "x/b-1.jsonl", "x/train.jsonl", "y/c.jsonl")
    (root / "README.md").write_text(CARD)
    assert rows(root, split="train") == {"n": [1, 0]}
    assert rows(root, split="hard") == {"n": [2]}
    assert rows(root, config="other") == {"n": [3]}
    with pytest.raises(ts.ArgumentError, match="splits train, hard"):
        ts.read(root)
    with pytest.raises(ts.ArgumentError, match="It has main, other"):
        ts.read(root, config="third")
    (root / "x" / "stray.jsonl").write_text("{}")
    with pytest.raises(ts.ArgumentError, match=r"stray\.jsonl in no split"):
        ts.read(root, split="train")
    (root / "README.md").write_text(CARD.replace("  default: true\n", ""))
    with pytest.raises(ts.ArgumentError, match="Choose one with `config`"):
        ts.read(root, split="train")
    (root / "README.md").write_text(CARD.replace("x/a.jsonl", "*anchor"))
    with pytest.raises(ts.DataError, match="`configs` cannot be read"):
        ts.read(root, split="train")
