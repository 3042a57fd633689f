"""Decodes EndpointSlices. Nothing is kept of single pods, so most updates change nothing."""

from msgspec import Raw, Struct, field, json

from kindred.model.graph import Routing
from kindred.sources.kubernetes.decode import wire

_SERVICE_LABEL = "kubernetes.io/service-name"
# As kube-proxy, which has no use for the others.
SELECTOR = "!service.kubernetes.io/headless"
_INSIDE = ("Pod", "Node")


class Endpoint(Struct, frozen=True):
    address: str
    zone: str = ""


class Slice(Struct, frozen=True):
    service: str
    # What all of its ready endpoints are hinted for.
    routing: Routing
    # Those of them that are neither pods nor nodes.
    outside: tuple[Endpoint, ...] = ()


class _Name(wire.Wire):
    name: str = ""


class _Hints(wire.Wire):
    for_nodes: tuple[_Name, ...] = ()
    for_zones: tuple[_Name, ...] = ()


class _Conditions(wire.Wire):
    ready: bool | None = None


class _Target(wire.Wire):
    kind: str = ""


class _Endpoint(wire.Wire):
    addresses: tuple[str, ...] = ()
    # YAML reads Azure's zones as numbers.
    zone: str | int = ""
    target_ref: _Target = field(default_factory=_Target)
    conditions: _Conditions = field(default_factory=_Conditions)
    hints: _Hints = field(default_factory=_Hints)


class _Slice(wire.Object):
    endpoints: list[_Endpoint] | None = None


class _Address(wire.Wire):
    ip: str = ""
    target_ref: _Target = field(default_factory=_Target)


class _Subset(wire.Wire):
    addresses: tuple[_Address, ...] = ()


class _Endpoints(wire.Object):
    subsets: tuple[_Subset, ...] = ()


def decode_slice(raw: bytes | Raw) -> tuple[str, Slice | None]:
    decoded = json.decode(raw, type=_Slice)
    meta = decoded.metadata
    ready = [each for each in decoded.endpoints or () if each.conditions.ready is not False]
    if not (ready and (service := meta.labels.get(_SERVICE_LABEL))):
        return meta.key, None
    routing: Routing = "even"
    if all(each.hints.for_nodes for each in ready):
        routing = "local"
    elif all(each.hints.for_zones for each in ready):
        routing = "zone"
    outside = (
        # As kube-proxy, which uses only the first address.
        Endpoint(each.addresses[0], str(each.zone))
        for each in ready
        if each.addresses and each.target_ref.kind not in _INSIDE
    )
    return meta.key, Slice(f"{meta.namespace}/{service}", routing, tuple(outside))


def decode_endpoints(raw: bytes | Raw) -> tuple[str, Slice | None]:
    """The slice that a cluster would mirror them into. It has no hints."""
    decoded = json.decode(raw, type=_Endpoints)
    key, ready = decoded.metadata.key, [one for each in decoded.subsets for one in each.addresses]
    outside = (Endpoint(each.ip) for each in ready if each.target_ref.kind not in _INSIDE)
    return key, Slice(key, "even", tuple(outside)) if ready else None
