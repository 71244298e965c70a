"""One rank of a job under torchrun. It logs the rows of each batch."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import twinset as ts


def train(log, state, die_after):
    # The ranks' generators differ, and the loader is given no seed.
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    size = 12 // dist.get_world_size()
    loader = ts.DataLoader(ts.TensorDataset(torch.arange(101)), size, shuffle=True)
    if Path(state).exists():
        loader.load_state(state)
    for step, (rows,) in enumerate(loader, 1):
        model(rows[:, None].float()).sum().backward()
        print(json.dumps(rows.tolist()), file=log, flush=True)
        if step == int(die_after):
            dist.barrier()
            if dist.get_rank() == 1:
                loader.save_state(state)
                os.kill(os.getpid(), signal.SIGKILL)
            dist.barrier()


class Whole(ts.IterableDataset):
    def __iter__(self):
        return iter(range(9))


class OwnShare(ts.IterableDataset):
    def __iter__(self):
        return iter(range(dist.get_rank(), 9, dist.get_world_size()))


def streams(log):
    for loader in (
        ts.DataLoader(Whole(), 2),
        ts.DataLoader(OwnShare().map(int), 2, num_workers=1),
        ts.DataLoader(OwnShare(), 2, even_ranks=False),
    ):
        print(json.dumps([batch.tolist() for batch in loader]), file=log)


def on_the_gpu(log):
    for loader in (
        ts.DataLoader(torch.arange(9, device="cuda"), 2, shuffle=True),
        ts.DataLoader(range(9), 2, shuffle=True, pin_memory=True, num_workers=1),
        ts.DataLoader(Whole(), 2, pin_memory=True),
    ):
        print(json.dumps([batch.cuda().tolist() for batch in loader]), file=log)
        if dist.get_world_size() == 1:
            dist.all_reduce(torch.ones(1, device="cuda"))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    folder, mode, *arguments = sys.argv[1:]
    dist.init_process_group("nccl" if mode == "nccl" else "gloo")
    with open(f"{folder}/{dist.get_rank()}.jsonl", "w") as file:
        {"train": train, "streams": streams, "nccl": on_the_gpu}[mode](file, *arguments)
    dist.destroy_process_group()
