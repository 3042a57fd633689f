"""The sample shop, deployed once by the default scheduler and once by Kindred."""

from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import httpx

from kindred.formats import yaml_stream
from kindred.model.graph import Edge
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.sandbox.client import Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import await_placement, topology


class Comparison(NamedTuple):
    nodes: Mapping[str, Node]
    edges: Sequence[Edge]
    default: Placement
    kindred: Placement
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
    """Leaves the shop running as Kindred placed it, and both schedulers at work."""
    cluster.start_controller_manager()
    cluster.start_kubelet()
    cluster.start_scheduler()
    report("Deploying the shop with the default scheduler")
    default = _deploy(cluster, "default-scheduler")
    cluster.clear()

    report("Starting Kindred (the first start compiles its planner)")
    url = cluster.start_kindred().url
    config = scheduler_config(url)
    # Here Kindred shares its cores with a whole control plane. After a stall of the shipped 1 s,
    # the scheduler would place the pod alone, and the demo would show that in Kindred's name.
    config["extenders"][0]["httpTimeout"] = "10s"
    cluster.start_scheduler(config)
    report("Deploying the shop with Kindred")
    kindred = _deploy(cluster, "kindred")

    graph = httpx.get(f"{url}/debug/graph", trust_env=False, timeout=30).raise_for_status().json()
    edges = [Edge(edge["source"], edge["target"], edge["weight"]) for edge in graph["edges"]]
    return Comparison(topology(cluster.api), edges, default, kindred, url)


def _deploy(cluster: ControlPlane, scheduler: str) -> Placement:
    items = manifests(scheduler)
    for item in items:
        cluster.api.create(item)
    pods = sum(item["spec"]["replicas"] for item in items if item["kind"] == "Deployment")
    return await_placement(cluster.api, pods)
