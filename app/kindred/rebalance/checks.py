"""Whether a batch of moves can start now."""

from collections import Counter
from collections.abc import Sequence

from kindred.model.pod import Pod
from kindred.model.workload import is_available
from kindred.placement import peers, rules
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags
from kindred.rebalance.client import Refused, slot_id
from kindred.rebalance.eviction_filter import EvictionFilter, anyone_pending, pod_refusal
from kindred.rebalance.moves import Batch


def peers_allow(ledger: Ledger, pod: Pod) -> Flags:
    """Where the replacement may start, both while the pod still counts and once it does not."""
    rows = ledger.table.present.copy()
    if pod.spec.peer_rules or ledger.peers.owners:
        for node in ("", pod.node):
            ledger.place(pod, node, now=pod.placed_at)
            for _, allowed in peers.required(ledger, pod.spec):
                rows &= allowed
    return rows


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
        if not (free := [pod for pod in there if not pod_refusal(ledger, pod)]):
            raise Refused(f"it has no pod on {move.source} that may move")
        # The youngest has the least to lose, in caches and connections.
        pods.append(pod := max(free, key=lambda each: (each.placed_at, each.name)))
        row = ledger.table.rows.get(move.target)
        if row is None or not peers_allow(ledger, pod)[row]:
            raise Refused(f"{move.target} is gone, or closed to it by a rule", passing=True)
    check(ledger, eviction_filter, batch, pods, now)
    return pods


def check(
    ledger: Ledger, eviction_filter: EvictionFilter, batch: Batch, pods: Sequence[Pod], now: float
) -> None:
    """The same before and after the slots are held. Raises Refused."""
    table = ledger.table
    added: Counter[tuple[str, str]] = Counter()
    for move, pod in zip(batch, pods, strict=True):
        current = ledger.pods.get(pod.uid)
        if current is None or current.terminating:
            raise Refused("the pod is gone")
        if refusal := eviction_filter.refusal(ledger, move.workload) or pod_refusal(
            ledger, current
        ):
            raise Refused(refusal, passing=True)
        if available(ledger, move.workload, now) < ledger.workloads[move.workload].desired:
            raise Refused("not all its replicas are available", passing=True)
        for other in ledger.workloads.values():
            if other.over_quota and other.namespace == pod.spec.namespace:
                raise Refused(f"{other.key} waits for quota, and could take the pod's share")
        node = table.nodes[table.rows[move.target]] if move.target in table.rows else None
        if refusal := rules.refusal(pod.spec, node) if node else "it is gone":
            raise Refused(f"{move.target} cannot take it: {refusal}")
        for resource, amount in rules.demands(pod.spec).items():
            added[move.target, resource] += amount * (slot_id(pod) not in ledger.pods)
            added[move.source, resource] -= amount
    for move, pod in zip(batch, pods, strict=True):
        row = table.rows[move.target]
        for resource in rules.demands(pod.spec):
            column = table.column(resource)
            needed = table.requested[row, column] + added[move.target, resource]
            if needed > table.capacity[row, column]:
                raise Refused(f"{move.target} has not enough {resource}", passing=True)
    keys = [move.workload for move in batch]
    if len(batch) > 1 and (anyone_pending(ledger) or not eviction_filter.may_trade(ledger, keys)):
        raise Refused("other pods could take the room, or be preempted for it", passing=True)
