"""One epoch of a tiny language model under torchrun. It goes on from its checkpoint, if any."""

import argparse
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import twinset as ts

VOCABULARY, EOS, LENGTH, WIDTH, GLOBAL_BATCH = 1000, 0, 64, 64, 24


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        return self.head(self.layer(self.tokens(ids) + self.places(positions), mask))


def train(store: str, checkpoint: Path, killed_at: int | None) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    rows = ts.read(store).pack(LENGTH, eos=EOS, positions=True)
    loader = ts.DataLoader(rows, GLOBAL_BATCH // ranks, order="sharded", seed=1, mask=["ids"])
    model = nn.parallel.DistributedDataParallel(Model())
    optimiser = torch.optim.AdamW(model.parameters(), 0.003)
    parts = {"model": model, "optimiser": optimiser, "loader": loader}
    steps = tokens = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        steps, tokens = saved["steps"], saved["tokens"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for _ in range(loader.epoch, 1):
        for batch in loader:
            ids, real = batch["ids"], batch["ids_mask"]
            scores = model(ids[:, :-1], batch["position_ids"][:, :-1])
            loss = nn.functional.cross_entropy(scores[real[:, 1:]], ids[:, 1:][real[:, 1:]])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            dist.all_reduce(count := real.sum())
            steps, tokens = steps + 1, tokens + int(count)
            if rank == 0 and steps % 20 == 0:
                print(f"Step {steps} on {ranks} ranks: loss {loss.item():.2f}", flush=True)
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save(state | {"steps": steps, "tokens": tokens}, f"{checkpoint}.new")
                os.replace(f"{checkpoint}.new", checkpoint)
            if steps == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)
    if rank == 0:
        print(f"Trained on {tokens} tokens in {steps} steps.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--killed-at", type=int, help="the step at which each rank kills itself")
    dist.init_process_group("gloo")
    train(**vars(parser.parse_args()))
    dist.destroy_process_group()
