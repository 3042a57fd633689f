"""What happens to the cluster, and how it is scored."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple, Protocol

from kindred.model.graph import Edge, Routing, Service
from kindred.model.node import HOSTNAME_LABEL, Node
from kindred.model.plan import Placement
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.sandbox.client import Object, key_of

AT_ONCE, SCALED_TO, REPLACED_NODES = 4, 0.6, 10
# Seconds. Only this differs from Kindred's defaults, beside managed routing.
QUIET = 2
STEPS = ("scale down", "scale up", "release", "replace nodes", "release")


class Scenario(NamedTuple):
    nodes: Sequence[Object]
    # The Namespace and the Services.
    others: Sequence[Object]
    deployments: Sequence[Object]
    # Each passes the Service of its target's name.
    edges: Sequence[Edge]
    # Where the pods run at the start. Without it, they arrive all at once.
    running: Placement | None = None


class Figures(NamedTuple):
    node: float
    zone: float
    peak: float
    nodes_in_use: int


class Cluster(Protocol):
    """A change starts at once. `wait` lets time pass."""

    def create(self, item: Object) -> None: ...

    def scale(self, key: str, replicas: int) -> None: ...

    def release(self, key: str) -> None: ...

    def drain(self, node: str) -> set[str]:
        """Cordons it and deletes its pods. Returns their Deployments."""

    def remove(self, node: str) -> None: ...

    def is_complete(self, key: str) -> bool:
        """Whether all of the Deployment's pods are new and Ready, and no other is left."""

    def wait(self, done: Callable[[], bool], what: str) -> None:
        """Raises TimeoutError."""

    def checkpoint(self) -> Figures:
        """Once the routing and the deletion order have settled."""


def figures(
    edges: Sequence[Edge],
    placement: Placement,
    nodes: Mapping[str, Node],
    routings: Mapping[str, Routing] | None,
) -> Figures:
    """Under these routings by Service, or else under the best safe ones."""
    services = {
        key: Service(key, (key,), options=("local", "zone"))
        if routings is None
        else Service(key, (key,), routings.get(key, "even"))
        for key in {edge.target for edge in edges}
    }
    found = delivered(edges, services, placement, nodes, Policy(manage_routing=routings is None))
    return Figures(found.node, found.zone, found.peak_load, len(set().union(*placement.values())))


def live(
    cluster: Cluster, scenario: Scenario, steps: Sequence[str], seed: int
) -> Iterator[tuple[str, Figures]]:
    """Only the Deployments with traffic change, a few at a time and in random order."""
    random = Random(seed)
    sizes = {key_of(item): item["spec"]["replicas"] for item in scenario.deployments}
    talking = sorted({end for edge in scenario.edges for end in (edge.source, edge.target)})
    scaled = [key for key in talking if sizes[key] > 2]

    def each(keys: Iterable[str], change: Callable[[str], None]) -> None:
        keys, active = list(keys), set[str]()
        for key in random.sample(keys, len(keys)):
            if len(active) == AT_ONCE:
                cluster.wait(lambda: any(map(cluster.is_complete, active)), f"one of {active}")
                active.difference_update(list(filter(cluster.is_complete, active)))
            change(key)
            active.add(key)
        _await(cluster, active)

    for step in steps:
        if step == "arrive one by one":
            for item in random.sample(scenario.deployments, len(sizes)):
                cluster.create(item)
                _await(cluster, [key_of(item)])
        elif step == "scale down":
            each(scaled, lambda key: cluster.scale(key, max(math.ceil(sizes[key] * SCALED_TO), 2)))
        elif step == "scale up":
            each(scaled, lambda key: cluster.scale(key, sizes[key]))
        elif step == "release":
            each(talking, cluster.release)
        elif step == "release all":
            each(sizes, cluster.release)
        elif step == "replace nodes":
            for old in random.sample(scenario.nodes, min(REPLACED_NODES, len(scenario.nodes) // 3)):
                cluster.create(_twin(old))
                _await(cluster, cluster.drain(key_of(old)))
                cluster.remove(key_of(old))
        elif step != "start":
            raise ValueError(f"no such step: {step}")
        yield step, cluster.checkpoint()


def _await(cluster: Cluster, keys: Iterable[str]) -> None:
    keys = sorted(keys)
    cluster.wait(lambda: all(map(cluster.is_complete, keys)), f"all of {keys}")


def _twin(node: Object) -> Object:
    twin = copy.deepcopy(node)
    metadata = twin["metadata"]
    metadata["name"] = metadata["labels"][HOSTNAME_LABEL] = f"{metadata['name']}-twin"
    return twin
