"""A cluster on which `helm install` really starts Kindred, for following the guide."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kindred.sandbox.client import Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.demo import manifests
from kindred.sandbox.local_pods import LocalPods
from kindred.sandbox.programs import KUBERNETES_VERSION
from kindred.sandbox.tunnel import tunnel

NAMESPACE = "kindred"


class Practice(NamedTuple):
    cluster: ControlPlane
    pods: LocalPods


@contextmanager
def practice_cluster(
    *,
    kubernetes_version: str = KUBERNETES_VERSION,
    api_flags: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Practice]:
    """An empty cluster with its controllers and default scheduler. `env` is for Kindred's pods."""

    def backend(address: str) -> int | None:
        """As kube-proxy would choose, for the one Service that an API server calls."""
        for service in cluster.api.list("Service", NAMESPACE, fields="metadata.name=kindred"):
            for port in service["spec"]["ports"]:
                if address == f"{service['spec']['clusterIP']}:{port['port']}":
                    ready = pods.containers("kindred")
                    return random.choice(ready).port(port["targetPort"]) if ready else None
        return None

    with (
        tunnel(backend) as flag,
        ControlPlane(
            kubernetes_version=kubernetes_version, api_flags=[flag, *api_flags]
        ) as cluster,
        LocalPods(cluster, NAMESPACE, env=env) as pods,
    ):
        cluster.start_kubelet(f"metadata.namespace!={NAMESPACE}")
        cluster.start_controller_manager()
        cluster.start_scheduler()
        yield Practice(cluster, pods)


def plain_shop() -> list[Object]:
    """The demo's nodes and shop with no word of Kindred. Its variables say whom each calls."""
    items = manifests("default-scheduler")
    for item in items:
        metadata = item["metadata"]
        if item["kind"] == "Node":
            metadata["labels"]["kubernetes.io/os"] = "linux"
        elif item["kind"] == "Namespace":
            del metadata["labels"]
        elif calls := metadata.pop("annotations", {}).get("kindred/depends-on"):
            names = [call.partition("=")[0].strip() for call in calls.split(",")]
            item["spec"]["template"]["spec"]["containers"][0]["env"] = [
                {"name": f"{name.upper().replace('-', '_')}_URL", "value": f"http://{name}"}
                for name in names
            ]
    return items
