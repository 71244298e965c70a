import subprocess
import sys

import pytest
import torch
from torch.utils import data

import kinds
import twinset as ts
from contract import epoch, load, numbers, plain, rows_in
from twinset.fetch.contents import Contents


def test_our_datasets_in_torchs_loader():
    source = kinds.ByBatch(5)
    assert rows_in(data.DataLoader(source, 2)) == [0, 1, 2, 3, 4]
    assert source.calls == [2, 2, 1]
    table = ts.TableDataset({"a": [1, 2], "s": ["x", "y"]})
    assert plain(next(iter(data.DataLoader(table, 2)))) == {"a": [1, 2], "s": ["x", "y"]}
    assert rows_in(data.DataLoader(kinds.Counter(5).map(kinds.double), 2)) == [0, 2, 4, 6, 8]


def test_an_iterable_made_before_torch_is_imported():
    pytest.importorskip("torch")
    code = (
        "import twinset as ts; ds = ts.as_dataset({1}); import torch;"
        "print(list(torch.utils.data.DataLoader(ds)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[tensor([1])]\n"


def test_torchs_datasets_in_our_loader():
    tensors = data.TensorDataset(torch.arange(6))
    assert rows_in(load(data.ConcatDataset([data.Subset(tensors, [4, 1]), tensors]))) == [
        *(4, 1),
        *range(6),
    ]
    assert rows_in(load(data.ChainDataset([kinds.Counter(2)] * 2))) == [0, 1, 0, 1]


def test_tensor_types_and_gradients_survive():
    weights = torch.ones(100, 2, requires_grad=True)
    dataset = ts.TensorDataset(weights, torch.ones(100, dtype=torch.bfloat16))
    for x, y in load(dataset, 10, output="torch"):
        x.sum().backward()
        assert y.dtype == torch.bfloat16
    assert weights.grad.eq(1).all()


def test_batches_cut_from_one_tensor_share_no_autograd_version():
    weight = torch.ones((), requires_grad=True)
    (first,), (second,), *_ = ts.DataLoader(ts.TensorDataset(torch.ones(100).bfloat16()), 10)
    loss = (weight * first).sum()
    second.add_(1)
    loss.backward()
    assert weight.grad == 10


def test_a_dataset_with_tensors_on_another_device_is_not_forked():
    for device in ("cpu", "meta"):
        dataset = data.TensorDataset(torch.ones(3, device=device))
        assert Contents.of(dataset).forks == (device == "cpu")


def test_pin_memory_is_harmless_on_any_machine():
    loader = load(numbers(3), pin_memory=True, output="torch")
    assert epoch(loader) == [([0, 1, 2],)]


def test_tensors_stay_on_the_cpu_whatever_the_default_device():
    x = torch.arange(8.0)
    plain = ts.TensorDataset(x)
    datasets = [plain, plain.map(lambda item: item), plain.map_batches(lambda batch: batch)]
    datasets += [ts.TensorDataset(x.bfloat16()), ts.TensorDataset(x.clone().requires_grad_())]
    with torch.device("meta"):
        for dataset in datasets:
            batches = [batch[0] for batch in ts.DataLoader(dataset, 4, shuffle=True)]
            assert sorted(torch.cat(batches).tolist()) == x.tolist()
            assert dataset[[1, 2]][0].tolist() == [1, 2]
            assert dataset[3][0].item() == 3
