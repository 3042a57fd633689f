"""Whether a step, or a batch of its moves, can start now."""

from collections.abc import Sequence

from kindred.model.pod import Pod
from kindred.model.workload import is_available
from kindred.placement import fit, nesting, node_only
from kindred.placement.excerpt import trial_ledger
from kindred.placement.ledger import Ledger
from kindred.rebalance.client import Refused
from kindred.rebalance.draft import Draft, Tried
from kindred.rebalance.eviction_filter import EvictionFilter, anyone_pending
from kindred.rebalance.moves import Batch, Move, Step
from kindred.rebalance.proven import open_kinds
from kindred.rebalance.repair import broken_rule
from kindred.rebalance.sequence import overloads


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
        there = _on_source(ledger, move)
        reasons = [eviction_filter.pod_refusal(ledger, pod) for pod in there]
        if not (free := [pod for pod, why in zip(there, reasons, strict=True) if not why]):
            raise Refused(
                ": ".join([f"it has no pod on {move.source} that may move", *reasons[:1]])
            )
        # The ordinal that the draft counted on, or else the youngest: it has the least to lose.
        pods.append(max(free, key=lambda p: (nesting.ordinal_key(ledger, p), p.placed_at, p.name)))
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
        if worsens_spread(ledger, current, move.target):
            raise Refused("it would break the spread rule")
    keys = [move.workload for move in batch]
    if len(batch) > 1 and (anyone_pending(ledger) or not eviction_filter.may_trade(ledger, keys)):
        raise Refused("other pods could take the room, or be preempted for it", passing=True)


def worsens_spread(ledger: Ledger, pod: Pod, node: str) -> bool:
    """Now or after a scale-down. Only the latter gives way to a hard rule that the pod breaks."""
    options, row = Draft(ledger.only([pod.workload], ()), {}).options(pod), ledger.table.rows[node]
    return not (options.spread[row] and (options.nested[row] or broken_rule(ledger, pod)))


def overloads_endpoint(ledger: Ledger, step: Step) -> bool:
    """By the pods and the traffic as they are, where the search went by a cautious reading."""
    movers = [pod for move in step.moves for pod in _on_source(ledger, move)[:1]]
    if not movers or (len(step.moves) == 1 and broken_rule(ledger, movers[0])):
        return False
    trial = trial_ledger(ledger, movers)
    draft, tried = Draft(trial, {}), []
    for move in step.moves:
        # The checks of each batch refuse a move whose pod or node is gone.
        if move.target in trial.table.rows and (there := _on_source(trial, move)):
            gains = draft.options(there[0]).gains[:, trial.table.rows[move.target]]
            tried.append(Tried(there[0], move.target, gains))
            trial.place(there[0], move.target)
    return bool(tried) and overloads(tried)


def _on_source(ledger: Ledger, move: Move) -> list[Pod]:
    members = ledger.members.get(move.workload, {}).values()
    return [pod for pod in members if pod.node == move.source and not pod.terminating]
