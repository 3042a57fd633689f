"""The one JSON value from which the drawing code in `assets/` draws a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from kindred.gil import give_way
from kindred.model.graph import Graph, Origin
from kindred.model.load import NodeLoad
from kindred.model.node import Node
from kindred.model.outside import is_outside, outside_name
from kindred.model.plan import Placement
from kindred.model.pod import Pod
from kindred.model.resources import CPU, MEMORY, ResourceClass
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import by_edge, calls_in
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.placement.policy import Policy
from kindred.report.imbalances import Mark
from kindred.report.wording import shortener

# By an edge's source and target: the shares of it that stay on the node and in the zone.
Locality: TypeAlias = dict[tuple[str, str], tuple[float, float]]

_TAINT_WORDS = {
    "node.kubernetes.io/unschedulable": "cordoned",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/unreachable": "not ready",
}


class NodeView(Struct, frozen=True):
    name: str
    zone: str
    # The measured shares in use, which describe the first scene. What is missing is unknown.
    used: dict[ResourceClass, float]
    hot: bool
    # Why an ordinary pod cannot go there, such as "cordoned".
    closed: list[str]


class WorkloadView(Struct, frozen=True):
    key: str
    label: str
    replicas: int
    # A DaemonSet or static pod, which keeps no node in use.
    daemon: bool
    # The keys of its Services that have another name.
    services: Sequence[str]


class EdgeView(Struct, frozen=True):
    # Places in `View.workloads`.
    source: int
    target: int
    share: float
    origin: Origin


class Scene(Struct, frozen=True):
    title: str
    # For each node: pairs of a workload's place and its pods there.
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


class Placed(NamedTuple):
    """What a scene is drawn from."""

    # By workload. Every pod with a node is drawn, since each holds room.
    pods: Mapping[str, Iterable[Pod]]
    local: Locality
    marks: Sequence[Mark] = ()


def build_view(
    snapshot: Snapshot, scenes: Mapping[str, Ledger], marks: Mapping[str, Sequence[Mark]]
) -> View:
    """One or more placements of the same cluster, by title. The last supplies the names.

    The first has the routing in force, and the others the one that Kindred would set.
    """
    first, last = next(iter(scenes.values())), list(scenes.values())[-1]

    def placed(title: str, of: Ledger) -> Placed:
        policy = replace(of.policy, manage_routing=False) if of is first else of.policy
        pods = {key: members.values() for key, members in of.members.items()}
        return Placed(pods, locality(snapshot, of.placement(), policy), marks.get(title, ()))

    named = replace(
        snapshot,
        nodes={node.name: node for node in last.table.nodes if node},
        workloads={key: replace(w, replicas=last.size(key)) for key, w in last.workloads.items()},
        graph=Graph(last.edges),
        load=last.load,
    )
    return view_of(named, last.policy, {title: placed(title, of) for title, of in scenes.items()})


def locality(snapshot: Snapshot, placement: Placement, policy: Policy) -> Locality:
    calls = (each.settled(policy) for each in calls_in(snapshot, placement))
    return {
        (edge.source, edge.target): (round(one.node, 4), round(one.zone, 4))
        for edge, one in by_edge(calls, placement)
    }


def view_of(snapshot: Snapshot, policy: Policy, scenes: Mapping[str, Placed]) -> View:
    """The snapshot's own pods are not read."""
    nodes = sorted(snapshot.nodes.values(), key=lambda node: (node.region, node.zone, node.name))
    rows = {node.name: index for index, node in enumerate(nodes)}
    weighed = [edge for edge in snapshot.graph.edges if edge.weight > 0]
    outside = {end for e in weighed for end in (e.source, e.target) if is_outside(end)}
    places = {key: n for n, key in enumerate([*sorted(snapshot.workloads), *sorted(outside)])}
    edges = [edge for edge in weighed if edge.source in places and edge.target in places]
    total, short = sum(edge.weight for edge in weighed), shortener(snapshot.workloads)
    aliases = defaultdict(list)
    for name, service in snapshot.services.items():
        for key in service.workloads:
            if key != name:
                aliases[key].append(name)

    def scene(title: str, placed: Placed) -> Scene:
        counts: list[dict[int, int]] = [{} for _ in nodes]
        cpu, memory = [0] * len(nodes), [0] * len(nodes)
        for key, place in places.items():
            give_way()
            for pod in placed.pods.get(key, ()):
                if (row := rows.get(pod.node)) is not None:
                    counts[row][place] = counts[row].get(place, 0) + 1
                    cpu[row] += pod.spec.requests.get(CPU, 0)
                    memory[row] += pod.spec.requests.get(MEMORY, 0)
        return Scene(
            title,
            [list(each.items()) for each in counts],
            [
                (_share(cpu[row], node, CPU), _share(memory[row], node, MEMORY))
                for row, node in enumerate(nodes)
            ],
            [placed.local.get((edge.source, edge.target)) for edge in edges],
            [
                (rows[one.node], places[one.workload], one.kind, round(one.load, 2))
                for one in placed.marks
                if one.node in rows and one.workload in places
            ],
        )

    def workload_view(key: str) -> WorkloadView:
        if (one := snapshot.workloads.get(key)) is None:
            return WorkloadView(key, f"{outside_name(key)} (outside)", 0, False, ())
        daemon = one.kind in NODE_BOUND_KINDS
        return WorkloadView(key, short(key), one.replicas, daemon, aliases.get(key, ()))

    return View(
        nodes=[_node_view(node, snapshot.load.nodes.get(node.name), policy) for node in nodes],
        workloads=[workload_view(key) for key in places],
        edges=[
            EdgeView(places[e.source], places[e.target], e.weight / total, e.origin) for e in edges
        ],
        scenes=[scene(title, placed) for title, placed in scenes.items()],
    )


def closed(node: Node) -> list[str]:
    hard = (taint.key for taint in node.taints if taint.effect != "PreferNoSchedule")
    words = [_TAINT_WORDS.get(key, f"tainted {key}") for key in hard]
    return list(dict.fromkeys(["not ready"] * (not node.ready) + words))


def _node_view(node: Node, load: NodeLoad | None, policy: Policy) -> NodeView:
    zone = node.zone if node.zone.startswith(node.region) else f"{node.region} {node.zone}".strip()
    used, pressure = (load.used, load.pressure) if load else ({}, {})
    hot = any(share + pressure.get(kind, 0.0) > policy.ceiling for kind, share in used.items())
    shares = {kind: round(share, 2) for kind, share in used.items()}
    return NodeView(node.name, zone, shares, hot, closed(node))


def _share(amount: int, node: Node, resource: str) -> float:
    return round(amount / max(node.allocatable.get(resource, 0), 1), 3)
