"""Every public name exists in both languages, and is in the reference."""

import inspect
from pathlib import Path

import twinset as ts

R_NAMES = {
    "Dataset": "dataset",
    "IterableDataset": "iterable_dataset",
    "TensorDataset": "tensor_dataset",
    "TableDataset": "table_dataset",
    "DataLoader": "dataloader",
    "WeightedSampler": "weighted_sampler",
    "StratifiedSampler": "stratified_sampler",
    "read": "read_dataset",
    "save": "save_dataset",
    "stream": "stream_dataset",
    "read_features": "read_features",
    "stream_features": "stream_features",
}
#: Python has syntax or protocols for these, or needs no such step.
ONLY_IN_R = {
    *("as_iterator", "loop", "yield", "dataloader_make_iter", "dataloader_next", "is_dataloader"),
    *("sampler", "py_dataset", "twinset_config", "twinset_ready", "luz_callback_checkpoint"),
}
#: In R these are members of a dataset, or are not needed.
ONLY_IN_PYTHON = {"as_dataset", "getitem", "getbatch", "prefetch", "state_dict", "load_state_dict"}


def public(*classes):
    return {name for cls in classes for name in dir(cls) if not name.startswith("_")}


def python_names():
    functions = {name for name in ts.__all__ if not name.endswith("Error")}
    return functions | public(ts.Dataset, ts.IterableDataset)


def test_verbs(rscript):
    expected = {R_NAMES.get(name, f"dataset_{name}") for name in python_names() - ONLY_IN_PYTHON}
    assert set(rscript('getNamespaceExports("twinset")')) - ONLY_IN_R == expected


def test_loader_arguments_and_members(rscript):
    arguments, members = rscript(
        'list(names(formals(dataloader)), ls(dataloader(tensor_dataset(1), output = "array")))'
    )
    in_python = set(inspect.signature(ts.DataLoader).parameters)
    of_one_torch = {
        *("worker_globals", "worker_packages", "multiprocessing_context", "generator"),
        *("prefetch_factor", "persistent_workers", "pin_memory_device", "in_order", "group"),
    }
    assert in_python ^ set(arguments) == of_one_torch
    methods = public(ts.DataLoader) - in_python
    assert set(members) - set(arguments) - {"clone", "initialize"} == methods


def test_the_reference_names_everything(rscript):
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
    names = {*ts.__all__, *python_names(), *public(ts.DataLoader)}
    names |= {
        *rscript('getNamespaceExports("twinset")'),
        *inspect.signature(ts.DataLoader).parameters,
    }
    assert [name for name in names if name not in reference] == []
