"""The loader, which joins a plan, a fetch and an output, and remembers where it stands."""

from __future__ import annotations

import copy
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from twinset.arguments import checked_seed, whole_number
from twinset.errors import ArgumentError, RowError
from twinset.fetch.background import in_background
from twinset.fetch.job import Job, Run
from twinset.fetch.parallel import run_stream, run_tasks
from twinset.fetch.pool import Pool
from twinset.fetch.preparing import Output
from twinset.hashing import derive
from twinset.output import OUTPUTS, SEED_LIMIT, NumpyOutput, pin
from twinset.passes import Pass
from twinset.plan import ranks
from twinset.plan.budgeted import Budget, BudgetedPlan
from twinset.plan.choose import choose_plan
from twinset.plan.indexed import IndexedPlan
from twinset.plan.progress import Progress, from_state, read_state, to_state
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.protocol.dataset import Dataset
from twinset.protocol.identity import identify
from twinset.protocol.summary import as_html, summarise
from twinset.sources.foreign import as_dataset
from twinset.store.atomic import write_json
from twinset.values.padding import Padding

_FIXED = frozenset(
    ("dataset", "batch_size", "sampler", "batch_sampler", "num_workers", "collate_fn", "drop_last")
)


class DataLoader:
    """Batches of a dataset, in an order that a seed fixes and a saved state resumes.

    The arguments up to `in_order` are torch's. `multiprocessing_context`, `pin_memory_device` and
    `in_order` have no effect: workers are always fresh processes, and batches always come in order.

    Args:
        seed: Fixes the order and the random numbers of the dataset's code. By default it is drawn
            at first need from `generator`, from torch's generator for tensors, or from numpy's.
        order: "sequential" or "random", for which `shuffle` is short, or "quasi_random", which
            shuffles about `window` rows at a time and reads each page of storage once.
        max_tokens: Batches have as many rows as fit, counting each as the longest. Then a
            `batch_size` above 1 caps the rows, and their number is a multiple of `batch_multiple`.
        pad: List columns are padded with 0, or with this value or these values by field. Giving
            values, `mask` or `max_tokens` also pads items of unequal length. False pads nothing.
        mask: Adds `<field>_mask`, true at real tokens, for each padded field or for these.
        rank, world_size: This process's place in a job. By default, its place in torch's group.
        even_ranks: Whether all ranks must get the same number of batches.
        output: "torch", "numpy" or "arrow".

    >>> loader = ts.DataLoader(ts.TensorDataset(np.arange(5)), 2, shuffle=True, seed=1)
    >>> sorted(int(row) for (rows,) in loader for row in rows), loader.epoch
    ([0, 1, 2, 3, 4], 1)
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = True,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        order: str | None = None,
        window: int | None = None,
        max_tokens: int | None = None,
        batch_multiple: int = 1,
        pad: bool | float | Mapping[str, float] = True,
        mask: bool | str | Sequence[str] = False,
        rank: int | None = None,
        world_size: int | None = None,
        even_ranks: bool = True,
        output: str | Output = "torch",
    ) -> None:
        if batch_sampler is not None and (batch_size not in (1, None) or drop_last):
            raise ArgumentError(
                "`batch_sampler` makes the batches: omit `batch_size`, `drop_last`."
            )
        if not isinstance(output, Output) and output not in OUTPUTS:
            raise ArgumentError(f"`output` must be one of {list(OUTPUTS)}, not {output!r}.")
        if not isinstance(timeout, int | float) or timeout < 0:
            raise ArgumentError(f"`timeout` must be a number of seconds, not {timeout!r}.")
        self.dataset = dataset
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.num_workers = whole_number("num_workers", num_workers)
        self.collate_fn, self.worker_init_fn = collate_fn, worker_init_fn
        self.pin_memory, self.drop_last, self.timeout = pin_memory, drop_last, timeout
        self.generator, self.persistent_workers = generator, persistent_workers
        self.prefetch_factor = whole_number("prefetch_factor", prefetch_factor or 2, 1)
        self._ranks, self._even_ranks = (rank, world_size), even_ranks
        self._asked_seed = None if seed is None else checked_seed(seed)

        made = output if isinstance(output, Output) else OUTPUTS[output]()
        made.collate, made.single = collate_fn, batch_size is None and batch_sampler is None
        budget = None
        if max_tokens is not None:
            cap = None if self.batch_size == 1 else self.batch_size
            multiple = whole_number("batch_multiple", batch_multiple, 1)
            budget = Budget(whole_number("max_tokens", max_tokens, 1), cap, multiple)
            made.single = False
        made.padding = Padding(pad, mask, max_tokens, made.base)
        self._data = data = as_dataset(dataset)
        # Only one process may read a stream, or files within a limit on memory.
        whole = isinstance(data, Dataset) and not (num_workers and data._limited)
        source, stages = (data, []) if whole else data._stages()
        self._job = Job(source, stages, made)
        may_merge = collate_fn is None and not made.single and not num_workers
        planned = data if isinstance(data, Dataset) else source
        self._plan = choose_plan(
            planned, shuffle, order, window, sampler, batch_sampler, budget, may_merge
        )
        self._share()
        self._reserve_memory()

        self._progress = Progress(seed=self._asked_seed)
        #: Stands for the pass that the progress follows.
        self._newest: object = None
        self._pool: Pool | None = None
        self._peeked: tuple[Any, Iterator[Task]] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_peeked" in vars(self):
            raise ArgumentError(f"A loader's `{name}` cannot be changed. Make another loader.")
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        return Pass(self)

    def __len__(self) -> int:
        count = self._count()
        if count is None:
            raise TypeError("The loader has no length, because its dataset or sampler has none.")
        return count

    def __repr__(self) -> str:
        epoch, position, _ = self._progress.cursor
        return (
            f"<loader: {self._plan.name} order, batch size {self.batch_size}, "
            f"epoch {epoch}, position {position:,}>\n{summarise(self._data, self._job.output.base)}"
        )

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    def _count(self) -> int | None:
        # Only a budget of tokens makes the count depend on the seed.
        seed = self._seed_if_needed() if isinstance(self._plan, BudgetedPlan) else None
        return self._plan.count(self._share(), derive(seed or 0, self.epoch))

    def memory_needed(self) -> int:
        """The bytes of a stored dataset that this order keeps in memory, to read each only once.

        With `os_cache=False`, this must fit `memory_limit`. Otherwise it is what the operating
        system's cache must hold for the loader to run at full speed.
        """
        if not isinstance(self._data, Dataset):
            return 0
        layout = self._data._layout()
        return layout.bytes_of(self._plan.pages_needed(layout))

    def _reserve_memory(self) -> None:
        if isinstance(self._data, Dataset) and self._data._limited:
            layout = self._data._layout()
            for cache in layout.caches:
                cache.reserve(layout, self._plan.pages_needed(layout), self._plan.name)

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from here, as if it had loaded this loader's state."""
        progress = Progress(self._progress.cursor, True, self._seed_if_needed())
        return vars(self) | {"_progress": progress, "_newest": None, "_pool": None, "_peeked": None}

    def __enter__(self) -> DataLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers. Another pass starts them again."""
        self._peeked = None
        if self._pool is not None:
            self._pool.close()

    @property
    def epoch(self) -> int:
        """How many epochs are behind."""
        return self._progress.cursor[0]

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass run `epoch`. A loaded position is kept if it lies in that epoch."""
        self._progress.set_epoch(whole_number("epoch", epoch))
        self._newest = None

    def peek(self) -> Any:
        """The batch that a new pass would start with. The loader does not move."""
        return next(self._deliver(self._peek_run()))

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, as a few JSON-safe values that either language can load."""
        self._seed_if_needed()
        return to_state(self._progress, self._about())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass finish the epoch in which `state` was saved."""
        progress = from_state(state, self._about(), self._asked_seed)
        progress.cursor = self._plan.settle(progress.cursor, self._share())
        self._progress, self._newest = progress, None

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Write `state_dict()` to a JSON file, atomically."""
        write_json(self.state_dict(), path)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Load a file from `save_state()`."""
        self.load_state_dict(read_state(path))

    def _about(self) -> dict[str, Any]:
        source = self._data if isinstance(self._data, Dataset) else self._job.source
        if isinstance(source, Dataset):
            return {"order": self._plan.name, "rows": len(source), "data": identify(source)}
        # The length of an iterable that splits itself differs from rank to rank.
        alike = source._splits_by_rank() is False or self._share().world_size == 1
        rows = source._length() if alike else None
        return {
            "order": self._plan.name,
            "rows": rows,
            "data": f"stream {source._identity()}".strip(),
        }

    def _share(self) -> Share:
        """Worked out anew each time, since a process group may start after the loader is made."""
        rank, world_size = ranks.resolve(*self._ranks)
        if self._job.output.single and world_size > 1 and self._even_ranks and not self.drop_last:
            raise ArgumentError(
                "Without batches, rows that are left over cannot be spread evenly over the ranks. "
                "Set `drop_last`, or turn `even_ranks` off."
            )
        return Share(self.batch_size or 1, self.drop_last, rank, world_size, self._even_ranks)

    def _seed_if_needed(self) -> int | None:
        pure = isinstance(self._data, Dataset) and self._data._pure and self.collate_fn is None
        if self._progress.seed is None and (self._plan.seeded or not pure):
            world_size = self._share().world_size
            draw = self._job.output.draw_seed if self.generator is None else self._draw_own_seed
            self._progress.seed = ranks.agreed_seed(world_size, draw) if world_size > 1 else draw()
        return self._progress.seed

    def _draw_own_seed(self) -> int:
        return int(sys.modules["torch"].randint(SEED_LIMIT, (), generator=self.generator))

    def _runs(self, start: Cursor, peeking: bool = False) -> Iterator[Run]:
        """The prepared batches from `start` to the end of its epoch."""
        place = (start, self._seed_if_needed() or 0, self._share())
        self._reserve_memory()
        if not self.num_workers:
            return self._runs_here(self._tasks(place, peeking), peeking)
        self._pool = self._pool or Pool(
            self.num_workers, self.prefetch_factor, self.timeout or None
        )
        self._pool.load(self._job, self.worker_init_fn, place[1])
        if type(self._plan) is StreamedPlan and not self._plan.needs_peers(place[2]):
            spread = bool(self._job.stages) or self.collate_fn is not None
            return run_stream(self._pool, *place, spread)
        tasks = self._tasks(place, peeking)
        source = self._job.source
        if isinstance(source, Dataset) and source._limited and source._pure:
            tasks = (replace(task, rows=self._job.fetch(task), upcoming=None) for task in tasks)
        return run_tasks(self._pool, tasks)

    def _runs_here(self, tasks: Iterator[Task], peeking: bool) -> Iterator[Run]:
        data = self._data
        if peeking or self.collate_fn is not None or not isinstance(self._plan, IndexedPlan):
            return self._job.run_all(tasks)
        if self._defers():
            return self._job.run_deferred(tasks)
        # A dataset's own `prefetch` is a user's code too.
        ours = isinstance(data, Dataset) and data._pure and (data._limited or not data._prefetches)
        return in_background(self._job.run_all(tasks)) if ours else self._job.run_all(tasks)

    def _defers(self) -> bool:
        return isinstance(self._plan, IndexedPlan) and self._plan.dataset._defers

    def _tasks(self, place: tuple[Cursor, int, Share], peeking: bool) -> Iterator[Task]:
        peeked, self._peeked = self._peeked, None
        tasks = peeked[1] if peeked and peeked[0] == place else self._plan.tasks(*place)
        if not peeking or not isinstance(self._plan, StreamedPlan):
            return tasks
        # Some iterables can be read only once, so what a peek reads is kept for the next pass.
        first = list(itertools.islice(tasks, 1))
        self._peeked = (place, itertools.chain(first, tasks))
        return iter(copy.deepcopy(first))

    def _peek_run(self) -> Run:
        for run in self._runs(self._progress.next_start(), peeking=True):
            return run
        raise RowError("The loader has no batch to show.")

    def _deliver(self, run: Run) -> Iterator[Any]:
        output = self._job.output
        assert isinstance(output, NumpyOutput)
        batches = output.deliver(run[0], len(run[1]))
        torch = sys.modules.get("torch")
        if self.pin_memory and torch is not None and torch.cuda.is_available():
            return map(pin, batches)
        return iter(batches)
