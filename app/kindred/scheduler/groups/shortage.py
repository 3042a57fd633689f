"""Finds without a search that a group cannot fit, which is why most groups wait."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from kindred.model.pod import Pod, PodSpec
from kindred.placement import peers, rules
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import NodeTable


def kinds_of(members: Sequence[Pod]) -> list[list[Pod]]:
    """The members that ask the same of a node, together."""
    by_spec: dict[PodSpec, list[Pod]] = {}
    for pod in members:
        by_spec.setdefault(pod.spec, []).append(pod)
    kinds: dict[object, list[Pod]] = {}
    for spec, pods in by_spec.items():
        key = rules.node_demands(spec), spec.requests, spec.holds, spec.host_ports
        kinds.setdefault(key, []).extend(pods)
    return list(kinds.values())


def nodes_for(table: NodeTable, spec: PodSpec) -> int:
    """Where the pod could run if there were room, with a bit for each row."""
    return int.from_bytes(np.packbits(table.allowed(spec), bitorder="little").tobytes(), "little")


def no_room(count: int, members: int, workload: str, why: str) -> str:
    return f"no room for {count} of its {members} pods ({workload}: {why})"


def shortage(ledger: Ledger, pods: Sequence[Pod], members: int) -> str:
    """Why these pods of one kind would not fit even without the group's others, if so."""
    table, spec = ledger.table, pods[0].spec
    allowed = table.allowed(spec)
    free = np.maximum(table.capacity - table.requested, 0)[allowed]
    # By cause: how many each node could take. Shared volumes are left to the search.
    limits = {}
    for name, amount in rules.demands(PodSpec(requests=spec.requests, holds=spec.holds)).items():
        if name in table.columns:
            limits[f"not enough {name}"] = free[:, table.columns[name]] // amount
        elif name in spec.requests:
            limits[f"not enough {name}"] = np.zeros(len(free))
    if spec.host_ports:
        room = np.ones(len(table))
        room[table.blocked(spec)] = 0
        limits["a host port is taken"] = room[allowed]
    specs, in_domains = {pod.spec for pod in pods}, len(pods)
    for rule in (r for r in spec.peer_rules if r.kind == "anti-affinity" and not r.weight):
        if all(rule in one.peer_rules and ledger.peers.selects(rule, one) for one in specs):
            domain_of, _, matching, _ = peers.tally(ledger, rule)
            domains = domain_of[allowed]
            room = np.where(domains > 0, matching[domains] == 0, np.inf)
            limits[f"pod anti-affinity on {rule.topology_key}"] = room
            if domains.all():
                in_domains = min(in_domains, len(np.unique(domains[room > 0])))
    by_cause = np.array(list(limits.values()))
    if (fitting := int(min(by_cause.min(axis=0).sum(), in_domains))) == len(pods):
        return ""
    counts = np.bincount(by_cause.argmin(axis=0), minlength=len(limits)).tolist()
    causes = _refusals(table, spec) + Counter(dict(zip(limits, counts, strict=True)))
    why = "; ".join(f"{n} node{'s' * (n > 1)}: {cause}" for cause, n in causes.most_common())
    return no_room(len(pods) - fitting, members, pods[0].workload, why or "no node has room")


def _refusals(table: NodeTable, spec: PodSpec) -> Counter[str]:
    return table.derived(
        ("refusals", rules.node_demands(spec)),
        lambda: Counter(filter(None, (rules.refusal(spec, node) for node in table.nodes if node))),
    )
