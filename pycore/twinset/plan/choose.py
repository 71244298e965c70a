"""From a loader's arguments to its plan."""

from __future__ import annotations

from typing import Any

from twinset.arguments import one_of, whole_number
from twinset.errors import ArgumentError, Verb, shown
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.orders.order import Order, RandomOrder, SequentialOrder
from twinset.orders.quasi_random import QuasiRandomOrder
from twinset.orders.sharded import ShardedOrder
from twinset.plan.budgeted import Budget, BudgetedPlan
from twinset.plan.budgeted_stream import BudgetedStreamPlan
from twinset.plan.indexed import IndexedPlan
from twinset.plan.sampled import SampledPlan
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Plan

_ORDERS = ("sequential", "random", "quasi_random", "sharded")
_BY_PAGES = ("quasi_random", "sharded")


def choose_plan(
    shuffle: bool | None,
    order: str | None,
    window: int | None,
    sampler: Any,
    batch_sampler: Any,
    budget: Budget | None,
    has_seed: bool,
    source: Indexed | Stream,
) -> Plan:
    if shuffle not in (None, True, False):
        raise ArgumentError(f"`shuffle` must be true or false, not {shown(shuffle)}.")
    if order is not None:
        one_of("order", order, _ORDERS)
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
    if window is not None and order not in _BY_PAGES:
        raise ArgumentError('`window` applies only to the orders "quasi_random" and "sharded".')
    if isinstance(source, Stream):
        if given:
            raise ArgumentError(
                "An iterable has its own order, so {name} cannot apply. See {shuffle} and {pack}.",
                name=given[0],
                shuffle=Verb("shuffle"),
                pack=Verb("pack"),
            )
        return StreamedPlan(source) if budget is None else BudgetedStreamPlan(source, budget)
    if budget is not None:
        if sampler is not None or batch_sampler is not None or order in _BY_PAGES:
            raise ArgumentError(f"`max_tokens` orders rows by size, so {given[0]} cannot apply.")
        return BudgetedPlan(source, budget, order == "random")
    if isinstance(batch_sampler, Order):
        raise ArgumentError("This sampler draws rows, not batches, so pass it as `sampler`.")
    if batch_sampler is not None:
        return SampledPlan(source, batch_sampler, True, has_seed)
    rows = None if window is None else whole_number("window", window, 1)
    if order == "quasi_random":
        sampler = QuasiRandomOrder(source.layout(), rows)
    elif order == "sharded":
        sampler = ShardedOrder(source, rows)
    elif sampler is None:
        sampler = RandomOrder() if order == "random" else SequentialOrder()
    if isinstance(sampler, Order):
        return IndexedPlan(source, sampler)
    return SampledPlan(source, sampler, False, has_seed)
