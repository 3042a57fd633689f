"""Which values of `trafficDistribution` a cluster accepts, and what its proxies make of them."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from kindred.model.graph import NEAREST_FIRST, Routing, Service

# Empty if it is not known.
Version: TypeAlias = tuple[int, ...]

# PreferClose is the spelling of PreferSameZone that older clusters and Cilium know too.
DISTRIBUTIONS: dict[Routing, str] = {"local": "PreferSameNode", "zone": "PreferClose", "even": ""}

# On a Namespace: the proxies that run in it serve the whole cluster.
DATA_PLANE_KEY = "kindred/data-plane"

_CILIUM_KNOWS_NODES = (1, 20)


class Caveat(NamedTuple):
    # The nearest routing that it leaves.
    nearest: Routing
    message: str
    fix: str


class DataPlane(Struct, frozen=True):
    """None is not installed. With nothing known, it is a current kube-proxy."""

    # The oldest among the API server and the nodes, since kube-proxy may be as old as a kubelet.
    kubernetes: Version = ()
    cilium: Version | None = None
    # Its `enable-service-topology`, or None if that could not be read.
    cilium_topology: bool | None = None
    istio: Version | None = None
    linkerd: Version | None = None
    # The keys of the first few workloads that look like one of these, where a tenant may run them.
    ignored: tuple[str, ...] = ()

    @property
    def routings(self) -> tuple[Routing, ...]:
        """Those besides "even" that the API server and every proxy accept, nearest first."""
        first = max((NEAREST_FIRST.index(each.nearest) for each in self.caveats), default=0)
        return NEAREST_FIRST[first:-1]

    @property
    def distributions(self) -> list[str]:
        return [DISTRIBUTIONS[routing] for routing in self.routings]

    @property
    def caveats(self) -> list[Caveat]:
        """Where the setting is refused, ignored or changed."""
        return [*self._of_kubernetes(), *self._of_cilium(), *self._of_meshes(), *self._of_ignored()]

    def caveats_for(self, service: Service) -> list[Caveat]:
        """Those that keep its `trafficDistribution` from doing what it says."""
        if not self.follows(service):
            return [each for each in self._of_cilium() if each.nearest != "local"]
        farther = NEAREST_FIRST[1 if service.distribution == DISTRIBUTIONS["local"] else 2 :]
        return [each for each in self.caveats if each.nearest in farther]

    def follows(self, service: Service) -> bool:
        """Whether the nodes' proxy follows the Service's hints. A mesh routes only its own pods."""
        if self.cilium is None:
            return True
        known = service.distribution == "PreferClose" or self.cilium >= _CILIUM_KNOWS_NODES
        return self.cilium_topology is not False and (known or bool(service.overrides))

    def _of_kubernetes(self) -> Iterator[Caveat]:
        name = _named("Kubernetes", self.kubernetes[:2])
        if () < self.kubernetes < (1, 31):
            yield Caveat("even", f"{name} ignores trafficDistribution", _upgrade("1.31"))
        elif () < self.kubernetes < (1, 34):
            yield Caveat("zone", f"{name} does not know PreferSameNode", _upgrade("1.34"))

    def _of_cilium(self) -> Iterator[Caveat]:
        if self.cilium is None:
            return
        name, enable = _named("Cilium", self.cilium), "Set loadBalancer.serviceTopology=true in it."
        if self.cilium_topology is False:
            cause = "ignores trafficDistribution, since enable-service-topology is off"
            yield Caveat("even", f"{name} {cause}", enable)
        elif self.cilium_topology is None:
            cause = "ignores trafficDistribution without enable-service-topology, which is unknown"
            yield Caveat("zone", f"{name} {cause}", "Let Kindred get the ConfigMap cilium-config.")
        if self.cilium == (1, 18, 0):
            cause = "refuses calls from a zone that has no endpoint under PreferClose"
            yield Caveat("even", f"{name} {cause}", _upgrade("a later release"))
        elif self.cilium < _CILIUM_KNOWS_NODES:
            cause = "routes PreferSameNode and PreferSameZone at random"
            yield Caveat("zone", f"{name} {cause}", "Use PreferClose, or upgrade to 1.20.")
        if self.cilium[:2] in ((1, 19), (1, 20)):
            cause = "is reported to reset connections during rollouts under PreferClose"
            yield Caveat("local", f"{name} {cause}", "Try a rollout under load first.")

    def _of_ignored(self) -> Iterator[Caveat]:
        for key in self.ignored:
            cause = "has a label of Cilium, Istio or Linkerd, and is ignored in that namespace"
            fix = f"If it serves the cluster, label the namespace {DATA_PLANE_KEY}=enabled."
            yield Caveat("local", f"{key} {cause}", fix)

    def _of_meshes(self) -> Iterator[Caveat]:
        if self.linkerd is not None:
            cause = "Linkerd reads zone hints only, so its callers take PreferSameNode as the zone"
            yield Caveat("zone", cause, "Use PreferClose.")
        if self.istio is None:
            return
        name = _named("Istio", self.istio)
        if () < self.istio < (1, 25):
            yield Caveat("even", f"{name} ignores trafficDistribution", _upgrade("1.25"))
            return
        if self.istio < (1, 27):
            yield Caveat("zone", f"{name} ignores PreferSameNode", _upgrade("1.27"))
        yield Caveat(
            "local",
            f"In {name}, a DestinationRule's locality settings or a namespace's "
            "networking.istio.io/traffic-distribution can override trafficDistribution",
            'Annotate the Services that they cover with kindred/routing: "off".',
        )


def _named(product: str, version: Version) -> str:
    return f"{product} {'.'.join(map(str, version)) or 'of unknown version'}"


def _upgrade(version: str) -> str:
    return f"Upgrade to {version}."
