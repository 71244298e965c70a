"""The seeds that are made for many batches at once are those made for each by itself."""

import random

import numpy as np
import pytest
import torch

import twinset as ts
from twinset import seeds


def test_scrambling_is_numpys():
    edges = np.array([0, 1, 2**32 - 1, 2**32, 2**64 - 1], np.uint64)
    given = np.concatenate([edges, np.random.default_rng(0).integers(2**64, size=99, dtype="u8")])
    expected = [np.random.SeedSequence(n).generate_state(4, np.uint64) for n in given.tolist()]
    assert np.array_equal(seeds._scrambled(given), expected)


def draws(_):
    return random.random(), np.random.rand(), torch.rand(()).item()


@pytest.mark.parametrize("kind", ["rows", "stream", "sampler"])
def test_the_hint_changes_no_number(kind, monkeypatch):
    def epoch():
        rows = ts.as_dataset(list(range(1200)) if kind != "stream" else iter(range(1200)))
        order = torch.utils.data.RandomSampler(range(1200)) if kind == "sampler" else None
        loader = ts.DataLoader(rows.map(draws), 2, sampler=order, seed=5, output="numpy")
        return np.array(list(loader))

    monkeypatch.setattr(seeds, "_ready", {})
    hinted = epoch()
    assert len(seeds._ready) > 100
    monkeypatch.setattr(seeds, "_ready", {})
    monkeypatch.setattr(seeds, "_FEWEST", 10**9)
    assert np.array_equal(hinted, epoch())
    assert not seeds._ready
