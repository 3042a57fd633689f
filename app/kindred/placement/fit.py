"""All the hard rules together: where one more pod can start, and why not elsewhere."""

from collections import Counter
from collections.abc import Collection

from kindred.model.pod import Pod, PodSpec
from kindred.placement import peers, rules
from kindred.placement.excerpt import trial_ledger
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags


def feasible(ledger: Ledger, spec: PodSpec) -> Flags:
    """The rows of the ledger's table that kube-scheduler would offer this pod."""
    rows = ledger.table.allowed(spec) & ledger.table.has_room(spec)
    if spec.peer_rules or ledger.peers.owners:
        for _, allowed in peers.required(ledger, spec):
            rows &= allowed
    return rows


def refusals(ledger: Ledger, spec: PodSpec) -> dict[str, str]:
    """For each node that cannot take the pod, the first reason."""
    table = ledger.table
    checks = []
    for resource, amount in rules.demands(spec).items():
        column = table.column(resource)
        room = table.requested[:, column] + amount <= table.capacity[:, column]
        port = resource.startswith(rules.PORT_PREFIX)
        checks.append((f"{resource} is taken" if port else f"not enough {resource}", room))
    checks.extend(peers.required(ledger, spec))
    reasons = {
        node.name: rules.refusal(spec, node) or next((why for why, ok in checks if not ok[row]), "")
        for row, node in enumerate(table.nodes)
        if node
    }
    return {name: reason for name, reason in reasons.items() if reason}


def why_unplaced(ledger: Ledger, spec: PodSpec) -> str:
    """A summary in the scheduler's manner, such as "3 nodes: not enough cpu"."""
    reasons = Counter(refusals(ledger, spec).values()).most_common()
    return "; ".join(f"{n} node{'s' * (n > 1)}: {why}" for why, n in reasons) or "no node has room"


def refusal(ledger: Ledger, spec: PodSpec, node: str, *, without: Collection[Pod] = ()) -> str:
    """Why one node cannot take the pod once these others are gone, or the empty string."""
    trial = trial_ledger(ledger, [Pod("", "", "", spec), *without])
    for pod in without:
        trial.remove_pod(pod.uid)
    known = node in trial.table.rows and trial.table.nodes[trial.table.rows[node]]
    return refusals(trial, spec).get(node, "") if known else "it is gone"
