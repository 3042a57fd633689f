"""Version 1 of what `kindred plan` and `kindred graph` print as JSON. Fields are only added."""

import json
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from kindred.model.graph import Origin, Routing
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.figures import Crossing, Figures
from kindred.placement.policy import Goal, RoutingChoice
from kindred.rebalance.staying import Staying
from kindred.report.measured import Measured
from kindred.report.patches import Patch, Withheld
from kindred.sources.prometheus.summary import age

VERSION = 1


class Settings(Struct, frozen=True, kw_only=True):
    strategy: str
    goal: Goal
    routing: RoutingChoice
    max_share: float | None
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

    # The plan under the Services' own routing, when `--routing` assumes another.
    actual_routing: Figures | None = None
    with_patches: Figures | None = None
    local_first: Figures | None = None
    no_spread_rule: Figures | None = None
    # If the pods in `staying` could move; if workloads could go to spot and other architectures.
    all_movable: Figures | None = None
    any_node: Figures | None = None


class PlanDocument(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    settings: Settings
    cluster: Size
    # Whether `before` is the running pods, a model of the default scheduler, or some of each.
    baseline: Literal["running", "modelled", "mixed"]
    before: Figures
    after: Figures
    moves: int
    alternatives: Alternatives
    patches: list[Patch]
    withheld_patches: list[Withheld]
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
