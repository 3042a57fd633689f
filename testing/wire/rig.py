"""The control plane, the network, and on each node kube-proxy and the pods' processes."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kindred.model.node import ZONE_LABEL
from kindred.sandbox import cleanup
from kindred.sandbox.client import Object, key_of
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import ProcessGroup, wait_for
from testing.wire import kube_proxy, network
from testing.wire.app import is_serving, workload_of

# The hints that the EndpointSlice controller gives an endpoint with a zone.
_HINTS = {
    None: set(),
    "PreferClose": {"forZones"},
    "PreferSameZone": {"forZones"},
    "PreferSameNode": {"forZones", "forNodes"},
}


class Rig(NamedTuple):
    cluster: ControlPlane
    network: network.Network
    # The UIDs of the objects that outlast an application.
    lasting: frozenset[str]
    # A machine that is no node, in the zone of the first.
    outside: network.Host

    def clear(self) -> None:
        cleanup.delete_all(self.cluster.api, keep=self.lasting)

    def deploy(self, items: Sequence[Object]) -> None:
        """In place of what ran before, and in order, as `kubectl apply` would."""
        self.clear()
        for item in items:
            self.cluster.api.create(item)
        self.settle()

    def settle(self) -> None:
        """Until all replicas serve, no other pod is left, and every node routes to them."""
        wait_for(self._is_published, "the pods and their EndpointSlices", timeout=120, interval=0.2)
        kube_proxy.await_rules(self.cluster.api, self.network)

    def serving(self, workload: str) -> list[Object]:
        namespace, _, name = workload.partition("/")
        pods = self.cluster.api.list("Pod", namespace, labels=f"app={name}")
        return list(filter(is_serving, pods))

    def _is_published(self) -> bool:
        api = self.cluster.api
        wanted = sum(item["spec"]["replicas"] for item in api.list("Deployment"))
        pods = api.list("Pod")
        owned = sum("ownerReferences" in pod["metadata"] for pod in pods)
        if owned != wanted or not all(map(is_serving, pods)):
            return False
        slices = api.list("EndpointSlice")
        services = (each for each in api.list("Service") if each["spec"].get("selector"))
        return all(_has_slices(service, slices, pods) for service in services)


def _has_slices(service: Object, slices: Sequence[Object], pods: Sequence[Object]) -> bool:
    """Whether they list its pods and no others, with the hints that it asks for."""
    key, hints = key_of(service), _HINTS[service["spec"].get("trafficDistribution")]
    endpoints = [
        endpoint
        for item in slices
        if item["metadata"]["labels"]["kubernetes.io/service-name"] == service["metadata"]["name"]
        for endpoint in item["endpoints"] or ()
    ]
    addresses = {pod["status"]["podIP"] for pod in pods if workload_of(pod) == key}
    return {each["addresses"][0] for each in endpoints} == addresses and all(
        {*each.get("hints", ())} == (hints if "zone" in each else hints - {"forZones"})
        for each in endpoints
    )


@contextmanager
def start(nodes: Sequence[Object], *, delay: float = 0) -> Iterator[Rig]:
    """Call `isolation.isolate` first. `delay` is in seconds, each way between two nodes."""
    zones = {key_of(node): node["metadata"]["labels"].get(ZONE_LABEL, "") for node in nodes}
    with ProcessGroup() as group:
        hosts = dict(network.build(group, zones | {"": zones[key_of(nodes[0])]}, delay))
        outside = hosts.pop("")
        with ControlPlane() as cluster:
            for node in nodes:
                address = {"type": "InternalIP", "address": hosts[key_of(node)].address()}
                status = node["status"] | {"addresses": [address]}
                cluster.api.create(node | {"metadata": {"name": key_of(node)}, "status": status})
            lasting = frozenset(item["metadata"]["uid"] for item in cleanup.list_all(cluster.api))
            command = [sys.executable, "-m", "testing.wire.kubelet", str(cluster.kubeconfig)]
            cluster.start("kubelet", [*command, json.dumps(hosts)])
            cluster.start_controller_manager()
            kube_proxy.start(cluster, hosts)
            # kube-proxy 1.34 can miss a zone that its node has when it starts, but not a change.
            for node in nodes:
                cluster.api.patch("Node", key_of(node), {"metadata": node["metadata"]})
            yield Rig(cluster, hosts, lasting, outside)
