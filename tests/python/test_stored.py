"""What releases stored still opens and resumes. See tests/stored/README.md."""

import json
import runpy
import shutil
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest

import twinset as ts

STORED = Path(__file__).parents[1] / "stored"
FOLDERS = sorted(STORED.glob("version*"))
cases = SimpleNamespace(**runpy.run_path(STORED / "stored_cases.py"))


def recorded(file):
    for folder in FOLDERS:
        for name, record in json.loads((folder / file).read_bytes()).items():
            yield folder, name, record


DATASETS = [
    pytest.param(folder / "datasets" / name, record, id=f"{folder.name}-{name}")
    for folder, name, record in recorded("datasets.json")
]
STATES = [
    pytest.param(
        folder,
        name,
        state,
        record["batches"][int(step) :],
        id=f"{folder.name}-{name}-epoch{epoch}-batch{step}",
    )
    for folder, name, epochs in recorded("states.json")
    for epoch, record in epochs.items()
    for step, state in record["states"].items()
]


def test_every_case_has_a_sample():
    assert set(cases.DATASETS) <= {name for _, name, _ in recorded("datasets.json")}
    assert set(cases.LOADERS) == {name for _, name, _ in recorded("states.json")}
    assert set(cases.OTHER_DATA) <= set(cases.LOADERS)


@pytest.mark.parametrize("os_cache", [True, False], ids=["mapped", "read"])
@pytest.mark.parametrize(("path", "expected"), DATASETS)
def test_a_dataset_opens_whole(path, expected, os_cache):
    if "torch." in str(expected):
        pytest.importorskip("torch", reason="needs torch, or tensors come back as arrays")
    assert cases.contents(ts.read(path, os_cache)) == expected


@pytest.mark.parametrize(
    ("path", "expected"), [each for each in DATASETS if each.values[0].name in cases.CACHES]
)
def test_a_cache_folder_can_be_cached_to_again(path, expected, tmp_path):
    copy = shutil.copytree(path, tmp_path / "cache")
    # Version 1 gave an item's lists and numbers as numpy's, and a new build keeps them.
    found = cases.contents(cases.CACHES[path.name](copy))
    assert found | {"items": None} == expected | {"items": None}


@pytest.mark.parametrize(("folder", "name", "state", "rest"), STATES)
def test_a_state_finishes_its_epoch(folder, name, state, rest):
    def resumed(state):
        loader = cases.LOADERS[name].loader(folder)
        loader.load_state_dict(json.loads(json.dumps(state)))
        return loader

    loader = resumed(state)
    assert cases.batches(loader) == rest
    assert loader.epoch == state["epoch"] + 1

    loader = resumed(state)
    assert cases.batches(islice(loader, 1)) == rest[:1]
    assert cases.batches(resumed(loader.state_dict())) == rest[1:]


@pytest.mark.parametrize(
    ("folder", "name", "state", "rest"),
    [each for each in STATES if each.values[1] in cases.OTHER_DATA and each.values[2]["position"]],
)
def test_other_data_refuse_a_state(folder, name, state, rest):
    loader = cases.LOADERS[name].loader(folder, cases.OTHER_DATA[name](folder))
    with pytest.raises(ts.StateError):
        loader.load_state_dict(state)
