"""The one JSON value from which the drawing code in `assets/` draws a cluster."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.graph import Origin
from kindred.model.load import NodeLoad
from kindred.model.resources import CPU, MEMORY, ResourceClass
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import by_edge, calls_in
from kindred.placement.ledger import Ledger
from kindred.report.imbalances import Mark
from kindred.report.wording import shortener


class NodeView(Struct, frozen=True):
    name: str
    zone: str
    # The measured shares in use, which describe the first scene. What is missing is unknown.
    used: dict[ResourceClass, float]
    hot: bool


class WorkloadView(Struct, frozen=True):
    key: str
    label: str
    replicas: int
    # A DaemonSet or static pod, which keeps no node in use.
    daemon: bool


class EdgeView(Struct, frozen=True):
    # Places in `View.workloads`.
    source: int
    target: int
    share: float
    origin: Origin


class Scene(Struct, frozen=True):
    title: str
    # For each node: pairs of a workload's place and its replicas there.
    pods: list[list[tuple[int, int]]]
    # For each node: the shares of its CPU and memory that are requested.
    requested: list[tuple[float, float]]
    # For each edge: the shares that stay on the node and in the zone. None if an end has no pods.
    local: list[tuple[float, float] | None]
    # The places of a node and of a workload whose pods there are imbalanced, how, and their load.
    marks: list[tuple[int, int, str, float]]


class View(Struct, frozen=True):
    nodes: list[NodeView]
    workloads: list[WorkloadView]
    edges: list[EdgeView]
    scenes: list[Scene]


def build_view(
    snapshot: Snapshot, scenes: Mapping[str, Ledger], marks: Mapping[str, Sequence[Mark]]
) -> View:
    """One or more placements of the same cluster, by title. The last supplies the names.

    The first has the routing in force, and the others the one that Kindred would set.
    """
    first, ledger = next(iter(scenes.values())), list(scenes.values())[-1]
    nodes = {node.name: node for node in ledger.table.nodes if node}
    names = sorted(nodes, key=lambda name: (nodes[name].region, nodes[name].zone, name))
    rows = {name: index for index, name in enumerate(names)}
    places = {key: index for index, key in enumerate(sorted(ledger.workloads))}
    edges = [edge for edge in ledger.edges if edge.source in places and edge.target in places]
    short = shortener(places)

    def zone_of(name: str) -> str:
        region, zone = nodes[name].region, nodes[name].zone
        return zone if zone.startswith(region) else f"{region} {zone}".strip()

    def node_view(name: str) -> NodeView:
        load = ledger.load.nodes.get(name, NodeLoad({}, 0.0))
        shares = (share + load.pressure.get(kind, 0.0) for kind, share in load.used.items())
        used = {kind: round(share, 2) for kind, share in load.used.items()}
        return NodeView(name, zone_of(name), used, max(shares, default=0) > ledger.policy.ceiling)

    def scene(title: str, of: Ledger) -> Scene:
        placement = of.placement()
        pods: dict[str, list[tuple[int, int]]] = {name: [] for name in names}
        for key, index in places.items():
            for name, count in placement.get(key, {}).items():
                if name in pods:
                    pods[name].append((index, count))
        policy = replace(of.policy, manage_routing=False) if of is first else of.policy
        calls = (each.settled(policy) for each in calls_in(snapshot, placement))
        kept = {
            (edge.source, edge.target): (round(one.node, 4), round(one.zone, 4))
            for edge, one in by_edge(calls, placement)
        }
        local = [kept.get((edge.source, edge.target)) for edge in edges]
        requested = [(_requested(of, name, CPU), _requested(of, name, MEMORY)) for name in names]
        marked = [
            (rows[one.node], places[one.workload], one.kind, round(one.load, 2))
            for one in marks.get(title, ())
            if one.node in rows and one.workload in places
        ]
        return Scene(title, list(pods.values()), requested, local, marked)

    return View(
        nodes=[node_view(name) for name in names],
        workloads=[
            WorkloadView(key, short(key), ledger.size(key), not ledger.is_tenant(key))
            for key in places
        ],
        edges=[
            EdgeView(places[e.source], places[e.target], e.weight / ledger.total_weight, e.origin)
            for e in edges
        ],
        scenes=[scene(title, of) for title, of in scenes.items()],
    )


def _requested(ledger: Ledger, node: str, resource: str) -> float:
    table = ledger.table
    if node not in table.rows:
        return 0.0
    cell = table.rows[node], table.columns[resource]
    return round(float(table.requested[cell] / max(table.capacity[cell], 1)), 3)
