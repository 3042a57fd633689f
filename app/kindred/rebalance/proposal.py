"""Finds the few moves with most gain."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from kindred.model.plan import Placement, Plan
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.planner.task import Effort, Task
from kindred.rebalance.eviction_filter import EvictionFilter
from kindred.rebalance.limits import PER_NODE, Limits
from kindred.rebalance.moves import Step
from kindred.rebalance.proven import restricted
from kindred.rebalance.repair import repair
from kindred.rebalance.sequence import sequence

# Prices of a move, as multiples of the least gain. Dear ones come first, to find the best moves.
_LADDER = (12.0, 5.0, 2.0, 1.0)
# Nothing starts for less than this. The gap to the last price keeps a settled cluster still.
_START = 2.0
_STEPS_PER_POD, _MOST_STEPS = 100_000, 200_000_000
# Other parts are waiting for their turn.
_MOST_STEPS_IN_PART = 10_000_000
# Moves that are under way go on at the last price, while a search this many times as long finds
# some that exceed it by this share of all traffic.
_LONGER, _LEAST_SURPLUS = 4, 0.001


def propose(
    snapshot: Snapshot,
    policy: Policy,
    eviction_filter: EvictionFilter,
    limits: Limits,
    *,
    most: int,
    trading: bool = True,
    under_way: bool = False,
    target: Placement | None = None,
    rest: Ledger | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> list[Step]:
    """At most `most` moves, for a snapshot from `marked`. The same input gives the same.

    The search starts from the standing `target` too, so that moves and releases pull one way.
    While earlier rounds' moves are `under_way`, smaller gains suffice to go on.
    If the snapshot is an excerpt, `rest` is all that it leaves out.
    """
    ledger = Ledger(snapshot, policy, rest)
    repairs = repair(ledger, limit=most, stop=stop)
    # No pod moves twice in a round.
    moved = {move.workload for step in repairs for move in step.moves}
    pods = {
        uid: replace(pod, immovable="moved") if pod.workload in moved else pod
        for uid, pod in ledger.pods.items()
    }
    repaired, room = replace(snapshot, pods=pods), most - len(repairs)
    listed = {key: target[key] for key in ledger.workloads if key in target} if target else {}
    hint = Plan({**ledger.placement(), **listed}) if listed else None
    gains = _improve(
        repaired,
        rest,
        policy,
        eviction_filter,
        limits,
        most=room,
        trading=trading,
        under_way=under_way,
        hint=hint,
        stop=stop,
    )
    return [] if stop() else repairs + gains


def _improve(
    snapshot: Snapshot,
    rest: Ledger | None,
    policy: Policy,
    eviction_filter: EvictionFilter,
    limits: Limits,
    *,
    most: int,
    trading: bool,
    under_way: bool,
    hint: Plan | None,
    stop: Callable[[], bool],
) -> list[Step]:
    from kindred.planner.search import search

    movable = sum(not pod.immovable for pod in snapshot.pods.values())
    if not movable or most < 1:
        return []
    steps_in_all = min(_STEPS_PER_POD * movable, _MOST_STEPS_IN_PART if rest else _MOST_STEPS)

    def price_at(ledger: Ledger, multiple: float) -> float:
        return multiple * limits.min_gain / max(ledger.total_replicas, 1)

    def descend(ledger: Ledger, multiple: float, room: int, longer: int = 1) -> list[Step]:
        def may_trade(keys: Sequence[str]) -> bool:
            few = len(keys) <= min(limits.at_once, PER_NODE + 1)
            return trading and few and eviction_filter.may_trade(ledger, keys)

        dear = replace(policy, move_cost=multiple * limits.min_gain)
        now = restricted(replace(snapshot, pods=dict(ledger.pods)), policy)
        task = Task(snapshot=now, rest=rest, policy=dear, move_running=True, previous=hint)
        plan = search(task, Effort(steps=longer * steps_in_all, stop=stop))
        price = price_at(ledger, multiple)
        return sequence(
            ledger, plan.placement, price=price, limit=room, may_trade=may_trade, stop=stop
        )

    # Most rounds find nothing, and one search is enough to tell.
    if not (first := descend(Ledger(snapshot, policy, rest), _START, most)):
        if not under_way:
            return []
        ledger = Ledger(snapshot, policy, rest)
        last = descend(ledger, _LADDER[-1], most, _LONGER)
        price = price_at(ledger, _LADDER[-1])
        surplus = sum(step.gain - price * len(step.moves) for step in last)
        return last if surplus >= _LEAST_SURPLUS else []
    ledger = Ledger(snapshot, policy, rest)
    steps: list[Step] = []
    for multiple in _LADDER:
        if (room := most - sum(len(step.moves) for step in steps)) > 0 and not stop():
            steps += descend(ledger, multiple, room)
    return steps or first


def with_local_gain(steps: Sequence[Step], snapshot: Snapshot, ledger: Ledger) -> Iterator[Step]:
    """Adds to each step what it does for the traffic that is delivered."""
    placement = {key: Counter(counts) for key, counts in ledger.placement().items()}

    def kept(keys: set[str]) -> tuple[float, float]:
        edges = [edge for key in sorted(keys) for edge in ledger.edges_of.get(key, ())]
        # A move can change the safe routing for all of a Service's callers.
        touched = {e.service for e in edges}.union(*(ledger.services_of.get(k, ()) for k in keys))
        edges += [edge for name in sorted(touched) for edge in ledger.calls_to.get(name, ())]
        found = delivered(
            dict.fromkeys(edges), ledger.services, placement, snapshot.nodes, ledger.policy
        )
        share = sum(each.total for each in found.services.values()) / (ledger.total_weight or 1.0)
        return found.node * share, found.zone * share

    for step in steps:
        keys = {move.workload for move in step.moves}
        before = kept(keys)
        for move in step.moves:
            placement[move.workload][move.source] -= 1
            placement[move.workload][move.target] += 1
        node, zone = (
            round(new - old, 9) + 0.0 for old, new in zip(before, kept(keys), strict=True)
        )
        yield replace(step, local=node, zone=zone)
