"""What only a GPU can show: copies that do not block, tensors on the device, and NCCL."""

import numpy as np
import pytest
import torch
from torch.utils import data

import twinset as ts
from contract import check_resume, epoch, joined, plain
from kinds import Made, Streamed
from processes import torchrun
from twinset.values.tree import leaves


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def test_copies_that_do_not_block_see_their_own_batch():
    x = torch.arange(40.0)[:, None].repeat(1, 2**18)
    for workers in (0, 2):
        loader = ts.DataLoader(Made(x.__getitem__), 1, pin_memory=True, num_workers=workers)
        torch.cuda._sleep(10**9)
        copies = [batch.cuda(non_blocking=True) for batch in loader]
        assert torch.equal(torch.cat(copies).cpu(), x[:10])


def tensors(device):
    x = torch.arange(30.0, device=device).reshape(10, 3)
    return ts.TensorDataset(x=x, y=torch.arange(10, device=device) % 2)


def items(device, kind=Made):
    return ts.as_dataset(kind(tensors(device).__getitem__))


def ragged(device, kind=Made):
    return ts.as_dataset(kind(lambda row: {"ids": torch.ones(1 + row % 3, device=device)}))


ON_DEVICE = {
    "tensors": (tensors, {"shuffle": True}),
    "torch's": (lambda device: data.TensorDataset(*tensors(device)[:].values()), {}),
    "items": (items, {"shuffle": True}),
    "single items": (items, {"batch_size": None}),
    "stream": (lambda device: items(device, Streamed), {}),
    "shuffled stream": (lambda device: items(device, Streamed).shuffle(4), {}),
    "pinned": (tensors, {"pin_memory": True}),
    "workers": (tensors, {"num_workers": 1}),
    "items in workers": (items, {"num_workers": 1}),
    "split": (lambda device: tensors(device).split([6, 4], seed=1, stratify="y")[0], {}),
    "concat": (lambda device: ts.concat([tensors(device), items(device)]), {"shuffle": True}),
    "mix": (lambda device: ts.mix({"a": tensors(device), "b": items(device)}), {}),
    "zip": (lambda device: ts.round_robin_zip({"a": tensors(device), "b": items(device)}), {}),
    "map": (lambda device: tensors(device).map(lambda item: item["x"] * 2), {}),
    "map_batches": (lambda device: tensors(device).map_batches(lambda b: b["x"] * 2), {}),
    "flat_map": (lambda device: tensors(device).flat_map(lambda item: [item] * 2), {}),
    "filter": (lambda device: tensors(device).filter(lambda item: item["y"] == 1), {}),
    "batched filter": (lambda device: tensors(device).filter(lambda b: b["y"] == 1, True), {}),
    "with_columns": (lambda device: tensors(device).with_columns(z=lambda b: b["y"] + 1), {}),
    "drop": (lambda device: tensors(device).drop("y"), {}),
    "padding": (ragged, {"pad": 9, "mask": True}),
    "left padding": (ragged, {"pad_side": "left"}),
    "sampler": (tensors, {"sampler": [3, 1, 2]}),
}
THROUGH_NUMPY = {
    "select": (lambda device: tensors(device).select(z=["y", "y"]), {}),
    "standardize": (lambda device: tensors(device).standardize("x"), {}),
    "encode": (lambda device: tensors(device).encode("y", one_hot=True), {}),
    "fill_missing": (lambda device: tensors(device).fill_missing(0), {}),
    "drop_missing": (lambda device: tensors(device).drop_missing(), {}),
    "as_index": (lambda device: tensors(device).as_index("y"), {}),
    "windows": (lambda device: tensors(device).windows(3), {}),
    "pack": (lambda device: ragged(device, Streamed).pack(2, drop_last=True), {}),
}


@pytest.mark.parametrize("name", ON_DEVICE | THROUGH_NUMPY)
def test_tensors_on_a_gpu_give_the_same_batches(name):
    make, options = (ON_DEVICE | THROUGH_NUMPY)[name]
    options = {"batch_size": 4, "seed": 1} | options
    expected = epoch(ts.DataLoader(make("cpu"), **options))
    batches = list(ts.DataLoader(make("cuda"), **options))
    assert plain(batches) == expected
    devices = {leaf.device.type for batch in batches for _, leaf in leaves(batch)}
    assert devices == {"cuda"} or name in THROUGH_NUMPY


def test_tensors_on_the_gpu_can_be_saved_and_resumed(tmp_path):
    for number, dataset in enumerate([tensors("cuda"), items("cuda")]):
        dataset.save(tmp_path / str(number))
        assert plain(ts.read(tmp_path / str(number))[:]) == plain(dataset[:])
        check_resume(lambda dataset=dataset: ts.DataLoader(dataset, 4, shuffle=True, seed=1))


def test_the_gpu_as_the_default_device():
    dataset = ts.TensorDataset(np.arange(10))
    with torch.device("cuda"):
        generator = torch.Generator("cuda").manual_seed(1)
        sampler = data.RandomSampler(dataset, generator=generator)
        for options in {"shuffle": True, "generator": generator}, {"sampler": sampler}:
            rows = joined(batch for (batch,) in epoch(ts.DataLoader(dataset, 4, **options)))
            assert rows != sorted(rows) == list(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("world", [1, 2])
def test_ranks_under_nccl(world, tmp_path):
    """The ranks use no collective, so two can share one GPU."""
    result, logs = torchrun("ddp_job.py", world, tmp_path / "job", "nccl")
    assert result.returncode == 0, result.stderr
    for passes in zip(*logs, strict=True):
        assert sorted(joined(joined(passes))) == list(range(9))
        assert len(set(map(len, passes))) == 1
