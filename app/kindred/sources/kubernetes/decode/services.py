"""Decodes Services."""

from frozendict import frozendict
from msgspec import Raw, Struct, field, json

from kindred.model.graph import FIELD_MANAGER, ROUTING_KEY, Routing, Service
from kindred.model.outside import ZONE_KEY, Zone
from kindred.model.pod import REPLICA_LABELS
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.addresses import Address, find
from kindred.sources.kubernetes.decode.pods import POD_NAME_LABEL, REVISION_LABELS

_DISTRIBUTIONS: dict[str, Routing] = {
    "PreferSameNode": "local",
    "PreferSameZone": "zone",
    "PreferClose": "zone",
}
_TOPOLOGY_MODES = (
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
)
_ISTIO_DISTRIBUTION = "networking.istio.io/traffic-distribution"


class ServiceRecord(Struct, frozen=True):
    # Without the labels that choose among one workload's pods.
    selector: Labels
    # The StatefulSet of the one pod that it selects by name.
    stateful_set: str
    # With the routing that it asks for, and neither workloads nor options.
    service: Service
    ports: frozenset[int]
    # What an ExternalName Service stands for.
    alias: tuple[Address, ...]
    # From its annotation, for a partner outside the cluster.
    zone: Zone | None = None


class _Port(wire.Wire):
    port: int = 0
    target_port: int | str = 0


class _Spec(wire.Wire):
    selector: dict[str, str] = field(default_factory=dict)
    ports: tuple[_Port, ...] = ()
    cluster_ip: str = field(default="", name="clusterIP")
    cluster_ips: tuple[str, ...] = field(default=(), name="clusterIPs")
    external_name: str = ""
    traffic_distribution: str = ""
    internal_traffic_policy: str = ""
    external_traffic_policy: str = ""
    type: str = ""
    external_ips: tuple[str, ...] = field(default=(), name="externalIPs")
    publish_not_ready_addresses: bool = False


class _Service(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


class _OwnedSpec(Struct):
    distribution: Raw = field(default=Raw(), name="f:trafficDistribution")


class _Owned(Struct):
    spec: _OwnedSpec = field(default_factory=_OwnedSpec, name="f:spec")


class _Manager(Struct):
    manager: str = ""
    owned: _Owned = field(default_factory=_Owned, name="fieldsV1")


class _Managers(Struct):
    entries: tuple[_Manager, ...] = field(default=(), name="managedFields")


class _Managed(Struct):
    metadata: _Managers = field(default_factory=_Managers)


def _distribution_managers(raw: bytes | Raw) -> set[str]:
    """The field managers that own a Service's `trafficDistribution`."""
    entries = json.decode(raw, type=_Managed).metadata.entries
    return {each.manager for each in entries if each.owned.spec.distribution}


def decode_service(raw: bytes | Raw) -> tuple[str, ServiceRecord]:
    service = json.decode(raw, type=_Service)
    meta, spec, annotations = service.metadata, service.spec, service.metadata.annotations
    if spec.external_name:
        # Kubernetes ignores it, and charts leave it in.
        spec.selector = {}
    alias, zone = _alias(spec.external_name), Zone.parse(annotations.get(ZONE_KEY, ""))
    headless = spec.cluster_ip == "None"
    node_only = spec.internal_traffic_policy == "Local" and not headless
    modes = tuple(key for key in _TOPOLOGY_MODES if key in annotations)
    automatic = bool(modes) and annotations[modes[0]].lower() == "auto"
    routing = _DISTRIBUTIONS.get(spec.traffic_distribution, "even")
    if headless:
        routing = "even"
    elif node_only:
        routing = "local"
    elif automatic:
        routing = "zone"
    managed = bool(spec.traffic_distribution) and _distribution_managers(raw) == {FIELD_MANAGER}
    # YAML reads a bare `off` as false, and a slip must not leave a Service managed.
    opted_out = {**meta.labels, **annotations}.get(ROUTING_KEY, "enabled") != "enabled"
    exemptions = {
        f'has {ROUTING_KEY}: "off"': opted_out,
        "is headless": headless,
        "has no selector": not spec.selector,
        "selects one revision or one pod": not spec.selector.keys().isdisjoint(
            (*REPLICA_LABELS, *REVISION_LABELS)
        ),
        "publishes pods that are not Ready": spec.publish_not_ready_addresses,
        "has internalTrafficPolicy: Local": node_only,
        "has topology-mode: Auto": automatic,
        f"has the annotation {_ISTIO_DISTRIBUTION}": _ISTIO_DISTRIBUTION in annotations,
        "has a trafficDistribution that someone else set": bool(
            spec.traffic_distribution and not managed
        ),
    }
    cluster_ips = spec.cluster_ips or (spec.cluster_ip,)
    ports = (number for each in spec.ports for number in (each.port, each.target_port))
    return service.metadata.key, ServiceRecord(
        frozendict(
            {k: v for k, v in spec.selector.items() if k not in REPLICA_LABELS + REVISION_LABELS}
        ),
        spec.selector.get(POD_NAME_LABEL, "").rpartition("-")[0],
        Service(
            meta.key,
            (),
            routing,
            headless,
            overrides=modes if automatic else (),
            node_only=node_only,
            distribution=spec.traffic_distribution,
            managed=managed,
            exempt=next((why for why, holds in exemptions.items() if holds), ""),
            uid=meta.uid,
            # Under `externalTrafficPolicy: Local`, hints have no say in calls from outside.
            exposed=(spec.type in ("LoadBalancer", "NodePort") or bool(spec.external_ips))
            and spec.external_traffic_policy != "Local",
            addresses=tuple(each for each in cluster_ips if each not in ("", "None")),
            outside=not (spec.selector or alias),
            external_name=spec.external_name.lower().removesuffix("."),
            alias=alias,
        ),
        frozenset(number for number in ports if isinstance(number, int) and number),
        find(spec.external_name, is_host=True) if alias else (),
        zone if zone.name else None,
    )


def _alias(host: str) -> str:
    """The key of the Service that a name in the cluster's DNS stands for, or one of whose pods."""
    labels = host.lower().split(".")
    if "svc" not in labels[2:4]:
        return ""
    end = labels.index("svc", 2)
    return f"{labels[end - 1]}/{labels[end - 2]}"
