"""Moves that mend a hard rule which running pods break. They need no other gain."""

from collections.abc import Callable

import numpy as np

from kindred.model.pod import Pod
from kindred.placement import fit, nesting, node_only, rules
from kindred.placement.ledger import Ledger
from kindred.placement.peer_index import TERMINATING
from kindred.rebalance.draft import Draft, Tried
from kindred.rebalance.moves import Move, Step
from kindred.rebalance.staying import is_required_affinity

# Whoever sets one of these taints also lifts it, or drains the node.
_MANAGED_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)


def repair(ledger: Ledger, *, limit: int, stop: Callable[[], bool]) -> list[Step]:
    """One step for each move. The ledger ends as they leave it."""
    draft, steps = Draft(ledger, {}), list[Step]()
    for key in sorted(ledger.members):
        while len(steps) < limit and not stop() and (found := _best(draft, key)):
            tried, rule = found
            ledger.place(tried.pod, tried.target)
            move = Move(key, tried.pod.node, tried.target, f"to mend a hard rule ({rule})")
            steps.append(Step(((move,),), float(tried.gain.sum())))
    return steps


def broken_rule(ledger: Ledger, pod: Pod) -> str:
    """Why the pod would not be put where it is, apart from room."""
    node = ledger.table.nodes[ledger.table.rows[pod.node]]
    if node is None:
        return ""
    taint = rules.blocking_taint(pod.spec, node)
    if taint and (taint.key.startswith(_MANAGED_TAINTS) or taint.key.endswith("not-ready")):
        return ""
    if link := node_only.lacking(ledger, pod):
        return f"no endpoint of the node-only Service {link.service}"
    found = fit.refusal(ledger, pod.spec, pod.node, [pod])
    if found and found.rule == "peers" and _partner_is_leaving(ledger, pod):
        return ""
    return found.reason if found and found.rule in ("node", "peers") else ""


def _partner_is_leaving(ledger: Ledger, pod: Pod) -> bool:
    """Whether a pod that it needs is terminating. Its replacement may well mend the rule."""
    return any(
        state == TERMINATING
        for rule in filter(is_required_affinity, pod.spec.peer_rules)
        for spec in ledger.peers.selected_by(rule)
        for _, state in ledger.peers.places[spec]
    )


def _best(draft: Draft, key: str) -> tuple[Tried, str] | None:
    """Of the workload's pods that break a rule, the move that costs the least."""
    ledger, found = draft.ledger, []
    pods = sorted(ledger.members[key].values(), key=lambda pod: nesting.ordinal_key(ledger, pod))
    movable = {pod.node: pod for pod in pods if not pod.immovable}
    for _, pod in sorted(movable.items()):
        if not pod.terminating and (rule := broken_rule(ledger, pod)):
            gains, spread, nested, proven = draft.options(pod)
            if (rows := draft.open_to(pod) & spread & proven).any():
                rows = rows & nested if (rows & nested).any() else rows
                row = int(np.where(rows, gains.sum(axis=0), -np.inf).argmax())
                found.append((Tried(pod, ledger.table.names[row], gains[:, row]), rule))
    return max(found, key=lambda each: each[0].gain.sum(), default=None)
