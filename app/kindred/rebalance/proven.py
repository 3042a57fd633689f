"""Keeps a running workload to the kinds of node that it is known to run on."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.model.pod import NodeKinds, Pod, PodSpec
from kindred.model.selectors import Selector
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement import rules
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.placement.policy import Policy


def proven_kinds(nodes: Iterable[Node], policy: Policy) -> NodeKinds:
    """For a workload that runs on these nodes."""
    nodes = list(nodes)
    return NodeKinds(
        systems=tuple(sorted({node.os for node in nodes})),
        architectures=() if policy.allow_other_arch else tuple(sorted({n.arch for n in nodes})),
        spot=policy.allow_spot or any(node.spot for node in nodes),
    )


def open_kinds(ledger: Ledger, pod: Pod) -> NodeKinds:
    """Where one move may take the pod. Only a pod that is on spot may go to spot."""
    table = ledger.table
    homes = (table.nodes[row] for row in ledger.counts.get(pod.workload, ()))
    spot = ledger.policy.allow_spot or bool(table.spot[table.rows[pod.node]])
    return replace(proven_kinds(filter(None, homes), ledger.policy), spot=spot)


def restricted(snapshot: Snapshot, policy: Policy, *, strict: bool = False) -> Snapshot:
    """With the kinds of node in each running workload's spec, where that rules any node out.

    A workload that is partly on spot gets a cap, which a search may still pass to spread it. With
    `strict` it cannot: its pods on spot stay, and the others keep off spot.
    """
    samples = _one_of_each_kind(snapshot.nodes.values())
    if len(samples) < 2:
        return snapshot
    members: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods.values():
        members[pod.workload].append(pod)
    workloads, pods = dict(snapshot.workloads), dict(snapshot.pods)
    spot = {name for name, node in snapshot.nodes.items() if node.spot}

    @cache
    def selectable(selector: Selector, terms: tuple[Selector, ...]) -> list[Node]:
        spec = PodSpec(node_selector=selector, node_terms=terms)
        return _one_of_each_kind(n for n in snapshot.nodes.values() if rules.selects(spec, n))

    for key, workload in snapshot.workloads.items():
        # Old pods count where a rollout has yet to start a new one.
        running = [pod for pod in members[key] if pod.node in snapshot.nodes]
        running = [pod for pod in running if is_current(pod, workload)] or running
        if not running or workload.kind in NODE_BOUND_KINDS:
            continue
        kinds = proven_kinds((snapshot.nodes[pod.node] for pod in running), policy)
        if all(
            map(kinds.refusal, selectable(workload.spec.node_selector, workload.spec.node_terms))
        ):
            # Its own selector asks for another kind.
            continue
        on_spot = [pod for pod in running if pod.node in spot]
        if not policy.allow_spot and 0 < len(on_spot) < len(running):
            workload = replace(workload, max_on_spot=len(on_spot))
            if strict:
                kinds = replace(kinds, spot=False)
                for pod in on_spot:
                    pods[pod.uid] = replace(pod, immovable=pod.immovable or "its share of spot")
        if any(map(kinds.refusal, samples)):
            workload = replace(workload, spec=replace(workload.spec, node_kinds=kinds))
            specs = {pod.spec for pod in members[key]}
            narrowed = {spec: replace(spec, node_kinds=kinds) for spec in specs}
            pods |= {p.uid: replace(pods[p.uid], spec=narrowed[p.spec]) for p in members[key]}
        workloads[key] = workload
    return replace(snapshot, workloads=workloads, pods=pods)


def passes_spot_cap(snapshot: Snapshot, placement: Placement) -> bool:
    spot = {name for name, node in snapshot.nodes.items() if node.spot}
    return any(
        sum(n for node, n in placement.get(key, {}).items() if node in spot) > workload.max_on_spot
        for key, workload in snapshot.workloads.items()
        if workload.max_on_spot is not None
    )


def _one_of_each_kind(nodes: Iterable[Node]) -> list[Node]:
    return list({(node.os, node.arch, node.spot): node for node in nodes}.values())
