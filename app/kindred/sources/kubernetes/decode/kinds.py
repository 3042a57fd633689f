"""The kinds that Kindred reads, and the one way in for their objects."""

from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from typing import Any

from frozendict import frozendict
from msgspec import DecodeError, Raw, Struct, ValidationError, field, json

from kindred.model.errors import InputError
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode import admission, devices, volumes, wire
from kindred.sources.kubernetes.decode.autoscalers import (
    KEDA,
    decode_autoscaler,
    decode_scaled_object,
)
from kindred.sources.kubernetes.decode.config import ConfigMap, config_map
from kindred.sources.kubernetes.decode.ingresses import decode_ingress
from kindred.sources.kubernetes.decode.nodes import decode_node
from kindred.sources.kubernetes.decode.owners import decode_owner
from kindred.sources.kubernetes.decode.pods import decode_pod
from kindred.sources.kubernetes.decode.quotas import decode_quota
from kindred.sources.kubernetes.decode.services import decode_service
from kindred.sources.kubernetes.decode.slices import decode_endpoints, decode_slice

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
# Served from Kubernetes 1.34 on.
DEVICES = "resource.k8s.io/v1"
_STORAGE = "storage.k8s.io/v1"

# Fields that hold text, or lists or maps of it, which YAML reads as numbers if it is not quoted.
_TEXT_FIELDS = frozenset(
    {
        "annotations",
        "args",
        "command",
        "data",
        "labels",
        "matchLabels",
        "name",
        "namespace",
        "nodeName",
        "nodeSelector",
        "selector",
        "uid",
        "value",
        "values",
    }
)
# In these, null is the empty string. Elsewhere it means that the field is not there.
_TEXT_MAPS = ("annotations", "labels", "matchLabels", "nodeSelector")


class Kind(Struct, frozen=True):
    name: str
    api_version: str
    plural: str
    # Gives the object's key, and what is kept of it: None if nothing is.
    decoder: Callable[[bytes | Raw], tuple[str, Any]]
    namespaced: bool = True

    @property
    def path(self) -> str:
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/{self.plural}"


class Item(Struct, frozen=True, gc=False):
    """A decoded object. Making one needs no lock."""

    kind: str
    key: str
    value: Any


class _ConfigMap(wire.Object):
    data: dict[str, str] = field(default_factory=dict)


def _decode_config_map(raw: bytes | Raw) -> tuple[str, ConfigMap | None]:
    decoded = json.decode(raw, type=_ConfigMap)
    return decoded.metadata.key, config_map(decoded.data) or None


def _decode_namespace(raw: bytes | Raw) -> tuple[str, Labels]:
    meta = json.decode(raw, type=wire.Object).metadata
    return meta.name, frozendict(meta.labels | {"kubernetes.io/metadata.name": meta.name})


def _owner(name: str, api_version: str) -> Kind:
    return Kind(name, api_version, f"{name.lower()}s", partial(decode_owner, name, api_version))


KINDS = {
    kind.name: kind
    for kind in (
        Kind("Node", "v1", "nodes", decode_node, namespaced=False),
        Kind("Namespace", "v1", "namespaces", _decode_namespace, namespaced=False),
        Kind(
            "PriorityClass",
            "scheduling.k8s.io/v1",
            "priorityclasses",
            admission.decode_priority_class,
            namespaced=False,
        ),
        Kind("LimitRange", "v1", "limitranges", admission.decode_limit_range),
        Kind("ResourceQuota", "v1", "resourcequotas", decode_quota),
        Kind(
            "PersistentVolume", "v1", "persistentvolumes", volumes.decode_volume, namespaced=False
        ),
        Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", volumes.decode_claim),
        Kind(
            "RuntimeClass",
            "node.k8s.io/v1",
            "runtimeclasses",
            admission.decode_runtime_class,
            False,
        ),
        Kind("StorageClass", _STORAGE, "storageclasses", volumes.decode_storage_class, False),
        Kind("CSINode", _STORAGE, "csinodes", volumes.decode_csi_node, False),
        Kind("CSIDriver", _STORAGE, "csidrivers", volumes.decode_csi_driver, False),
        Kind("CSIStorageCapacity", _STORAGE, "csistoragecapacities", volumes.decode_capacity),
        Kind("VolumeAttachment", _STORAGE, "volumeattachments", volumes.decode_attachment, False),
        Kind("DeviceClass", DEVICES, "deviceclasses", devices.decode_device_class, False),
        Kind("ResourceSlice", DEVICES, "resourceslices", devices.decode_slice, False),
        Kind("ResourceClaim", DEVICES, "resourceclaims", devices.decode_device_claim),
        Kind(
            "ResourceClaimTemplate", DEVICES, "resourceclaimtemplates", devices.decode_device_claim
        ),
        Kind("Service", "v1", "services", decode_service),
        Kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices", decode_slice),
        Kind("Endpoints", "v1", "endpoints", decode_endpoints),
        Kind("Ingress", "networking.k8s.io/v1", "ingresses", decode_ingress),
        Kind("ConfigMap", "v1", "configmaps", _decode_config_map),
        Kind(
            "HorizontalPodAutoscaler",
            "autoscaling/v2",
            "horizontalpodautoscalers",
            decode_autoscaler,
        ),
        Kind("ScaledObject", KEDA, "scaledobjects", decode_scaled_object),
        _owner("ScaledJob", KEDA),
        _owner("Deployment", "apps/v1"),
        _owner("Rollout", "argoproj.io/v1alpha1"),
        _owner("ReplicaSet", "apps/v1"),
        _owner("StatefulSet", "apps/v1"),
        _owner("DaemonSet", "apps/v1"),
        _owner("ReplicationController", "v1"),
        _owner("CronJob", "batch/v1"),
        _owner("Job", "batch/v1"),
        Kind("Pod", "v1", "pods", decode_pod),
    )
}


def decode(kind: str, raw: bytes | Raw) -> Item:
    """From JSON. Raises InputError, which names the field and never quotes a variable's value."""
    decoder = KINDS[kind].decoder
    try:
        try:
            return Item(kind, *decoder(raw))
        except ValidationError:
            # Go writes null for some empty fields. That is rare enough to take the slow way.
            return Item(kind, *decoder(json.encode(_tidy(json.decode(raw)))))
    except (DecodeError, UnicodeError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None
    except RecursionError:
        raise InputError(f"nested more than {MAX_DEPTH} deep") from None


def decode_document(document: Mapping[str, Any], namespace: str) -> Item | None:
    """From parsed YAML or JSON. None for a kind that is not read. Raises InputError."""
    kind = KINDS.get(str(document.get("kind")))
    if kind is None:
        return None
    # Knative's Service and Volcano's Job are not the built-in kinds of those names.
    group = str(document.get("apiVersion") or "").rpartition("/")[0]
    if "." in group and group != kind.api_version.rpartition("/")[0]:
        return None
    title = kind.name
    try:
        tidy = _tidy(document)
        meta = tidy.get("metadata")
        if not isinstance(meta, dict) or not (name := meta.get("name") or meta.get("generateName")):
            raise InputError("metadata.name is missing")
        meta["name"] = name
        meta["namespace"] = (meta.get("namespace") or namespace) if kind.namespaced else ""
        title += " " + f"{meta['namespace']}/{name}".removeprefix("/")[:320]
        if kind.name == "PriorityClass" and document.get("value") is not None:
            tidy["value"] = document["value"] if isinstance(document["value"], int) else ""
        item = decode(kind.name, json.encode(tidy, order="sorted"))
        if kind.name == "Node" and item.value.problem:
            raise InputError(item.value.problem)
    except (InputError, UnicodeError) as error:
        raise InputError(f"{title}: {error}") from None
    return item


def _tidy(document: object) -> Any:
    """A copy without nulls, and with text where YAML made numbers or dates of it."""
    room = MAX_VALUES

    def copy(value: object, as_text: bool, keep_null: bool, depth: int) -> Any:
        nonlocal room
        room -= 1
        if depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep")
        if room < 0:
            raise InputError(f"holds more than {MAX_VALUES:,} values")
        if isinstance(value, str):
            return str(value)
        if isinstance(value, Mapping):
            return {
                str(key): copy(each, as_text or key in _TEXT_FIELDS, key in _TEXT_MAPS, depth + 1)
                for key, each in value.items()
                if (each is not None or keep_null) and key != "managedFields"
            }
        if isinstance(value, list | tuple):
            return [copy(each, as_text, False, depth + 1) for each in value if each is not None]
        if isinstance(value, int | float):
            return str(value).lower() if as_text else value
        return value.isoformat() if isinstance(value, date) else ""

    return copy(document, False, False, 0)
