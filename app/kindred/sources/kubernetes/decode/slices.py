"""Decodes EndpointSlices. Only what their hints come to is kept, so most updates change nothing."""

from msgspec import Raw, Struct, field, json

from kindred.model.graph import Routing
from kindred.sources.kubernetes.decode import wire

_SERVICE_LABEL = "kubernetes.io/service-name"
# As kube-proxy, which has no use for the others.
SELECTOR = "!service.kubernetes.io/headless"


class Hints(Struct, frozen=True):
    service: str
    # What all of the slice's ready endpoints are hinted for.
    routing: Routing


class _Name(wire.Wire):
    name: str = ""


class _Hints(wire.Wire):
    for_nodes: tuple[_Name, ...] = ()
    for_zones: tuple[_Name, ...] = ()


class _Conditions(wire.Wire):
    ready: bool | None = None


class _Endpoint(wire.Wire):
    conditions: _Conditions = field(default_factory=_Conditions)
    hints: _Hints = field(default_factory=_Hints)


class _Slice(wire.Object):
    endpoints: list[_Endpoint] | None = None


def decode_slice(raw: bytes | Raw) -> tuple[str, Hints | None]:
    decoded = json.decode(raw, type=_Slice)
    meta = decoded.metadata
    ready = [each.hints for each in decoded.endpoints or () if each.conditions.ready is not False]
    if not (ready and (service := meta.labels.get(_SERVICE_LABEL))):
        return meta.key, None
    routing: Routing = "even"
    if all(each.for_nodes for each in ready):
        routing = "local"
    elif all(each.for_zones for each in ready):
        routing = "zone"
    return meta.key, Hints(f"{meta.namespace}/{service}", routing)
