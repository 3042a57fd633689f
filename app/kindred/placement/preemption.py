"""Which of the scheduler's candidates for preemption costs least."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kindred.model.pod import Pod
from kindred.model.workload import is_current
from kindred.placement.excerpt import trial_ledger
from kindred.placement.ledger import Ledger
from kindred.placement.objective import PARTS, step_costs

# Bounds the time of a request. Candidates past it are as cheap in all but locality.
MAX_PRICED = 500
# As the scheduler adds it, so that one more victim never costs less.
_PRIORITY_OFFSET = 1 << 31
_TRAFFIC = PARTS.index("traffic")
_TIE = 1e-12


class Victims(NamedTuple):
    uids: Sequence[str]
    # How many of them the scheduler found to break a PodDisruptionBudget.
    violations: int


class _Harm(NamedTuple):
    """Compared field by field. The first three are the scheduler's own criteria."""

    violations: int
    top_priority: int
    priorities: int
    # Pods that have preempted there already, and would have to again.
    nominations_lost: int
    leaves_own_nomination: bool
    guaranteed: int
    burstable: int


def cheapest(ledger: Ledger, pod: Pod, candidates: Mapping[str, Victims]) -> list[str] | None:
    """The nodes that tie for the least cost, or None if the ledger disagrees with the scheduler."""
    victims: dict[str, list[Pod]] = {}
    for node, (uids, _) in sorted(candidates.items()):
        row = ledger.table.rows.get(node)
        known = [ledger.pods[uid] for uid in dict.fromkeys(uids) if uid in ledger.pods]
        if row is None or not ledger.table.nodes[row] or not 0 < len(known) == len(uids):
            return None
        if any(one.node != node or one.spec.priority >= pod.spec.priority for one in known):
            return None
        victims[node] = known
    if not victims:
        return None
    nominated = Counter(
        other.nominated_node
        for other in ledger.pods.values()
        if other.nominated_node and not other.node and other.spec.priority < pod.spec.priority
    )
    harm = {}
    for node, pods in victims.items():
        classes = Counter(one.spec.qos for one in pods if not one.terminating)
        harm[node] = _Harm(
            violations=candidates[node].violations,
            top_priority=max(one.spec.priority for one in pods),
            priorities=sum(one.spec.priority + _PRIORITY_OFFSET for one in pods),
            nominations_lost=nominated[node],
            leaves_own_nomination=node != pod.nominated_node,
            guaranteed=classes["Guaranteed"],
            burstable=classes["Burstable"],
        )
    least = min(harm.values())
    tied = [node for node in victims if harm[node] == least]
    if len(tied) == 1 or not (most := MAX_PRICED // (len(victims[tied[0]]) + 1)):
        return tied
    trial = trial_ledger(ledger, [pod, *(one for node in tied[:most] for one in victims[node])])
    costs = {node: _change(trial, pod, node, victims[node]) for node in tied[:most]}
    lowest = min(costs.values())
    return [node for node, cost in costs.items() if cost <= lowest + _TIE]


def _change(ledger: Ledger, pod: Pod, node: str, victims: Sequence[Pod]) -> float:
    """The local traffic that goes with the victims, plus what the pod costs in their place."""
    row, cost = ledger.table.rows[node], 0.0
    for victim in victims:
        ledger.place(victim, "")
        if is_current(victim, ledger.workloads.get(victim.workload)):
            cost -= step_costs(ledger, victim.workload, victim.spec)[_TRAFFIC, row]
    cost += step_costs(ledger, pod.workload, pod.spec)[:, row].sum()
    for victim in victims:
        ledger.put_pod(victim)
    return float(cost)
