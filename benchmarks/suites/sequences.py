"""Tokens: padding, feature files, streams and token batches."""

import json
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import datasets
import grain
import numpy as np
import pyarrow as pa
import pyarrow.json
import tokenizers
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import PreTrainedTokenizerFast

import twinset as ts
from timing import medians, per_batch, report, seconds
from workloads import RANDOM, token_rows

datasets.disable_progress_bars()


def bare_loop(ids: pa.ListArray) -> Iterator[torch.Tensor]:
    offsets = ids.offsets.to_numpy()
    order, steps = RANDOM.permutation(len(ids)), np.arange(384)
    flat = ids.values.to_numpy()
    windows = np.lib.stride_tricks.as_strided(flat, (len(flat) - 383, 384), flat.strides * 2)
    for start in range(0, len(order), 64):
        rows = order[start : start + 64]
        lengths = offsets[rows + 1] - offsets[rows]
        batch = windows[offsets[rows], : lengths.max()]
        batch[steps[: lengths.max()] >= lengths[:, None]] = 0
        yield torch.from_numpy(batch)


def pad(rows: list[Any]) -> torch.Tensor:
    return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def token_loaders(n: int) -> tuple[pa.ListArray, dict[str, Any]]:
    # The bare loop reads past the end of a row, so the buffer goes on after the last one.
    ids = token_rows(n + 30)[:n]
    table = ts.TableDataset({"ids": ids})
    rows = list(torch.tensor(ids.flatten().to_numpy()).split(ids.value_lengths().to_pylist()))
    hub = datasets.Dataset(pa.table({"ids": pa.concat_arrays([ids])})).with_format("numpy")
    stack = {"batch_size": 64, "shuffle": True, "collate_fn": lambda rows: pad_sequence(rows, True)}
    no_threads = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    shuffled = grain.MapDataset.source(rows).shuffle(seed=1)
    return ids, {
        "twinset": lambda: (batch["ids"] for batch in ts.DataLoader(table, 64, shuffle=True)),
        "bare": lambda: bare_loop(ids),
        "torch with pad_sequence": lambda: data.DataLoader(rows, **stack),
        "torchdata": lambda: StatefulDataLoader(rows, **stack),
        "grain": lambda: shuffled.batch(64, batch_fn=pad).to_iter_dataset(no_threads),
        "Hugging Face": lambda: (pad(b["ids"]) for b in hub.shuffle(keep_in_memory=True).iter(64)),
    }


def tokens() -> None:
    ids, loaders = token_loaders(2000)
    for name, epoch in loaders.items():
        found = sorted((int(row[0]), int(row.sum())) for batch in epoch() for row in batch)
        assert found == [(row[0], sum(row)) for row in ids.to_pylist()], f"{name} changed rows"
    _, loaders = token_loaders(200_000)
    whole = ("twinset", "bare")
    values = medians({n: per_batch(e, None if n in whole else 300) for n, e in loaders.items()})
    best = min(set(values) - set(whole), key=values.__getitem__)
    targets = [(*whole, "<=", 1.25), (best, "twinset", ">=", 5)]
    report(
        "Python, tokens",
        "µs a batch",
        values,
        *targets,
        ("torch with pad_sequence", "twinset", ">=", 4),
    )


class FromLists:
    """The usual reader of feature files."""

    def __init__(self, features: list[Any]) -> None:
        self.features = features

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        feature = self.features[index]
        fields = (feature.input_ids, feature.input_mask, feature.segment_ids, index)
        return tuple(torch.tensor(field) for field in fields)


def features(folder: Path) -> None:
    rows = [
        SimpleNamespace(input_ids=ids, input_mask=[1] * 384, segment_ids=[0] * 384)
        for ids in RANDOM.integers(0, 30_000, (10_000, 384)).tolist()
    ]
    torch.save(rows, folder / "features.pt")
    cached = ts.read_features(folder / "features.pt").cache(folder / "cache")
    values = medians(
        {
            "twinset": per_batch(lambda: ts.DataLoader(cached, 32, shuffle=True)),
            "from lists": per_batch(lambda: data.DataLoader(FromLists(rows), 32, True), 100),
        }
    )
    report("Cached feature files", "µs a batch", values, ("from lists", "twinset", ">=", 30))


def streaming(folder: Path) -> None:
    file = folder / "rows.jsonl"
    with file.open("w") as out:
        for n, ids in enumerate(RANDOM.integers(0, 30_000, (200_000, 16)).tolist()):
            print(json.dumps({"row": n, "text": f"sentence number {n} " * 4, "ids": ids}), file=out)
    theirs = datasets.IterableDataset.from_json(str(file), cache_dir=str(folder))
    epochs = {
        "twinset": lambda: ts.DataLoader(ts.stream(file), 256, output="numpy"),
        "Hugging Face": lambda: theirs.with_format("numpy").iter(256),
    }
    for name, epoch in epochs.items():
        rows = np.concatenate([batch["row"] for batch in epoch()])
        assert np.array_equal(rows, np.arange(200_000)), f"{name} changed rows"
    epochs["bare"] = lambda: pyarrow.json.read_json(file).to_batches(256)
    values = medians({name: per_batch(epoch) for name, epoch in epochs.items()}, 3)
    report("Streaming JSON Lines", "µs a batch", values, ("Hugging Face", "twinset", ">=", 2))


def tokenise_and_cache(folder: Path) -> None:
    """Both run the same tokenizer on one thread, over the same mapped Arrow file."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    words = np.array([f"w{number}" for number in range(30_000)])
    texts = [" ".join(RANDOM.choice(words, n)) for n in RANDOM.integers(16, 385, 10_000)]
    vocabulary = {word: number for number, word in enumerate(words.tolist())}
    # The cheapest model, so that the tokenizer hides as little as possible.
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=model)
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(folder / "texts")
    ours, theirs = ts.read(folder / "texts"), datasets.load_from_disk(folder / "texts")

    def tokenise(batch: Any) -> Any:
        return tokenizer(batch["text"])

    builds = {
        "twinset": lambda: ours.map_batches(tokenise).cache(tempfile.mkdtemp(dir=folder)),
        "Hugging Face": lambda: theirs.map(
            tokenise,
            batched=True,
            remove_columns="text",
            cache_file_name=f"{tempfile.mkdtemp(dir=folder)}/tokens.arrow",
        ),
    }
    expected = tokenizer(texts)["input_ids"]
    for name, build in builds.items():
        assert [list(row["input_ids"]) for row in build()] == expected, f"{name} changed rows"
    builds["bare"] = lambda: [tokenizer(texts[at : at + 1000]) for at in range(0, len(texts), 1000)]
    values = medians({name: partial(seconds, build) for name, build in builds.items()}, 5)
    report("Tokenise and cache 2 million tokens", "s", values, ("Hugging Face", "twinset", ">=", 1))


class Sized(ts.Dataset):
    sizes = RANDOM.integers(16, 385, 10**7)

    def __len__(self) -> int:
        return len(self.sizes)

    def getbatch(self, indices: np.ndarray) -> np.ndarray:
        return self.sizes[indices]


def token_batches() -> None:
    def loader() -> ts.DataLoader:
        return ts.DataLoader(Sized(), max_tokens=8192, shuffle=True, output="numpy")

    values = medians(
        {
            "batching": lambda: seconds(lambda: loader().peek()) * 1e3,
            "argsort": lambda: seconds(lambda: np.argsort(Sized.sizes)) * 1e3,
        },
        3,
    )
    report("Token batches of 10 million sizes", "ms", values, (*values, "<=", 3))
    padded = sum(len(sizes) * int(sizes.max()) for sizes in loader())
    counts = {"padding": padded - int(Sized.sizes.sum()), "all": padded}
    report("Their padding", "tokens", counts, ("padding", "all", "<=", 0.05))


torch.set_num_threads(1)
tokens()
with tempfile.TemporaryDirectory() as scratch:
    features(Path(scratch))
    streaming(Path(scratch))
    tokenise_and_cache(Path(scratch))
token_batches()
