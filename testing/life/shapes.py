"""Generated clusters, whose services call each other in a few tiers."""

import copy
import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from kindred.model.graph import ROUTING_KEY, Edge
from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from testing.life.script import Scenario

NAMESPACE, ZONES = "life", 3


class Shape(NamedTuple):
    nodes: int
    pods: int
    replicas: Sequence[int]
    # The shares of the services that have no traffic, and of the CPU that is requested.
    silent: float
    full: float
    soft_spread: bool = False


SHAPES = {
    "small": Shape(15, 100, range(2, 7), silent=0.1, full=0.65, soft_spread=True),
    "wide": Shape(42, 900, (1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 20, 40), silent=0.3, full=0.8),
}


def generated(shape: Shape, seed: int) -> Scenario:
    random, sizes = Random(seed), list[int]()
    while sum(sizes) < shape.pods:
        sizes.append(random.choice(shape.replicas))
    names = [f"app-{number:03}" for number in range(len(sizes))]
    cpus = [random.choice((100, 200, 250, 500, 1000)) for _ in names]
    talking = names[: round(len(names) * (1 - shape.silent))]
    calls: dict[str, dict[str, int]] = {name: {} for name in names}
    for number, target in enumerate(talking[1:], 1):
        for source in random.sample(talking[:number], min(random.choice((1, 1, 2, 3)), number)):
            calls[source][target] = math.ceil(10 * random.lognormvariate(0, 1.5))
    each = sum(n * cpu for n, cpu in zip(sizes, cpus, strict=True)) / shape.full / shape.nodes
    nodes = [
        objects.node(f"node-{n:02}", cpu=f"{each:.0f}m", memory="64Gi", zone=f"zone-{n % ZONES}")
        for n in range(shape.nodes)
    ]
    deployments = []
    for name, size, cpu in zip(names, sizes, cpus, strict=True):
        declared = ", ".join(f"{target}={weight}" for target, weight in calls[name].items())
        spread = [_spread(name, key, "ScheduleAnyway") for key in (ZONE_LABEL, HOSTNAME_LABEL)]
        deployments.append(
            objects.deployment(
                f"{NAMESPACE}/{name}",
                replicas=size,
                cpu=f"{cpu}m",
                annotations={"kindred/depends-on": declared} if declared else {},
                spec={"topologySpreadConstraints": spread} if shape.soft_spread else {},
            )
        )
    edges = [
        Edge(f"{NAMESPACE}/{source}", key, weight, service=key)
        for source in names
        for target, weight in calls[source].items()
        for key in [f"{NAMESPACE}/{target}"]
    ]
    services = [objects.service(key) for key in sorted({edge.target for edge in edges})]
    namespace = objects.namespace(NAMESPACE, labels={ROUTING_KEY: "enabled"})
    return Scenario(nodes, [namespace, *services], deployments, edges)


def for_default_scheduler(scenario: Scenario, *, hard_spread: bool) -> Scenario:
    deployments = copy.deepcopy(scenario.deployments)
    for item in deployments:
        spec = item["spec"]["template"]["spec"]
        spec["schedulerName"] = "default-scheduler"
        if hard_spread:
            own = spec.get("topologySpreadConstraints", ())
            spec["topologySpreadConstraints"] = [
                _spread(item["metadata"]["name"], ZONE_LABEL, "DoNotSchedule"),
                *(each for each in own if each["topologyKey"] != ZONE_LABEL),
            ]
    return scenario._replace(deployments=deployments)


def _spread(app: str, topology_key: str, when: str) -> Object:
    return {
        "maxSkew": 1,
        "topologyKey": topology_key,
        "whenUnsatisfiable": when,
        "labelSelector": {"matchLabels": {"app": app}},
        "matchLabelKeys": ["pod-template-hash"],
    }
