"""The exact optimum of node-local traffic, and small random cases to compare with it.

The model has capacity, the spread rule by node and the local-first measure. It shares no code with
the planner, and knows no other rule.
"""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from kindred.model.plan import Placement
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.spread import spread_caps
from kindred.planner.task import Task
from testing import shapes

# Weights sum to this, which keeps the solver's absolute tolerances far below what is reported.
SCALE = 1000.0


class Problem(NamedTuple):
    """A task as arrays. Workloads and nodes are in the snapshot's order."""

    replicas: np.ndarray
    # The most replicas on one node.
    caps: np.ndarray
    zone_caps: np.ndarray
    # By workload or node, then CPU, memory and pods.
    requests: np.ndarray
    capacity: np.ndarray
    # By edge: its two workloads, and its part of SCALE.
    ends: np.ndarray
    weights: np.ndarray

    def local(self, counts: np.ndarray) -> np.ndarray:
        """The weight that stays on a node. The last axis holds its replicas, by workload."""
        shares = counts / self.replicas
        return shares[..., self.ends].min(axis=-1) @ self.weights

    def overlaps(self) -> sparse.csr_array:
        """Over one node's counts and then its edges' local shares: no share exceeds an end's."""
        edges = len(self.weights)
        shares = sparse.diags_array(1 / self.replicas, format="csr")
        both = [[-shares[self.ends[:, end]], sparse.eye_array(edges)] for end in (0, 1)]
        return sparse.block_array(both, format="csr")


def problem_of(task: Task) -> Problem:
    snapshot = task.snapshot
    workloads, edges = list(snapshot.workloads.values()), snapshot.graph.edges
    index = {key: number for number, key in enumerate(snapshot.workloads)}
    ledger = Ledger(snapshot, task.policy)
    weights = np.array([edge.weight for edge in edges], float)
    units = np.array([1, shapes.MIB, 1])
    return Problem(
        replicas=np.array([w.replicas for w in workloads]),
        caps=np.array([spread_caps(ledger, key).node for key in snapshot.workloads]),
        zone_caps=np.array([spread_caps(ledger, key).zone for key in snapshot.workloads]),
        requests=[(w.spec.requests[CPU], w.spec.requests[MEMORY], 1) for w in workloads] / units,
        capacity=[[n.allocatable[r] for r in (CPU, MEMORY, PODS)] for n in snapshot.nodes.values()]
        / units,
        ends=np.array([(index[edge.source], index[edge.target]) for edge in edges]),
        weights=SCALE * weights / weights.sum(),
    )


def counts_of(task: Task, placement: Placement) -> np.ndarray:
    """By node, then workload."""
    nodes, keys = task.snapshot.nodes, task.snapshot.workloads
    return np.array([[placement.get(key, {}).get(node, 0) for key in keys] for node in nodes])


def local_traffic(task: Task, placement: Placement) -> float:
    """The measure that `optimum` maximises, 0 to 1. An unplaced replica's traffic is not local."""
    return float(problem_of(task).local(counts_of(task, placement)).sum() / SCALE)


def optimum(task: Task) -> float:
    """The largest share of traffic that any placement of all the replicas keeps on its node."""
    problem = problem_of(task)
    nodes, workloads, edges = len(problem.capacity), len(problem.replicas), len(problem.weights)
    each_node = sparse.eye_array(nodes)
    counts = np.eye(workloads, workloads + edges)
    result = milp(
        np.tile(np.r_[np.zeros(workloads), -problem.weights], nodes),
        integrality=np.tile(np.r_[np.ones(workloads), np.zeros(edges)], nodes),
        bounds=Bounds(0, np.tile(np.r_[problem.caps, np.ones(edges)], nodes)),
        constraints=[
            LinearConstraint(np.tile(counts, nodes), problem.replicas, problem.replicas),
            LinearConstraint(
                sparse.kron(each_node, problem.requests.T @ counts), ub=problem.capacity.ravel()
            ),
            LinearConstraint(sparse.kron(each_node, problem.overlaps()), ub=0),
        ],
        options={"mip_rel_gap": 0},
    )
    if not result.success:
        raise ValueError(f"no optimum: {result.message}")
    best = result.x.reshape(nodes, -1)[:, :workloads].round()
    return float(problem.local(best).sum() / SCALE)


def small_case(seed: int) -> Task:
    """5 to 8 workloads on 3 or 4 tight nodes, built round a placement that keeps every rule.

    Even seeds have the default spread rule, and odd seeds none.
    """
    chance = random.Random(seed)
    count, nodes = chance.randint(5, 8), chance.randint(3, 4)
    services = [
        shapes.Service(
            chance.randint(1, 3), chance.randint(1, 10) * 100, chance.randint(1, 8) * 128
        )
        for _ in range(count)
    ]
    cpu: Counter[int] = Counter()
    memory: Counter[int] = Counter()
    for service in services:
        for number in chance.sample(range(nodes), service.replicas):
            cpu[number] += service.millicores
            memory[number] += service.mebibytes
    machines = [
        shapes.node(n, cpu[n] + chance.randint(1, 8) * 100, memory[n] + chance.randint(1, 12) * 128)
        for n in range(nodes)
    ]
    pairs = shapes.connected(chance, count, count + chance.randint(0, 4))
    snapshot = shapes.cluster(machines, services, {pair: chance.randint(1, 10) for pair in pairs})
    return Task(snapshot=snapshot, policy=Policy(max_share=1.0 if seed % 2 else None))
