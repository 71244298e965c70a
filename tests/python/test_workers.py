import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from itertools import islice

import numpy as np
import pytest
import torch

import kinds
import twinset as ts
from contract import epoch, load, numbers, plain, rows_in
from processes import alive, all_gone
from twinset.fetch.process import Child


class SplitsByWorker(torch.utils.data.IterableDataset):
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        rows = range(10) if info is None else range(info.id, 10, info.num_workers)
        return ((row,) for row in rows)


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_stream_gives_each_item_once(workers):
    with load(SplitsByWorker(), num_workers=workers) as loader:
        assert epoch(loader) == epoch(loader) == epoch(load(kinds.Counter()))


def test_maps_after_a_stream_run_in_all_workers():
    with load(kinds.Counter(12).map(lambda item: (item[0], os.getpid())), num_workers=2) as loader:
        batches = epoch(loader)
    assert [row for rows, _ in batches for row in rows] == list(range(12))
    assert len({pids[0] for _, pids in batches} - {os.getpid()}) == 2


def test_random_numbers_are_the_same_with_workers_and_after_a_resume():
    alone = load(kinds.Noisy(), shuffle=True, seed=1)
    expected = epoch(alone) + epoch(alone)
    draws = [draw for batch in expected for field in batch[1:] for draw in field]
    assert len(set(draws)) == len(draws)
    with load(kinds.Noisy(), shuffle=True, seed=1, num_workers=2) as loader:
        assert [*epoch(loader), plain(next(iter(loader)))] == expected[:4]
        loader.load_state_dict(loader.state_dict())
        assert epoch(loader) == expected[4:]


def test_workers_persist_through_breaks_and_end_on_closing():
    loader = load(kinds.Pids(100), num_workers=2, persistent_workers=True)
    pids = {int(pid) for _ in range(10) for _, ids in islice(loader, 2) for pid in ids}
    assert len(pids) == 2
    loader.close()
    assert not any(map(alive, pids))
    pids = {int(ids[0]) for _, ids in loader}
    del loader
    gc.collect()
    assert not any(map(alive, pids))


def test_prefetch_is_bounded(tmp_path):
    touching = numbers(100).map(lambda item: (tmp_path / str(item[0])).touch() or item)
    with load(touching, 1, num_workers=1, prefetch_factor=3) as loader:
        batches = iter(loader)
        next(batches)
        time.sleep(0.3)
        assert len(list(tmp_path.iterdir())) <= 4


def test_a_change_between_epochs_reaches_the_workers():
    values, scale = np.ones(10_000), [1]
    with load(
        ts.TensorDataset(values).map_batches(lambda b: b[0].sum() * scale[0]), 10_000, num_workers=1
    ) as loader:
        assert list(loader) == [10_000]
        values[5] = 2
        assert list(loader) == [10_001]
        scale[0] = 2
        assert list(loader) == [20_002]


def test_large_batches_stay_intact_while_they_are_held():
    dataset = numbers(24).map(lambda item: torch.full((2**16,), item[0]))
    with load(dataset, 2, num_workers=1, output="torch") as loader:
        views = [batch[1, :5] for batch in loader]
        assert [int(batch[0, 0]) for batch in loader] == list(range(0, 24, 2))
    assert plain(views) == [[row] * 5 for row in range(1, 24, 2)]


@pytest.mark.linux
def test_a_memory_map_is_mapped_and_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100_000))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")[50_000:]
    dataset = ts.TensorDataset(mapped).map_batches(
        lambda batch: (batch[0], "x.npy" in open("/proc/self/maps").read())  # noqa: SIM115
    )
    with load(dataset, 2, num_workers=1) as loader:
        assert plain(loader.peek()) == ([50_000, 50_001], True)


def test_errors_and_warnings_arrive():
    def check(item):
        if item[0] == 1:
            warnings.warn("odd", stacklevel=1)
        return {0: 0, 1: 1}[int(item[0])]

    with load(numbers(3).map(check), 1, num_workers=1) as loader:
        batches = iter(loader)
        with pytest.warns(UserWarning, match="odd"):
            assert plain([next(batches), next(batches)]) == [[0], [1]]
        with pytest.raises(KeyError, match="row 2") as caught:
            next(batches)
    assert "in check" in str(caught.value.__cause__)


def test_a_killed_worker_is_replaced(tmp_path):
    def fragile(item):
        if item[0] == 7:
            die_once(tmp_path / "map")
        return item

    class Fragile(ts.IterableDataset):
        def __iter__(self):
            for row in range(20):
                if row == 13:
                    die_once(tmp_path / "producer")
                yield (row,)

    with load(Fragile().map(fragile), num_workers=2) as loader:
        assert rows_in(loader) == list(range(20))
    assert len(list(tmp_path.iterdir())) == 2


def test_a_worker_that_keeps_dying_is_an_error():
    with pytest.raises(ts.WorkerError, match=r"died 3 times.*status 7"):
        list(load(numbers(3).map(lambda item: os._exit(7)), num_workers=1))


def test_timeout():
    with pytest.raises(ts.WorkerError, match=r"timed out after 0\.2"):
        list(load(numbers(3).map(lambda item: time.sleep(60)), num_workers=1, timeout=0.2))


def test_a_field_that_cannot_travel_is_named():
    dataset = kinds.ByItem()
    dataset.guard = threading.Lock()
    with pytest.raises(ts.ArgumentError, match="`guard`"):
        list(load(dataset, num_workers=1, multiprocessing_context="spawn"))


def test_worker_init_fn():
    dataset = numbers(2).map(lambda item: os.environ["SEAT"])
    start = lambda number: os.environ.update(SEAT=str(number))  # noqa: E731
    with load(dataset, 1, num_workers=2, worker_init_fn=start) as loader:
        assert list(loader) == [["0"], ["1"]]


UNGUARDED = """
import os, time, numpy as np, twinset as ts
def slow(item):
    time.sleep(0 if item[0] < 2 else 600)
    return os.getpid(), np.zeros(2**18)
dataset = ts.TensorDataset(np.arange(9)).map(slow)
for pids, _ in ts.DataLoader(dataset, num_workers=2, output="numpy"):
    print(pids[0], flush=True)
"""


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
@pytest.mark.linux
def test_nothing_outlives_the_parent(how, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE
    ) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        with open(f"/proc/{pids[0]}/maps") as maps:
            shared = [line for line in maps if " rw-s " in line]
        parent.send_signal(signal.Signals[how])
    assert any("(deleted)" in line for line in shared)
    assert all_gone(pids)
    assert not any(os.path.exists(line.split()[5]) for line in shared)


def test_workers_follow_the_working_folder_and_torchs_default_type(tmp_path, monkeypatch):
    with load(numbers(1).map(lambda _: (os.getcwd(), torch.ones(()))), num_workers=1) as loader:
        loader.peek()
        monkeypatch.chdir(tmp_path)
        torch.set_default_dtype(torch.float64)
        try:
            folders, ones = loader.peek()
        finally:
            torch.set_default_dtype(torch.float32)
    assert (folders, ones.dtype) == ([str(tmp_path)], np.float64)


def test_a_message_right_behind_the_greeting_is_not_lost():
    code = """
import os, socket
port, token, _ = os.environ["TWINSET_PARENT"].split(":")
frames = [len(body).to_bytes(8, "little") + body for body in (token.encode(), b"first")]
parent = socket.create_connection(("127.0.0.1", int(port)))
parent.sendall(b"".join(frames))
while parent.recv(99):
    pass
"""
    with contextlib.closing(Child([sys.executable, "-c", code], {})) as child:
        assert child.channel.wait(30)
        assert child.channel.receive() == b"first"


def test_a_child_runs_nothing_for_a_parent_without_the_token():
    code = "from twinset.fetch.process import connect_to_parent as c; c(); print('trusted')"
    with socket.create_server(("127.0.0.1", 0)) as impostor:
        env = os.environ | {"TWINSET_PARENT": f"{impostor.getsockname()[1]}:child:right"}
        child = subprocess.Popen([sys.executable, "-c", code], env=env, stdout=subprocess.PIPE)
        with child, impostor.accept()[0] as connection:
            assert connection.recv(13, socket.MSG_WAITALL)[8:] == b"child"
            connection.sendall((5).to_bytes(8, "little") + b"wrong")
            assert child.stdout.read() == b""
