"""Clusters whose workloads strain different resources, and how hot a plan leaves their nodes."""

import random

import numpy as np
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.load import Load, NodeLoad, Usage
from kindred.model.resources import CLASSES
from kindred.model.snapshot import Snapshot
from kindred.placement.policy import Policy
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from testing import exact, shapes
from testing.plan_check import check

NODES = 10
# In the order of CLASSES: millicores, bytes, and bytes a second.
CAPACITY = np.array([8000, 32768 * shapes.MIB, 1.25e9, 5e8])
IDLE = 0.03
KNOWN_PEAK = 0.6
CEILING = Policy().ceiling


def case(seed: int) -> Snapshot:
    """Offers the known placement 60 workloads, and keeps each one whose replicas all fit."""
    chance = random.Random(seed)
    used, requested = np.full((NODES, len(CLASSES)), IDLE), np.zeros((NODES, 2))
    services, usages = [], {}
    for _ in range(60):
        kind, replicas = chance.randrange(len(CLASSES)), chance.randint(1, 4)
        share = np.array([chance.uniform(0.005, 0.03) for _ in CLASSES])
        share[kind] = chance.uniform(0.1, 0.25)
        request = share[:2] * [chance.uniform(0.7, 1.6), chance.uniform(1.0, 1.5)]
        fits = (used + share < KNOWN_PEAK).all(axis=1) & (requested + request < 1).all(axis=1)
        if fits.sum() >= replicas:
            homes = chance.sample(np.flatnonzero(fits).tolist(), replicas)
            used[homes] += share
            requested[homes] += request
            per_pod = frozendict(zip(CLASSES, (share * CAPACITY).tolist(), strict=True))
            usages[shapes.key_of(len(services))] = Usage(per_pod, CLASSES[kind])
            services.append(
                shapes.Service(replicas, int(request[0] * 8000), int(request[1] * 32768))
            )
    pairs = shapes.connected(chance, len(services), len(services) * 3 // 2)
    nodes = [shapes.node(number, 8000, 32768) for number in range(NODES)]
    snapshot = shapes.cluster(nodes, services, {p: chance.lognormvariate(0, 1.2) for p in pairs})
    capacity = frozendict(zip(CLASSES, CAPACITY.tolist(), strict=True))
    idle = NodeLoad(frozendict.fromkeys(CLASSES, IDLE), sampled_at=1.0, capacity=capacity)
    return replace(snapshot, load=Load(dict.fromkeys(snapshot.nodes, idle), usages))


def measure(strategy: str, task: Task, effort: Effort) -> tuple[np.ndarray, int, float]:
    """Each node's utilisation, the pods left out, and the traffic that stays on its node."""
    plan = STRATEGIES[strategy](task, effort)
    check(task, plan)
    usages = (task.snapshot.load.workloads[key] for key in task.snapshot.workloads)
    shares = np.array([[usage.per_pod[kind] for kind in CLASSES] for usage in usages]) / CAPACITY
    busiest = IDLE + (exact.counts_of(task, plan.placement) @ shares).max(axis=1)
    return busiest, sum(plan.unplaced.values()), exact.local_traffic(task, plan.placement)
