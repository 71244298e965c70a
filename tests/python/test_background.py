import threading
import time

import numpy as np
import pytest

import twinset as ts
from contract import load
from twinset.fetch import background
from twinset.plan import indexed


def gathering():
    return any(thread.name.startswith("twinset-gather") for thread in threading.enumerate())


@pytest.mark.parametrize("stored", [False, True])
def test_a_slow_loop_gets_the_same_batches_from_a_thread(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(indexed, "_MERGED_BATCHES", 2)
    monkeypatch.setattr(background, "LEAST_SECONDS", 0)
    monkeypatch.setattr(background, "_LEAST_RATIO", 0)
    values = np.random.default_rng(0).random((400, 512))
    dataset = ts.TensorDataset(values, np.arange(400))
    if stored:
        dataset.save(tmp_path)
        dataset = ts.read(tmp_path, os_cache=False)
    loader, rows = load(dataset, 16, shuffle=True, seed=1), []
    for x, y in loader:
        time.sleep(0.001)
        rows += y.tolist()
        assert np.array_equal(x, values[y])
        assert np.array_equal(dataset[len(rows) - 1][0], values[len(rows) - 1])
        if len(rows) == 160:
            assert gathering()
            assert loader.state_dict()["position"] == 160
            break
    assert not gathering()
    assert rows == load(dataset, 160, shuffle=True, seed=1).peek()[1].tolist()
