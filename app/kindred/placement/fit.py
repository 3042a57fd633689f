"""The one answer to "may this pod go on that node?", by all the hard rules.

Asking never changes the ledger. The pods `without` count as gone, from wherever it has them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from kindred.model.pod import Pod, PodSpec
from kindred.placement import peers, rules
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import PORT_PREFIX, Flags


class Refusal(NamedTuple):
    # Other pods coming or going can lift any but "node".
    rule: Literal["node", "resources", "ports", "peers"]
    reason: str


def feasible(ledger: Ledger, spec: PodSpec, without: Collection[Pod] = ()) -> Flags:
    """The rows of the ledger's table that kube-scheduler would offer this pod."""
    table, gone = ledger.table, _placed(ledger, without) if without else ()
    rows = table.has_room(spec)
    for row in {table.rows[pod.node] for pod in gone} if gone else ():
        rows[row] = not any(table.shortages(row, spec, gone))
    rows &= table.allowed(spec)
    if spec.peer_rules or ledger.peers.owners:
        for _, allowed in peers.required(ledger, spec, gone):
            rows &= allowed
    return rows


def refusal(
    ledger: Ledger,
    spec: PodSpec,
    node: str,
    without: Collection[Pod] = (),
    *,
    beside: Sequence[PodSpec] = (),
) -> Refusal | None:
    """The first reason against one node. The pods `beside` come too, and take room and ports."""
    gone = _placed(ledger, without)
    return _refusal(ledger, spec, node, peers.required(ledger, spec, gone), gone, beside)


def refusals(ledger: Ledger, spec: PodSpec, without: Collection[Pod] = ()) -> dict[str, str]:
    """For each node that cannot take the pod, the first reason."""
    table, gone = ledger.table, _placed(ledger, without)
    required, clashing = list(peers.required(ledger, spec, gone)), table.ports.clashing(spec)
    return {
        node.name: found.reason
        for node in table.nodes
        if node and (found := _refusal(ledger, spec, node.name, required, gone, (), clashing))
    }


def why_unplaced(ledger: Ledger, spec: PodSpec) -> str:
    """A summary in the scheduler's manner, such as "3 nodes: not enough cpu"."""
    reasons = Counter(refusals(ledger, spec).values()).most_common()
    return "; ".join(f"{n} node{'s' * (n > 1)}: {why}" for why, n in reasons) or "no node has room"


def _refusal(
    ledger: Ledger,
    spec: PodSpec,
    name: str,
    required: Iterable[tuple[str, Flags]],
    gone: Sequence[Pod],
    beside: Sequence[PodSpec],
    clashing: dict[PodSpec, str] | None = None,
) -> Refusal | None:
    table = ledger.table
    if (row := table.rows.get(name)) is None or (node := table.nodes[row]) is None:
        return Refusal("node", "it is gone")
    if why := rules.refusal(spec, node):
        return Refusal("node", why)
    for short, _ in table.shortages(row, spec, gone, beside, clashing):
        if short.startswith(PORT_PREFIX):
            return Refusal("ports", f"{short} is taken")
        return Refusal("resources", f"not enough {short}")
    return next((Refusal("peers", why) for why, allowed in required if not allowed[row]), None)


def _placed(ledger: Ledger, pods: Collection[Pod]) -> list[Pod]:
    return [pod for uid in {one.uid for one in pods} if (pod := ledger.pods.get(uid)) and pod.node]
