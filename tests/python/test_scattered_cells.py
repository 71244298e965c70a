"""Rows gathered by address are those that Arrow's own `take` gives."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest

import twinset as ts
from contract import load
from twinset.graph import layout

RECORD = pa.struct({"s": pa.string(), "in": pa.struct({"n": pa.list_(pa.int8())})})
VALUES = [
    (pa.string(), ["", "é", "long " * 9]),
    (pa.large_binary(), [b"", b"\0\1"]),
    (pa.string(), [""]),
    (pa.float32(), [1.5, -2]),
    (pa.uint8(), [0, 255]),
    (pa.bool_(), [True, False]),
    (pa.timestamp("us", "UTC"), [datetime.datetime(2020, 1, n) for n in (1, 2)]),
    (pa.decimal128(5, 2), [decimal.Decimal("1.25"), 3]),
    (pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
    (pa.null(), []),
    (pa.list_(pa.string()), [[], ["a", None, "bc"], ["d"]]),
    (pa.large_list(pa.list_(pa.int16())), [[], [[1, None], None, []]]),
    (pa.list_(pa.string(), 2), [["a", None], ["", "bc"]]),
    (RECORD, [{"s": "a", "in": None}, {"s": None, "in": {"n": None}}, {"in": {"n": [1]}}]),
    (pa.list_(RECORD), [[None, {"s": "a"}], []]),
]


@pytest.mark.parametrize(("arrow_type", "values"), VALUES, ids=str)
def test_any_type_from_any_chunks(tmp_path, monkeypatch, arrow_type, values):
    monkeypatch.setattr(layout, "PAGE_BYTES", 64)
    random = np.random.default_rng(0)
    chunks = []
    for size, pool in zip((9, 1, 30, 200), [values or [None], [*values, None]] * 2, strict=True):
        drawn = [pool[n] for n in random.integers(len(pool), size=size + 3)]
        chunks.append(pa.array(drawn, arrow_type)[3:])
    table = pa.table({"x": pa.chunked_array(chunks), "row": range(240)})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table.unify_dictionaries())
    expected = table.to_pylist()
    limited = ts.read(tmp_path / "a.arrow", os_cache=False)
    for source in (ts.TableDataset(table), ts.read(tmp_path / "a.arrow"), limited):
        for batch in load(source, 50, shuffle=True, seed=1, output="arrow"):
            batch.validate(full=True)
            assert batch.to_pylist() == [expected[row] for row in batch["row"].to_pylist()]
