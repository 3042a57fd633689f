"""The fields of a pod that Kindred reads, and what other kinds share with it."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from kindred.model.selectors import Operator
from kindred.sources.kubernetes.decode.quantity import Quantity

# As the API server bounds them. A file may hold any number.
Int32 = Annotated[int, Meta(ge=-(1 << 31), lt=1 << 31)]
Int64 = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """Unknown fields are skipped without being built."""


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: Int64 = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Object(Wire):
    metadata: Metadata = field(default_factory=Metadata)


class Expression(Wire):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredNodeTerm(Wire):
    weight: Int32 = 1
    preference: NodeTerm = field(default_factory=NodeTerm)


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Wire):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Wire):
    pod_affinity_term: PodTerm
    weight: Int32 = 1


class PodAffinity(Wire):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(PodTerm):
    max_skew: Int32 = 1
    min_domains: Int32 = 1
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Requirements(Wire):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(Wire):
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(Wire):
    name: str = ""
    resources: Requirements | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """For an init container: whether it runs for the life of the pod."""
        return self.restart_policy == "Always"


class VolumeSource(Wire):
    claim_name: str = ""
    medium: str = ""


class ClaimSpec(Wire):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    resources: Requirements = field(default_factory=Requirements)
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: LabelSelector | None = None


class Claim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class Ephemeral(Wire):
    volume_claim_template: Claim = field(default_factory=Claim)


class Disk(Wire):
    """Each kind names its disk in one of these fields."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_name: str = ""
    iqn: str = ""
    read_only: bool = False


class Rbd(Struct, rename="camel", gc=False):
    """Not a `Wire`, whose fields an experiment keeps: it would keep every container's image."""

    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class Disks(Wire):
    """The kinds of disk from before CSI, in a pod or a PersistentVolume."""

    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    portworx_volume: Disk | None = None
    iscsi: Disk | None = None
    rbd: Rbd | None = None


class Migration(NamedTuple):
    provisioner: str
    driver: str


# By field of `Disks`: those that a CSI driver has taken over.
IN_TREE = {
    "aws_elastic_block_store": Migration("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "gce_persistent_disk": Migration("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "azure_disk": Migration("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": Migration("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "portworx_volume": Migration("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}


class Volume(Disks):
    name: str = ""
    persistent_volume_claim: VolumeSource | None = None
    ephemeral: Ephemeral | None = None
    empty_dir: VolumeSource | None = None
    host_path: VolumeSource | None = None


class Gate(Wire):
    name: str = ""


class DeviceClaim(Wire):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: Int64 | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    topology_spread_constraints: tuple[Spread, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    runtime_class_name: str = ""
    resource_claims: tuple[DeviceClaim, ...] = ()


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None


class ContainerStatus(Wire):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodIP(Struct, gc=False):
    """Not a `Wire`, whose fields an experiment keeps."""

    ip: str = ""


class PodStatus(Wire):
    pod_ips: tuple[PodIP, ...] = field(default=(), name="podIPs")
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Requirements | None = None
    allocated_resources: dict[str, Quantity] = {}


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
