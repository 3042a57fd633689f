"""What `kubectl apply` leaves of a live object where a manifest says nothing."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from kindred.sources.kubernetes.decode.kinds import Item
from kindred.sources.kubernetes.decode.services import ServiceRecord

_SCALABLE = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Rollout")


def applied(item: Item, live: Any, document: Mapping[str, Any]) -> Item:
    """`item` is the decoded `document`, and `live` the value that it replaces."""
    value = item.value
    if item.kind in _SCALABLE and (document.get("spec") or {}).get("replicas") is None:
        value = replace(value, replicas=live.replicas)
    elif item.kind == "Namespace":
        value = live | value
    elif item.kind == "Service":
        value = _service(value, live)
    return replace(item, value=value)


def _service(record: ServiceRecord, live: ServiceRecord) -> ServiceRecord:
    new, old = record.service, live.service
    new = replace(new, addresses=new.addresses or old.addresses)
    settings = (new.distribution, new.headless, new.node_only, new.overrides, old.overrides)
    if old.distribution and not (any(settings) or old.node_only):
        exempt = new.exempt or ("" if old.managed else old.exempt)
        new = replace(
            new,
            routing=old.routing,
            distribution=old.distribution,
            managed=old.managed,
            exempt=exempt,
        )
    return replace(record, service=new, zone=record.zone or live.zone)
