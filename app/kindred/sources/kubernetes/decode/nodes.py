"""Decodes nodes."""

import sys
from collections.abc import Mapping

from frozendict import frozendict
from msgspec import Raw, Struct, field, json

from kindred.model.data_plane import Version
from kindred.model.node import CORDON, Node, Taint
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.declarations import number, quoted
from kindred.sources.kubernetes.decode.proxies import parse_version
from kindred.sources.kubernetes.decode.quantity import Quantity, parse_all, to_resources

PRICE = "kindred/monthly-price"
_PROVIDERS = {"aws": "aws", "gce": "gcp", "azure": "azure"}
# For a node whose `providerID` was left out: the domains of the labels that each cloud sets.
_LABEL_DOMAINS = {
    "eks.amazonaws.com": "aws",
    "topology.k8s.aws": "aws",
    "karpenter.k8s.aws": "aws",
    "topology.ebs.csi.aws.com": "aws",
    "cloud.google.com": "gcp",
    "topology.gke.io": "gcp",
    "kubernetes.azure.com": "azure",
    "topology.disk.csi.azure.com": "azure",
}
_PROTECTING = (
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-consolidate",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "autoscaling.cast.ai/removal-disabled",
    "spotinst.io/restrict-scale-down",
)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class NodeRecord(Struct, frozen=True):
    node: Node
    # A mistake that does not stop the node from being used.
    problem: str = ""
    # Of its kubelet.
    version: Version = ()


class _Spec(wire.Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")


class _Address(wire.Wire):
    address: str = ""


class _Info(wire.Wire):
    kubelet_version: str = ""


class _Status(wire.Wire):
    allocatable: dict[str, Quantity] = field(default_factory=dict)
    capacity: dict[str, Quantity] = field(default_factory=dict)
    addresses: tuple[_Address, ...] = ()
    conditions: tuple[wire.Condition, ...] = ()
    node_info: _Info = field(default_factory=_Info)


class _Node(wire.Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def decode_node(raw: bytes | Raw) -> tuple[str, NodeRecord]:
    decoded = json.decode(raw, type=_Node)
    meta, spec, status = decoded.metadata, decoded.spec, decoded.status
    price, problem = None, ""
    if (text := meta.annotations.get(PRICE)) is not None and (price := number(text)) is None:
        problem = f"{PRICE} is {quoted(text)}, not a number such as 70.5"
    room = parse_all(status.allocatable, "status.allocatable")
    cordon = (CORDON,) if spec.unschedulable and CORDON not in spec.taints else ()
    node = Node(
        name=sys.intern(meta.name),
        allocatable=to_resources(room or parse_all(status.capacity, "status.capacity")),
        labels=frozendict({sys.intern(k): sys.intern(v) for k, v in meta.labels.items()}),
        taints=spec.taints + cordon,
        ready=all(each.status == "True" for each in status.conditions if each.type == "Ready"),
        addresses=tuple(each.address for each in status.addresses),
        price=price,
        cloud=_cloud(spec.provider_id, meta.labels),
        protected=_protected(meta.annotations, meta.labels),
    )
    return node.name, NodeRecord(node, problem, parse_version(status.node_info.kubelet_version))


def _cloud(provider_id: str, labels: Mapping[str, str]) -> str:
    if provider_id:
        return _PROVIDERS.get(provider_id.partition(":")[0], "")
    return next(filter(None, (_LABEL_DOMAINS.get(key.partition("/")[0]) for key in labels)), "")


def _protected(annotations: Mapping[str, str], labels: Mapping[str, str]) -> str:
    marked = (key for key in _PROTECTING if "true" in (annotations.get(key), labels.get(key)))
    return next(marked, "") or next((key for key in _CONTROL_PLANE if key in labels), "")
