"""What manifests leave out: the nodes, and the pods that DaemonSets would put on them."""

import math
import re
from typing import NamedTuple

from frozendict import frozendict
from msgspec.structs import replace

from kindred.formats.text_file import quoted
from kindred.model.errors import InputError
from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL, Node
from kindred.model.pod import DAEMON, Pod, Toleration
from kindred.model.resources import CPU, GIB, MEMORY, PODS
from kindred.model.selectors import matches
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement import rules
from kindred.placement.ledger import NODE_BOUND_KINDS
from kindred.placement.topology_mode import cpu_shares
from kindred.sources.kubernetes.routes import automatic_routing

MAX_NODES = 5000

_MIN_NODES = 3
_PODS_PER_NODE = 110
# As a multiple of the usual size.
_LARGEST = 16
# A described node's disk is unknown, so it is never what keeps a pod out.
_DISK = {"ephemeral-storage": 1 << 50}
# With no count given, there are enough nodes for requests to fill this share of them.
_FILL = 0.7
_SIZE = re.compile(
    r"(?:cpu=)?(?P<cpu>\d{1,6}(?:\.\d+)?)(?P<milli>m)?(?:v?cpus?)?[x,/:](?:memory=)?"
    r"(?P<memory>\d{1,7}(?:\.\d+)?)(?P<unit>[mgt]i?)?b?"
)
_UNITS = {"m": 10**6, "g": 10**9, "t": 10**12, "mi": 1 << 20, "gi": GIB, "ti": 1 << 40}
# The DaemonSet controller adds these to its pods.
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{key}", effect=effect)
    for effect, keys in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for key in keys
)


class NodeSize(NamedTuple):
    millicores: int = 4000
    memory: int = 16 * GIB

    def __str__(self) -> str:
        return f"{self.millicores / 1000:g} CPU and {self.memory / GIB:.4g} GiB"


def parse_size(text: str) -> NodeSize:
    """From `4x16`, which is cores and GiB, or `3500m,14Gi`."""
    if found := _SIZE.fullmatch(text.lower().replace(" ", "")):
        size = NodeSize(
            round(float(found["cpu"]) * (1 if found["milli"] else 1000)),
            round(float(found["memory"]) * _UNITS[found["unit"] or "gi"]),
        )
        if all(size):
            return size
    raise InputError(f"--node-size: expected CPUxMEMORY, such as 4x16Gi, not {quoted(text)}")


def size_needed(snapshot: Snapshot) -> NodeSize:
    """The usual size, doubled until the largest pod fits beside the DaemonSets."""
    size = NodeSize()
    for resource, unit in ((CPU, 0), (MEMORY, 1)):
        asked = [(w.kind, w.spec.requests.get(resource, 0)) for w in snapshot.workloads.values()]
        daemons = sum(amount for kind, amount in asked if kind == "DaemonSet")
        largest = max((amount for kind, amount in asked if kind != "DaemonSet"), default=0)
        # A pod that no common node holds is a mistake to report, not one to size for.
        if daemons + largest <= _LARGEST * NodeSize()[unit]:
            while daemons + largest > size[unit]:
                size = NodeSize(2 * size.millicores, 2 * size.memory)
    return size


def nodes_needed(snapshot: Snapshot, size: NodeSize, *, zones: int) -> int:
    """A plausible count for a cluster that runs these workloads, the same in every zone."""
    room = {CPU: size.millicores, MEMORY: size.memory, PODS: _PODS_PER_NODE}
    apart = (one.replicas for one in snapshot.workloads.values() if _one_to_a_node(one))
    needed = float(max((_MIN_NODES, *apart)))
    for resource, capacity in room.items():
        daemons = tenants = 0
        for workload in snapshot.workloads.values():
            amount = rules.demands(workload.spec).get(resource, 0)
            if workload.kind == "DaemonSet":
                daemons += amount
            elif amount <= capacity:
                tenants += amount * workload.replicas
        if capacity > daemons:
            needed = max(needed, tenants / (capacity - daemons) / _FILL)
    return min(math.ceil(needed / zones) * zones, MAX_NODES)


def _one_to_a_node(workload: Workload) -> bool:
    spec = workload.spec
    return workload.kind != "DaemonSet" and (
        bool(spec.host_ports)
        or any(
            (rule.kind, rule.topology_key, rule.weight) == ("anti-affinity", HOSTNAME_LABEL, 0)
            and matches(rule.selector, spec.labels)
            for rule in spec.peer_rules
        )
    )


def with_nodes(snapshot: Snapshot, *, count: int, size: NodeSize, zones: int) -> Snapshot:
    """The same workloads on empty, equal nodes, dealt out to the zones in turn."""
    room = frozendict({CPU: size.millicores, MEMORY: size.memory, PODS: _PODS_PER_NODE, **_DISK})
    nodes = {}
    for index in range(count):
        name = f"node-{index + 1:0{len(str(count))}}"
        labels = {
            HOSTNAME_LABEL: name,
            ZONE_LABEL: f"zone-{index % zones + 1}",
            "kubernetes.io/os": "linux",
            "beta.kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "beta.kubernetes.io/arch": "amd64",
        }
        nodes[name] = Node(name, room, frozendict(labels))
    pods = {
        uid: replace(pod, node="", ready=False)
        for uid, pod in snapshot.pods.items()
        if snapshot.workloads[pod.workload].kind not in NODE_BOUND_KINDS and not pod.terminating
    }
    shares = cpu_shares(nodes)
    # What `topology-mode: Auto` does depends on the nodes.
    automatic = {
        key: replace(service, routing=automatic_routing(service, snapshot.workloads, shares))
        for key, service in snapshot.services.items()
        if service.overrides
        and not (service.headless or service.node_only)
        and snapshot.data_plane.follows(service)
    }
    edges = tuple(
        replace(edge, routing=automatic[edge.service].routing)
        if edge.service in automatic
        else edge
        for edge in snapshot.graph.edges
    )
    return replace(
        snapshot,
        nodes=nodes,
        pods=pods,
        services={**snapshot.services, **automatic},
        graph=replace(snapshot.graph, edges=edges),
    )


def with_daemons(snapshot: Snapshot) -> Snapshot:
    """Each DaemonSet that has no pods gets one on every node that it would run on."""
    pods, workloads = dict(snapshot.pods), dict(snapshot.workloads)
    started = {pod.workload for pod in pods.values()}
    for key, workload in snapshot.workloads.items():
        if workload.kind != "DaemonSet" or key in started:
            continue
        spec = replace(workload.spec, tolerations=workload.spec.tolerations + _DAEMON_TOLERATIONS)
        homes = [name for name, node in snapshot.nodes.items() if not rules.refusal(spec, node)]
        workloads[key] = replace(workload, replicas=len(homes))
        for home in homes:
            uid = f"{key}@{home}"
            pods[uid] = Pod(uid, f"{workload.name}-{home}", key, spec, home, immovable=DAEMON)
    return replace(snapshot, pods=pods, workloads=workloads)
