"""Decodes claims, volumes and the other objects that say where a pod's storage can be."""

from frozendict import frozendict
from msgspec import Raw, Struct, field, json

from kindred.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL
from kindred.model.resources import ATTACHMENTS, Resources
from kindred.model.selectors import NOTHING, Labels, Requirement, Selector, Terms
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.quantity import Quantity, amount
from kindred.sources.kubernetes.decode.specs import label_selector, node_terms

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)

# Each label by which a volume may name its zones or regions, and the one that succeeded it.
_ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE_LABEL,
    "failure-domain.beta.kubernetes.io/region": REGION_LABEL,
    ZONE_LABEL: ZONE_LABEL,
    REGION_LABEL: REGION_LABEL,
}
_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
_MIGRATED = {disk.provisioner: disk.driver for disk in wire.IN_TREE.values()}


class Claim(Struct, frozen=True):
    # Empty until it is bound.
    volume: str
    # None asks for the default class.
    storage_class: str | None
    access_modes: frozenset[str]
    size: int
    # What a volume must have alike: its mode, and its attributes class.
    form: tuple[str, str]
    selector: Selector
    # Where the scheduler has asked for it to be provisioned.
    selected_node: str
    # False for a manifest or a template, which no controller has had the chance to bind.
    exists: bool
    terminating: bool


class Volume(Struct, frozen=True):
    # Empty when every node can reach it.
    terms: Terms
    # What its zone and region labels ask, once it is bound.
    zones: tuple[Terms, ...]
    # Its data lies on one node.
    local: bool
    # The hostname of the only node that reaches it.
    host: str
    driver: str
    # Set while a claim can still take it.
    offer: "Offer | None"


class Offer(Struct, frozen=True):
    storage_class: str
    access_modes: frozenset[str]
    size: int
    form: tuple[str, str]
    labels: Labels
    # `namespace/name` of the only claim that may have it.
    reserved_for: str


class StorageClass(Struct, frozen=True):
    # Empty if it provisions nothing.
    driver: str
    waits_for_pod: bool
    terms: Terms
    # When it was made, if it is a default: the newest counts.
    default_since: str | None


class Capacity(Struct, frozen=True):
    storage_class: str
    nodes: Selector
    largest: int


class Attachment(Struct, frozen=True):
    node: str
    volume: str
    driver: str


class _Affinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _Csi(wire.Wire):
    driver: str = ""


class _Reference(wire.Wire):
    namespace: str = "default"
    name: str = ""


class _VolumeSpec(wire.Disks):
    node_affinity: _Affinity = field(default_factory=_Affinity)
    local: wire.Wire | None = None
    host_path: wire.Wire | None = None
    csi: _Csi | None = None
    capacity: dict[str, Quantity] = field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: _Reference | None = None


class _Phase(wire.Wire):
    phase: str = ""


class _Volume(wire.Object):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Phase = field(default_factory=_Phase)


class _TopologyExpression(wire.Wire):
    key: str
    values: tuple[str, ...] = ()


class _Topology(wire.Wire):
    match_label_expressions: tuple[_TopologyExpression, ...] = ()


class _StorageClass(wire.Object):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()


class _Count(wire.Wire):
    count: wire.Int32 | None = None


class _NodeDriver(wire.Wire):
    name: str = ""
    allocatable: _Count = field(default_factory=_Count)


class _Source(wire.Wire):
    persistent_volume_name: str = ""


class _CsiSpec(wire.Wire):
    """Of a CSINode, a CSIDriver or a VolumeAttachment."""

    drivers: tuple[_NodeDriver, ...] = ()
    storage_capacity: bool = False
    attacher: str = ""
    node_name: str = ""
    source: _Source = field(default_factory=_Source)


class _CsiObject(wire.Object):
    spec: _CsiSpec = field(default_factory=_CsiSpec)


class _Capacity(wire.Object):
    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


def claim_of(claim: wire.Claim) -> Claim:
    """Raises InputError for a bad size."""
    meta, spec = claim.metadata, claim.spec
    return Claim(
        spec.volume_name,
        meta.annotations.get(BETA_CLASS, spec.storage_class_name),
        frozenset(spec.access_modes),
        amount("storage", spec.resources.requests.get("storage", 0)),
        (spec.volume_mode, spec.volume_attributes_class_name),
        label_selector(spec.selector) if spec.selector else (),
        meta.annotations.get(SELECTED_NODE, ""),
        exists=bool(meta.uid),
        terminating=meta.deletion_timestamp is not None,
    )


def decode_claim(raw: bytes | Raw) -> tuple[str, Claim]:
    claim = json.decode(raw, type=wire.Claim)
    return claim.metadata.key, claim_of(claim)


def decode_volume(raw: bytes | Raw) -> tuple[str, Volume]:
    volume = json.decode(raw, type=_Volume)
    meta, spec, phase = volume.metadata, volume.spec, volume.status.phase
    terms = node_terms(spec.node_affinity.required)
    hosts = (
        r.values[0]
        for r in (terms[0] if len(terms) == 1 else ())
        if r.key == HOSTNAME_LABEL and r.operator == "In" and len(r.values) == 1
    )
    host, offer = next(hosts, ""), None
    if phase in ("", "Available") and meta.deletion_timestamp is None:
        offer = Offer(
            meta.annotations.get(BETA_CLASS, spec.storage_class_name),
            frozenset(spec.access_modes),
            amount("storage", spec.capacity.get("storage", 0)),
            (spec.volume_mode, spec.volume_attributes_class_name),
            frozendict(meta.labels),
            f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        )
    in_tree = (disk.driver for name, disk in wire.IN_TREE.items() if getattr(spec, name))
    return meta.name, Volume(
        terms,
        tuple(_zone_terms(key, meta.labels[key]) for key in _ZONE_LABELS if key in meta.labels),
        bool(spec.local or spec.host_path or host),
        host,
        spec.csi.driver if spec.csi else next(in_tree, ""),
        offer,
    )


def _zone_terms(key: str, value: str) -> Terms:
    """A node with no topology labels at all is taken to be in a cluster of one zone."""
    zones = tuple(value.split("__"))
    successor = (Requirement(key, "DoesNotExist"), Requirement(_ZONE_LABELS[key], "In", zones))
    return (Requirement(key, "In", zones),), successor, _NO_ZONE


def decode_storage_class(raw: bytes | Raw) -> tuple[str, StorageClass]:
    found = json.decode(raw, type=_StorageClass)
    meta, provisioner = found.metadata, found.provisioner
    default = any(meta.annotations.get(key) == "true" for key in DEFAULT_CLASS)
    return meta.name, StorageClass(
        "" if provisioner.endswith("/no-provisioner") else _MIGRATED.get(provisioner, provisioner),
        found.volume_binding_mode == "WaitForFirstConsumer",
        tuple(
            tuple(Requirement(e.key, "In", e.values) for e in term.match_label_expressions)
            or NOTHING
            for term in found.allowed_topologies
        ),
        # A manifest is newer than anything in the cluster.
        (meta.creation_timestamp or "~") if default else None,
    )


def decode_csi_node(raw: bytes | Raw) -> tuple[str, Resources | None]:
    """How many volumes of each driver the node can attach."""
    found = json.decode(raw, type=_CsiObject)
    counts = {ATTACHMENTS + each.name: each.allocatable.count for each in found.spec.drivers}
    limits = frozendict({name: max(n, 0) for name, n in counts.items() if n is not None})
    return found.metadata.name, limits or None


def decode_csi_driver(raw: bytes | Raw) -> tuple[str, bool | None]:
    """Whether the scheduler looks at its CSIStorageCapacities."""
    found = json.decode(raw, type=_CsiObject)
    return found.metadata.name, found.spec.storage_capacity or None


def decode_capacity(raw: bytes | Raw) -> tuple[str, Capacity]:
    found = json.decode(raw, type=_Capacity)
    largest = found.capacity if found.maximum_volume_size is None else found.maximum_volume_size
    nodes = NOTHING if found.node_topology is None else label_selector(found.node_topology)
    return found.metadata.key, Capacity(found.storage_class_name, nodes, amount("storage", largest))


def decode_attachment(raw: bytes | Raw) -> tuple[str, Attachment | None]:
    found = json.decode(raw, type=_CsiObject)
    spec, volume = found.spec, found.spec.source.persistent_volume_name
    return found.metadata.name, Attachment(
        spec.node_name, volume, spec.attacher
    ) if volume else None
