import collections
import os
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

import twinset as ts
from contract import check_resume, epoch, load, plain
from twinset.store import writer
from twinset.values import ragged

SIZES = np.random.default_rng(0).integers(0, 40, 300)


def sentences(sizes=SIZES):
    return ts.TableDataset(
        {"ids": [[n + 1] * size for n, size in enumerate(sizes)], "row": range(len(sizes))}
    )


@pytest.mark.parametrize("route", ["table", "items", "saved", "workers"])
def test_padding_matches_a_plain_loop(route, tmp_path):
    dataset = sentences()
    dataset = {"items": lambda: dataset.map(dict), "saved": lambda: dataset.save(tmp_path)}.get(
        route, lambda: dataset
    )()
    with load(
        dataset, 7, shuffle=True, pad={"ids": -1}, mask=True, num_workers=int(route == "workers")
    ) as loader:
        batches = epoch(loader)
    assert len(batches) == 43
    for batch in batches:
        sizes = SIZES[batch["row"]].tolist()
        rows = zip(batch["row"], sizes, strict=True)
        assert batch["ids"] == [[row + 1] * size + [-1] * (max(sizes) - size) for row, size in rows]
        assert batch["ids_mask"] == [[token > 0 for token in row] for row in batch["ids"]]


def test_defaults_and_options():
    assert plain(load(sentences([1, 2]), output="torch").peek()["ids"]) == [[1, 0], [2, 2]]
    assert plain(load(sentences([1, 2]), pad=False).peek()["ids"]) == [[1], [2, 2]]
    assert load(sentences([1, 2]), output="arrow").peek()["ids"].to_pylist() == [[1], [2, 2]]
    with pytest.raises(ts.ArgumentError, match="has no `mask`"):
        load(sentences([1, 2]), output="arrow", mask=True).peek()
    frames = [(torch.ones(n, 2), [0.5] * n) for n in (1, 2)]
    x, y, x_mask, _ = load(frames, mask=True, output="torch").peek()
    assert (x.shape, x.dtype, plain(y), plain(x_mask)) == (
        (2, 2, 2),
        torch.float32,
        [[0.5, 0], [0.5, 0.5]],
        [[True, False], [True, True]],
    )


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([[1], [2, None]], {}, "missing in row 1"),
        ([[1], None], {}, "missing in row 1"),
        ([[1]], {"pad": 0.5}, "Cannot pad"),
        ([[1]], {"pad": {"idz": 1}}, "no field `idz`"),
    ],
)
def test_padding_changes_no_value(rows, options, cause):
    with pytest.raises(ts.DataError, match=cause):
        load(ts.TableDataset({"ids": rows}), **options).peek()


def budgeted(dataset=None, batch_size=1, **options):
    return load(dataset or sentences(), batch_size, **{"max_tokens": 200, "seed": 1, **options})


@pytest.mark.parametrize("shuffle", [False, True])
def test_token_batches(shuffle):
    loader = budgeted(batch_size=16, batch_multiple=4, shuffle=shuffle)
    first, second = list(loader), list(loader)
    rows = np.concatenate([batch["row"] for batch in first]).tolist()
    assert (sorted(rows) if shuffle else rows) == list(range(300))
    assert len(loader) == len(first)
    assert all(batch["ids"].size <= 200 and len(batch["row"]) <= 16 for batch in first)
    assert sum(len(batch["row"]) % 4 > 0 for batch in first) <= 1
    assert (plain(first) != plain(second)) == shuffle
    check_resume(lambda: budgeted(max_tokens=999, shuffle=shuffle))


def test_buckets_waste_little_and_keep_their_order():
    batches = list(budgeted(shuffle=True))
    assert SIZES.sum() / sum(batch["ids"].size for batch in batches) > 0.95
    assert batches[0]["row"].tolist() == [89, 51, 70, 56, 24, 198, 63, 98, 79, 279, 192, 137, 196]


def test_ranks_get_equally_many_and_resume_on_another_world_size():
    first = [budgeted(shuffle=True, rank=r, world_size=2) for r in (0, 1)]
    seen = [row for loader in first for batch in islice(loader, 4) for row in batch["row"]]
    for world in (3, 7):
        rest = [budgeted(shuffle=True, rank=r, world_size=world) for r in range(world)]
        for loader in rest:
            loader.load_state_dict(first[1].state_dict())
        rows = [row for step in zip(*rest, strict=True) for batch in step for row in batch["row"]]
        assert sorted(seen + rows) == list(range(300))


def test_a_row_over_budget_is_named():
    with pytest.raises(ts.DataError, match="Row 1 has 201 tokens"):
        budgeted(sentences([3, 201]))
    with pytest.raises(ts.DataError, match="longer than `sizes"):
        list(budgeted(sentences().map(lambda item: np.tile(item["ids"], 2))))


def test_sizes_fetch_no_item(tmp_path):
    class Own(ts.Dataset):
        sizes = (5, 1, 3)

        def __len__(self):
            return 3

    for dataset in (
        Own(),
        sentences([5, 1, 3]).map(lambda item: 1 / 0),
        sentences([5, 1, 3]).save(tmp_path),
    ):
        kept = dataset.sort_by_size().filter_by_size(3)
        assert plain([kept.indices, kept.sizes(), kept.dropped]) == [[1, 2], [1, 3], [0]]
    with pytest.raises(ts.ArgumentError, match="no sizes"):
        ts.TableDataset({"a": [1]}).sizes()


@pytest.mark.parametrize("seed", range(24))
def test_any_lengths_and_types_are_padded_wherever_they_lie(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 2**18)
    monkeypatch.setattr(ragged, "_FEW_VALUES", 0 if seed < 12 else 2**30)
    random = np.random.default_rng(seed)
    dtype, lists = ["int64", "uint8", "float32", "int16"][seed % 4], [pa.list_, pa.large_list]
    sizes = random.integers(0, [3, 70, 900][seed % 3], 600)
    rows = [random.integers(1, 99, size).astype(dtype) for size in sizes]
    ids = pa.array(rows, lists[seed % 2](pa.from_numpy_dtype(dtype)))
    whole = ts.TableDataset({"ids": ids, "row": np.arange(600)})
    whole.save(tmp_path)
    chunks = pa.chunked_array([ids[:100], pa.concat_arrays([ids[100:550]]), ids[550:]])
    chunked = ts.TableDataset({"ids": chunks, "row": np.arange(600)})
    for dataset in (whole, chunked, ts.read(tmp_path), ts.read(tmp_path, os_cache=False)):
        for batch in load(dataset, 9, shuffle=True, seed=seed, pad=7):
            expected = np.full((len(batch["row"]), sizes[batch["row"]].max()), 7, dtype)
            for line, row in zip(expected, batch["row"], strict=True):
                line[: sizes[row]] = rows[row]
            assert batch["ids"].dtype == dtype
            assert np.array_equal(batch["ids"], expected)
        arrow = load(dataset, 50, shuffle=True, output="arrow").peek()
        assert arrow["ids"].equals(ids.take(arrow["row"]))


def test_long_rows_of_vectors():
    frames = [np.full((n, 50), n, np.float32) for n in (700, 0, 699, 3)]
    padded = load(frames, 4, pad=-1).peek()
    assert padded.shape == (4, 700, 50)
    for row, frame in zip(padded, frames, strict=True):
        assert np.array_equal(row[: len(frame)], frame)
        assert (row[len(frame) :] == -1).all()


def test_padding_reads_nothing_past_a_chunk(tmp_path):
    """The short row ends its file, and the mapping goes on into pages that cannot be read."""
    file = tmp_path / "values"
    file.write_bytes(np.arange(2**17).tobytes())
    values = np.memmap(file, np.int64, "r")[: 2**13]
    os.truncate(file, values.nbytes)
    short = pa.ListArray.from_arrays([2**13 - 1, 2**13], values)
    dataset = ts.TableDataset({"ids": pa.chunked_array([short, pa.array([[5] * 999])])})
    assert plain(load(dataset, 2).peek()["ids"]) == [[2**13 - 1] + [0] * 998, [5] * 999]


def test_what_a_tokenizer_returns_is_padded_by_field():
    def tokenize(batch):
        ids = [[5] * len(text) for text in batch["text"]]
        ones = [[1] * len(row) for row in ids]
        return {"input_ids": ids, "attention_mask": ones, "token_type_ids": ones, "labels": ids}

    dataset = ts.TableDataset({"text": ["ab", "a"]}).map_batches(tokenize)
    for pad, expected in [
        (True, [0, 0, 0, -100]),
        (9, [9, 0, 0, -100]),
        ({"labels": 1}, [0, 0, 0, 1]),
    ]:
        batch = ts.DataLoader(dataset, 2, pad=pad).peek()
        assert [int(field[1, 1]) for field in batch.values()] == expected
    assert list(ts.DataLoader(dataset, 2, mask=True).peek())[4:] == [
        "input_ids_mask",
        "labels_mask",
    ]


def test_a_saved_dataset_has_the_masks_of_its_source(tmp_path):
    source = ts.as_dataset([{"b": np.ones((n, 2))} for n in (2, 2, 1, 3)])
    for dataset in (source, source.save(tmp_path / "saved")):
        assert [list(batch) for batch in ts.DataLoader(dataset, 2, mask=True)] == [
            ["b", "b_mask"]
        ] * 2


def test_the_axis_that_varies_is_padded_and_only_that_field_is_masked():
    items = [
        {"wave": np.ones((2, n)), "image": np.ones((3, 2, 2)), "features": np.ones(4)}
        for n in (1, 3, 2, 2)
    ]
    first, second = ts.DataLoader(items, 2, mask=True)
    assert list(first) == list(second) == ["wave", "image", "features", "wave_mask"]
    assert first["wave"].tolist() == [[[1, 0, 0]] * 2, [[1, 1, 1]] * 2]
    assert first["wave_mask"].tolist() == [[True, False, False], [True] * 3]
    assert (second["wave"].shape, second["wave_mask"].shape) == ((2, 2, 2), (2, 2))
    with pytest.raises(ts.DataError, match="more than one dimension"):
        ts.DataLoader([np.ones((1, 2)), np.ones((2, 1))], 2, pad=0).peek()


def first_batch(items, **options):
    return ts.DataLoader(items, len(items), **options).peek()


def test_a_named_tuples_fields_are_padded_by_their_names():
    row = collections.namedtuple("Row", "ids attention_mask labels")
    rows = [row([1, 2], [1, 1], [3, 4]), row([5], [1], [6])]
    for pad in (7, {"ids": 7}):
        assert [field[1].tolist() for field in first_batch(rows, pad=pad)] == [
            [5, 7],
            [1, 0],
            [6, -100],
        ]


def test_a_field_of_one_shape_need_not_hold_the_pad_value():
    rows = [{"ids": [1] * n, "image": np.ones((1, 1), np.uint8)} for n in (1, 2)]
    batch = first_batch(rows, pad=50256)
    assert batch["ids"].tolist() == [[1, 50256], [1, 1]]
    assert (batch["image"].dtype, batch["image"].shape) == (torch.uint8, (2, 1, 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64, torch.float32])
@pytest.mark.parametrize("grad", [False, True])
def test_padded_tensors_keep_their_type_and_gradient(dtype, grad):
    batch = first_batch([torch.ones(1, n, dtype=dtype, requires_grad=grad) for n in (2, 1)], pad=3)
    assert (batch.dtype, batch.requires_grad) == (dtype, grad)
    assert batch.tolist() == [[[1, 1]], [[1, 3]]]


def test_lists_of_lists_are_padded_where_they_vary():
    rows = [{"boxes": [[1, 2]], "choices": [[1], [2]]}, {"boxes": [], "choices": [[1, 2], [3, 4]]}]
    batch = first_batch(rows, pad=9)
    assert batch["boxes"].tolist() == [[[1, 2]], [[9, 9]]]
    assert batch["choices"].tolist() == [[[1, 9], [2, 9]], [[1, 2], [3, 4]]]
