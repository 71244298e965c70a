"""What all suites share: how to time, and how to report."""

import json
import random
import statistics
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

ROUNDS = 9
_TURNS = random.Random(0)


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(actions: dict[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """The contenders take turns, so that a busy spell on the machine hits them alike.

    Their order changes each round, since one that follows a slow peer starts with cold caches.
    """
    results: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(rounds):
        for name in _TURNS.sample(list(actions), len(actions)):
            results[name].append(actions[name]())
    return {name: statistics.median(values) for name, values in results.items()}


def per_batch(
    batches: Callable[[], Iterable[Any]], limit: int | None = None
) -> Callable[[], float]:
    """Microseconds a batch. With `limit`, for that many batches after the first."""

    def measure() -> float:
        start, count = time.perf_counter(), 0
        source = iter(batches())
        if limit:
            next(source)
            start = time.perf_counter()
        for _ in islice(source, limit):
            count += 1
        return (time.perf_counter() - start) / count * 1e6

    return measure


def report(workload: str, unit: str, values: dict[str, float], *targets: tuple[Any, ...]) -> None:
    """A target is (numerator, denominator, "<=" or ">=", bound), or only the first two."""
    row = {"workload": workload, "unit": unit, "values": values, "targets": targets}
    print("RESULT", json.dumps(row), flush=True)
