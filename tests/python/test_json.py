import json

import pandas as pd
import pytest

import twinset as ts
from contract import check_iterable, load
from twinset.files import records

pytestmark = pytest.mark.parametrize("source", [ts.read, ts.stream])
ROWS = [{"s": f'}}], "{{\\{n}\\', "in": {"k": [n, 1]}} for n in range(9)]


@pytest.fixture
def rows(tmp_path, source):
    def read(text, name="a.jsonl", **options):
        (tmp_path / name).write_text(text)
        return load(source(tmp_path / name, **options), 10**6, output="arrow").peek().to_pylist()

    return read


@pytest.mark.parametrize(
    "text", [json.dumps(ROWS), json.dumps(ROWS, indent=2) + "\n", pd.DataFrame(ROWS).to_json()]
)
def test_a_whole_file_of_rows(rows, tmp_path, monkeypatch, text):
    monkeypatch.setattr(records, "BLOCK_BYTES", 50)
    assert rows(text, "a.json") == ROWS
    check_iterable(ts.stream(tmp_path / "a.json"))


@pytest.mark.parametrize(
    "text",
    ['[{"a": 1}', '[{"a": 1}, 2]', '[{"a": 1} {"a": 1}]', '[{"a": 1},]', '[{"a": 1}] x', "[[1]]"],
)
def test_a_faulty_array(rows, text):
    with pytest.raises(ts.DataError, match="not a JSON array of objects"):
        rows(text, "a.json")


def test_a_document_is_not_a_row_unless_asked(rows):
    with pytest.raises(ts.DataError, match=r"one JSON object.*`format`"):
        rows('{"data": [1, 2]}', "a.json")
    assert rows('{"data": [1, 2]}', "a.json", format="jsonl") == [{"data": [1, 2]}]


@pytest.mark.parametrize(
    "values", [[[None, 1.5], [2.5]], [[None, None], [None]], [[], None, [[None], []]], [2**63, 1]]
)
def test_values_are_kept(rows, values):
    expected = [{"x": value} for value in values]
    assert rows("\n".join(map(json.dumps, expected))) == expected


def test_types_and_na(rows):
    assert rows('{"id": 1, "x": 0.5}', types={"id": "string"}) == [{"id": "1", "x": 0.5}]
    with pytest.raises(ts.DataError, match=r"line 1: .*1e999"):
        rows('{"x": 1e999}')
    text = '{"id": 1.10, "n": "NA"}\n{"id": "b7", "n": 2}\n{"id": [1], "n": -99}\n'
    found = rows(text, types={"id": "string"}, na=["NA", -99])
    assert found == [{"id": "1.10", "n": None}, {"id": "b7", "n": 2}, {"id": "[1]", "n": None}]
    found = rows('{"version": "1.0", "x": -9.0, "y": 1.0}', na=["1", "-9.0"])
    assert found == [{"version": "1.0", "x": None, "y": None}]


def test_a_late_field_arrives_or_is_named(rows, source, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 64)
    text = '{"m": [{"a": 1}], "other": 1}\n' * 99 + '{"m": [{"a": 1, "late": 2}]}\n'
    assert rows(text, columns=["m"])[-1] == {"m": [{"a": 1, "late": 2}]}
    if source is ts.stream:
        with pytest.raises(ts.DataError, match=r"line 100: the field `m\.late` is new"):
            rows(text, columns=["m"], infer="first")


def test_nesting_has_a_limit(rows, tmp_path):
    def nested(depth):
        return '{"x": null}\n' * 20 + '{"x":' + "[" * (depth - 1) + "1" + "]" * (depth - 1) + "}\n"

    assert rows(nested(60))[-1] == json.loads(nested(60).splitlines()[-1])
    assert len(ts.read(tmp_path / "a.jsonl", os_cache=False)) == 21
    for depth in (61, 100_000):
        with pytest.raises(ts.DataError, match="line 21: it is nested more than 60"):
            rows(nested(depth))
    assert rows(json.dumps({"x": "[" * 99})) == [{"x": "[" * 99}]


def test_fields_have_a_limit(rows):
    with pytest.raises(ts.DataError, match="more than 100,000 distinct fields"):
        rows(json.dumps(dict.fromkeys(range(100_001))))
    keyed = [{f"k{n}": 1} for n in range(8000)]
    for text in ("\n".join(map(json.dumps, keyed)), json.dumps({"all": keyed})):
        with pytest.raises(ts.DataError, match="too much memory"):
            rows(text)


def test_a_long_file_of_mostly_absent_fields_is_refused_early(tmp_path, source):
    (tmp_path / "a.jsonl").write_text("".join(f'{{"k{n}":1}}\n' for n in range(60)) * 4000)
    with pytest.raises(ts.DataError, match="60 distinct fields"):
        next(iter(source(tmp_path / "a.jsonl")))
