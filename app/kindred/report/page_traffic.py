"""The cluster page's traffic, worked out again only for the Services on which a change bears."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.gil import give_way
from kindred.model.graph import Edge, Graph, Service
from kindred.model.snapshot import Snapshot
from kindred.placement.policy import Policy
from kindred.placement.replicas import WorkloadStatus
from kindred.placement.routing import calls_by_service, delivered
from kindred.report.imbalances import Imbalanced, Mark, imbalanced
from kindred.report.kept_routing import as_kept
from kindred.report.view import Locality, locality
from kindred.routing.situation import situations


class Traffic(NamedTuple):
    # Weights: of all calls that have both ends running, and of those delivered near.
    total: float
    node: float
    zone: float
    peak_load: float
    local: Locality
    imbalances: list[Imbalanced]
    marks: list[Mark]


class _Inputs(NamedTuple):
    edges: list[Edge]
    # Of its callers and its workloads.
    statuses: Mapping[str, WorkloadStatus]
    skews: list[float | None]


class TrafficMemo:
    """For one thread."""

    def __init__(self) -> None:
        self._setting: object = None
        # By Service: what its figures were worked out from, and the figures.
        self._kept: dict[Service, tuple[_Inputs, Traffic]] = {}

    def traffic(
        self,
        snapshot: Snapshot,
        statuses: Mapping[str, WorkloadStatus],
        policy: Policy,
        skews: Mapping[str, float],
    ) -> Traffic:
        setting = snapshot.nodes, policy
        earlier = self._kept if setting == self._setting else {}
        kept: dict[Service, tuple[_Inputs, Traffic]] = {}
        calls = calls_by_service(snapshot.graph.edges, snapshot.services)
        # With no known caller, measured load may still show an overload.
        uncalled = (one for one in snapshot.services.values() if one.routing != "even")
        for service in dict.fromkeys([*calls, *uncalled]):
            give_way()
            edges = calls.get(service, [])
            ends = (*service.workloads, *(edge.source for edge in edges))
            involved = {key: statuses[key] for key in ends if key in statuses}
            inputs = _Inputs(edges, involved, [skews.get(key) for key in service.workloads])
            if (known := earlier.get(service)) is None or known[0] != inputs:
                known = inputs, _of_service(snapshot, service, edges, involved, policy, skews)
            kept[service] = inputs, known[1]
        self._setting, self._kept = setting, kept
        return _sum([figures for _, figures in kept.values()])

    def after(
        self, snapshot: Snapshot, changed: Mapping[str, WorkloadStatus], policy: Policy
    ) -> Traffic:
        """The last traffic with these workloads changed. Services that they leave alone stay."""
        parts = []
        for service, (inputs, figures) in self._kept.items():
            give_way()
            if changed.keys().isdisjoint(inputs.statuses):
                parts.append(figures)
            else:
                involved = {key: changed.get(key, one) for key, one in inputs.statuses.items()}
                parts.append(_of_service(snapshot, service, inputs.edges, involved, policy, {}))
        return _sum(parts)


def _sum(parts: Sequence[Traffic]) -> Traffic:
    uneven = (each for part in parts for each in part.imbalances)
    return Traffic(
        total=sum(part.total for part in parts),
        node=sum(part.node for part in parts),
        zone=sum(part.zone for part in parts),
        peak_load=max((part.peak_load for part in parts), default=1.0),
        local={ends: shares for part in parts for ends, shares in part.local.items()},
        imbalances=sorted(uneven, key=lambda one: (one.kind, one.service)),
        marks=[mark for part in parts for mark in part.marks],
    )


def _of_service(
    whole: Snapshot,
    service: Service,
    edges: list[Edge],
    statuses: Mapping[str, WorkloadStatus],
    policy: Policy,
    skews: Mapping[str, float],
) -> Traffic:
    snapshot = replace(
        whole,
        workloads={key: one.workload for key, one in statuses.items()},
        graph=Graph(tuple(edges)),
        services={service.key: service} if whole.services.get(service.key) == service else {},
    )
    placement = {key: one.serving for key, one in statuses.items() if one.serving}
    kept = as_kept(snapshot, policy, placement)
    found = delivered(edges, kept.services, placement, snapshot.nodes, policy)
    total = sum(each.total for each in found.services.values())
    uneven: tuple[list[Imbalanced], list[Mark]] = [], []
    if service.routing != "even":
        pods = {pod.uid: pod for one in statuses.values() for pod in one.pods}
        uneven = imbalanced(
            situations(replace(snapshot, pods=pods), skews), policy.max_endpoint_load
        )
    local = locality(kept, placement, policy)
    return Traffic(total, found.node * total, found.zone * total, found.peak_load, local, *uneven)
