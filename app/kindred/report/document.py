"""Version 1 of what `kindred plan` and `kindred graph` print as JSON. Fields are only added."""

import json
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from kindred.model.graph import Origin, Routing
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.figures import Crossing, Figures
from kindred.placement.policy import Goal, RoutingChoice
from kindred.rebalance.staying import Staying
from kindred.report.advice.patches import Patch, Unsafe, Withheld
from kindred.report.advice.replicas import Scaling
from kindred.report.baseline import BaselineKind
from kindred.report.imbalances import Imbalanced
from kindred.report.measured import Measured
from kindred.report.summary import Summary
from kindred.sources.prometheus.summary import age

VERSION = 1


class Settings(Struct, frozen=True, kw_only=True):
    strategy: str
    goal: Goal
    routing: RoutingChoice
    max_share: float | None
    max_endpoint_load: float
    extra_pods: int
    seed: int
    steps: int
    interrupted: bool


class Size(Struct, frozen=True, kw_only=True):
    nodes: int
    zones: int
    workloads: int
    pods: int
    edges: int


class Alternatives(Struct, frozen=True, kw_only=True):
    """Each is None where it cannot differ from the plan, or the search was interrupted."""

    # The plan's own placement: under the routing in force, and with the patches.
    actual_routing: Figures | None = None
    with_patches: Figures | None = None
    # Each of these has a placement of its own.
    managed_routing: Figures | None = None
    local_first: Figures | None = None
    no_spread_rule: Figures | None = None
    # If the pods in `staying` could move; if workloads could go to spot and other architectures.
    all_movable: Figures | None = None
    any_node: Figures | None = None
    no_extra_pods: Figures | None = None


class PlanDocument(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    settings: Settings
    cluster: Size
    summary: Summary
    baseline: BaselineKind
    before: Figures
    after: Figures
    moves: int
    alternatives: Alternatives
    # The `trafficDistribution` that `after` counts on Kindred to set. Empty is none.
    managed_services: dict[str, str]
    namespaces_to_label: list[str]
    patches: list[Patch]
    withheld_patches: list[Withheld]
    unsafe_routings: list[Unsafe]
    # Under a local routing that Kindred does not manage.
    imbalances: list[Imbalanced]
    replica_advice: list[Scaling]
    # By workload: the replicas that `placement` has beyond those asked for.
    extra_pods: dict[str, int]
    crossing: list[Crossing]
    placement: Placement
    unplaced: dict[str, int]
    unplaced_reasons: dict[str, str]
    staying: list[Staying] = []
    # None unless measurements were asked for.
    measured: Measured | None = None
    assumptions: list[str]
    warnings: list[str]


class GraphEdge(Struct, frozen=True):
    source: str
    target: str
    weight: float
    origin: Origin
    routing: Routing
    bytes_per_second: float | None
    evidence: str
    # Of the measurement, for an edge from Prometheus.
    age_seconds: float | None


class GraphDocument(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    workloads: list[str]
    edges: list[GraphEdge]
    warnings: list[str]


def graph_document(
    snapshot: Snapshot, warnings: Sequence[str], *, now: float = 0.0
) -> GraphDocument:
    edges = [
        GraphEdge(
            e.source,
            e.target,
            e.weight,
            e.origin,
            e.routing,
            e.bytes_per_second,
            e.evidence,
            age(e.sampled_at, now),
        )
        for e in snapshot.graph.edges
    ]
    return GraphDocument(workloads=sorted(snapshot.workloads), edges=edges, warnings=[*warnings])


def as_json(document: PlanDocument | GraphDocument) -> str:
    """In ASCII, so that it is the same in every locale and harmless on a terminal."""
    return json.dumps(msgspec.to_builtins(document), indent=2)
