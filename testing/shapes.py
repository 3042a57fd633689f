"""Seeded clusters of different shapes, and Online Boutique."""

import csv
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, cycle, pairwise
from pathlib import Path
from typing import NamedTuple

from frozendict import frozendict
from msgspec.structs import replace

from kindred.model import graph
from kindred.model.graph import Edge, Graph, Routing
from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL, Node
from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload

MIB = 1 << 20
NAMESPACE = "app"


class Service(NamedTuple):
    replicas: int
    millicores: int
    mebibytes: int


def key_of(number: int) -> str:
    return f"{NAMESPACE}/s{number:03}"


def node(number: int, millicores: int, mebibytes: int, *, zone: str = "") -> Node:
    name = f"node-{number:02}"
    labels = {HOSTNAME_LABEL: name, **({ZONE_LABEL: zone} if zone else {})}
    room = {CPU: millicores, MEMORY: mebibytes * MIB, PODS: 110}
    return Node(name, frozendict(room), frozendict(labels))


def cluster(
    nodes: Iterable[Node], services: Sequence[Service], calls: Mapping[tuple[int, int], float]
) -> Snapshot:
    """A cluster with no pods yet. Calls are between positions in `services`."""
    workloads = {}
    for number, service in enumerate(services):
        requests = frozendict({CPU: service.millicores, MEMORY: service.mebibytes * MIB})
        spec = PodSpec(NAMESPACE, frozendict(app=f"s{number:03}"), requests, scheduler="kindred")
        workloads[key_of(number)] = Workload(key_of(number), service.replicas, spec)
    edges = tuple(Edge(key_of(a), key_of(b), weight) for (a, b), weight in sorted(calls.items()))
    return Snapshot({one.name: one for one in nodes}, workloads, graph=Graph(edges))


def routed(snapshot: Snapshot, routing: Routing = "even") -> Snapshot:
    """With a Service that Kindred may manage in front of each target."""
    edges = tuple(replace(e, service=e.target, routing=routing) for e in snapshot.graph.edges)
    services = {
        edge.target: graph.Service(edge.target, (edge.target,), routing, options=("local", "zone"))
        for edge in edges
    }
    return replace(snapshot, graph=Graph(edges), services=services)


def in_zones(snapshot: Snapshot, zones: Sequence[str] = "abc") -> Snapshot:
    """With its nodes sorted by CPU, and dealt to the zones in turn."""
    ranked = sorted(snapshot.nodes.values(), key=lambda one: one.allocatable[CPU])
    dealt = {
        one.name: replace(one, labels=frozendict({**one.labels, ZONE_LABEL: zone}))
        for one, zone in zip(ranked, cycle(zones))
    }
    return replace(snapshot, nodes={name: dealt[name] for name in snapshot.nodes})


def connected(chance: random.Random, services: int, edges: int) -> list[tuple[int, int]]:
    """A random tree, and then random pairs until there are so many edges."""
    tree = [(chance.randrange(number), number) for number in range(1, services)]
    others = sorted(set(combinations(range(services), 2)) - set(tree))
    return tree + chance.sample(others, min(edges - len(tree), len(others)))


def iot(seed: int) -> Snapshot:
    """15 light services and 30 edges on four small nodes."""
    chance = random.Random(seed)
    services = [Service(1, chance.randint(50, 250), chance.randint(32, 256)) for _ in range(15)]
    return _filled(chance, services, connected(chance, 15, 30), nodes=4, share=0.55)


def hubs(seed: int) -> Snapshot:
    """Four well-replicated hubs, and 56 services that each call one or two of them."""
    chance = random.Random(seed)
    services = _services(chance, 4, (6, 8, 12)) + _services(chance, 56, (1, 2, 3))
    pairs = [
        (s, hub) for s in range(4, 60) for hub in chance.sample(range(4), chance.randint(1, 2))
    ]
    return _filled(chance, services, pairs, nodes=12)


def chains(seed: int) -> Snapshot:
    """Six pipelines of ten stages."""
    chance = random.Random(seed)
    pairs = [pair for start in range(0, 60, 10) for pair in pairwise(range(start, start + 10))]
    return _filled(chance, _services(chance, 60, (1, 2, 3, 4)), pairs, nodes=14)


def dense(seed: int) -> Snapshot:
    """30 services, with an edge between about half of all pairs."""
    chance = random.Random(seed)
    return _filled(chance, _services(chance, 30, (1, 2, 4)), connected(chance, 30, 220), nodes=8)


def memory_bound(seed: int) -> Snapshot:
    """Large pods that ask for 90% of the memory and 30% of the CPU."""
    chance = random.Random(seed)
    services = [
        one._replace(mebibytes=chance.choice((512, 1024, 2048, 4096, 6144)))
        for one in _services(chance, 50, (1, 2, 3))
    ]
    return _filled(chance, services, connected(chance, 50, 80), nodes=12, share=0.3, memory=0.9)


def zones(seed: int) -> Snapshot:
    """60 services on 15 nodes in three zones."""
    chance = random.Random(seed)
    services = _services(chance, 60, (1, 2, 3, 6))
    return _filled(chance, services, connected(chance, 60, 100), nodes=15, zones="abc")


SHAPES: Mapping[str, Callable[[int], Snapshot]] = {
    "iot": iot,
    "hubs": hubs,
    "chains": chains,
    "dense": dense,
    "memory-bound": memory_bound,
    "zones": zones,
}


def boutique(path: Path, *, replicas: int = 1, reserved: int = 0) -> Snapshot:
    """Online Boutique on four nodes of 2 vCPU and 8 GiB, less `reserved` millicores each.

    The folder holds workloads.csv (name, cpu in m, memory in Mi) and calls.csv (source, target,
    weight).
    """
    rows, calls = (
        list(csv.DictReader((path / name).read_text(encoding="utf-8-sig").splitlines()))
        for name in ("workloads.csv", "calls.csv")
    )
    number = {row["name"]: index for index, row in enumerate(rows)}
    services = [
        Service(replicas, int(row["cpu"].removesuffix("m")), int(row["memory"].removesuffix("Mi")))
        for row in rows
    ]
    weights = {(number[c["source"]], number[c["target"]]): float(c["weight"]) for c in calls}
    return cluster([node(i, 2000 - reserved, 8192) for i in range(4)], services, weights)


def _services(chance: random.Random, count: int, replicas: Sequence[int]) -> list[Service]:
    return [
        Service(chance.choice(replicas), chance.randrange(100, 1050, 50), chance.randint(64, 1024))
        for _ in range(count)
    ]


def _filled(
    chance: random.Random,
    services: Sequence[Service],
    pairs: Iterable[tuple[int, int]],
    *,
    nodes: int,
    share: float = 0.8,
    memory: float = 0.4,
    zones: Sequence[str] = ("",),
) -> Snapshot:
    """Equal nodes, sized so that these shares of their CPU and memory are requested."""
    millicores = math.ceil(sum(s.replicas * s.millicores for s in services) / share / nodes)
    mebibytes = math.ceil(sum(s.replicas * s.mebibytes for s in services) / memory / nodes)
    machines = [node(i, millicores, mebibytes, zone=zones[i % len(zones)]) for i in range(nodes)]
    # Real traffic is skewed: a few edges carry most of it.
    return cluster(machines, services, {pair: chance.lognormvariate(0, 1.2) for pair in pairs})
