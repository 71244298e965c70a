"""Checks that every kind of dataset must pass."""

import json
import pickle

import numpy as np

import twinset as ts


def plain(value):
    """An item or a batch as nested lists, for comparing."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def row_of(batch, row):
    if isinstance(batch, dict):
        return {key: row_of(part, row) for key, part in batch.items()}
    return tuple(row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def load(dataset, batch_size=3, **options):
    return ts.DataLoader(dataset, batch_size, **{"output": "numpy", **options})


def epoch(loader):
    return [plain(batch) for batch in loader]


def through_json(state):
    return json.loads(json.dumps(state))


def check_resume(make_loader, epochs=2):
    """Saving after any batch and loading in a new loader changes no later batch."""
    whole = make_loader()
    expected, states = [], [through_json(whole.state_dict())]
    for _ in range(epochs):
        for batch in whole:
            expected.append(plain(batch))
            states.append(through_json(whole.state_dict()))
    assert expected
    for received, state in enumerate(states):
        resumed = make_loader()
        resumed.load_state_dict(state)
        rest = [batch for _ in range(resumed.epoch, epochs) for batch in epoch(resumed)]
        assert rest == expected[received:], f"after {received} batches"


def check_map_style(dataset):
    rows = list(range(len(dataset)))
    items = [plain(dataset[row]) for row in rows]
    batch = plain(dataset[rows])
    assert len(items) > 3
    assert [row_of(batch, row) for row in rows] == items
    assert plain(dataset[-1]) == items[-1]
    assert plain(dataset.subset([3, 0, 3]).subset([2, 1])[:]) == plain(dataset[[3, 0]])
    assert plain(pickle.loads(pickle.dumps(dataset))[:]) == batch
    assert epoch(load(dataset, 2)) == [plain(dataset[i : i + 2]) for i in rows[::2]]
    check_resume(lambda: load(dataset, shuffle=True, seed=5))


def check_iterable(dataset):
    items = [plain(item) for item in dataset]
    assert len(items) > 3
    assert epoch(load(dataset, None)) == items
    assert [plain(item) for item in pickle.loads(pickle.dumps(dataset))] == items
    check_resume(lambda: load(dataset, seed=5))


def read_every_way(path, **options):
    """The Arrow batch that random access, a local copy and a stream all give."""
    sources = ts.read(path, **options), ts.read(path, False, **options), ts.stream(path, **options)
    first, *others = (load(source, 99, output="arrow").peek() for source in sources)
    assert [other.to_pydict() for other in others] == [first.to_pydict()] * 2
    return first


def joined(lists):
    return [value for each in lists for value in each]


def numbers(n):
    return ts.TensorDataset(np.arange(n))


def rows_in(batches):
    return [row for (batch,) in batches for row in plain(batch)]
