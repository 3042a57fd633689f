"""Moves that mend a hard rule which running pods break. They need no other gain."""

from collections.abc import Callable

import numpy as np

from kindred.model.pod import Pod
from kindred.placement import fit, node_only, rules
from kindred.placement.ledger import Ledger
from kindred.rebalance.draft import Draft, Tried
from kindred.rebalance.moves import Move, Step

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
    return found.reason if found and found.rule in ("node", "peers") else ""


def _best(draft: Draft, key: str) -> tuple[Tried, str] | None:
    """Of the workload's pods that break a rule, the move that costs the least."""
    ledger, found = draft.ledger, []
    movable = {pod.node: pod for pod in ledger.members[key].values() if not pod.immovable}
    for _, pod in sorted(movable.items()):
        if not pod.terminating and (rule := broken_rule(ledger, pod)):
            gains, allowed = draft.options(pod)
            if (rows := draft.open_to(pod) & allowed).any():
                row = int(np.where(rows, gains.sum(axis=0), -np.inf).argmax())
                found.append((Tried(pod, ledger.table.names[row], gains[:, row]), rule))
    return max(found, key=lambda each: each[0].gain.sum(), default=None)
