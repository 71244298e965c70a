import numpy as np
import pytest

from twinset.values.lazy import LazyTake
from twinset_r.filling import Filling

SOURCE = np.random.default_rng(0).random((3000, 600))


@pytest.mark.parametrize("rows", [0, 1, 2900])
@pytest.mark.parametrize("source", [SOURCE, SOURCE[:, :500]], ids=["contiguous", "strided"])
def test_earlier_writes_are_finished_while_later_ones_may_run(source, rows):
    chosen = np.random.default_rng(1).permutation(3000)[:rows]
    first, second = (np.zeros((rows, source.shape[1])) for _ in range(2))
    filling = Filling()
    filling.start(LazyTake(source, chosen), [first.ctypes.data])
    earlier = len(filling)
    filling.start(source[:rows], [second.ctypes.data])
    filling.finish(keep=len(filling) - earlier)
    assert np.array_equal(first, source[chosen])
    filling.finish(keep=0)
    assert np.array_equal(second, source[:rows])
    assert not len(filling)


@pytest.mark.parametrize(("n", "rows"), [(3, 2), (29, 100), (3, 1000)])
def test_each_batch_gets_its_own_rows(n, rows):
    chosen = np.random.default_rng(1).permutation(3000)[: n * rows]
    batches = [np.zeros((rows + 1, 600)) for _ in range(n)]
    filling = Filling()
    filling.start(LazyTake(SOURCE, chosen), [batch.ctypes.data for batch in batches])
    filling.finish(keep=0)
    assert np.array_equal(np.concatenate([batch[:-1] for batch in batches]), SOURCE[chosen])
    assert not any(batch[-1].any() for batch in batches)
