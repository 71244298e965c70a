"""Images in Python: a random resized crop to 224 and a flip, in batches of 64.

FFCV and DALI take part if TWINSET_IMAGE_PEERS is the path of a Python that has them.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

import twinset as ts
from photos import decoding_time, photos
from timing import medians, report, seconds
from twinset.images import jpeg

BATCH, ROUNDS, UNIT = 64, 7, "µs of CPU an image"
CROP = {"size": 224, "crop": "random_resized", "flip": 0.5}
SCALING = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

Action = Callable[[], float]


def cpu_time(loader: Any) -> Action:
    def measure() -> float:
        start = time.process_time()
        drain(loader)
        return (time.process_time() - start) / len(loader.dataset) * 1e6

    return measure


def drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def ours(dataset: Any, threads: int = 1, **options: Any) -> ts.DataLoader:
    prepared = dataset.prepare_images(**(CROP | options), threads=threads)
    return ts.DataLoader(prepared, BATCH, shuffle=True)


def first_epoch(loader: ts.DataLoader) -> Action:
    """A JPEG is decoded to its end the first time that a process meets it."""

    def measure() -> float:
        seen = jpeg._intact.copy()
        jpeg._intact[:] = 0
        value = cpu_time(loader)()
        np.maximum(jpeg._intact, seen, out=jpeg._intact)
        return value

    return measure


def theirs(dataset: Any) -> Action:
    return cpu_time(torch.utils.data.DataLoader(dataset, BATCH, shuffle=True))


def torchvision_best(folder: Path) -> Action:
    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
    return theirs(datasets.ImageFolder(folder, steps, loader=io.decode_image))


def torchvision_usual(folder: Path) -> Action:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize(**SCALING)]
    return theirs(datasets.ImageFolder(folder, transforms.Compose(steps)))


class SmallImages:
    def __init__(self, images: np.ndarray) -> None:
        self.images = torch.from_numpy(images)
        self.steps = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.steps(self.images[row])


def start_peers(stack: ExitStack, folder: Path, raw: Any, scratch: Path) -> dict[str, Action]:
    if not (python := os.environ.get("TWINSET_IMAGE_PEERS")):
        print("Skipping FFCV and DALI, since TWINSET_IMAGE_PEERS is not set.", file=sys.stderr)
        return {}
    np.save(scratch / "pixels.npy", np.ascontiguousarray(raw[:]["image"].permute(0, 2, 3, 1)))
    script = Path(__file__).parents[1] / "image_peers.py"
    command = [python, "-I", script, folder, scratch / "pixels.npy", scratch]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

    def ask(name: str) -> float:
        print(name, file=process.stdin, flush=True)
        return float(next(line for line in process.stdout if line.startswith("TIME "))[5:])

    return {name: lambda name=name: ask(name) for name in ("FFCV", "FFCV, raw", "DALI")}


def compare(workload: str, actions: dict[str, Action | None], *targets: tuple[Any, ...]) -> None:
    present = {name: action for name, action in actions.items() if action}
    medians(present, rounds=1)
    possible = [target for target in targets if target[0] in present]
    report(workload, UNIT, medians(present, ROUNDS), *possible)


def growth(loader: ts.DataLoader) -> dict[str, float]:
    sizes = []
    for _ in range(12):
        drain(loader)
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return {"epoch 3": sizes[2], "epoch 12": sizes[-1]}


def main(stack: ExitStack) -> None:
    torch.set_num_threads(1)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    small, large = photos(), photos(128, 2000)
    folder = ts.read(small)
    saved = folder.save(scratch / "saved")
    raw = folder.prepare_images(size=(375, 500), crop=None).cache(scratch / "raw")
    peers = start_peers(stack, small, raw, scratch)

    compare(
        "JPEGs of 500 pixels, from a saved dataset",
        {"twinset": cpu_time(ours(saved)), "twinset, first epoch": first_epoch(ours(saved))}
        | {name: peers.get(name) for name in ("FFCV", "DALI")}
        | {"bare": lambda: decoding_time(small)},
        ("FFCV", "twinset", ">=", 2),
        ("DALI", "twinset", ">=", 2),
    )
    compare(
        "JPEGs of 500 pixels, from a folder",
        {
            "twinset": cpu_time(ours(folder)),
            "torchvision's best": torchvision_best(small),
            "twinset, floats": cpu_time(ours(folder, **SCALING)),
            "PIL, floats": torchvision_usual(small),
            "bare": lambda: decoding_time(small),
        },
        ("torchvision's best", "twinset", ">=", 1.6),
        ("PIL, floats", "twinset, floats", ">=", 2.5),
    )
    compare(
        "JPEGs of 2,000 pixels, from a folder",
        {
            "twinset": cpu_time(ours(ts.read(large))),
            "torchvision's best": torchvision_best(large),
            "bare": lambda: decoding_time(large),
        },
        ("torchvision's best", "twinset", ">=", 2),
    )
    compare(
        "Cached pixels, 500 x 375",
        {"twinset": cpu_time(ours(raw)), "FFCV, raw": peers.get("FFCV, raw")},
        ("FFCV, raw", "twinset", ">=", 2.5),
    )
    tiny = np.random.default_rng(0).integers(256, size=(8192, 3, 32, 32), dtype=np.uint8)
    padded = ours(ts.TensorDataset(image=tiny), size=32, crop="random", padding=4)
    compare(
        "Pad, crop and flip at 32 pixels",
        {"twinset": cpu_time(padded), "torchvision": theirs(SmallImages(tiny))},
        ("torchvision", "twinset", ">=", 10),
    )
    loaders = {"1 thread": ours(folder), "2 threads": ours(folder, threads=2)}
    rates = {
        name: lambda loader=loader: len(folder) / seconds(lambda: drain(loader))
        for name, loader in loaders.items()
    }
    target = ("2 threads", "1 thread", ">=", 1.7)
    report("JPEGs of 500 pixels, by threads", "images a second", medians(rates, ROUNDS), target)
    target = ("epoch 12", "epoch 3", "<=", 1.05)
    report("JPEGs of 500 pixels, memory", "MB resident", growth(loaders["2 threads"]), target)


if __name__ == "__main__":
    with ExitStack() as resources:
        main(resources)
