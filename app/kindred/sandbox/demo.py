"""The sample shop: under the default scheduler, then with `PreferClose`, then with Kindred."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from importlib.resources import files
from typing import Any, NamedTuple

from kindred.formats import yaml_stream
from kindred.kube.client import Client
from kindred.model.errors import KindredError
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.routing import Delivered, delivered
from kindred.sandbox.client import Object, key_of
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.watch import read_cluster

# Nobody should have to sit through the usual minute.
_KINDRED_FLAGS = ("--manage-routing=on", "--routing-quiet-time=1")


class Stage(NamedTuple):
    """The cluster as the API server has it. Routing is what the EndpointSlices' hints say."""

    snapshot: Snapshot
    placement: Placement

    def delivered(self, *, at_best: bool = False) -> Delivered:
        cluster, policy = self.snapshot, Policy(manage_routing=at_best)
        return delivered(
            cluster.graph.edges, cluster.services, self.placement, cluster.nodes, policy
        )


class Comparison(NamedTuple):
    default: Stage
    prefer_close: Stage
    kindred: Stage
    kindred_url: str


def manifests(scheduler: str) -> list[Object]:
    folder = files("kindred.sandbox") / "shop"
    texts = ((folder / name).read_text() for name in ("nodes.yaml", "shop.yaml"))
    items = [one.value for text in texts for one in yaml_stream.documents(text, name="the demo")]
    for item in items:
        if item["kind"] == "Deployment":
            item["spec"]["template"]["spec"]["schedulerName"] = scheduler
    return items


def compare(
    cluster: ControlPlane,
    *,
    scheduler_config: Callable[[str], Mapping[str, Any]],
    report: Callable[[str], None],
) -> Comparison:
    """Leaves the shop running as Kindred placed and routed it, and both schedulers at work."""
    cluster.start_controller_manager()
    cluster.start_kubelet()
    cluster.start_scheduler()
    report("Deploying the shop with the default scheduler")
    _await_endpoints(cluster, _deploy(cluster, "default-scheduler"))
    default = _read(cluster)

    report("Setting PreferClose on every Service")
    for key in map(key_of, cluster.api.list("Service", namespace="shop")):
        cluster.api.patch("Service", key, {"spec": {"trafficDistribution": "PreferClose"}})
    wait_for(lambda: all("hints" in one for one in _endpoints(cluster)), "zone hints")
    prefer_close = _read(cluster)
    cluster.clear()

    report("Starting Kindred (the first start compiles its planner)")
    url = cluster.start_kindred(*_KINDRED_FLAGS).url
    config = scheduler_config(url)
    # Here Kindred shares its cores with a whole control plane. After a stall of the shipped 1 s,
    # the scheduler would place the pod alone, and the demo would show that in Kindred's name.
    config["extenders"][0]["httpTimeout"] = "10s"
    report("Deploying the shop with Kindred")
    # The scheduler comes last, or a slow machine would place pods before their partners exist.
    pods = _deploy(cluster, "kindred")
    cluster.start_scheduler(config)
    _await_endpoints(cluster, pods)
    report("Waiting for Kindred to route the Services")
    # If it stops short of the best routing, the demo shows what it did set.
    with suppress(KindredError):
        wait_for(lambda: _is_routed(_read(cluster)), "the routing", timeout=45, interval=0.5)
    return Comparison(default, prefer_close, _read(cluster), url)


def _deploy(cluster: ControlPlane, scheduler: str) -> int:
    """Returns the number of pods."""
    items = manifests(scheduler)
    for item in items:
        cluster.api.create(item)
    return sum(item["spec"]["replicas"] for item in items if item["kind"] == "Deployment")


def _await_endpoints(cluster: ControlPlane, pods: int) -> None:
    wait_for(lambda: len(_endpoints(cluster)) == pods, f"{pods} endpoints", interval=0.2)


def _endpoints(cluster: ControlPlane) -> list[Object]:
    slices = cluster.api.list("EndpointSlice", namespace="shop")
    return [one for each in slices for one in each["endpoints"] or () if one["conditions"]["ready"]]


def _read(cluster: ControlPlane) -> Stage:
    index = Cluster()
    with closing(Client.connect(cluster.kubeconfig)) as client:
        read_cluster(client, index)
    snapshot = index.snapshot()
    return Stage(snapshot, Ledger(snapshot, Policy()).placement())


def _is_routed(stage: Stage) -> bool:
    now, best = stage.delivered(), stage.delivered(at_best=True)
    return now.node + now.zone >= best.node + best.zone - 1e-9
