"""Recognises the proxies that route calls in place of kube-proxy, and their versions."""

import re
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Raw, Struct, field, json

from kindred.model.data_plane import Version
from kindred.model.selectors import Labels

Product: TypeAlias = Literal["cilium", "istio", "linkerd"]

CILIUM_CONFIG = "cilium-config"
# Where their installers and the clouds put them. Anybody can give a workload their labels.
SYSTEM_NAMESPACES = (
    *("kube-system", "cilium", "cilium-system"),
    *("istio-system", "aks-istio-system", "linkerd"),
)
_MARKS: dict[tuple[str, str], Product] = {
    ("k8s-app", "cilium"): "cilium",
    ("app", "istiod"): "istio",
    ("linkerd.io/control-plane-component", "destination"): "linkerd",
}
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?")


class Proxy(NamedTuple):
    product: Product
    version: Version


# Not `Wire`, whose fields an experiment keeps: an image's name can be private.
class _Container(Struct):
    image: str = ""


class _Spec(Struct):
    containers: tuple[_Container, ...] = ()


class _Template(Struct):
    spec: _Spec = field(default_factory=_Spec)


def parse_version(text: str) -> Version:
    found = _VERSION.match(text)
    return tuple(int(part) for part in found.groups() if part) if found else ()


def proxy_of(labels: Labels, template: Raw) -> Proxy | None:
    """From a pod template and its labels."""
    for (key, value), product in _MARKS.items():
        if labels.get(key) == value:
            containers = json.decode(template, type=_Template).spec.containers
            image = containers[0].image.partition("@")[0].rpartition("/")[2] if containers else ""
            return Proxy(product, parse_version(image.partition(":")[2]))
    return None


def has_topology(config_map: object) -> bool:
    """Whether Cilium's ConfigMap has it follow hints."""
    match config_map:
        case {"data": {"enable-service-topology": value}}:
            return str(value).lower() == "true"
    return False
