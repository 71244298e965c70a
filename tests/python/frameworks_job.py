"""One rank of a job that trains with real frameworks, with and without an interruption."""

import contextlib
import itertools
import json
import logging
import os
import random
import sys
import warnings
from pathlib import Path

import lightning
import numpy as np
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import BatchSampler, DistributedSampler
from transformers import Trainer, TrainingArguments

import twinset as ts

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FOLDER, ROWS, EPOCHS = Path(sys.argv[1]), 8 * WORLD - 1, 3
ON_CPU = torch.cuda.device_count() < WORLD
DEVICE = "cpu" if ON_CPU else "cuda"
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def noisy(item):
    return item | {"x": np.float32([item["row"] / ROWS + random.random()])}


def table():
    ids = [[1] * (1 + row % 3) for row in range(ROWS)]
    return ts.TableDataset({"row": np.arange(ROWS), "ids": ids}).map(noisy)


def shuffled(kind, **options):
    """No loader gets a seed, and each makes 4 batches an epoch."""
    options["pin_memory"] = True
    if kind == "stream":
        rows = ts.IterableDataset.shuffle(Rows(), 5).map(noisy)
        return ts.DataLoader(rows, 2, **options)
    if kind == "sampler":
        sampler = DistributedSampler(range(ROWS), WORLD, RANK)
        return ts.DataLoader(table(), 2, sampler=sampler, pad=9, **options)
    return ts.DataLoader(table(), 2, shuffle=True, pad=9, **options)


class Rows(ts.IterableDataset):
    def __iter__(self):
        return ({"row": row} for row in range(ROWS))


class Net(torch.nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(1, 1)
        self.seen = []

    def forward(self, x, row, ids=None):
        self.seen.append(row.tolist())
        assert ids is None or set(ids.flatten().tolist()) <= {1, 9}
        return {"loss": (super().forward(x) - 1).square().mean()}

    def outcome(self):
        return {"seen": self.seen, "weights": [self.weight.item(), self.bias.item()]}


class Module(lightning.LightningModule):
    def __init__(self, kind=None):
        super().__init__()
        self.net, self.kind, self.validated = Net(), kind, []

    def train_dataloader(self):
        return shuffled(self.kind)

    def training_step(self, batch, number):
        return self.net(**batch)

    def validation_step(self, batch, number):
        self.validated += batch["row"].tolist()

    def predict_step(self, batch, number):
        self.last_ids = batch["ids"].tolist()
        return batch["row"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)


def trainer(**options):
    strategy = "ddp" if WORLD > 1 else "auto"
    return lightning.Trainer(
        accelerator=DEVICE, devices=WORLD, strategy=strategy, **QUIET, **options
    )


def lightning_fit(kind):
    folder = FOLDER / kind

    def fit(start):
        savers = [
            ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
        ]
        module, anew = Module(kind), int(kind == "anew")
        # A resumed run starts with other random numbers, which Lightning does not restore.
        torch.manual_seed(len(start or ""))
        trainer(max_epochs=EPOCHS, callbacks=savers, reload_dataloaders_every_n_epochs=anew).fit(
            module, ckpt_path=start and folder / f"{start}.ckpt"
        )
        return module.net.outcome()

    return [fit(start) for start in (None, "step=1", "step=4", "step=6", "epoch=1")]


class Recorder(lightning.LightningModule):
    """Notes its batches. It can fail in a step, and look at a batch between steps."""

    def __init__(self, make, fails_at=None, looks=False):
        super().__init__()
        self.net, self.make, self.fails_at, self.looks = Net(), make, fails_at, looks
        self.seen = []

    def train_dataloader(self):
        return self.make()

    def on_train_batch_start(self, *others):
        if self.looks:
            next(iter(self.trainer.train_dataloader))

    on_train_start = on_train_epoch_end = on_train_batch_start

    def training_step(self, batch, number):
        if len(self.seen) == self.fails_at:
            raise InterruptedError
        self.seen.append(repr(batch))
        return self.net.weight.sum()

    configure_optimizers = Module.configure_optimizers


def combined(mode):
    short = ts.DataLoader(table().subset(range(5)), 2, shuffle=True, pad=9)
    return CombinedLoader([shuffled("table"), short], mode)


def lightning_interruptions():
    """For each case, the batches of a whole run, and then those of runs with an interruption."""
    cases = {kind: lambda kind=kind: shuffled(kind) for kind in ("table", "stream", "sampler")}
    cases |= {mode: lambda mode=mode: combined(mode) for mode in ("max_size_cycle", "max_size")}
    cases["looks"], cases["stream anew"] = cases["table"], cases["stream"]

    def fit(name, steps=12, saver=None, start=None, fails_at=None):
        module = Recorder(cases[name], fails_at, name == "looks")
        torch.manual_seed(bool(start))
        options = {"callbacks": [saver]} if saver else {"enable_checkpointing": False}
        options["reload_dataloaders_every_n_epochs"] = int("anew" in name)
        with contextlib.suppress(InterruptedError):
            trainer(max_steps=steps, **options).fit(module, ckpt_path=start)
        return module.seen

    runs = {name: [fit(name)] for name in cases}
    for name, step in itertools.product(cases, (3, 4)):
        folder = FOLDER / f"{name}{step}"
        heads = {
            "end": fit(name, step, ModelCheckpoint(folder, "end")),
            "step": fit(name, step, ModelCheckpoint(folder, "step", every_n_train_steps=step)),
        }
        if "max_size" not in name:
            heads["error"] = fit(name, 12, OnExceptionCheckpoint(folder, "error"), None, step)
        runs[name] += [head + fit(name, start=folder / f"{at}.ckpt") for at, head in heads.items()]
    return runs


class OwnLoader(ts.DataLoader):
    def __init__(self, dataset, **options):
        super().__init__(dataset, **options)


def lightning_others():
    indices, module = [], Module()

    class Writer(BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, prediction, batch_indices, *others):
            indices.append(batch_indices)

    plain = {"enable_checkpointing": False}
    loader = ts.DataLoader(table().subset(slice(None)), max_tokens=6, shuffle=True)
    predicted = trainer(callbacks=[Writer()], **plain).predict(module, loader)
    trainer(**plain).predict(module, OwnLoader(table(), batch_size=ROWS, pad=9))
    assert 9 in itertools.chain(*module.last_ids)
    trainer(**plain).validate(module, ts.DataLoader(table(), 2, pad=9), verbose=False)
    trainer(max_epochs=2, overfit_batches=1, **plain).fit(module, shuffled("table"))
    overfit, validated = module.net.seen, module.validated
    return {"predicted": predicted, "indices": indices, "validated": validated, "overfit": overfit}


def fabric_fit(kind, start):
    fabric = lightning.Fabric(accelerator=DEVICE, devices=WORLD)
    fabric.launch()
    net = Net()
    model, optimizer = fabric.setup(net, torch.optim.SGD(net.parameters(), 0.1))
    loader = fabric.setup_dataloaders(shuffled(kind))
    state = {"model": model, "loader": loader, "step": 0}
    if start:
        fabric.load(FOLDER / f"fabric-{kind}{start}", state)
    for _ in range(state["step"] // len(loader), EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            fabric.backward(model(**batch)["loss"])
            optimizer.step()
            state["step"] += 1
            if not start:
                fabric.save(FOLDER / f"fabric-{kind}{state['step']}", state)
    return net.outcome()


def accelerate_fit(kind, start):
    accelerator, net = Accelerator(cpu=ON_CPU, gradient_accumulation_steps=2), Net()
    torch.manual_seed(start)
    model, optimizer, loader = accelerator.prepare(
        net, torch.optim.SGD(net.parameters(), 0.1), shuffled(kind, num_workers=int(start == 6))
    )
    if start:
        accelerator.load_state(FOLDER / f"accelerate-{kind}{start}")
    step, gathered = start, []
    for _ in range(start // 4, EPOCHS):
        for batch in accelerator.skip_first_batches(loader, step % 4) if step % 4 else loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
            gathered += accelerator.gather_for_metrics(batch["row"]).tolist()
            step += 1
            if not start and step % 2 == 0:
                accelerator.save_state(FOLDER / f"accelerate-{kind}{step}")
    accelerator.wait_for_everyone()
    return net.outcome() | {"gathered": gathered}


def accelerate_interruptions():
    def epochs(name, count, resumes):
        """One is saved after a `break`. The other is saved on its last batch and skips them all."""
        torch.manual_seed(resumes)
        accelerator, seen = Accelerator(cpu=ON_CPU), []
        loader = accelerator.prepare(shuffled("table"))
        if resumes:
            accelerator.load_state(FOLDER / name)
        if resumes and name == "skip":
            seen += map(repr, accelerator.skip_first_batches(loader, 4))
        for _ in range(count):
            for step, batch in enumerate(loader):
                seen.append(repr(batch))
                if name == "break" and step == 2:
                    break
                if step == 3:
                    accelerator.save_state(FOLDER / name)
            if name == "break":
                accelerator.save_state(FOLDER / name)
        return seen

    return {n: [epochs(n, 3, 0), epochs(n, 1, 0) + epochs(n, 2, 1)] for n in ("break", "skip")}


def accelerate_others():
    accelerator, rows = Accelerator(cpu=ON_CPU), list(range(ROWS))
    own = accelerator.prepare(ts.DataLoader(np.arange(RANK, 6 * WORLD, WORLD), 4))
    sampled = accelerator.prepare(ts.DataLoader(rows, batch_sampler=BatchSampler(rows, 2, False)))
    parts = torch.utils.data.DataLoader(sampled.dataset, ROWS, collate_fn=sampled.collate_fn)
    return {
        name: [accelerator.gather_for_metrics(batch).tolist() for batch in loader]
        for name, loader in (("own", own), ("sampled", sampled))
    } | {"parts": [batch.tolist() for batch in parts]}


def trainer_predict(prepared):
    class WithLoader(Trainer):
        def get_test_dataloader(self, dataset):
            loader = ts.DataLoader(dataset, 2)
            return self.accelerator.prepare(loader) if prepared else loader

    rows = [{"input": row} for row in range(ROWS)]
    arguments = TrainingArguments(FOLDER, use_cpu=ON_CPU, report_to="none", disable_tqdm=True)
    try:
        return WithLoader(torch.nn.Identity(), arguments).predict(rows).predictions.tolist()
    except ts.ArgumentError as error:
        return str(error)


def trainer_fit(prepared, start):
    class WithLoader(Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(shuffled("table")) if prepared else shuffled("table")

    net, folder = Net(), FOLDER / f"trainer{prepared}"
    options = {"use_cpu": ON_CPU, "report_to": "none", "disable_tqdm": True, "learning_rate": 0.1}
    saving = {"save_strategy": "no"} if start else {"save_steps": 2}
    arguments = TrainingArguments(folder, num_train_epochs=EPOCHS, **options, **saving)
    WithLoader(net, arguments).train(f"{folder}/checkpoint-{start}" if start else None)
    return net.outcome()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    # Some releases of Trainer load an optimiser onto "cpu:0", which torch does not know.
    torch.serialization.register_package(99, lambda _: None, lambda storage, _: storage)
    kinds, starts = ("table", "stream"), (0, 6, 8)
    if sys.argv[2] == "lightning":
        runs = {f"Lightning, {kind}": lightning_fit(kind) for kind in (*kinds, "anew")}
        runs["Fabric"] = [fabric_fit("table", start) for start in starts]
        others = lightning_others()
        others["Fabric"] = [fabric_fit("sampler", start)["seen"] for start in starts]
    elif sys.argv[2] == "interruptions":
        runs, others = {}, lightning_interruptions() | accelerate_interruptions()
    else:
        runs = {f"Accelerate, {k}": [accelerate_fit(k, start) for start in starts] for k in kinds}
        runs |= {f"Trainer, {p}": [trainer_fit(p, start) for start in starts] for p in (0, 1)}
        others = accelerate_others() | {"predicted": [trainer_predict(p) for p in (0, 1)]}
    (FOLDER / f"{RANK}.jsonl").write_text(json.dumps([runs, others]))
    if torch.distributed.is_initialized():
        # Otherwise one of gloo's threads may abort the process as it exits.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
