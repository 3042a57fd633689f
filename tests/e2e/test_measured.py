"""Measured load and traffic, from a real Prometheus, steer a real kube-scheduler."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from testing.exporters.series import Flow, istio, node_series
from testing.exporters.servers import Exporter, start_prometheus
from tests.e2e.stack import Stack, on

NODES = ("a", "b", "c", "d")


@pytest.fixture(scope="module")
def world(control_plane):
    try:
        with Exporter() as exporter:
            prometheus = start_prometheus(control_plane, exporter.address)
            flags = ("--prometheus-url", prometheus.url, "--poll-interval", "0.5")
            stack = Stack(control_plane, *flags)
            yield SimpleNamespace(stack=stack, exporter=exporter, prometheus=prometheus)
    finally:
        control_plane.reset()


@pytest.fixture
def stack(world):
    world.stack.reset()
    world.stack.add_nodes(*map(objects.node, NODES))
    yield world.stack
    print(world.stack.kindred.log()[-3000:])


def loads(stack):
    return {node["name"]: node["load"] for node in stack.get("/debug/nodes").json()["nodes"]}


def show(world, cpu, more=()):
    """Sets each node's busy CPU, and waits until Kindred has that figure."""
    wanted = dict(zip(NODES, cpu, strict=True))
    series = [s for name in NODES for s in node_series({"node": name}, cpu=wanted[name])]
    world.exporter.show([*series, *more])

    def seen():
        now = {name: load and load["used"].get("cpu") for name, load in loads(world.stack).items()}
        return now == pytest.approx(wanted, abs=0.01)

    wait_for(seen, "Kindred to measure the nodes", interval=0.2)


def kindred(*arguments):
    command = [sys.executable, "-c", "from kindred.cli.main import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_pod_avoids_a_busy_node_with_few_requests(world, stack):
    # By requests, and by its partner, the pod belongs on a.
    for name in NODES[1:]:
        stack.deploy(f"reserved-{name}", cpu="2", **on(name))
    stack.deploy("partner", **on("a"))
    needs_partner = {"labels": {"kindred/depends-on": "partner"}}
    show(world, (0.2, 0.1, 0.1, 0.1))
    assert stack.deploy("while-cool", **needs_partner) == {"a": 1}

    show(world, (0.9, 0.1, 0.1, 0.1))
    assert "a" not in stack.deploy("while-hot", **needs_partner)
    assert stack.metric("kindred_nodes_hot") == 1
    (pod,) = (
        p["metadata"]["name"] for p in stack.api.list("Pod") if "hot" in p["metadata"]["name"]
    )
    assert "cpu 90% (prometheus, " in kindred("explain", pod, "--url", stack.kindred.url)


def test_when_every_node_is_hot_a_pod_takes_the_coolest(world, stack):
    show(world, (0.95, 0.9, 0.8, 0.85))
    assert stack.deploy("web") == {"c": 1}


def test_fifty_pods_at_once_do_not_pile_on_the_idlest_node(world, stack):
    show(world, (0.35, 0.35, 0.05, 0.35))
    # Single pods, so that no spread rule parts them. All would fit on one node.
    pods = [objects.pod(f"job-{i}", cpu="75m", memory="1Mi") for i in range(50)]

    def bound():
        nodes = [pod["spec"].get("nodeName") for pod in stack.api.list("Pod")]
        return all(nodes) and nodes

    # A sample taken 3 s later would say that the first pods use nothing.
    world.prometheus.pause()
    try:
        stack.api.create_all(pods)
        nodes = wait_for(bound, "all pods to be bound")
    finally:
        world.prometheus.resume()
    counts = {name: nodes.count(name) for name in NODES}
    assert max(counts, key=counts.get) == "c"
    assert counts["c"] <= 30
    assert min(counts.values()) >= 4


def roll(stack, key):
    template = {"metadata": {"annotations": {"restarted": "again"}}}
    stack.api.patch("Deployment", key, {"spec": {"template": template}})
    return stack.rolled_out(key)


def test_services_that_begin_to_talk_meet_and_prometheus_dying_only_ages_the_data(world, stack):
    """It kills the Prometheus that this module shares, so it stands last."""
    stack.api.create(objects.namespace("shop"))
    show(world, (0.1, 0.1, 0.1, 0.9))
    before = [stack.deploy(f"shop/{name}", cpu="500m") for name in ("web", "cart", "db")]
    assert len({node for placement in before for node in placement}) == 3

    flows = [Flow("web", "cart", 50, 1e5, 1e6), Flow("cart", "db", 50, 1e5, 1e6)]
    show(world, (0.1, 0.1, 0.1, 0.9), [one for flow in flows for one in istio(flow)])
    wait_for(lambda: len(stack.edges()) == 2, "Kindred to learn the edges")
    assert roll(stack, "shop/web") == before[1]
    source = ("--kubeconfig", str(stack.cluster.kubeconfig), "--prometheus-url")
    graph = json.loads(kindred("graph", *source, world.prometheus.url, "-o", "json"))
    assert {(edge["source"], edge["target"]) for edge in graph["edges"]} == stack.edges()

    world.prometheus.kill()
    wait_for(lambda: not stack.metric("kindred_query_up"), "every query to fail")

    def data():
        edges, nodes = stack.get("/debug/graph").json()["edges"], list(loads(stack).values())
        ages = [one.pop("age_seconds") for one in (*edges, *nodes)]
        return (edges, nodes), ages

    known, ages = data()
    assert roll(stack, "shop/db") == before[1]
    assert "d" not in stack.deploy("shop/batch", replicas=3)
    wait_for(lambda: min(data()[1]) > max(ages) + 1, "the data to age")
    assert data()[0] == known
    assert "cannot be reached" in stack.get("/debug/nodes").json()["problems"][0]
    assert stack.metric("kindred_measurement_problems") >= 1
    assert stack.metric("kindred_errors_total") == 0
    assert stack.get("/readyz").text == "ok\n"
