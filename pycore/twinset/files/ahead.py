"""Parses the next blocks of a file on other threads, while the current one is being used."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from twinset import resources

Given = TypeVar("Given")
Made = TypeVar("Made")

_THREADS = min(4, resources.processors())


def map_ahead(
    function: Callable[[Given], Made], values: Iterator[Given], count: int = _THREADS
) -> Generator[Made]:
    """Like `map`. An error, also one in getting a value, comes after the results before it."""
    waiting: deque[Future[Made]] = deque()
    with ThreadPoolExecutor(count, "twinset") as threads:
        while True:
            try:
                waiting.append(threads.submit(function, next(values)))
            except StopIteration:
                break
            except Exception:
                yield from (future.result() for future in waiting)
                raise
            if len(waiting) > count:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
