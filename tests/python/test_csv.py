import datetime
import gzip
import random

import pandas as pd
import pytest

import twinset as ts
from contract import check_iterable, load
from twinset.files import csv_cells, records, stream_types
from twinset.files.delimited import Delimited

DAY, LATER = datetime.date(2024, 2, 1), datetime.date(2024, 3, 25)
CLEAN = {
    "name": ["a, b", None, "é"],
    "n": [1, None, 1300],
    "x": [1.5, 2.25, None],
    "ok": [True, None, False],
    "day": [DAY, LATER, None],
}
PLAIN = 'name,n,x,ok,day\n"a, b",1,1.5,true,2024-02-01\n,,2.25,,2024-03-25\né,1300,,false,\n'
SPELLINGS = {
    "plain": PLAIN,
    "write.csv": '"","name","n","x","ok","day"\n"1","a, b",1,1.5,TRUE,2024-02-01\n'
    '"2",NA,NA,2.25,NA,2024-03-25\n"3","é",1300,NA,FALSE,NA\n',
    "write.csv2": '"";"name";"n";"x";"ok";"day"\n"1";"a, b";1;1,5;TRUE;2024-02-01\n'
    '"2";NA;NA;2,25;NA;2024-03-25\n"3";"é";1300;NA;FALSE;NA\n',
    "write.table": '"name"\t"n"\t"x"\t"ok"\t"day"\n"1"\t"a, b"\t1\t1.5\tTRUE\t2024-02-01\n'
    '"2"\tNA\tNA\t2.25\tNA\t2024-03-25\n"3"\t"é"\t1300\tNA\tFALSE\tNA\n',
    "pandas": pd.DataFrame(CLEAN).to_csv(),
    "German Excel": "\ufeffsep=;\r\nname;n;x;ok;day;\r\na, b;1;1,5;TRUE;01.02.2024;\r\n"
    ";;2,25;;25.03.2024;\r\né;1.300;;FALSE;;\r\n;;;;;\r\n",
    "US Excel": 'Report,,,,\r\n,,,,\r\nname,n,x,ok,day\r\n"a, b",1,1.5,TRUE,2/1/2024\r\n'
    ',#N/A,2.25,,3/25/2024\r\né,"1,300",,FALSE,',
    "Excel for Mac": PLAIN.replace("\n", "\r"),
    "title and blank lines": "Export of 2024\n\n" + PLAIN.replace("\n", "\n\n"),
    "month names": PLAIN.replace("2024-02-01", "01-Feb-2024").replace("2024-03-25", "25-MAR-2024"),
}


def columns(path, source=ts.read, **options):
    return load(source(path, **options), 10**6, output="arrow").peek().to_pydict()


@pytest.fixture
def file(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize("source", [ts.read, ts.stream])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_as_users_save_it(file, spelling, source):
    assert columns(file(SPELLINGS[spelling]), source) == CLEAN


def test_gzip_and_letter_case(tmp_path):
    (tmp_path / "DATA.CSV.GZ").write_bytes(gzip.compress(PLAIN.encode()))
    assert columns(tmp_path) == columns(tmp_path, os_cache=False) == CLEAN


def test_text_stays_text(file):
    text = (
        '"zip","id","s","note"\n01234,1,"NA","two\nlines"\n99999,99999999999999999999,"",5" disk\n'
    )
    assert columns(file(text)) == {
        "zip": ["01234", "99999"],
        "id": ["1", "99999999999999999999"],
        "s": ["NA", ""],
        "note": ["two\nlines", '5" disk'],
    }
    assert columns(file('"","mpg"\n"Fiat",32\n')) == {"row_names": ["Fiat"], "mpg": [32]}
    assert columns(file("x\n1,5\n2,25\n")) == {"x": [1.5, 2.25]}


def test_times(file):
    found = columns(file("a,b\n2024-02-01T10:00:00.5+01:00,2/13/2024 1:05 PM\n"))
    utc = datetime.datetime(2024, 2, 1, 9, 0, 0, 500_000, datetime.UTC)
    assert found == {"a": [utc], "b": [datetime.datetime(2024, 2, 13, 13, 5)]}


def test_a_type_that_shows_late(file, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 256)
    path = file("a,b,c,d\n" + "1,,1,9007199254740993\n" * 999 + "0.5,x,y,0.5\n")
    assert {name: values[-2:] for name, values in columns(path).items()} == {
        "a": [1, 0.5],
        "b": [None, "x"],
        "c": ["1", "y"],
        "d": ["9007199254740993", "0.5"],
    }
    assert columns(path, ts.stream) == columns(path)
    with pytest.raises(ts.DataError, match=r'line 1001: `a` holds "0.5".*`types`.*`infer`'):
        columns(path, ts.stream, infer="first")
    monkeypatch.setattr(stream_types, "_LOCAL_BYTES", 1000)
    with pytest.raises(ts.DataError, match="line 1001"):
        columns(path, ts.stream)
    assert columns(path, ts.stream, infer="all") == columns(path)
    assert columns(path, ts.stream, columns=["a"], types={"a": "float64"})["a"][-1] == 0.5


@pytest.mark.parametrize(
    ("text", "message", "fix", "value"),
    [
        ("a;b\n1;2\n1.234;3\n", 'line 3: `a` holds "1.234".*`decimal`', {"decimal": ","}, 1234),
        ('a,b\n"1,234",3\n', "line 2.*`decimal`", {"decimal": ","}, 1.234),
        ("a,b\n01/02/2024,1\n", "line 2.*`date_format`", {"date_format": "dmy"}, DAY),
        ("1,2\n3,4\n", "line 1.*`header`", {"header": False}, 3),
        ("a;b|c\nx;y|z\n", "`delimiter`", {"delimiter": ";"}, "x"),
    ],
)
def test_what_is_ambiguous_names_its_argument(file, text, message, fix, value):
    with pytest.raises(ts.DataError, match=f"data.csv.*{message}"):
        ts.read(file(text))
    assert next(iter(columns(file(text), **fix).values()))[-1] == value


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings(file, encoding):
    with pytest.raises(ts.DataError, match="`encoding`"):
        ts.read(file(PLAIN, encoding=encoding))
    assert columns(file(PLAIN, encoding=encoding), encoding=encoding) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"x\ny",1\n\nx,1\nx,1,2\nx,1\n', "line 6: it has 3 cells"),
        ('a,b\nx,1\n"x,1\nx,1\n', "line 3: a quote opens"),
        ("a,a\n1,2\n", "line 1.*repeats"),
        ("", "empty"),
    ],
)
def test_faults_have_their_line(file, text, message):
    with pytest.raises(ts.DataError, match=message):
        ts.read(file(text))


def test_files_share_their_types_and_may_differ_in_layout(file, tmp_path):
    file("a,b\n1,x\n", "part-2.csv"), file("b;a\ny;2.5\n", "part-10.csv"), file("", "_SUCCESS")
    assert columns(tmp_path) == columns(tmp_path / "part-*.csv") == {"a": [1, 2.5], "b": ["x", "y"]}
    file("a\n1\n", "part-11.csv")
    with pytest.raises(ts.DataError, match=r'part-11.csv: its columns are "a",'):
        ts.read(tmp_path)


@pytest.mark.parametrize(
    ("text", "argument", "fix", "expected"),
    [
        ('n\tq\n1\t"open\n2\tx\n3\t5" disk\n', "quote", False, ['"open', "x", '5" disk']),
        ('n\tq\n1\t"the office" cast\n', "quote", False, ['"the office" cast']),
        ("n,q\n1,2\n,\n3,4\n", "empty_rows", "keep", [2, None, 4]),
        ("n,q\n1,2\n,\n3,4\n", "empty_rows", "drop", [2, 4]),
        ("q\nhello, world\nfoo, bar\n", "delimiter", "\t", ["hello, world", "foo, bar"]),
        ("Title\np,q\na,b\n", "skip", 1, ["b"]),
        ("q,\nann,x\nbob,z\n", "skip", 0, ["ann", "bob"]),
    ],
)
def test_no_guess_loses_a_row_or_a_character(file, text, argument, fix, expected):
    with pytest.raises(ts.DataError, match=f"line .*`{argument}`"):
        ts.read(file(text))
    assert columns(file(text), **{argument: fix})["q"] == expected


def test_no_guess_moves_a_column_or_changes_a_type(file):
    assert columns(file("a,b\n1,2,\n3,4,\n")) == {"a": [1, 3], "b": [2, 4]}
    assert columns(file("a\nx, y\nz, w\n", "data.tsv")) == {"a": ["x, y", "z, w"]}
    assert columns(file('"","id","n"\n"1","7",1\n')) == {"id": ["7"], "n": [1]}
    assert columns(file('"id","n"\n"7","1"\n')) == {"id": [7], "n": [1]}
    assert columns(file(",d\n90210,24-01-15\n")) == {"row_names": [90210], "d": ["24-01-15"]}


def test_a_header_of_two_lines_needs_skip(tmp_path):
    file = tmp_path / "groups.csv"
    file.write_text("Who,,Values,\nid,name,x,y\n1,a,2,3\n")
    with pytest.raises(ts.DataError, match=r"line 1.*both be headers"):
        ts.read(file)
    assert ts.read(file, skip=1)[0] == {"id": 1, "name": "a", "x": 2, "y": 3}


def test_lines_may_end_in_a_carriage_return_alone(file, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 64)
    path = file("id,name\r" + '1,"Lee,\nA\rB"\r2,b\r' * 9)
    assert columns(path) == {"id": [1, 2] * 9, "name": ["Lee,\nA\rB", "b"] * 9}
    check_iterable(ts.stream(path))
    with pytest.raises(ts.DataError, match="line 4: it has 3 cells"):
        ts.read(file("a,b\r1,2\r3,4\r5,6,7\r"))


def test_a_space_after_each_delimiter_is_not_text(file):
    def read(text, **options):
        return columns(file(text), **options)

    spaced = 'id, name, price\n1, "Lee, A", "1,234.5"\n2, " two\nlines, ""x""", 7\n3,, NA\n4, b,\n'
    assert read(spaced) == {
        "id": [1, 2, 3, 4],
        "name": ["Lee, A", ' two\nlines, "x"', None, "b"],
        "price": [1234.5, 7, None, None],
    }
    assert read('id, name\n1, "Lee, A"\n2, "Doe, J"\n')["id"] == [1, 2]
    assert read("1, a, b\n2, c, d\n", header=False)["V2"] == ["a", "c"]
    assert read("1, a\n2, b\n", header=False)["V2"] == [" a", " b"]
    assert read("id,name\n1, a\n2, b\n")["name"] == [" a", " b"]
    with pytest.raises(ts.DataError, match="after its closing quote"):
        read('id, name\n1, "x" and "y"\n')
    assert read('1, "a, b"\n2, "c, d"\n', header=False)["V2"] == ["a, b", "c, d"]


@pytest.mark.parametrize(
    "text", ['id;name\n1; "a; b"\n2; "c; d"\n', "id,v\n1,1,234.5\n2,2,345.5\n"]
)
def test_a_value_that_is_cut_in_two_is_not_taken_for_row_names(file, text):
    with pytest.raises(ts.DataError, match=r"line \d"):
        columns(file(text))


def test_a_typeset_minus_sign(file):
    assert columns(file("a,b\n\N{MINUS SIGN}3,x\n1.5,y\n"))["a"] == [-3, 1.5]


@pytest.mark.parametrize("source", [ts.read, ts.stream])
def test_no_century_is_guessed(file, source):
    path = file("id,day\n1,6/17/47\n2,5/20/95\n")
    assert columns(path, source)["day"] == ["6/17/47", "5/20/95"]
    for given, years in (("mdy 1900", [1947, 1995]), ("mdy 1950", [2047, 1995])):
        assert [day.year for day in columns(path, source, date_format=given)["day"]] == years


def test_a_late_year_of_two_digits_stops_a_stream(file, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 64)
    path = file("id,day\n" + "1,6/17/1947\n" * 200 + "2,6/17/47\n")
    with pytest.raises(ts.DataError, match="line 202"):
        columns(path, ts.stream, infer="first")


@pytest.mark.parametrize("source", [ts.read, ts.stream])
def test_spellings_of_missing(file, source):
    assert columns(file('"n","s"\n1,"x"\n2,\n3,""\n'), source)["s"] == ["x", None, ""]
    for cell in ("-99", '"-99"', "-99 "):
        path = file(f"n,s\n{cell},?\n1,x\n")
        assert columns(path, source, na=[-99, "?"]) == {"n": [None, 1], "s": [None, "x"]}


def test_a_repeated_name_matters_only_if_it_is_read(file):
    assert columns(file("id,x,g,x\n1,2,A,3\n"), columns=["g", "id"]) == {"g": ["A"], "id": [1]}


def test_a_byte_outside_the_encoding_has_its_line(file):
    path = file("a,b\n" + "1,x\n" * 50 + "2,\x81\n", encoding="latin-1")
    with pytest.raises(ts.DataError, match=r"line 52: .*cp1252"):
        ts.read(path, encoding="cp1252")


CELLS = [
    *(
        "1",
        "-2",
        "0",
        "007",
        "-01",
        "+3",
        " 4",
        "0x1F",
        "1.5",
        "1.234",
        "0.12345",
        "1e-04",
        '"1,5"',
    ),
    *("1e999", "inf", "nan", "9007199254740993", "99999999999999999999", '"8"', '"08"', '"1,234"'),
    *("", "NA", "N/A", '""', "x", "true", "FALSE", "tRUE", "2024-02-01", "2024-02-30", "12:00"),
    *("2024-02-01 10:00:00", "2024-02-01T10:00:00Z", "2024-02-01 10:00:00.123456789"),
    *("2024-02-01 10:00:00.120000000", "9999-12-31 00:00:00"),
]


@pytest.mark.parametrize("seed", range(4))
def test_arrows_typed_reader_changes_no_result(file, monkeypatch, seed):
    def outcome(path):
        try:
            batch = load(ts.read(path), 10**6, output="arrow").peek()
        except ts.DataError as error:
            return str(error)
        return batch.schema, [column.cast("string").to_pylist() for column in batch.columns]

    monkeypatch.setattr(records, "BLOCK_BYTES", 128)
    draw = random.Random(seed)
    for _ in range(40):
        early, late, mark = draw.sample(CELLS, 2), draw.sample(CELLS, 1), draw.choice(",;")
        cells = [*draw.choices(early[: draw.randint(1, 2)], k=30), *late * draw.choice([0, 1, 30])]
        path = file("".join(f"{a}{mark}{b}\n" for a, b in [("id", "x"), *enumerate(cells)]))
        with monkeypatch.context() as patch:
            patch.setattr(csv_cells, "_plain", lambda column, data: None)
            expected = outcome(path)
        assert outcome(path) == expected, (early, late)


def test_the_types_of_a_stream_are_kept_until_its_file_changes(file, monkeypatch, tmp_path):
    monkeypatch.setattr(stream_types, "_KEPT_FROM_BYTES", 0)
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path / "kept"))
    path = file("a,b\n1,2\n")
    assert columns(path, ts.stream)["a"] == [1]
    with monkeypatch.context() as patch:
        patch.delattr(Delimited, "infer_schema")
        assert columns(path, ts.stream)["a"] == [1]
    path.write_text("a,b\nxx,2\n")
    assert columns(path, ts.stream)["a"] == ["xx"]


@pytest.mark.parametrize("source", [ts.read, ts.stream])
def test_polars_missing_values_and_empty_text(file, source):
    assert columns(file('v,w\n1,a\n2,\n3,""\n'), source)["w"] == ["a", None, ""]
    # In a single column, a missing value is a blank line. pandas writes quotes there.
    path = file("v\n1.5\n\n3\n\n")
    with pytest.raises(ts.DataError, match=r"line 3.*`empty_rows`"):
        columns(path, source)
    assert columns(path, source, empty_rows="keep")["v"] == [1.5, None, 3, None]
    assert columns(path, source, empty_rows="drop")["v"] == [1.5, 3]
    assert columns(file('v\na\n""\nb\n\n'), source)["v"] == ["a", None, "b"]
