"""Gives the real kube-scheduler and the laboratory's model of it the same pods."""

from random import Random
from typing import NamedTuple

import yaml

from kindred.model.pod import Pod
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.sandbox import objects
from kindred.sandbox.control_plane import ControlPlane
from kindred.simulator import measures
from kindred.simulator.cluster import SimulatedCluster
from kindred.simulator.default_scheduler import DefaultScheduler
from kindred.simulator.prepared import PreparedExperiment, prepare
from kindred.simulator.schema import Experiment
from testing.progress import Progress

SERVICES = """
    - name: app
      weight: 4
      generate: {services: {min: 2, max: 6}, replicas: {min: 1, max: 6}, traffic: [1, 5, 20],
                 cpu: {min: 100m, max: 1}, memory: {min: 128Mi, max: 3Gi}}"""
WORKLOADS = {
    "roomy": f"""
topologies: [{{zones: 3, nodes: [{{count: 8, cpu: 16, memory: 64Gi}}]}}]
workload:
  count: 32
  families:{SERVICES}""",
    "crowded": f"""
topologies:
  - zones: 2
    nodes:
      - {{name: small, count: 4, cpu: 4, memory: 16Gi}}
      - {{name: compute, count: 2, cpu: 16, memory: 32Gi}}
      - {{name: memory, count: 2, cpu: 8, memory: 64Gi}}
workload:
  count: 36
  families:{SERVICES}
    - {{name: job, generate: {{replicas: 2, cpu: [2, 3], memory: [4Gi, 12Gi]}}}}""",
    "constrained": f"""
topologies: [{{zones: 3, racks: 2, nodes: [{{count: 3, cpu: 16, memory: 64Gi}}]}}]
workload:
  count: 24
  modifiers: [spread_over: rack]
  families:{SERVICES}""",
    "large": f"""
topologies: [{{zones: 3, nodes: [{{count: 50, cpu: 4, memory: 16Gi}}]}}]
workload:
  count: 70
  families:{SERVICES}""",
}


class Real(NamedTuple):
    # For each pod in order, its node or the empty string.
    nodes: list[str]
    pods_per_second: float


def prepared_of(text: str, **fields: object) -> PreparedExperiment:
    usual = {"name": "benchmark", "strategies": ["default"]}
    return prepare(Experiment.model_validate(usual | yaml.safe_load(text) | fields))


def simulated_of(prepared: PreparedExperiment, run: int) -> tuple[SimulatedCluster, list[Pod]]:
    simulated = SimulatedCluster(
        Ledger(prepared.layouts[0].build(), prepared.policy(prepared.contenders[0]))
    )
    arrivals = prepared.source.arrivals(f"{prepared.experiment.seed}/{run}")
    return simulated, [pod for arrival in arrivals for pod in simulated.admit(arrival)]


def schedule_for_real(cluster: ControlPlane, prepared: PreparedExperiment, run: int) -> Real:
    """All pods exist before the scheduler starts, which then takes them in the order of names."""
    simulated, pods = simulated_of(prepared, run)
    api, owners, items = cluster.api, {}, []
    for node in simulated.nodes.values():
        items.append(objects.node(node.name, labels=node.labels, **_size(node.allocatable)))
    for key, owner in simulated.ledger.workloads.items():
        name = key.replace("/", "-").replace(".", "-")
        item = objects.deployment(name, replicas=owner.replicas) | {"kind": "ReplicaSet"}
        owners[key] = api.create(item)["metadata"]
    for number, pod in enumerate(pods):
        owner = owners[pod.workload]
        labels = {"app": owner["name"]}
        rules = [
            {
                "maxSkew": rule.max_skew,
                "topologyKey": rule.topology_key,
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": labels},
            }
            for rule in pod.spec.peer_rules
        ]
        item = objects.pod(
            f"p{number:06}",
            scheduler="default-scheduler",
            labels=labels,
            spec={"topologySpreadConstraints": rules},
            **_size(pod.spec.requests),
        )
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
        item["metadata"]["ownerReferences"] = [reference | {k: owner[k] for k in ("name", "uid")}]
        items.append(item)
    api.create_all(items)
    progress = Progress(api)
    scheduler = cluster.start_scheduler()
    progress.await_settled(len(pods))
    scheduler.kill()
    return Real([item["spec"].get("nodeName", "") for item in api.list("Pod")], progress.rate())


def _size(amounts) -> dict[str, str]:
    return {"cpu": f"{amounts['cpu']}m", "memory": str(amounts["memory"])}


def figures_of(simulated: SimulatedCluster) -> dict[str, float]:
    return measures.measure(simulated, None) | {"pods_placed": len(simulated.ledger.pods)}


def replayed(prepared: PreparedExperiment, run: int, real: Real) -> tuple[dict[str, float], float]:
    """The real placement's figures, and the share of its decisions that the model agrees with."""
    simulated, pods = simulated_of(prepared, run)
    model, agreed = DefaultScheduler(simulated, Random()), 0
    for pod, node in zip(pods, real.nodes, strict=True):
        rows = feasible(simulated.ledger, pod.spec)
        best = (
            [simulated.ledger.table.names[row] for row in model.best(pod, rows)]
            if rows.any()
            else [""]
        )
        agreed += node in best
        if node:
            simulated.ledger.place(pod, node)
    return figures_of(simulated), agreed / len(pods)
