"""A cached item equals the item, in its values and in its types."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import pickle
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import twinset as ts
from contract import load

Span = collections.namedtuple("Span", ["start", "end"])


@dataclasses.dataclass(frozen=True)
class Example:
    first: object
    second: object


class Tag(enum.Enum):
    A, B = "a", "b"


def spelled(value):
    """Equal only for values of the same types all the way down."""
    cls = type(value)
    if isinstance(value, dict):
        return cls, {key: spelled(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return cls, [spelled(part) for part in value]
    if isinstance(value, Example | SimpleNamespace):
        return cls, spelled(vars(value))
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        details = vars(value) if isinstance(value, torch.Tensor) else getattr(value, "levels", None)
        return cls, value.dtype, tuple(value.shape), repr(value.tolist()), details
    return cls, repr(value)


def array_maker(r):
    dtype = r.choice(
        [
            "?",
            "i1",
            "u2",
            "i4",
            "u8",
            "f2",
            "f4",
            "f8",
            ">i4",
            "c8",
            # Where a long double is a double, it comes back under that name.
            "g" if np.dtype("g") != np.float64 else "f8",
            "M8[s]",
            "m8[h]",
            "U3",
            "S2",
            "O",
            "i2,f4",
        ]
    )
    sizes = [r.choice([[0], [1], [3], [1, 2], [0, 1, 2]]) for _ in range(r.randrange(4))]

    def make():
        shape = [r.choice(each) for each in sizes]
        return np.random.default_rng(r.randrange(99)).integers(0, 99, shape).astype(dtype)

    return make


def tensor_maker(r):
    names = "bool uint8 int64 float16 bfloat16 float32 float8_e4m3fn complex64"
    dtype = getattr(torch, r.choice(names.split()))
    sizes = [r.choice([[2], [1, 2], [0, 3]]) for _ in range(r.randrange(4))]
    return lambda: (torch.ones([r.choice(each) for each in sizes]) * r.random() * 9).to(dtype)


def scalar_maker(r):
    zone = r.choice([None, dt.UTC, ZoneInfo("Europe/Paris"), dt.timezone(dt.timedelta(hours=-3))])
    choices = [
        [True, False],
        [0, -7, 2**62],
        [0.1, float("nan"), -0.0],
        [1, 2.5, np.float32(0.1), np.int8(3)],
        [1 + 2j],
        ["", "gr\u00fc\u00df", np.str_("a")],
        [b"", b"\0\xff"],
        [Path("a/b.png")],
        [Tag.A, Tag.B],
        [decimal.Decimal("1.10"), decimal.Decimal("-2.25")],
        [dt.date(1960, 2, 29)],
        [dt.time(1, 2, 3, 4)],
        [dt.timedelta(seconds=1.5), pd.Timedelta(days=1)],
        [dt.datetime(2020, 7, 1, 2, 3, 4, 5, zone), pd.Timestamp("2020-01-01", tz=zone)],
        [np.datetime64(10**18 + 1, "ns"), np.datetime64("NaT", "ns")],
        [np.datetime64("2020-02", "M")],
        [np.uint64(2**64 - 1)],
        [np.float16(0.5)],
        [np.ma.array([1, 2], mask=[0, 1]), np.ma.array([3], mask=[0])],
    ]
    values = r.choice(choices)
    return lambda: r.choice(values)


def maker(r, depth=0):
    """A function that makes values of one random structure."""
    kind = r.choice(["leaf", "leaf", "list", "fields"]) if depth < 3 else "leaf"
    if kind == "leaf":
        make = r.choice([scalar_maker, scalar_maker, array_maker, tensor_maker])(r)
    elif kind == "list":
        part, sizes = maker(r, depth + 1), r.choice([[2], [0, 1, 3]])
        make = lambda: [part() for _ in range(r.choice(sizes))]  # noqa: E731
    else:
        a, b = maker(r, depth + 1), maker(r, depth + 1)
        build = r.choice(
            [
                Span,
                Example,
                lambda *parts: parts,
                lambda x, y: {"x": x, 7: y},
                lambda x, y: SimpleNamespace(x=x, y=y),
            ]
        )
        make = lambda: build(a(), b())  # noqa: E731
    gaps = r.choice([0, 0, 0.3, 0.9]) if depth else 0
    return lambda: None if r.random() < gaps else make()


def test_lists_of_long_doubles(tmp_path):
    item = {"numbers": [np.longdouble(0.5)], "arrays": [np.full(n, 2, "g") for n in (1, 2)]}
    [back] = ts.as_dataset([item]).cache(tmp_path)
    assert back["numbers"] == [0.5]
    assert [each.tolist() for each in back["arrays"]] == [[2], [2, 2]]


@pytest.mark.parametrize("seed", range(150))
def test_random_items(seed, tmp_path):
    make = maker(random.Random(seed))
    items = [make() for _ in range(random.Random(seed).choice([3, 20]))]
    cached = ts.as_dataset(items).cache(tmp_path, os_cache=seed % 2 == 0)
    expected = list(map(spelled, items))
    assert list(map(spelled, cached)) == expected
    assert list(map(spelled, cached.__getitems__(range(len(items))))) == expected


@pytest.mark.parametrize("seed", range(60))
def test_any_array_is_saved(seed, tmp_path):
    r = random.Random(seed)
    row = r.choice([array_maker, tensor_maker])(r)()
    source = ts.TensorDataset(x=(torch if torch.is_tensor(row) else np).stack([row, row]))
    saved = source.save(tmp_path)
    assert spelled(saved[1]) == spelled(source[1])
    if row.dtype not in (object, "U3", "S2"):
        assert spelled(saved[:]) == spelled(source[:])


def same_items(items, folder):
    cached = ts.as_dataset(items).cache(folder)
    assert list(map(spelled, cached)) == list(map(spelled, items))
    return cached


@pytest.mark.parametrize(
    "items",
    [
        [[torch.ones(2, 2), 1], [torch.ones(2, 2), 0]],
        [{"pairs": [["a", 1]] * n, "offsets": [(0, n)] * n} for n in range(3)],
        [{"words": [None, *range(n), None]} for n in range(3)],
        [{"records": [{"a": 1}, None, {"b": "x"}]}, {"records": []}],
        [{"meta": None}] * 9 + [{"meta": {"size": np.ones(2)}}, {"meta": {"size": None}}],
        [{"x": np.ones(2, np.int16)}, {"x": [0.5, 1]}, {"x": torch.ones(3)}] * 3,
    ],
)
def test_ordinary_items(items, tmp_path):
    same_items(items, tmp_path)


def test_items_stay_the_same_through_views_and_workers(tmp_path):
    items = [{"ids": [n] * (n % 3 + 1)} for n in range(9)]
    cached = same_items(items, tmp_path / "a")
    table = ts.TableDataset({"ids": [[9]]})
    for view in (
        cached.subset(range(9)).save(tmp_path / "b"),
        ts.read(tmp_path / "a", columns=["ids"]),
        pickle.loads(pickle.dumps(cached)),
        ts.concat([cached, table]),
        ts.stream(tmp_path / "a").filter(lambda item: True),
    ):
        ended = view.map(lambda item: {"n": len(item["ids"] + [0])})
        assert load(ended, 10).peek()["n"][:9].tolist() == [2, 3, 4] * 3
    ended = ts.stream(tmp_path / "a").map(lambda item: len(item["ids"] + [0]))
    with load(ended, 3, num_workers=1) as loader:
        assert np.concatenate(list(loader)).tolist() == [2, 3, 4] * 3


def test_batches_are_those_of_the_source(tmp_path):
    def item(n):
        crops = [torch.ones(2, dtype=torch.bfloat16)] * 2
        return {"image": torch.ones(2, 2), "ids": torch.arange(n + 1), "crops": crops, "y": [n, 1]}

    source = ts.as_dataset(range(40)).map(item)
    batch = source.cache(tmp_path)[[0, 1]]
    assert spelled(batch.pop("ids")) == spelled([torch.arange(1), torch.arange(2)])
    rest = source.map(lambda item: {key: item[key] for key in batch})
    assert spelled(batch) == spelled(rest[[0, 1]])


def test_categories_keep_their_labels(tmp_path):
    table = ts.TableDataset({"c": pa.array(["x", "y"]).dictionary_encode()})
    source = ts.as_dataset(list(table))
    assert spelled(source.cache(tmp_path)[1]) == spelled(source[1])


def test_torchvision_keeps_its_classes(tmp_path):
    tv = pytest.importorskip("torchvision.tv_tensors")

    def item(n):
        size = (4 + n % 2, 4)
        boxes = tv.BoundingBoxes(torch.ones(n % 3, 4), format="XYWH", canvas_size=size)
        return tv.Image(torch.rand(3, *size)), {"boxes": boxes, "mask": tv.Mask(torch.ones(size))}

    same_items([item(n) for n in range(12)], tmp_path)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "I;16", "F"])
def test_images(mode, tmp_path):
    images = pytest.importorskip("PIL.Image")
    noise = [images.effect_noise((3 + n, 2), 90) for n in range(3)]
    items = [
        each.convert("RGB").quantize() if mode == "P" else each.convert(mode) for each in noise
    ]
    items[0].info["dpi"] = (72, 72)
    cached = ts.as_dataset(items).cache(tmp_path)
    assert list(cached) == cached[:] == items


class Text(str):
    pass


@pytest.mark.parametrize(
    "value",
    [{1}, Text("a"), 2**70, "\ud800", torch.eye(2).to_sparse(), [pd.Timestamp(1)], len, {(1,): 2}],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_come_back_is_refused(value, tmp_path):
    with pytest.raises(ts.DataError, match="`odd"):
        ts.as_dataset([{"odd": value}]).cache(tmp_path)


def test_unlike_values_are_refused(tmp_path):
    items = [{"odd": [dt.date(2020, 1, 1)]}, {"odd": [dt.datetime(2020, 1, 1, 12)]}]
    with pytest.raises(ts.DataError, match="`odd"):
        ts.as_dataset(items).save(tmp_path)


def test_reading_imports_no_class_that_a_file_names(tmp_path):
    same_items([Example(Tag.A, Span(1, 2))], tmp_path)
    code = "import sys, twinset; print(twinset.read(sys.argv[1])[0], sys.argv[2] in sys.modules)"
    command = [sys.executable, "-c", code, tmp_path, __name__]
    shown = subprocess.check_output(command, text=True, cwd=Path(__file__).parent)
    assert shown == "{'first': 'a', 'second': Span(start=1, end=2)} False\n"


@pytest.mark.parametrize(
    "item",
    [
        lambda row: tuple(range(1 + row % 4)),
        lambda row: [1, "a", 2.5, None][: 2 + row % 3],
        lambda row: {"t": tuple(np.full(2, n) for n in range(row // 70)), "n": row},
        lambda row: {
            "t": ({"a": torch.ones(2, dtype=torch.int8)},) * (row % 3) if row % 5 else None
        },
        lambda row: {"t": None if 60 < row < 130 else {"a": np.arange(2), "b": {"c": 1}}},
    ],
)
def test_tuples_of_unequal_length_and_branches_that_are_missing_late(tmp_path, item):
    cached = ts.as_dataset(range(160)).map(item).cache(tmp_path / "cache")
    assert spelled(list(cached)) == spelled(list(map(item, range(160))))


def test_unequal_tuples_are_batched_as_their_source_is(tmp_path):
    cached = ts.as_dataset(range(6)).map(lambda row: (1, 2, 3)[: 2 + row // 4]).cache(tmp_path)
    assert [part.tolist() for part in cached[:2]] == [[1, 1], [2, 2]]
    with pytest.raises(ts.DataError, match="3 unnamed fields in row 4"):
        cached[:]


def test_a_table_beside_items_with_a_missing_branch(tmp_path):
    parts = ts.TableDataset({"m": [{"w": 1}] * 99}), ts.as_dataset([{"m": {"w": 2}}, {"m": None}])
    cached = ts.concat(parts).cache(tmp_path)
    assert [cached[row]["m"] for row in (0, 99, 100)] == [{"w": 1}, {"w": 2}, None]
