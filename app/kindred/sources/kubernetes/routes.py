"""The routing that is in force for each Service, and what Kindred may set in its place."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from kindred.model.data_plane import DATA_PLANE_KEY, DataPlane, Version
from kindred.model.graph import NEAREST_FIRST, ROUTING_KEY, Routing, Service
from kindred.model.node import Node
from kindred.model.selectors import Labels
from kindred.model.workload import Workload
from kindred.placement import topology_mode
from kindred.placement.calls import routings_for
from kindred.sources.kubernetes.decode.proxies import SYSTEM_NAMESPACES, Product, Proxy
from kindred.sources.kubernetes.decode.slices import Slice

_MAX_SKEW, _MAX_IGNORED = 3, 5
_SCALABLE = ("Deployment", "Rollout", "StatefulSet")


def automatic_routing(
    service: Service, workloads: Mapping[str, Workload], shares: Mapping[str, float]
) -> Routing:
    """Of a Service with `topology-mode: Auto`, once all its replicas run."""
    endpoints = sum(workloads[key].replicas for key in service.workloads if key in workloads)
    return "zone" if topology_mode.allocation(endpoints, shares) else "even"


def _autoscaled(workload: Workload | None) -> bool:
    return bool(workload and workload.autoscaler)


def _is_idle(workload: Workload | None) -> bool:
    return bool(workload and not workload.replicas and workload.kind in _SCALABLE)


class Routes:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        workloads: Mapping[str, Workload],
        namespaces: Mapping[str, Labels],
        *,
        on_change: Callable[[str | None], None],
    ) -> None:
        """The mappings are live. `on_change` gets the namespace to complete again, None for all."""
        self._nodes, self._workloads, self._namespaces = nodes, workloads, namespaces
        self._on_change = on_change
        self.data_plane = DataPlane()
        self._options = self.data_plane.routings
        # By Service: how many of its slices have each kind of hints.
        self._hints: defaultdict[str, Counter[Routing]] = defaultdict(Counter)
        # The namespaces in which a routing was worked out from the nodes and replicas.
        self._modelled: set[str] = set()
        # Those in which a Service selects several workloads.
        self._shared: set[str] = set()
        self._cpu_shares: dict[str, float] | None = None
        self._ingresses: Counter[str] = Counter()
        self._versions: Counter[Version] = Counter()
        self._server: Version = ()
        # By the namespace of the ConfigMap.
        self._cilium_topology: dict[str, bool] = {}
        # By the owner's kind and key.
        self._proxies: dict[tuple[str, str], Proxy] = {}

    def complete(self, service: Service) -> Service:
        """Takes a Service with the routing that it asks for."""
        namespace, routing = service.key.partition("/")[0], service.routing
        if len(service.workloads) > 1:
            # One that is scaled to nothing, as the Deployment behind a Rollout is, takes no calls.
            self._shared.add(namespace)
            active = tuple(k for k in service.workloads if not _is_idle(self._workloads.get(k)))
            service = replace(service, workloads=active or service.workloads)
        if service.headless or service.node_only:
            return service
        if not self.data_plane.follows(service):
            routing = "even"
        elif hinted := self._hinted(service.key):
            routing = hinted
        elif service.overrides:
            self._modelled.add(namespace)
            if self._cpu_shares is None:
                self._cpu_shares = topology_mode.cpu_shares(self._nodes)
            routing = automatic_routing(service, self._workloads, self._cpu_shares)
        labels: Mapping[str, str] = self._namespaces.get(namespace, {})
        enabled = labels.get(ROUTING_KEY) == "enabled"
        options = self._options if enabled and not service.exempt else ()
        options = routings_for(service, options, self._workloads)
        exposed = service.exposed or service.key in self._ingresses
        return replace(service, routing=routing, options=options, exposed=exposed)

    @property
    def cilium_namespace(self) -> str:
        keys = (key for (_, key), proxy in self._proxies.items() if proxy.product == "cilium")
        return min(filter(self._is_trusted, keys), default="").partition("/")[0]

    def slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        before = {each.service: self._hinted(each.service) for each in (old, new) if each}
        if new:
            self._hints[new.service][new.routing] += 1
        if old:
            self._hints[old.service] -= Counter([old.routing])
            if not self._hints[old.service]:
                del self._hints[old.service]
        for key, routing in before.items():
            if self._hinted(key) != routing:
                self._on_change(key.partition("/")[0])

    def node_changed(self, old: Version, new: Version) -> None:
        """Takes its kubelet's versions."""
        self._cpu_shares = None
        while self._modelled:
            self._on_change(self._modelled.pop())
        if old != new:
            self._versions[new] += 1
            self._versions -= Counter([old])
            self._refresh()

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        namespace = new.namespace if new else old.namespace if old else ""
        resized = not (old and new and old.replicas == new.replicas)
        if (
            (resized and namespace in self._modelled)
            or (namespace in self._shared and _is_idle(old) != _is_idle(new))
            or _autoscaled(old) != _autoscaled(new)
        ):
            self._modelled.discard(namespace)
            self._shared.discard(namespace)
            self._on_change(namespace)

    def ingress_changed(self, old: Collection[str], new: Collection[str]) -> None:
        """Takes the keys of its Services."""
        self._ingresses.update(new)
        for key in old:
            self._ingresses[key] -= 1
            if not self._ingresses[key]:
                del self._ingresses[key]
        for key in {*old} ^ {*new}:
            self._on_change(key.partition("/")[0])

    def set_proxy(self, kind: str, key: str, proxy: Proxy | None) -> None:
        if self._proxies.pop((kind, key), None) or proxy:
            self._proxies |= {(kind, key): proxy} if proxy else {}
            self._refresh()

    def set_server(self, version: Version) -> None:
        self._server = version
        self._refresh()

    def set_cilium_topology(self, namespace: str, enabled: bool) -> None:
        self._cilium_topology[namespace] = enabled
        self._refresh()

    def namespace_changed(self, old: Labels | None, new: Labels | None) -> None:
        if any(labels and DATA_PLANE_KEY in labels for labels in (old, new)):
            self._refresh()

    def _is_trusted(self, key: str) -> bool:
        namespace = key.partition("/")[0]
        labels: Mapping[str, str] = self._namespaces.get(namespace, {})
        return namespace in SYSTEM_NAMESPACES or labels.get(DATA_PLANE_KEY) == "enabled"

    def _hinted(self, key: str) -> Routing | None:
        """kube-proxy follows hints only if every ready endpoint has them."""
        return max(self._hints.get(key, ()), key=NEAREST_FIRST.index, default=None)

    def _refresh(self) -> None:
        ignored = {key for _, key in self._proxies if not self._is_trusted(key)}
        proxies = [proxy for (_, key), proxy in self._proxies.items() if key not in ignored]

        def oldest(product: Product) -> Version | None:
            found = (each.version for each in proxies if each.product == product)
            return min(found, default=None)

        versions = [each[:2] for each in (self._server, *self._versions) if each]
        # Virtual nodes report versions that no real kubelet could have beside the others.
        real = (each for each in versions if max(versions)[1] - each[1] <= _MAX_SKEW)
        data_plane = DataPlane(
            kubernetes=min(real, default=()),
            cilium=oldest("cilium"),
            cilium_topology=self._cilium_topology.get(self.cilium_namespace),
            istio=oldest("istio"),
            linkerd=oldest("linkerd"),
            ignored=tuple(sorted(ignored)[:_MAX_IGNORED]),
        )
        old, self.data_plane, self._options = self.data_plane, data_plane, data_plane.routings
        if replace(old, ignored=data_plane.ignored) != data_plane:
            self._on_change(None)
