"""A worker sees what the main process sees, whether it is a fork or a new process."""

import importlib
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import torch

import kinds
import twinset as ts
from contract import epoch, load, numbers, plain, rows_in
from twinset.fetch import pickling

STARTS = {
    "fork": {},
    "lasting fork": {"persistent_workers": True},
    "spawn": {"multiprocessing_context": "spawn"},
}
MODULE = """
import os
import numpy as np
import twinset as ts

SCALE, TYPE = 1, int

class Rows(ts.Dataset):
    shift = 0

    def __init__(self):
        self.base = np.zeros(2)
        self.view = self.base[:]
        self.view.flags.writeable = False

    def __len__(self):
        return 1

    def getitem(self, row):
        return TYPE(SCALE), self.shift, self.view[0], os.environ.get("ROWS_PART", "none")
"""


@pytest.fixture(params=STARTS)
def start(request):
    return STARTS[request.param]


def test_settings_that_change_between_passes(start, tmp_path, monkeypatch):
    (tmp_path / "settings_module.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "settings_module", raising=False)
    module = importlib.import_module("settings_module")
    dataset = module.Rows()
    changes = [
        (lambda: setattr(module, "SCALE", 2), (2, 0, 0, "none")),
        (lambda: setattr(module.Rows, "shift", 3), (2, 3, 0, "none")),
        (lambda: dataset.base.fill(4), (2, 3, 4, "none")),
        (lambda: monkeypatch.setenv("ROWS_PART", "test"), (2, 3, 4, "test")),
        (lambda: monkeypatch.delenv("ROWS_PART"), (2, 3, 4, "none")),
        (lambda: setattr(module, "TYPE", str), ("2", 3, 4, "none")),
    ]
    with load(dataset, None, num_workers=1, **start) as loader:
        for change, expected in changes:
            change()
            assert list(loader) == [expected]


class Jitter:
    old = np.random.RandomState(0)

    def __init__(self):
        self.generators = np.random.default_rng(0), random.Random(0), torch.Generator()

    def __call__(self, item):
        new, python, of_torch = self.generators
        draw = float(torch.rand((), generator=of_torch, dtype=torch.float64))
        return new.random(), python.random(), draw, self.old.rand()


def test_held_generators_never_repeat(start):
    with load(numbers(8).map(Jitter()), 2, num_workers=2, **start) as loader:
        draws = np.array(epoch(loader) + epoch(loader))
    assert len(np.unique(draws)) == draws.size == 64


def test_the_workers_seed_differs_by_epoch(start):
    seeds = numbers(2).map(lambda _: torch.utils.data.get_worker_info().seed)
    with load(seeds, None, num_workers=2, **start) as loader:
        assert len({*loader, *loader}) == 4


@pytest.mark.linux
def test_a_fork_can_use_an_open_hdf5_file(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = np.arange(20) * 2
    with h5py.File(tmp_path / "x.h5") as file:
        dataset = numbers(20).map(lambda item: (file["x"][item[0]],))
        assert rows_in(load(dataset, num_workers=2)) == list(range(0, 40, 2))


@pytest.mark.linux
def test_a_fork_of_the_user_has_its_own_workers_and_keeps_its_batches():
    dataset = numbers(8).map(lambda item: np.full(2**14, item[0]))
    expected, (reading, writing) = [[row] for row in range(8)], os.pipe()
    with load(dataset, 1, num_workers=1, persistent_workers=True) as loader:
        batches = iter(loader)
        held = next(batches)
        if not (pid := os.fork()):
            status = 1
            try:
                os.read(reading, 1)
                status = int(held.any() or [b[:, 0].tolist() for b in loader] != expected)
            finally:
                os._exit(status)
        del held
        assert [batch[:, 0].tolist() for batch in batches] == expected[1:]
        os.write(writing, b"x")
        assert os.waitpid(pid, 0)[1] == 0
        assert [batch[:, 0].tolist() for batch in loader] == expected


def test_two_passes_at_once_are_both_whole(start):
    with load(kinds.Counter(20), 2, num_workers=1, **start) as loader:
        first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert rows_in(first) == rows_in(second) == list(range(20))


def test_a_loader_on_another_thread_leaves_the_generators_alone():
    inside, drawn = threading.Event(), threading.Event()

    def wait(item):
        inside.set()
        return drawn.wait(30)

    def draws():
        return random.random(), np.random.rand(), float(torch.rand(()))

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = [draws(), draws()]
    seed()
    thread = threading.Thread(target=list, args=[load(numbers(1).map(wait), shuffle=True)])
    thread.start()
    assert inside.wait(30)
    first = draws()
    drawn.set()
    thread.join()
    assert [first, draws()] == expected


def test_workers_of_a_loader_on_another_thread_never_repeat():
    with load(kinds.Noisy(), num_workers=2) as loader, ThreadPoolExecutor(1) as pool:
        batches = pool.submit(lambda: epoch(loader) + epoch(loader)).result()
    draws = [draw for batch in batches for field in batch[1:] for draw in field]
    assert len(set(draws)) == len(draws)


def test_a_dataset_is_not_read_in_the_parent_to_find_its_masks():
    reads = []
    dataset = numbers(4).map(lambda item: reads.append(item) or {"x": np.ones(1 + item[0])})
    assert "x_mask" in load(dataset, 1, num_workers=1, mask=True).peek()
    assert not reads


def test_a_strided_view_is_not_expanded_to_travel():
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(10_000.0), 500)[::-1]
    body, buffers = pickling.dumps(windows)
    assert len(body) + sum(part.nbytes for part in buffers) < 81_000
    with load(ts.TensorDataset(windows), 2, num_workers=1, **STARTS["spawn"]) as loader:
        assert plain(loader.peek()) == (windows[:2].tolist(),)


def test_an_unknown_start_method_is_refused():
    with pytest.raises(ts.ArgumentError, match="multiprocessing_context"):
        load(numbers(1), num_workers=1, multiprocessing_context="thread")
