"""One rank of a job under torchrun. It runs each case, and logs what came of it."""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import datasets
import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

import twinset as ts
from twinset.ranks import peers

RANK, WORLD, ROWS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 50


class Listed(ts.Dataset):
    def __init__(self, rows):
        self.rows, self.rng = list(rows), np.random.default_rng()

    def __len__(self):
        return len(self.rows)

    def getitem(self, index):
        return self.rows[index], self.rng.random()


class Unrepeatable(ts.IterableDataset):
    def __iter__(self):
        return ((row,) for row in np.random.default_rng().permutation(ROWS))


def table(rows=range(ROWS)):
    return ts.TensorDataset(np.array(rows))


def rows(loader):
    """Its length is asked first, as Lightning does."""
    length, batches = len(loader), [batch[0].tolist() for batch in loader]
    assert length == len(batches)
    return batches


def load(dataset, **options):
    return rows(ts.DataLoader(dataset, 4, **options))


def own(make):
    # Rank 0 has many more rows than the others.
    return load(
        make(np.array_split(range(20, ROWS), WORLD)[RANK].tolist() + [*range(20)] * (not RANK))
    )


def alone():
    peers._PATIENCE = 0.2
    loader = ts.DataLoader(table(), 4)
    time.sleep(2 * bool(RANK))
    with warnings.catch_warnings(record=True) as caught:
        list(loader)
    peers._PATIENCE = 20
    return [str(each.message) for each in caught]


def follow_the_seed():
    orders = []
    for _ in range(2):
        torch.manual_seed(7 + RANK)
        generator = torch.Generator().manual_seed(1)
        orders.append([load(table(), shuffle=True, generator=g) for g in (None, None, generator)])
    return orders


def in_sub_groups():
    groups = [dist.new_group(list(range(first, WORLD, 2))) for first in range(2)]
    return load(table(), shuffle=True, group=groups[RANK % 2])


def resume_own_data():
    def make():
        return ts.DataLoader(table(range(RANK, ROWS, WORLD)), 4, shuffle=True)

    first, second = make(), make()
    head = next(iter(first))[0].tolist()
    states = [first.state_dict()]
    dist.broadcast_object_list(states)
    second.load_state_dict(states[0])
    return [head, *(batch[0].tolist() for batch in second)]


class OpenedInWorker(ts.IterableDataset):
    def __iter__(self):
        return ((row,) for row in self.rows)


def sharded_in_worker():
    def start(_):
        torch.utils.data.get_worker_info().dataset.rows = range(RANK, 48, WORLD)

    loader = ts.DataLoader(OpenedInWorker(), 4, num_workers=1, worker_init_fn=start)
    return [batch[0].tolist() for batch in loader]


def own_after_a_pass():
    loader = ts.DataLoader(dataset := Listed(range(48 // WORLD)), 4)
    list(loader)
    dataset.rows = range(RANK, 48, WORLD)
    return [batch[0].tolist() for batch in loader]


def hugging_face_shard():
    shard = datasets.Dataset.from_dict({"row": range(48)}).shard(WORLD, RANK)
    return [batch["row"].tolist() for batch in ts.DataLoader(shard, 4)]


def outcome(case):
    try:
        return case()
    except ts.TwinsetError as error:
        return str(error)


torch.manual_seed(RANK)
np.random.seed(RANK)
early_split, _ = table().split([0.5, 0.5])
early = ts.DataLoader(table(), 4, shuffle=True)
early.peek()
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo")
CASES = {
    "same table": lambda: load(table(), shuffle=True),
    "same rows with noise": lambda: load(Listed(range(ROWS)), shuffle=True, num_workers=1),
    "made before the group": lambda: rows(early),
    "own table": lambda: own(table),
    "own subset": lambda: own(table().subset),
    "own rows": lambda: own(Listed),
    "own sampler": lambda: load(table(range(48)), sampler=DistributedSampler(range(48))),
    "own in a worker": sharded_in_worker,
    "own later": own_after_a_pass,
    "own shard": hugging_face_shard,
    "own resumed": resume_own_data,
    "splits": lambda: [early_split.indices.tolist(), table().split([0.5, 0.5])[0].indices.tolist()],
    "folds": lambda: [held_out.indices.tolist() for _, held_out in table().folds(3)],
    "unrepeatable": lambda: list(ts.DataLoader(Unrepeatable(), 4)),
    "other seeds": lambda: load(table(), shuffle=True, seed=RANK),
    "seeded": follow_the_seed,
    "sub-groups": in_sub_groups,
    "one rank": lambda: None if RANK else load(table(), world_size=1),
    "late": alone,
}
results = {name: outcome(case) for name, case in CASES.items()}
Path(sys.argv[1], f"{RANK}.jsonl").write_text(json.dumps(results))
dist.barrier()
dist.destroy_process_group()
