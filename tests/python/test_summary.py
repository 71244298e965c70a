import pyarrow as pa
import pytest

import kinds
import twinset as ts
from contract import load


def test_a_dataset_shows_rows_fields_and_views():
    table = ts.TableDataset(
        {"a": [1, 2], "b": [3, 4], "f": pa.array(["x", "y"]).dictionary_encode()}
    )
    assert repr(load(table.select(x=["a", "b"], f="f").subset([0]))).splitlines() == [
        "<loader: sequential order, batch size 3, epoch 0, position 0>",
        "<subset: 1 row>",
        "Fields:",
        "  x  float32 [2]",
        '  f  categories ("x", "y")',
        "Views: table -> select -> subset",
    ]


def test_printing_shows_a_users_fields_and_leaves_random_numbers_alone():
    pytest.importorskip("torch")
    import numpy as np

    np.random.seed(1)
    expected = np.random.rand()
    np.random.seed(1)
    assert "  0  int64" in repr(ts.concat([kinds.Noisy(), kinds.Noisy()]))
    assert np.random.rand() == expected
    assert "unknown number of rows" in repr(kinds.Counter())


def test_notebooks_get_escaped_text():
    html = ts.TableDataset({"<script>": [1]})._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
