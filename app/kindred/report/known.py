"""How much of a cluster's traffic and requests is known, and whether that bears a headline."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.resources import CPU, MEMORY
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.placement.ledger import NODE_BOUND_KINDS

# A saving stands by itself once what is known outweighs what is not.
_MOST = 1 / 2
# Many workloads really call nothing, so down to these shares it is stated with a warning.
_WORKLOADS_WITH_CALLS, _PODS_WITH_CALLS = 1 / 4, 1 / 3
_NODES_WITH_AGENTS, _NEARLY_ALL = 0.9, 0.95
# An agent with one of these problems reports, and misses whole edges.
_MISSING_EDGES = ("no_accounting", "bypassed")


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
    # By caller: about how many bytes a second pass on connections that the agents cannot count.
    uncounted: dict[str, float]
    enough_traffic: bool
    enough_requests: bool

    @property
    def misses_bytes(self) -> bool:
        """Idle old connections, such as those of a scraper, are not worth a word."""
        return bool(self.uncounted) and self.with_bytes < _NEARLY_ALL

    @property
    def mostly_uncounted(self) -> bool:
        return bool(self.uncounted) and self.with_bytes < _MOST

    @property
    def mostly_silent(self) -> bool:
        """Whether most pods are only assumed to make and take no calls."""
        return not self.from_agents and self.pods_with_traffic < _MOST * self.pods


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
    told = [edge for edge in edges if edge.bytes_per_second or not edge.uncounted]
    linked = {key for edge in told for key in (edge.source, edge.target)} & counted.keys()
    pods, talking = sum(counted.values()), sum(counted[key] for key in linked)
    sized = sum(
        n
        for key, n in counted.items()
        if all(workloads[key].spec.requests.get(name) for name in (CPU, MEMORY))
    )
    from_agents = bool(measured and _sees_nearly_all(measured))
    covered = (
        len(linked) >= _WORKLOADS_WITH_CALLS * len(counted) and talking >= _PODS_WITH_CALLS * pods
    )
    outside: Counter[str] = Counter()
    uncounted: Counter[str] = Counter()
    for edge in edges:
        if edge.outside and not edge.outside.known:
            outside[edge.target] += round(edge.bytes_per_second or 0.0)
        if edge.uncounted:
            uncounted[edge.source] += round(edge.uncounted)
    size = sum(edge.bytes_per_second or 0.0 for edge in edges)
    weight = sum(edge.weight for edge in told) or 1.0
    with_bytes = sum(edge.weight for edge in told if edge.bytes_per_second is not None) / weight
    if uncounted:
        with_bytes *= size / (size + sum(edge.uncounted for edge in edges))
    known = Known(
        workloads=len(counted),
        workloads_with_traffic=len(linked),
        pods=pods,
        pods_with_traffic=talking,
        pods_with_requests=sized,
        with_bytes=round(with_bytes, 6),
        from_agents=from_agents,
        unpriced=dict(outside.most_common()),
        uncounted=dict(uncounted.most_common()),
        enough_traffic=bool(linked) and (covered or from_agents),
        enough_requests=sized >= _MOST * pods,
    )
    return replace(known, enough_traffic=False) if known.mostly_uncounted else known
