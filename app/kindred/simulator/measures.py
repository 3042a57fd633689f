"""What is measured of a simulated cluster."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.placement import figures, rules
from kindred.placement.ledger import Ledger
from kindred.simulator.cluster import SimulatedCluster
from kindred.simulator.schema import Experiment, Failure


class Measure(Struct, frozen=True):
    label: str
    unit: Literal["count", "share", "ratio", "dollars"]
    # None where it depends on what the reader wants.
    better: Literal["higher", "lower"] | None = None


_OF_A_RUN = {
    "pods_placed": Measure("Pods placed", "count", "higher"),
    "pods_refused": Measure("Pods refused", "count", "lower"),
    "placement_rate": Measure("Placement rate", "share", "higher"),
    "cpu_utilisation": Measure("CPU requested", "share"),
    "memory_utilisation": Measure("Memory requested", "share"),
    "cpu_imbalance": Measure("CPU imbalance between nodes", "share"),
    "fragmentation": Measure("Fragmentation", "share", "lower"),
    "contention": Measure("Neighbours of the same class", "ratio", "lower"),
    "hot_nodes": Measure("Nodes over the ceiling", "share", "lower"),
    "local_node": Measure("Traffic on its node", "share", "higher"),
    "local_zone": Measure("Traffic in its zone", "share", "higher"),
    "workloads_on_one_node": Measure("Replicated, yet on one node", "count", "lower"),
    "nodes_used": Measure("Nodes in use", "count", "lower"),
    "monthly_cost": Measure("Nodes in use and traffic, a month", "dollars", "lower"),
}
_AFTER_A_FAILURE = {
    "pods_lost": Measure("pods lost", "count", "lower"),
    "services_up": Measure("services up", "share", "higher"),
    "paths_up": Measure("call paths up", "share", "higher"),
    "local_node": Measure("traffic on its node", "share", "higher"),
}
_AFTER_RECOVERY = {
    "pods_replaced": Measure("pods replaced", "share", "higher"),
    "services_recovered": Measure("services up after recovery", "share", "higher"),
    "paths_recovered": Measure("call paths up after recovery", "share", "higher"),
    "local_node_recovered": Measure("traffic on its node after recovery", "share", "higher"),
}
# Those that are cheap enough to follow through a run.
CURVES = ("pods_refused", "cpu_utilisation", "memory_utilisation", "fragmentation", "nodes_used")


def catalogue(experiment: Experiment) -> dict[str, Measure]:
    """The experiment's measures, in the order in which they are stored and shown."""
    found = dict(_OF_A_RUN)
    if experiment.stop != "end":
        # Refusals are what stops the run, so their number is no merit of a strategy.
        for key in ("pods_refused", "placement_rate"):
            found[key] = replace(found[key], better=None)
    for name in _extended(experiment):
        found[f"utilisation:{name}"] = Measure(f"{name} requested", "share")
    if experiment.timed:
        found["pods_per_second"] = Measure("Pods a second", "count", "higher")
    for failure in experiment.failures:
        for key, one in of_failure(failure).items():
            label = f"{failure.title}: {one.label}"
            found[f"{failure.title}.{key}"] = Measure(label, one.unit, one.better)
    return found


def of_failure(failure: Failure) -> Mapping[str, Measure]:
    return _AFTER_A_FAILURE | _AFTER_RECOVERY if failure.recover else _AFTER_A_FAILURE


def fullness(ledger: Ledger, probe: PodSpec | None) -> dict[str, float]:
    table = ledger.table
    used = table.requested.sum(axis=0) / np.maximum(table.capacity.sum(axis=0), 1)
    found = {f"utilisation:{name}": float(used[column]) for name, column in table.columns.items()}
    return found | {
        "cpu_utilisation": float(used[0]),
        "memory_utilisation": float(used[1]),
        "fragmentation": _fragmentation(ledger, probe) if probe else 0.0,
        "nodes_used": float(np.count_nonzero(table.tenants)),
    }


def measure(simulated: SimulatedCluster, probe: PodSpec | None) -> dict[str, float]:
    ledger, table = simulated.ledger, simulated.ledger.table
    shares = (table.requested[:, :2] / np.maximum(table.capacity[:, :2], 1))[table.present]
    priced = figures.measure(simulated.snapshot(), ledger.policy, ledger.placement(), unplaced=0)
    neighbours = (table.classed * (table.classed - 1)).sum()
    return fullness(ledger, probe) | {
        "cpu_imbalance": float(shares[:, 0].std()),
        "contention": float(neighbours / max(table.classed.sum(), 1)),
        "hot_nodes": float((shares.max(axis=1) > ledger.policy.ceiling).mean()),
        "local_node": priced.local_node,
        "local_zone": priced.local_zone,
        "workloads_on_one_node": priced.workloads_on_one_node,
        "monthly_cost": priced.monthly_cost,
    }


def largest(ledger: Ledger, specs: Iterable[PodSpec]) -> PodSpec | None:
    """The pod that takes the greatest share of the cluster, of those that fit an empty node."""
    capacity = ledger.table.capacity[:, :2]
    cpu, memory = np.maximum(capacity.sum(axis=0), 1).tolist()

    def size(spec: PodSpec) -> tuple[int, int]:
        return spec.requests.get(CPU, 0), spec.requests.get(MEMORY, 0)

    ranked = sorted(specs, key=lambda spec: -max(size(spec)[0] / cpu, size(spec)[1] / memory))
    return next((spec for spec in ranked if (capacity >= size(spec)).all(axis=1).any()), None)


def _fragmentation(ledger: Ledger, probe: PodSpec) -> float:
    """The share of the cluster that is free, but in pieces that such pods cannot use."""
    table, demands = ledger.table, rules.demands(probe)
    if not demands.keys() <= table.columns.keys():
        return 0.0
    cells = np.ix_(table.present, np.array([table.columns[name] for name in demands]))
    room, needs = table.capacity[cells], list(demands.values())
    copies = np.maximum(room - table.requested[cells], 0) / needs
    # As many would fit if all the free room were on one node, and in the empty cluster.
    pooled, most = copies.sum(axis=0).min(), (room.sum(axis=0) / needs).min()
    return float((pooled - np.floor(copies.min(axis=1)).sum()) / most) if most else 0.0


def _extended(experiment: Experiment) -> Iterator[str]:
    kinds = (kind for topology in experiment.topologies for kind in topology.nodes or ())
    yield from sorted({name for kind in kinds for name in kind.resources} - {CPU, MEMORY, PODS})
