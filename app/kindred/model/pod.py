"""Pods, and what they ask of a node."""

from typing import Literal

from frozendict import frozendict
from msgspec import Struct

from kindred.model.group import Membership
from kindred.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL, Node
from kindred.model.quota import Charge
from kindred.model.resources import Resources
from kindred.model.selectors import Labels, Selector, Terms

# In a node term or as a topology key, this stands for the node's name.
NODE_NAME_FIELD = "metadata.name"
# The topology key under which all nodes are one domain.
EVERYWHERE = ""
# Labels that controllers give to one replica alone.
REPLICA_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
# Labels that binding copies from the node, from Kubernetes 1.35 on. The first two are the alpha's.
BINDING_LABELS = (
    "topology.k8s.io/zone",
    "topology.k8s.io/region",
    HOSTNAME_LABEL,
    ZONE_LABEL,
    REGION_LABEL,
)
# Reasons to stay of pods that belong to their node.
STATIC, DAEMON = "static pod", "DaemonSet pod"


class Toleration(Struct, frozen=True):
    key: str = ""
    # None tolerates any value (`operator: Exists`).
    value: str | None = None
    effect: str = ""
    # Unless "Equal", the taint's value must be a number greater or less than `value`.
    operator: Literal["Equal", "Gt", "Lt"] = "Equal"


class SharedVolume(Struct, frozen=True):
    """A volume that several pods may name. A node attaches it once."""

    id: str
    # The resource of which it takes one, if any.
    attachment: str = ""


class NodePreference(Struct, frozen=True):
    weight: int
    selector: Selector


class PeerRule(Struct, frozen=True, cache_hash=True):
    """A pod affinity or anti-affinity term, or a topology spread constraint."""

    kind: Literal["affinity", "anti-affinity", "spread"]
    topology_key: str
    # `matchLabelKeys` and `mismatchLabelKeys` are already merged in.
    selector: Selector
    # Spelt out: the pod's own namespace is here when the term names none.
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None
    # 0 for a required rule, 1 to 100 for a preferred one (`ScheduleAnyway` is 100).
    weight: int = 0
    max_skew: int = 1
    min_domains: int = 1
    honor_node_affinity: bool = True
    honor_taints: bool = False
    # If set, it selects the pods that have the shared volume of this id, and no others.
    volume: str = ""
    # If set, the rule is Kindred's own: it asks for an endpoint of this node-only Service.
    service: str = ""
    # Other terms that a pod must match as well.
    together: "tuple[PeerRule, ...]" = ()


class NodeKinds(Struct, frozen=True):
    """The kinds of node to which a running workload may be moved."""

    systems: tuple[str, ...]
    # Empty allows any.
    architectures: tuple[str, ...]
    spot: bool

    def refusal(self, node: Node) -> str:
        if node.os not in self.systems:
            return "an operating system that it does not run on"
        if self.architectures and node.arch not in self.architectures:
            return "an architecture that it does not run on (--allow-other-arch)"
        return "a spot node (--allow-spot)" if node.spot and not self.spot else ""


class PodSpec(Struct, frozen=True, cache_hash=True, weakref=True):
    """All that decides where a pod may run. Replicas share one instance."""

    namespace: str = "default"
    # Without the labels that differ from replica to replica, such as a StatefulSet pod's name.
    labels: Labels = frozendict()
    # As the scheduler counts them: init containers, sidecars and overhead included. No `pods`.
    requests: Resources = frozendict()
    scheduler: str = "default-scheduler"
    priority: int = 0
    node_selector: Selector = ()
    # Required node affinity: any one term must match. Empty means none is required.
    node_terms: tuple[Selector, ...] = ()
    node_preferences: tuple[NodePreference, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    peer_rules: tuple[PeerRule, ...] = ()
    # Such as "TCP/8080", or "TCP/8080@10.0.0.1" if only on that address.
    host_ports: tuple[str, ...] = ()
    # For each volume or allocated device that only some nodes can reach.
    volume_terms: tuple[Terms, ...] = ()
    qos: Literal["Guaranteed", "Burstable", "BestEffort"] = "Burstable"
    # False for `preemptionPolicy: Never`.
    preempts: bool = True
    charge: Charge = Charge()
    # Set only for a search that moves running pods.
    node_kinds: NodeKinds | None = None
    # What its own claims take from a node: attachments, local volumes and devices.
    holds: Resources = frozendict()
    shared_volumes: tuple[SharedVolume, ...] = ()
    # Why no node can take it as things are, such as a missing claim.
    blocked: str = ""


class Pod(Struct, frozen=True, gc=False):
    """A pod that has not finished. Succeeded and Failed pods are not in the model."""

    uid: str
    name: str
    # `namespace/name` of the top owner.
    workload: str
    spec: PodSpec
    # Empty while the pod is pending.
    node: str = ""
    # The template hash or controller revision, if its owner has one.
    revision: str = ""
    ready: bool = False
    terminating: bool = False
    # The names of its scheduling gates.
    gates: tuple[str, ...] = ()
    nominated_node: str = ""
    # Unix time at which it was given its node.
    placed_at: float = 0.0
    # Why it must stay where it is ("static pod", "local data", ...), or empty.
    immovable: str = ""
    group: Membership | None = None
    # Unix time at which it was created, while it is gated.
    gated_at: float = 0.0
    # Unix time since which it is Ready.
    ready_at: float = 0.0
    # Its REPLICA_LABELS and BINDING_LABELS, which `spec.labels` leaves out. Selectors see both.
    own_labels: Labels = frozendict()
    # Set if a namespace's label gives its replacement another scheduler, which `spec` then names.
    placed_by: str = ""
    # Why its scheduler has given it no node, or why its kubelet does not run it, in their words.
    verdict: str = ""
    # Unix time at which it was created, while it has no node.
    pending_since: float = 0.0
    # Its IP addresses. It has none of its own in the node's network.
    addresses: tuple[str, ...] = ()

    @property
    def scheduler(self) -> str:
        return self.placed_by or self.spec.scheduler

    @property
    def gated(self) -> bool:
        return bool(self.gates)

    @property
    def key(self) -> str:
        return f"{self.spec.namespace}/{self.name}"

    @property
    def placeholder_uid(self) -> str:
        """Under which a ledger keeps the room that is reserved for its replacement."""
        return f"slot/{self.uid}"
