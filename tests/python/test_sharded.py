import itertools

import numpy as np
import pytest

import twinset as ts
from contract import check_resume, load, numbers, rows_in
from twinset.graph.partition import Paged, Partition
from twinset.store import page_table

ROWS = 24_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """1,500 pages of 16 rows, sorted by class."""
    path, rows = tmp_path_factory.mktemp("stored"), np.arange(ROWS)
    bulk = np.broadcast_to(np.uint8(0), (ROWS, 5000))
    ts.TensorDataset(row=rows, label=rows // 240, bulk=bulk).save(path)
    return path


def sharded(dataset, batch_size=16, rank=0, world_size=1, **options):
    options = {"seed": 1, "rank": rank, "world_size": world_size} | options
    return load(dataset, batch_size, order="sharded", **options)


def job(dataset, batch_size, world_size, state=None):
    """The rows of each step, sorted."""
    loaders = [sharded(dataset, batch_size, rank, world_size) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return [sorted(rows_in(step)) for step in zip(*loaders, strict=True)]


@pytest.mark.parametrize("n", [0, 1, 2, 255, 257, 16_385, 50_000])
def test_every_row_comes_once_in_a_new_order(n):
    loader = sharded(numbers(n), 999)
    first, second = rows_in(loader), rows_in(loader)
    assert sorted(first) == sorted(second) == list(range(n))
    assert first != second or n < 3


def test_the_order_is_a_stored_format():
    assert rows_in(sharded(numbers(12), 4)) == [1, 7, 6, 5, 3, 8, 4, 11, 10, 2, 9, 0]
    assert rows_in([sharded(numbers(100_000), 4, 1, 3).peek()]) == [31233, 59097, 50440, 77733]


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 2), (5, 3), (16, 8), (70, 7), (3, 300)])
def test_a_step_has_the_same_rows_on_any_number_of_ranks(batch_size, world_size):
    dataset, step = numbers(2003), batch_size * world_size
    alone, steps = rows_in(sharded(dataset)), job(dataset, batch_size, world_size)
    edges = [0, *itertools.accumulate(map(len, steps))]
    assert steps == [sorted(alone[a:b]) for a, b in itertools.pairwise(edges)]
    assert (edges[1], edges[-1]) == (step, 2003)


def test_any_ranks_state_resumes_on_another_world_size():
    dataset = numbers(1000)
    check_resume(lambda: sharded(numbers(40), 3, 1, 2))
    loader = sharded(dataset, 7, 2, 4)
    list(itertools.islice(loader, 9))
    before = job(dataset, 7, 4)[:9]
    after = job(dataset, 5, 3, loader.state_dict())
    assert sorted(itertools.chain(*before, *after)) == list(range(1000))


def views(read):
    stored = read().select("row")
    return {
        "plain": stored,
        "split": stored.split([0.9, 0.1], seed=1)[0],
        "concat": ts.concat([stored.subset(range(9000)), stored.subset(range(9000, ROWS))]),
        "mix": ts.mix(
            {"a": stored.subset(range(8000)), "b": stored.subset(range(8000, ROWS))}, [1, 2]
        ),
    }


@pytest.mark.parametrize("view", ["plain", "split", "concat", "mix"])
@pytest.mark.parametrize("world_size", [1, 3, 8, 64])
def test_a_rank_reads_its_share_of_the_pages_once(folder, pages_read, view, world_size):
    dataset = views(lambda: ts.read(folder, os_cache=False, memory_limit="40 MB"))[view]
    loader = sharded(dataset, 16, world_size // 2, world_size, window=4096)
    pages_read.clear()
    assert len(rows_in(loader)) >= len(dataset) // world_size
    assert len(pages_read) <= (1.3 if world_size > 1 else 1.05) * 1500 / world_size


def test_more_ranks_need_less_memory(folder):
    needed = [sharded(ts.read(folder), 16, 0, size, window=4096).memory_needed() for size in (1, 8)]
    assert needed[0] == pytest.approx(8 * needed[1], rel=0.01)


@pytest.mark.parametrize("step", [32, 128, 1024])
def test_a_step_of_sorted_data_has_about_as_many_classes_as_a_random_one(folder, step):
    def classes(order):
        loader = load(ts.read(folder).select("label"), step, order=order, seed=2)
        return np.mean([len(set(batch[0])) for batch in loader])

    assert classes("sharded") > 0.9 * classes("random")


def test_a_rows_augmentation_does_not_depend_on_the_world_size():
    images = np.random.default_rng(0).integers(256, size=(60, 3, 8, 8), dtype=np.uint8)
    dataset = ts.TensorDataset(row=np.arange(60), image=images)
    dataset = dataset.prepare_images(size=8, crop="random", padding=3)

    def pixels(*loaders):
        batches = itertools.chain(*loaders)
        return {r: x.tobytes() for b in batches for r, x in zip(b["row"], b["image"], strict=True)}

    assert pixels(*(sharded(dataset, 4, rank, 3) for rank in range(3))) == pixels(sharded(dataset))


def test_a_state_needs_the_same_lanes(folder):
    state = sharded(ts.read(folder)).state_dict()
    with pytest.raises(ts.StateError, match=r"1024 lanes.*4 lanes"):
        sharded(ts.read(folder), window=64).load_state_dict(state)


@pytest.mark.parametrize("groups", [[], [3], [8], [3, 0, 2], [8, 17, 0, 16, 1]])
def test_pages_need_no_array_of_their_edges(groups):
    paged = Paged(np.array(groups, np.int64), 8)
    listed = Partition([min(8, rows - at) for rows in groups for at in range(0, rows, 8)])
    rows, parts = np.arange(listed.total), np.arange(len(listed) + 1)
    assert (len(paged), paged.total) == (len(listed), listed.total)
    assert paged.of(rows).tolist() == listed.of(rows).tolist()
    assert all(map(np.array_equal, paged.uneven(), listed.uneven()))
    assert paged.starts(parts).tolist() == paged.edges.tolist() == listed.edges.tolist()


def test_a_rank_starts_without_listing_all_pages(folder, monkeypatch):
    expected = sharded(ts.read(folder), 16, 5, 64)
    expected = expected.peek()["row"].tolist(), expected.state_dict()
    monkeypatch.setattr(page_table, "WHOLE_PAGES", 1)
    monkeypatch.delattr(Paged, "edges")
    loader = sharded(ts.read(folder, os_cache=False), 16, 5, 64)
    assert (loader.peek()["row"].tolist(), loader.state_dict()) == expected
