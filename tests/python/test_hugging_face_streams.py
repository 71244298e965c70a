"""A Hugging Face stream loads a state lazily, and keeps it for all later passes."""

import itertools

import pytest

import twinset as ts

datasets = pytest.importorskip("datasets")

VIEWS = {
    "plain": lambda ds: ds,
    "pack": lambda ds: ds.pack(1),
    "shuffle": lambda ds: ds.shuffle(256),
    "flat_map": lambda ds: ds.flat_map(lambda item: [item]),
}


def stream():
    return datasets.Dataset.from_dict({"ids": [[n] for n in range(600)]}).to_iterable_dataset()


def loader(source, view, state=None):
    made = ts.DataLoader(VIEWS[view](ts.as_dataset(source)), 10, seed=1, output="numpy")
    if state:
        made.load_state_dict(state)
    return made


def tokens(batches, n=None):
    return [x for batch in itertools.islice(batches, n) for x in batch["ids"].ravel().tolist()]


@pytest.mark.parametrize("view", VIEWS)
def test_a_job_that_is_resumed_twice_has_every_row_once(view):
    found, state = [], None
    for batches in (29, 1, None):
        job = loader(stream(), view, state)
        found += tokens(job, batches)
        state = job.state_dict()
    assert sorted(found) == list(range(600))


@pytest.mark.parametrize("view", VIEWS)
def test_a_pass_leaves_nothing_behind_for_the_next_loader(view):
    source = stream()
    whole = tokens(loader(source, view))
    for batches in (1, 29):
        stopped = loader(source, view)
        first = tokens(stopped, batches)
        assert first + tokens(loader(source, view, stopped.state_dict())) == whole
        assert tokens(loader(source, view)) == whole
    assert len(list(source)) == 600
