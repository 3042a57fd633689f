"""The clusters that an experiment runs on."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import NamedTuple

from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.errors import InputError
from kindred.model.graph import Graph
from kindred.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL, Node
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement.ledger import NODE_BOUND_KINDS
from kindred.placement.policy import Prices
from kindred.simulator import fields
from kindred.simulator.objects import snapshot_of
from kindred.simulator.schema import RACK_LABEL, Domain, Experiment, NodeType, Topology
from kindred.sources.files.what_if import MAX_NODES

MAX_TOPOLOGIES = 200
LABELS: Mapping[Domain, str] = {
    "node": HOSTNAME_LABEL,
    "rack": RACK_LABEL,
    "zone": ZONE_LABEL,
    "region": REGION_LABEL,
}


class Layout(NamedTuple):
    """One cluster. Its nodes are made only when it is run."""

    name: str
    # How many it has of each.
    domains: Mapping[Domain, int]
    capacity: Mapping[str, int]
    # Of all its nodes, in use or not.
    monthly_price: float
    running_pods: int
    build: Callable[[], Snapshot]


def layouts(experiment: Experiment) -> list[Layout]:
    """For a search, the cheapest first."""
    found: list[Layout] = []
    prices = Prices(**experiment.prices.model_dump())
    for index, topology in enumerate(experiment.topologies):
        field = f"topologies[{index}]"
        if topology.nodes:
            found += _generated(topology, topology.nodes, prices, field)
        else:
            found.append(_dumped(topology, prices, f"{field}.dump"))
        if len(found) > MAX_TOPOLOGIES:
            raise _too_many(field)
    return sorted(found, key=lambda one: one.monthly_price) if experiment.search else found


def domains_of(nodes: Mapping[str, Node], domain: Domain) -> list[list[str]]:
    """The nodes' names by domain. A node without the domain's label is in none."""
    depth = ("region", "zone", "rack", "node").index(domain) + 1
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, node in nodes.items():
        path = (node.region, node.zone, node.labels.get(RACK_LABEL, ""), name)[:depth]
        if path[-1]:
            groups.setdefault(path, []).append(name)
    return [groups[path] for path in sorted(groups)]


def _too_many(field: str) -> InputError:
    return InputError(f"{field}: more than the limit of {MAX_TOPOLOGIES} topologies in all")


def _generated(
    topology: Topology, kinds: list[NodeType], prices: Prices, field: str
) -> Iterator[Layout]:
    axes = [(name, fields.each(getattr(topology, name))) for name in ("regions", "zones", "racks")]
    axes += [(kind.name, fields.each(kind.count)) for kind in kinds]
    if math.prod(len(values) for _, values in axes) > MAX_TOPOLOGIES:
        raise _too_many(field)
    if not any(max(values) for _, values in axes[3:]):
        raise InputError(f"{field}.nodes: every count is 0")
    samples = [_sample(kind) for kind in kinds]
    for chosen in product(*(values for _, values in axes)):
        regions, zones, racks, *counts = chosen
        all_racks = regions * zones * racks
        if (nodes := all_racks * sum(counts)) > MAX_NODES:
            raise InputError(f"{field}: {nodes:,} nodes, more than the limit of {MAX_NODES:,}")
        if not nodes:
            continue
        rack = list(zip(samples, counts, strict=True))
        capacity: Counter[str] = Counter()
        for node, count in rack:
            capacity.update({name: n * count * all_racks for name, n in node.allocatable.items()})
        varied = [f"{a}={n}" for (a, values), n in zip(axes, chosen, strict=True) if values[1:]]
        yield Layout(
            name=topology.name + (f" ({', '.join(varied)})" if varied else ""),
            domains={"node": nodes, "rack": all_racks, "zone": regions * zones, "region": regions},
            capacity=capacity,
            monthly_price=all_racks * sum((prices.of_machine(node) or 0) * n for node, n in rack),
            running_pods=0,
            build=partial(_build, regions, zones, racks, rack),
        )


def _sample(kind: NodeType) -> Node:
    room = {name: fields.size(amount) for name, amount in kind.resources.items()}
    room |= {CPU: fields.millicores(kind.cpu), MEMORY: fields.memory(kind.memory), PODS: kind.pods}
    labels = {
        "node.kubernetes.io/instance-type": kind.name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    return Node(kind.name, frozendict(room), frozendict(labels | kind.labels), price=kind.price)


def _build(regions: int, zones: int, racks: int, rack: list[tuple[Node, int]]) -> Snapshot:
    nodes = {}
    for r, z, k in product(*(range(1, n + 1) for n in (regions, zones, racks))):
        place = {REGION_LABEL: f"r{r}", ZONE_LABEL: f"r{r}-z{z}", RACK_LABEL: f"r{r}-z{z}-k{k}"}
        for sample, count in rack:
            for number in range(1, count + 1):
                name = f"{place[RACK_LABEL]}-{sample.name}-{number}"
                labels = frozendict({**sample.labels, **place, HOSTNAME_LABEL: name})
                nodes[name] = replace(sample, name=name, labels=labels)
    return Snapshot(nodes=nodes)


def _dumped(topology: Topology, prices: Prices, field: str) -> Layout:
    dump = snapshot_of(topology.dump or "", field)
    if not 0 < len(dump.nodes) <= MAX_NODES:
        raise InputError(f"{field}: expected 1 to {MAX_NODES:,} nodes, found {len(dump.nodes):,}")
    nodes = dict(sorted(dump.nodes.items()))
    capacity: Counter[str] = Counter()
    for name, node in nodes.items():
        capacity.update(node.allocatable)
        if rack := node.labels.get(topology.rack_label):
            nodes[name] = replace(node, labels=node.labels.set(RACK_LABEL, rack))
    pods = {
        uid: pod
        for uid, pod in dump.pods.items()
        if pod.node in nodes and is_current(pod, owner := dump.workloads[pod.workload])
        if topology.keep_pods or owner.kind in NODE_BOUND_KINDS
    }
    running = Counter(pod.workload for pod in pods.values())
    workloads = {key: replace(dump.workloads[key], replicas=n) for key, n in running.items()}
    graph = Graph(tuple(e for e in dump.graph.edges if running[e.source] and running[e.target]))
    snapshot = Snapshot(nodes, workloads, pods, graph, namespaces=dump.namespaces)
    return Layout(
        name=topology.name,
        domains={domain: len(domains_of(nodes, domain)) for domain in LABELS},
        capacity=capacity,
        monthly_price=sum(prices.of_machine(node) or 0 for node in nodes.values()),
        running_pods=len(pods),
        build=lambda: snapshot,
    )
