import numpy as np
import pytest

import twinset as ts
from contract import check_resume, load, numbers, rows_in

ROWS = 6000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """About 94 pages of 64 rows."""
    path = tmp_path_factory.mktemp("stored")
    ts.TensorDataset(row=np.arange(ROWS), bulk=np.zeros((ROWS, 200))).save(path)
    return path


def quasi(dataset, batch_size=50, **options):
    return load(
        dataset.select("row"),
        batch_size,
        order="quasi_random",
        **{"window": 640, "seed": 1, **options},
    )


@pytest.mark.parametrize("n", [0, 1, 2, 16_385, 50_000])
def test_every_row_once(n):
    loader = load(numbers(n), 999, order="quasi_random", window=20_000)
    assert sorted(rows_in(loader)) == list(range(n))


def test_a_seed_keeps_its_order(folder):
    assert quasi(ts.read(folder), 5).peek()[0].tolist() == [1055, 3943, 1664, 1048, 3649]


@pytest.mark.parametrize("width", [1, 100, 3000])
def test_sorted_classes_are_mixed_by_default(width):
    labels = np.arange(100_000) // 100
    bulk = np.broadcast_to(np.zeros(width, np.uint8), (100_000, width))
    loader = load(ts.TensorDataset(labels, bulk), 16, order="quasi_random", seed=1)
    assert np.mean([len(set(classes)) for classes, _ in loader]) >= 15


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("rows", [slice(None), np.random.default_rng(0).permutation(ROWS)[:2000]])
def test_each_page_is_read_once_and_the_mode_changes_nothing(folder, pages_read, rows, workers):
    limited = ts.read(folder, os_cache=False, memory_limit="1.1 MB").subset(rows)
    with quasi(limited, num_workers=workers, window=200) as loader:
        assert loader.memory_needed() <= 1_100_000
        pages_read.clear()
        seen = rows_in(loader)
    assert len(pages_read) == len(set(pages_read)) == 94
    assert seen == rows_in(quasi(ts.read(folder).subset(rows), window=200))
    assert sorted(seen) == sorted(np.arange(ROWS)[rows])


def test_resume_and_ranks(folder):
    limited = ts.read(folder, os_cache=False, memory_limit="1.1 MB")
    check_resume(lambda: quasi(limited, 700))
    shares = [quasi(limited, 25, rank=rank, world_size=2) for rank in (0, 1)]
    assert [row for step in zip(*shares, strict=True) for row in rows_in(step)] == rows_in(
        quasi(limited)
    )


def test_an_order_that_does_not_fit_is_refused_at_once(folder, pages_read):
    limited = ts.read(folder, os_cache=False, memory_limit="1.1 MB")
    with pytest.raises(
        ts.ArgumentError, match=r'needs 9\.\d+ MB.*"quasi_random".*at most 640 rows'
    ):
        load(limited, shuffle=True)
    assert not pages_read
    assert load(limited).memory_needed() < 250_000
    with pytest.raises(ts.ArgumentError, match="only when `os_cache` is turned off"):
        ts.read(folder, memory_limit=1)


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_other_files_have_one_order_in_both_modes(tmp_path, suffix):
    np.save(tmp_path / "a.npy", np.arange(70_000))
    np.savetxt(tmp_path / "a.csv", np.arange(70_000), "%d", header="value", comments="")
    datasets = [ts.read(tmp_path / f"a.{suffix}", mode) for mode in (True, False)]
    batches = [
        load(each, 99, order="quasi_random", window=33_000, seed=1).peek() for each in datasets
    ]
    np.testing.assert_equal(*batches)
