"""Decodes Services, and matches their selectors to workloads."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from frozendict import frozendict
from msgspec import Raw, Struct, field, json

from kindred.model.graph import Routing, Service
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.addresses import Address, find
from kindred.sources.kubernetes.decode.pods import POD_NAME_LABEL, REPLICA_LABELS, REVISION_LABELS

_DISTRIBUTIONS: dict[str, Routing] = {
    "PreferSameNode": "local",
    "PreferSameZone": "zone",
    "PreferClose": "zone",
}
_TOPOLOGY_MODES = (
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
)


class ServiceRecord(Struct, frozen=True):
    # Without the labels that choose among one workload's pods.
    selector: Labels
    # The StatefulSet of the one pod that it selects by name.
    stateful_set: str
    routing: Routing
    headless: bool
    ports: frozenset[int]
    # What an ExternalName Service stands for.
    alias: tuple[Address, ...]
    overrides: tuple[str, ...]


class _Port(wire.Wire):
    port: int = 0
    target_port: int | str = 0


class _Spec(wire.Wire):
    selector: dict[str, str] = field(default_factory=dict)
    ports: tuple[_Port, ...] = ()
    cluster_ip: str = field(default="", name="clusterIP")
    external_name: str = ""
    traffic_distribution: str = ""
    internal_traffic_policy: str = ""


class _Service(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_service(raw: bytes | Raw) -> tuple[str, ServiceRecord]:
    service = json.decode(raw, type=_Service)
    spec, annotations = service.spec, service.metadata.annotations
    headless = spec.cluster_ip == "None"
    modes = tuple(key for key in _TOPOLOGY_MODES if key in annotations)
    automatic = bool(modes) and annotations[modes[0]].lower() == "auto"
    routing = _DISTRIBUTIONS.get(spec.traffic_distribution, "even")
    if headless:
        routing = "even"
    elif spec.internal_traffic_policy == "Local":
        routing = "local"
    elif automatic:
        routing = "zone"
    ports = (number for each in spec.ports for number in (each.port, each.target_port))
    return service.metadata.key, ServiceRecord(
        frozendict(
            {k: v for k, v in spec.selector.items() if k not in REPLICA_LABELS + REVISION_LABELS}
        ),
        spec.selector.get(POD_NAME_LABEL, "").rpartition("-")[0],
        routing,
        headless,
        frozenset(number for number in ports if isinstance(number, int) and number),
        find(spec.external_name, is_host=True) if ".svc" in spec.external_name else (),
        modes if automatic else (),
    )


def select(
    records: Mapping[str, ServiceRecord], labels: Mapping[str, Iterable[Labels]]
) -> dict[str, Service]:
    """`labels` holds the label sets of each workload's pods."""
    carriers: dict[tuple[str, str, str], list[tuple[str, Labels]]] = defaultdict(list)
    for workload, label_sets in labels.items():
        namespace = workload.partition("/")[0]
        for each in label_sets:
            for name, value in each.items():
                carriers[namespace, name, value].append((workload, each))
    services = {}
    for key, record in sorted(records.items()):
        namespace, wanted = key.partition("/")[0], record.selector.items()
        rarest = min((carriers[namespace, *pair] for pair in wanted), key=len, default=[])
        selected = {
            workload for workload, each in rarest if all(each.get(k) == v for k, v in wanted)
        }
        if record.stateful_set:
            selected = labels.keys() & {f"{namespace}/{record.stateful_set}"}
        services[key] = Service(
            key, tuple(sorted(selected)), record.routing, record.headless, record.overrides
        )
    return services
