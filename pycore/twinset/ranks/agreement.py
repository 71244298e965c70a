"""A loader's place among the ranks, and whether it must split its data among them."""

from __future__ import annotations

import functools
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from twinset.arguments import whole_number
from twinset.errors import ArgumentError, StateError
from twinset.fetch.job import Job
from twinset.graph import walk
from twinset.graph.identity import identity
from twinset.graph.indexed import Indexed
from twinset.hashing import derive
from twinset.pipeline import Pipeline
from twinset.plan.progress import Progress
from twinset.plan.sampled import SampledPlan
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.ranks import peers as messages
from twinset.ranks.peers import Peers
from twinset.ranks.probe import Reading, probe

#: What a rank says of its loader. `_report` has the entries.
Report = dict[str, Any]
#: Calls a function with the job, where the loader runs that.
Inspect = Callable[[Callable[[Job], list[Reading]]], list[Reading]]

_ALONE = "For a loader that only one rank uses, pass `world_size=1`."


class Agreement:
    """Ranks post a report when they make a loader, for `len()`, and meet before each pass."""

    def __init__(
        self, alone: Share, rank: int | None, world_size: int | None, group: Any, kind: str
    ):
        rank = 0 if world_size == 1 and rank is None else rank
        if (rank is None) != (world_size is None) or not (rank is None or group is None):
            raise ArgumentError("Give both `rank` and `world_size`, or `group`, or none of them.")
        self._alone, self._group, self._given = alone, group, None
        if rank is not None:
            self._given = whole_number("rank", rank), whole_number("world_size", world_size, 1)
        if self._given and self._given[0] >= self._given[1]:
            raise ArgumentError(
                f"`rank` counts from 0 and must be below `world_size` ({world_size}), not {rank}."
            )
        self._name = "" if world_size == 1 else messages.next_name(f"{messages.caller()}/{kind}")
        self._forget()

    def _forget(self) -> None:
        #: The topics of the first reports and of the current pass.
        self._made = self._pass = ""
        self._agreed: Share | None = None
        self._probed: tuple[object, dict[str, list[Reading]]] = (None, {})
        #: Whether the ranks must find out together, batch by batch, when the first of them ends.
        self.in_step = False

    def __getstate__(self) -> dict[str, object]:
        return {name: vars(self)[name] for name in ("_alone", "_group", "_given", "_name")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._forget()

    def peers(self) -> Peers | None:
        """Looked up each time, since a process group may start after the loader is made."""
        peers = messages.in_group(self._group) if self._name else None
        ours = peers and peers.size > 1 and self._given in (None, (peers.rank, peers.size))
        return peers if ours else None

    def place(self) -> tuple[int, int]:
        peers = self.peers()
        return (peers.rank, peers.size) if peers else self._given or (0, 1)

    def announce(self, pipeline: Pipeline, epoch: int, inspect: Inspect) -> None:
        if (peers := self.peers()) and not self._made:
            report = self._report(pipeline, epoch, 0, inspect)
            self._made = messages.next_name(f"{self._name}/made")
            peers.post(self._made, report)

    def share(self, pipeline: Pipeline) -> Share:
        """In a process group, this and `meet` must follow `announce`."""
        (rank, size), peers = self.place(), self.peers()
        if peers is None:
            return self._share(rank, size, size > 1 and bool(_declared(pipeline)))
        if self._agreed is None:
            self._decide(
                peers, pipeline, peers.collect(self._made, f"to make this loader. {_ALONE}")
            )
        assert self._agreed is not None
        return self._agreed

    @property
    def shares_seed(self) -> bool:
        return self._group is not None or self.peers() is not None

    def seed(self, drawn: int) -> int:
        """Rank 0's. Sub-groups share one too, so that the ranks of one model see one batch."""
        everyone = messages.in_group()
        assert everyone is not None
        topic, purpose = messages.next_name(f"{self._name}/draw"), f"to use this loader. {_ALONE}"
        return everyone.seed(topic, drawn, self.place()[0] == 0, purpose)

    def meet(self, pipeline: Pipeline, progress: Progress, inspect: Inspect) -> None:
        """Wait until all ranks start this pass, and check that they can share it."""
        if (peers := self.peers()) is None:
            return
        epoch, position, _ = progress.cursor
        report = self._report(pipeline, epoch, derive(progress.seed or 0, epoch), inspect)
        traits = pipeline.node.traits
        plain_stream = not isinstance(pipeline.node, Indexed) and traits.pure and not traits.keyed
        report["settings"] = {
            "seed": progress.seed if pipeline.plan.seeded and not plain_stream else None,
            "epoch": epoch,
            "position": position,
            "batch_size": self._alone.batch_size,
            "drop_last": self._alone.drop_last,
        }
        self._pass = messages.next_name(f"{self._name}/pass")
        peers.post(self._pass, report)
        reports = peers.collect(self._pass, f"to start a pass over this loader. {_ALONE}")
        if not self._decide(peers, pipeline, reports):
            _check_settings([each["settings"] for each in reports])

    def all_go_on(self, step: int, batches_left: int) -> int:
        """The least that any rank has left, where 2 stands for more than one."""
        peers = self.peers()
        assert peers is not None
        peers.post(f"{self._pass}/{step}", batches_left)
        least: int = min(peers.collect(f"{self._pass}/{step}", "to take its next batch."))
        peers.forget(f"{self._pass}/{step - 1}")
        if least < batches_left:
            warnings.warn(
                "Another rank's stream has ended, so this rank stops too, with rows unread. "
                "Let the loader split the stream, or turn `even_ranks` off.",
                stacklevel=1,
            )
        return least

    def _share(self, rank: int, size: int, own: bool) -> Share:
        share = self._alone
        return (
            replace(share, own=(rank, size)) if own else replace(share, rank=rank, world_size=size)
        )

    def _decide(self, peers: Peers, pipeline: Pipeline, reports: Sequence[Report]) -> bool:
        """Agree on the share. Says whether each rank has data of its own."""
        own = _differ(reports)
        if own and len({report["splits"] for report in reports}) > 1:
            raise ArgumentError(
                "The ranks hold different data, and each made a split with a seed of its own "
                "before the process group started. Give `split` a `seed`."
            )
        self._agreed, self.in_step = self._share(peers.rank, peers.size, own), False
        counts = [report["count"] for report in reports]
        if own and self._alone.even and isinstance(pipeline.plan, StreamedPlan):
            self.in_step = None in counts or len(set(counts)) > 1 or pipeline.node.traits.skips
            self._agreed = replace(self._agreed, steps=None if None in counts else min(counts))
        elif own and self._alone.even and len({(r["rows"], r["count"]) for r in reports}) > 1:
            steps = (min if self._alone.drop_last else max)(counts)
            self._agreed = replace(self._agreed, steps=steps)
        return own

    def _report(self, pipeline: Pipeline, epoch: int, key: int, inspect: Inspect) -> Report:
        node, plan, declared = pipeline.node, pipeline.plan, _declared(pipeline)
        rows = walk.length(node)
        # Reading an iterable costs more, and moves one that counts its epochs.
        if declared is None and (self._probed[0] is not pipeline or isinstance(node, Indexed)):
            probes = {}
            if isinstance(plan, SampledPlan):
                probes["sampler"] = probe(plan.source, epoch)
            by_keys = isinstance(plan, SampledPlan) and plan.gives_keys(self._alone)
            if not (node.traits.pure or by_keys):
                look = functools.partial(_probe_job, epoch)
                probes["rows" if isinstance(node, Indexed) else "iterable"] = inspect(look)
            self._probed = (pipeline, probes)
        count = plan.count(self._alone, key)
        drawn = count if isinstance(plan, SampledPlan) else None
        return {
            "declared": declared,
            "rows": rows,
            "count": count,
            "probes": self._probed[1],
            "data": zlib.crc32(repr((identity(node), plan.name, rows, drawn)).encode()),
            "splits": zlib.crc32(repr(messages.lone_seeds).encode()),
        }


def _probe_job(epoch: int, job: Job) -> list[Reading]:
    return probe(job.source, epoch, job.stages)


def _declared(pipeline: Pipeline) -> bool | None:
    """What the user has said, by `splits_by_rank`. A sampler's word comes first."""
    plan = pipeline.plan
    by_sampler = plan.source.hooks.splits_by_rank if isinstance(plan, SampledPlan) else None
    return walk.splits_by_rank(pipeline.node) if by_sampler is None else by_sampler


def _differ(reports: Sequence[Report]) -> bool:
    """Whether each rank has data of its own."""
    declared = {report["declared"] for report in reports}
    if len(declared) > 1:
        raise ArgumentError("`splits_by_rank` must be the same on all ranks.")
    if True in declared:
        return True
    if len({report["data"] for report in reports}) > 1:
        if False in declared:
            raise ArgumentError("`splits_by_rank` is false, but the ranks hold different data.")
        return True
    probes = [report["probes"] for report in reports]
    verdicts = {name: _readings_differ(name, [each[name] for each in probes]) for name in probes[0]}
    for name, verdict in verdicts.items():
        if verdict is None and not any(verdicts.values()):
            raise ArgumentError(
                f"The {'dataset' if name == 'rows' else name} gives other values each time, so the "
                "ranks cannot tell whether they hold the same rows. Set its `splits_by_rank` to "
                "True if each rank has its own, or to False if all have the same in the same order."
            )
    return any(verdicts.values())


def _readings_differ(name: str, readings: Sequence[Sequence[Reading]]) -> bool | None:
    """Each rank has read its rows twice. None if too little repeats to tell."""
    firsts = [first for first, _ in readings]
    if all(first == firsts[0] for first in firsts):
        return False
    fields = {field for first in firsts for field in first}
    stable = {f for f in fields if all(first.get(f) == again.get(f) for first, again in readings)}
    if name != "rows":
        # A stream's stable field may be just a row counter, so all fields must be stable.
        return True if stable == fields else None
    if any(first.get(field) != firsts[0].get(field) for first in firsts for field in stable):
        return True
    return False if any(firsts[0][field][1] for field in stable) else None


def _check_settings(settings: Sequence[dict[str, object]]) -> None:
    for rank, theirs in enumerate(settings):
        for name, value in theirs.items():
            if value != settings[0][name]:
                raise (StateError if name in ("epoch", "position") else ArgumentError)(
                    f"The ranks share one dataset, but the loader's {name} is {settings[0][name]} "
                    f"on rank 0 and {value} on rank {rank}, so rows would be lost. Make, load and "
                    "run it in the same way on every rank."
                )
