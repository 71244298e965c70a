"""From a loader's arguments to its plan."""

from __future__ import annotations

from typing import Any

from twinset.dataset import Dataset
from twinset.errors import ArgumentError
from twinset.iterable import IterableDataset
from twinset.plan.indexed import IndexedPlan
from twinset.plan.order import Order, RandomOrder, SequentialOrder
from twinset.plan.sampled import SampledPlan
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Plan

_ORDERS: dict[str, type[Order]] = {"sequential": SequentialOrder, "random": RandomOrder}


def choose_plan(
    source: Dataset | IterableDataset,
    shuffle: bool | None,
    order: str | None,
    sampler: Any,
    batch_sampler: Any,
    may_merge: bool,
) -> Plan:
    if shuffle not in (None, True, False):
        raise ArgumentError(f"`shuffle` must be true or false, not {shuffle!r}.")
    if order is not None and order not in _ORDERS:
        raise ArgumentError(f"`order` must be one of {list(_ORDERS)}, not {order!r}.")
    if shuffle and order == "sequential":
        raise ArgumentError('`shuffle` contradicts the order "sequential".')
    order = order or ("random" if shuffle else "sequential")
    chosen = {
        "shuffle" if shuffle else "order": order != "sequential",
        "sampler": sampler is not None,
        "batch_sampler": batch_sampler is not None,
    }
    given = [f"`{name}`" for name, used in chosen.items() if used]
    if len(given) > 1:
        raise ArgumentError(f"{' and '.join(given)} each set the order, so give only one.")
    if isinstance(source, IterableDataset):
        if given:
            raise ArgumentError(f"An iterable has its own order, so {given[0]} cannot apply.")
        return StreamedPlan(source)
    if isinstance(batch_sampler, Order):
        raise ArgumentError("This sampler draws rows, not batches, so pass it as `sampler`.")
    if batch_sampler is not None:
        return SampledPlan(source, batch_sampler, of_batches=True)
    if sampler is None or isinstance(sampler, Order):
        return IndexedPlan(source, sampler or _ORDERS[order](), may_merge)
    return SampledPlan(source, sampler, of_batches=False)
