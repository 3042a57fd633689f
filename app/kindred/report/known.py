"""How much of a cluster's traffic and requests is known, and whether that bears a headline."""

from collections.abc import Mapping

from msgspec import Struct

from kindred.model.resources import CPU, MEMORY
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.placement.ledger import NODE_BOUND_KINDS

# Many workloads really call nothing, so calls need not be known for most.
_WORKLOADS_WITH_CALLS, _PODS_WITH_CALLS = 1 / 4, 1 / 3
_PODS_WITH_REQUESTS = 1 / 2
_NODES_WITH_AGENTS = 0.9
# An agent with one of these problems reports, and misses whole edges.
_MISSING_EDGES = ("no_accounting", "bypassed", "uncounted")


class Known(Struct, frozen=True, kw_only=True):
    """Over the workloads that have pods, less DaemonSets, static pods and kube-system."""

    workloads: int
    workloads_with_traffic: int
    pods: int
    pods_with_traffic: int
    # For both CPU and memory.
    pods_with_requests: int
    # The share of the known traffic that has bytes.
    with_bytes: float
    # Agents measure nearly all nodes, so a workload with no edge is known to be silent.
    from_agents: bool
    # By partner outside the cluster whose zone is unknown: bytes a second.
    unpriced: dict[str, float]
    enough_traffic: bool
    enough_requests: bool


def _sees_nearly_all(measured: MeasuredTraffic) -> bool:
    partial = {n for each in measured.problems if each.reason in _MISSING_EDGES for n in each.nodes}
    return measured.nodes_measured - len(partial) >= _NODES_WITH_AGENTS * max(measured.nodes, 1)


def known_of(
    snapshot: Snapshot, sizes: Mapping[str, int], measured: MeasuredTraffic | None
) -> Known:
    """`sizes` has each workload's pods."""
    workloads, edges = snapshot.workloads, [e for e in snapshot.graph.edges if e.weight > 0]
    tenants = {k: n for k, n in sizes.items() if n and workloads[k].kind not in NODE_BOUND_KINDS}
    counted = {k: n for k, n in tenants.items() if workloads[k].namespace != "kube-system"}
    counted = counted or tenants
    linked = {key for edge in edges for key in (edge.source, edge.target)} & counted.keys()
    pods, talking = sum(counted.values()), sum(counted[key] for key in linked)
    sized = sum(
        n
        for key, n in counted.items()
        if all(workloads[key].spec.requests.get(name) for name in (CPU, MEMORY))
    )
    weight = sum(edge.weight for edge in edges) or 1.0
    from_agents = bool(measured and _sees_nearly_all(measured))
    covered = (
        len(linked) >= _WORKLOADS_WITH_CALLS * len(counted) and talking >= _PODS_WITH_CALLS * pods
    )
    outside: dict[str, float] = {}
    for edge in (one for one in edges if one.outside and not one.outside.known):
        outside[edge.target] = outside.get(edge.target, 0.0) + (edge.bytes_per_second or 0.0)
    return Known(
        workloads=len(counted),
        workloads_with_traffic=len(linked),
        pods=pods,
        pods_with_traffic=talking,
        pods_with_requests=sized,
        with_bytes=round(
            sum(e.weight for e in edges if e.bytes_per_second is not None) / weight, 6
        ),
        from_agents=from_agents,
        unpriced=dict(sorted(outside.items(), key=lambda item: -item[1])),
        enough_traffic=bool(linked) and (covered or from_agents),
        enough_requests=sized >= _PODS_WITH_REQUESTS * pods,
    )
