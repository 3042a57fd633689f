"""Whether a batch of moves can start now."""

from collections.abc import Sequence

from kindred.model.pod import Pod
from kindred.model.workload import is_available
from kindred.placement import fit, node_only
from kindred.placement.ledger import Ledger
from kindred.rebalance.client import Refused
from kindred.rebalance.eviction_filter import EvictionFilter, anyone_pending
from kindred.rebalance.moves import Batch
from kindred.rebalance.proven import open_kinds


def available(ledger: Ledger, key: str, now: float) -> int:
    workload = ledger.workloads[key]
    return sum(is_available(pod, workload, now) for pod in ledger.members.get(key, {}).values())


def choose_pods(
    ledger: Ledger, eviction_filter: EvictionFilter, batch: Batch, now: float
) -> list[Pod]:
    """A pod for each move. Raises Refused."""
    pods = []
    for move in batch:
        if refusal := eviction_filter.refusal(ledger, move.workload):
            raise Refused(refusal, passing=True)
        members = ledger.members[move.workload].values()
        there = [pod for pod in members if pod.node == move.source and not pod.terminating]
        reasons = [eviction_filter.pod_refusal(ledger, pod) for pod in there]
        if not (free := [pod for pod, why in zip(there, reasons, strict=True) if not why]):
            raise Refused(
                ": ".join([f"it has no pod on {move.source} that may move", *reasons[:1]])
            )
        # The youngest has the least to lose, in caches and connections.
        pods.append(max(free, key=lambda each: (each.placed_at, each.name)))
    check(ledger, eviction_filter, batch, pods, now)
    return pods


def check(
    ledger: Ledger, eviction_filter: EvictionFilter, batch: Batch, pods: Sequence[Pod], now: float
) -> None:
    """The same before and after the slots are held. Raises Refused.

    Each of `pods` has the spec that its replacement will have, as far as that is known.
    """
    leaving = [*pods, *(slot for pod in pods if (slot := ledger.pods.get(pod.placeholder_uid)))]
    for move, pod in zip(batch, pods, strict=True):
        current = ledger.pods.get(pod.uid)
        if current is None or current.terminating:
            raise Refused("the pod is gone")
        why = eviction_filter.refusal(ledger, move.workload)
        if why := why or eviction_filter.pod_refusal(ledger, current):
            raise Refused(why, passing=True)
        if available(ledger, move.workload, now) < ledger.workloads[move.workload].desired:
            raise Refused("not all its replicas are available", passing=True)
        for other in ledger.workloads.values():
            if other.over_quota and other.namespace == pod.spec.namespace:
                raise Refused(f"{other.key} waits for quota, and could take the pod's share")
        arriving = zip(batch, pods, strict=True)
        beside = [p.spec for m, p in arriving if m.target == move.target and p is not pod]
        # The replacement may be scheduled while the pod still counts, or once it does not.
        for without in ([one for one in leaving if one is not pod], leaving):
            if found := fit.refusal(ledger, pod.spec, move.target, without, beside=beside):
                why = f"{move.target} cannot take it: {found.reason}"
                raise Refused(why, passing=found.rule != "node")
        if why := node_only.move_refusal(ledger, current, move.target, pods):
            raise Refused(why, passing=True)
        node = ledger.table.nodes[ledger.table.rows[move.target]]
        if node and (why := open_kinds(ledger, pod).refusal(node)):
            raise Refused(f"{move.target} cannot take it: {why}")
    keys = [move.workload for move in batch]
    if len(batch) > 1 and (anyone_pending(ledger) or not eviction_filter.may_trade(ledger, keys)):
        raise Refused("other pods could take the room, or be preempted for it", passing=True)
