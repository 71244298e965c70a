"""How an epoch's positions are cut into steps, and each step among the ranks."""

from __future__ import annotations

from dataclasses import dataclass

from twinset.errors import ArgumentError
from twinset.hashing import derive


@dataclass(frozen=True)
class Share:
    """A step is `batch_size * world_size` consecutive positions, of which a rank gets one run."""

    batch_size: int
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1
    #: Whether every rank must get a batch in every step.
    even: bool = True
    #: The rank and the world size, if each rank has data of its own. It then cuts them as if alone.
    own: tuple[int, int] | None = None
    #: How many batches it must make of them, if the ranks would not all make as many.
    steps: int | None = None

    def key(self, seed: int, epoch: int) -> int:
        return (
            derive(seed, epoch, *self.own[:1]) if self.own and self.own[0] else derive(seed, epoch)
        )

    @property
    def full(self) -> int:
        return self.batch_size * self.world_size

    @property
    def is_matched(self) -> bool:
        """Whether other ranks count on this one to make every batch."""
        return self.even and (self.world_size > 1 or self.own is not None)

    def is_over(self, remaining: int) -> bool:
        """Whether the epoch is over for all ranks."""
        return remaining < (self.full if self.drop_last else 1)

    def step(self, remaining: int) -> int:
        """The size of the next step, or 0 if this rank has no more batches."""
        if self.is_over(remaining):
            return 0
        if remaining < self.full:
            if remaining >= self.world_size:
                return remaining
            if self.even:
                raise ArgumentError(
                    f"{remaining} rows are left for {self.world_size} ranks, so some rank would "
                    "get no batch. Use fewer ranks, `drop_last` or turn `even_ranks` off."
                )
            return remaining if self.rank < remaining else 0
        leftover = remaining - self.full
        if self.even and not self.drop_last and 0 < leftover < self.world_size:
            # Fewer rows than ranks would remain. Leave them rows from this step or, if its
            # batches have one row, make them a part of it.
            return remaining - self.world_size if self.batch_size > 1 else remaining
        return self.full

    def regular_steps(self, remaining: int) -> int:
        """A number of steps that are certainly full and not the last."""
        return max(0, (remaining - (self.full if self.drop_last else self.world_size)) // self.full)

    def span(self, step: int) -> tuple[int, int]:
        """This rank's run within a step."""
        size, extra = divmod(step, self.world_size)
        start = self.rank * size + min(self.rank, extra)
        return start, start + size + (self.rank < extra)

    def count(self, positions: int) -> int:
        """How many batches this rank gets."""
        steps = self.regular_steps(positions)
        remaining = positions - steps * self.full
        while step := self.step(remaining):
            steps, remaining = steps + 1, remaining - step
        return steps
