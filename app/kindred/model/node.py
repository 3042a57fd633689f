"""Nodes."""

from functools import cached_property

from frozendict import frozendict
from msgspec import Struct

from kindred.model.resources import Resources
from kindred.model.selectors import Labels

HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
REGION_LABEL = "topology.kubernetes.io/region"
ARCH_LABEL = "kubernetes.io/arch"

# The labels by which clouds and provisioners mark a node that may be taken away at short notice.
# Values are compared in lower case.
_SPOT_LABELS = {
    "karpenter.sh/capacity-type": ("spot",),
    "eks.amazonaws.com/capacityType": ("spot",),
    "cloud.google.com/gke-spot": ("true",),
    "cloud.google.com/gke-preemptible": ("true",),
    "cloud.google.com/gke-provisioning": ("spot", "preemptible"),
    "kubernetes.azure.com/scalesetpriority": ("spot",),
    "kubernetes.azure.com/priority": ("spot",),
    "oci.oraclecloud.com/oke-is-preemptible": ("true",),
    "node.kubernetes.io/lifecycle": ("spot", "preemptible"),
    "node-lifecycle": ("spot",),
    "lifecycle": ("ec2spot", "spot"),
    "node-role.kubernetes.io/spot-worker": ("true", ""),
    "spotinst.io/node-lifecycle": ("spot",),
    "scheduling.cast.ai/spot": ("true",),
}
_FARGATE = ("eks.amazonaws.com/compute-type", "fargate")
# The labels of nodes that stand for a service which bills by the pod.
_VIRTUAL_LABELS = (
    _FARGATE,
    ("type", "virtual-kubelet"),
    ("liqo.io/type", "virtual-node"),
    ("node.kubernetes.io/instance-type", "eklet"),
)
_VIRTUAL_KEYS = ("virtual-kubelet.io/provider", "node-role.kubernetes.io/virtual-node")


class Taint(Struct, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


CORDON = Taint("node.kubernetes.io/unschedulable")


class Node(Struct, frozen=True, dict=True):
    name: str
    # A resource that is not listed is not there, except `pods` and attachments: then unlimited.
    allocatable: Resources
    labels: Labels = frozendict()
    # A cordoned node carries CORDON here.
    taints: tuple[Taint, ...] = ()
    addresses: tuple[str, ...] = ()
    # Per month. None means priced by size.
    price: float | None = None
    # "aws", "gcp" or "azure", or empty if the node does not say.
    cloud: str = ""
    # The annotation or label for which no autoscaler removes it, or empty.
    protected: str = ""
    # Only for showing. The scheduler goes by the taints that follow from it.
    ready: bool = True

    @cached_property
    def zone(self) -> str:
        return self.labels.get(ZONE_LABEL, "")

    @cached_property
    def zone_name(self) -> str:
        """Unique across regions, since some clouds number the zones of every region from 1."""
        return f"{self.region}/{self.zone}"

    @property
    def region(self) -> str:
        return self.labels.get(REGION_LABEL, "")

    @property
    def os(self) -> str:
        return self.labels.get("kubernetes.io/os", "")

    @property
    def arch(self) -> str:
        """The CPU architecture, or empty if the node does not say."""
        return self.labels.get(ARCH_LABEL) or self.labels.get("beta.kubernetes.io/arch", "")

    @property
    def virtual(self) -> bool:
        """Whether it is no machine, so that its size says nothing of its price."""
        return (
            any(self.labels.get(key) == value for key, value in _VIRTUAL_LABELS)
            or any(key in self.labels for key in _VIRTUAL_KEYS)
            or any(taint.key in _VIRTUAL_KEYS for taint in self.taints)
        )

    @property
    def fargate(self) -> bool:
        return self.labels.get(_FARGATE[0]) == _FARGATE[1]

    @property
    def spot(self) -> bool:
        return any(value.lower() in _SPOT_LABELS.get(key, ()) for key, value in self.labels.items())
