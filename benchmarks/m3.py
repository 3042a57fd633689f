"""ByteDance's M3 cluster (RASA, ICDE 2024), as a snapshot and as Kubernetes objects.

The data is `M3.json` of github.com/bytedance/Service-Affinity-Scheduling. Its resources are shares
of the cluster, taken here as 8,000 cores and 32,000 GiB with 110 pods a node. Requests round up and
capacities down, to millicores and MiB.

    python -m benchmarks.m3 PATH > m3.json    # a List of Nodes and Deployments

With `--zones N`, the nodes are sorted by CPU and dealt to the zones in turn, each target of calls
has a Service, and the namespace lets Kindred manage their routing.
"""

import argparse
import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from frozendict import frozendict

from kindred.model.graph import ROUTING_KEY, Edge, Graph
from kindred.model.node import HOSTNAME_LABEL, Node
from kindred.model.plan import Placement
from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import CPU, MEMORY, PODS
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.sandbox import objects
from kindred.sandbox.client import Object

NAMESPACE = "m3"
MILLICORES = 8_000 * 1000
MEBIBYTES = 32_000 * 1024
MIB = 1 << 20


def load(path: Path, *, pods: Literal["none", "pending", "production"] = "none") -> Snapshot:
    """The cluster with no pods yet, with all of them pending, or as it ran in production."""
    data = _read(path)
    names = _node_names(data)
    nodes = {}
    homes: dict[str, str] = {}
    for machine in data["MachineList"]:
        name = names[machine["MachineIP"]]
        room = {
            CPU: math.floor(machine["TotalCPU"] * MILLICORES),
            MEMORY: math.floor(machine["TotalMem"] * MEBIBYTES) * MIB,
            PODS: 110,
        }
        nodes[name] = Node(name, frozendict(room), frozendict({HOSTNAME_LABEL: name}))
        if pods == "production":
            homes |= dict.fromkeys(machine["InitialDeployingContainers"], name)

    workloads = {}
    replicas = {}
    for service in data["ServiceList"]:
        key = _key(service["Service"])
        requests = {
            CPU: math.ceil(service["RequestCPU"] * MILLICORES),
            MEMORY: math.ceil(service["RequestMem"] * MEBIBYTES) * MIB,
        }
        labels = frozendict(app=service["Service"].lower())
        spec = PodSpec(NAMESPACE, labels, frozendict(requests), scheduler="kindred")
        workloads[key] = Workload(key, len(service["ContainerList"]), spec)
        for container in service["ContainerList"] if pods != "none" else ():
            node = homes.get(container, "")
            replicas[container] = Pod(
                container, container.lower(), key, spec, node=node, ready=bool(node)
            )

    calls = [(_key(c["Service1"]), _key(c["Service2"]), c["Traffic"]) for c in data["TrafficList"]]
    graph = Graph(tuple(Edge(*call) for call in sorted(calls)))
    return Snapshot(nodes, workloads, replicas, graph, namespaces={NAMESPACE: frozendict()})


def production_placement(path: Path) -> Placement:
    data = _read(path)
    held = {m["MachineIP"]: m["InitialDeployingContainers"] for m in data["MachineList"]}
    return _placement(data, held)


def published_placement(path: Path, result: Path) -> Placement:
    """A result file of the data set, which maps machines to containers. For checking a scorer."""
    return _placement(_read(path), json.loads(result.read_bytes()))


def node_objects(snapshot: Snapshot, *, zones: int = 0) -> list[Object]:
    ranked = sorted(snapshot.nodes.values(), key=lambda node: node.allocatable[CPU])
    zone_of = {node.name: f"zone-{n % zones + 1}" for n, node in enumerate(ranked) if zones}
    return [
        objects.node(
            node.name,
            cpu=f"{node.allocatable[CPU]}m",
            memory=f"{node.allocatable[MEMORY] // MIB}Mi",
            zone=zone_of.get(node.name, ""),
        )
        for node in snapshot.nodes.values()
    ]


def services(snapshot: Snapshot) -> list[Object]:
    return [objects.service(key) for key in sorted({e.target for e in snapshot.graph.edges})]


def deployments(
    snapshot: Snapshot, *, scheduler: str = "kindred", pod_affinity: bool = False
) -> list[Object]:
    """A Deployment for each workload. Its traffic is an annotation, or else preferred affinity."""
    calls = defaultdict(list)
    partners = defaultdict(list)
    for edge in snapshot.graph.edges:
        source, target = (snapshot.workloads[key].name for key in (edge.source, edge.target))
        calls[source].append(f"{target}={edge.weight:.15f}")
        partners[source].append((target, edge.weight))
        partners[target].append((source, edge.weight))

    found = []
    for workload in snapshot.workloads.values():
        extras: dict[str, Any] = {}
        if pod_affinity and partners[workload.name]:
            extras["spec"] = _affinity(partners[workload.name])
        elif calls[workload.name]:
            extras["annotations"] = {"kindred/depends-on": ", ".join(calls[workload.name])}
        found.append(
            objects.deployment(
                workload.key,
                replicas=workload.replicas,
                cpu=f"{workload.spec.requests[CPU]}m",
                memory=f"{workload.spec.requests[MEMORY] // MIB}Mi",
                scheduler=scheduler,
                **extras,
            )
        )
    return found


def _affinity(partners: Sequence[tuple[str, float]]) -> Object:
    """Weights run from 1 to 100, in proportion to the workload's heaviest edge."""
    heaviest = max(weight for _, weight in partners)
    terms = [
        {
            "weight": max(1, round(100 * weight / heaviest)),
            "podAffinityTerm": {
                "topologyKey": HOSTNAME_LABEL,
                "labelSelector": {"matchLabels": {"app": name}},
            },
        }
        for name, weight in partners
    ]
    return {"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


def _read(path: Path) -> Any:
    return json.loads((path / "M3.json" if path.is_dir() else path).read_bytes())


def _key(service: str) -> str:
    return f"{NAMESPACE}/{service.lower()}"


def _node_names(data: Any) -> dict[str, str]:
    return {m["MachineIP"]: f"node-{index:02}" for index, m in enumerate(data["MachineList"])}


def _placement(data: Any, held: Mapping[str, Sequence[str]]) -> Placement:
    names = _node_names(data)
    owners = {c: _key(s["Service"]) for s in data["ServiceList"] for c in s["ContainerList"]}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for machine, containers in held.items():
        for container in containers:
            counts[owners[container]][names[machine]] += 1
    return {key: dict(nodes) for key, nodes in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the M3 cluster as Kubernetes objects.")
    parser.add_argument("path", type=Path, help="M3.json, or its folder")
    parser.add_argument("--zones", type=int, default=0, help="with zones and managed Services")
    arguments = parser.parse_args()
    snapshot, zones = load(arguments.path), arguments.zones
    items = [objects.namespace(NAMESPACE, labels={ROUTING_KEY: "enabled"} if zones else {})]
    items += [*node_objects(snapshot, zones=zones), *deployments(snapshot)]
    items += services(snapshot) if zones else []
    json.dump({"apiVersion": "v1", "kind": "List", "items": items}, sys.stdout)


if __name__ == "__main__":
    main()
