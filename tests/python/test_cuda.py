"""What only a GPU can show: tensors on the device, its generators, and NCCL."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils import data

import twinset as ts
from contract import check_resume, epoch, joined, plain
from kinds import Made, Streamed
from processes import torchrun
from twinset.sources.foreign import node_of
from twinset.values.stacked import StackedItems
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


def noise(row):
    return torch.rand(2, device="cuda")


@pytest.mark.parametrize("kind", [Made, Streamed])
def test_draws_on_the_gpu_follow_the_seed_and_leave_the_training_loop_alone(kind):
    torch.manual_seed(5)
    expected = [plain(noise(row)) for row in range(4)]
    torch.manual_seed(5)
    loader = ts.DataLoader(kind(noise), 3, seed=1)
    batches, own = zip(*((plain(batch), plain(noise(0))) for batch in loader), strict=True)
    assert list(own) == expected
    assert list(batches) == epoch(ts.DataLoader(kind(noise), 3, seed=1))
    assert len(set(joined(joined([*batches, *epoch(loader)])))) == 40
    check_resume(lambda: ts.DataLoader(kind(noise), 3, seed=1))


def test_a_recurrent_networks_dropout_does_not_notice_the_loader():
    net, x = torch.nn.LSTM(4, 4, 2, dropout=0.5).cuda(), torch.ones(3, 4, device="cuda")
    outputs = []
    for steps in range(4), ts.DataLoader(Made(noise), 3, seed=1):
        torch.manual_seed(1)
        outputs.append([plain(net(x)[0]) for _ in steps])
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("reseeds", [False, True])
def test_draws_are_the_same_if_the_dataset_starts_cuda(reseeds):
    code = f"""
import torch, twinset as ts
def noise(row):
    {"torch.manual_seed(row)" if reseeds else "pass"}
    return torch.rand(2, device="cuda")
def epoch(**options):
    rows = ts.as_dataset(range(4)).map(noise)
    return [batch.tolist() for batch in ts.DataLoader(rows, 2, seed=1, **options)]
torch.manual_seed(5)
forked, first, own = epoch(num_workers=2), epoch(), torch.rand(2, device="cuda")
assert forked == first == epoch() == epoch(num_workers=2, multiprocessing_context="spawn")
torch.manual_seed(5)
assert {reseeds} or torch.equal(own, torch.rand(2, device="cuda"))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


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
    "select": (lambda device: tensors(device).select(z=["y", "y"]), {}),
    "standardize": (lambda device: tensors(device).standardize("x"), {}),
    "encode": (lambda device: tensors(device).encode("y", one_hot=True), {}),
    "fill_missing": (lambda device: tensors(device).fill_missing(0), {}),
    "drop_missing": (lambda device: tensors(device).drop_missing(), {}),
    "as_index": (lambda device: tensors(device).as_index("y"), {}),
    "windows": (lambda device: tensors(device).windows(3), {}),
    "pack": (lambda device: ragged(device, Streamed).pack(2, drop_last=True), {}),
    "padding": (ragged, {"pad": 9, "mask": True}),
    "left padding": (ragged, {"pad_side": "left"}),
    "sampler": (tensors, {"sampler": [3, 1, 2]}),
}
THROUGH_NUMPY = ("select", "standardize", "encode", "as_index", "pack")


@pytest.mark.parametrize("name", ON_DEVICE)
def test_tensors_on_a_gpu_give_the_same_batches(name):
    make, options = ON_DEVICE[name]
    options = {"batch_size": 4, "seed": 1} | options
    expected = epoch(ts.DataLoader(make("cpu"), **options))
    batches = list(ts.DataLoader(make("cuda"), **options))
    assert plain(batches) == expected
    devices = {leaf.device.type for batch in batches for _, leaf in leaves(batch)}
    assert ("cpu" in devices) == (name in THROUGH_NUMPY)


def test_a_simple_getitem_runs_once_for_a_batch_on_the_gpu():
    x, y = torch.rand(10, 3, device="cuda"), np.arange(10)
    dataset = Made(lambda i: (x[i] / 3, torch.tensor(y[i]).to("cuda")))
    assert isinstance(node_of(dataset).fetch(np.arange(10)), StackedItems)
    batch = ts.DataLoader(dataset, 10).peek()
    assert all(map(torch.equal, batch, data.default_collate([dataset[i] for i in range(10)])))
    with pytest.raises(IndexError, match="row 9"):
        ts.DataLoader(Made(lambda i: x[i + 1]), 10).peek()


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
