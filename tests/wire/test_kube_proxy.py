"""Real processes call each other through the real kube-proxy.

They need namespaces of their own, so this file runs itself as a program and judges its results.
"""

import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from testing.wire import agents, agreement, rig, scaling
from testing.wire.app import App
from testing.wire.client import Client
from testing.wire.isolation import isolate

WEB, API, CACHE, DATABASE = (f"small/{name}" for name in ("web", "api", "cache", "database"))


def measure_agents(running):
    """Calls stay on a node, cross nodes and zones, and leave the cluster, in both ways."""
    homes = {WEB: ("a1", "b1"), API: ("a2", "b1"), CACHE: ("a2",)}
    items = [objects.namespace("small"), *map(objects.service, homes)]
    for key, nodes in homes.items():
        labels = {"app": key.partition("/")[2]}
        items += [objects.pod(f"{key}-{n}", labels=labels, spec={"nodeName": n}) for n in nodes]
    calls = {(WEB, API): 800, (API, CACHE): 80, (WEB, DATABASE): 40, (API, DATABASE): 40}
    app = App("small", items, WEB, 20, calls, kept_alive={(API, CACHE), (WEB, DATABASE)})
    flags = ("--manage-routing=on", "--routing-quiet-time=0.1")
    with agents.watching(running, app, DATABASE, *flags, interval=1.5) as watch:
        edges = watch.compare()
        api, said = running.cluster.api, watch.get("/debug/traffic")["measured"]["total"]
        graph, checked = watch.command("graph"), watch.doctor()
        api.patch("Namespace", "small", {"metadata": {"labels": {"kindred/routing": "enabled"}}})
        wait_for(lambda: api.get("Service", API)["spec"].get("trafficDistribution"), "routing")
        promised = 1 - watch.get("/debug/plan")["local_traffic"]["planned"]["delivered_zone"]
        running.settle()
        routed = watch.burst(Client(running, watch.app))
    return SimpleNamespace(
        edges=edges, said=said, graph=graph, checked=checked, promised=promised, routed=routed
    )


def measure(output):
    isolate()
    with rig.start([objects.node(n, zone=f"zone-{n[0]}") for n in agreement.NODES]) as running:
        layout, bytes_per_call = agreement.LAYOUTS["uneven"], agreement.calibrate(running)
        found = agreement.compare(running, layout, bytes_per_call)
        found["scaling"] = scaling.scale_under_load(running, "managed")
        found["agents"] = measure_agents(running)
    output.write_bytes(pickle.dumps(found))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    output = tmp_path_factory.mktemp("wire") / "results"
    command = [sys.executable, "-m", "tests.wire.test_kube_proxy", output]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return pickle.loads(output.read_bytes())


@pytest.mark.parametrize("routing", ["even", "zone", "local"])
def test_the_model_has_the_bytes_and_each_endpoints_share(results, routing):
    figures = results[routing].figures()
    assert len(figures) == 2 + 4
    for name, (measured, model) in figures.items():
        assert measured > 0
        assert model == pytest.approx(measured, rel=agreement.TOLERANCE), name


def test_no_request_fails_while_the_target_scales_and_kindred_manages_its_routing(results):
    outcome = results["scaling"]
    assert outcome.requests >= 60
    assert outcome.failures == []
    assert any(outcome.distributions)


def test_agents_find_each_edge_with_its_senders_bytes_and_no_other(results):
    edges, outside = results["agents"].edges, f"outside:{DATABASE}"
    pairs = {(WEB, API), (API, CACHE), (WEB, outside), (API, outside), ("outside:clients", WEB)}
    assert edges.keys() == pairs
    for pair, (measured, counted) in edges.items():
        assert counted > 10_000
        assert measured == pytest.approx(counted, rel=agents.TOLERANCE), pair


def test_a_laptop_takes_the_edges_and_doctor_finds_nothing_amiss(results):
    found = results["agents"]
    assert {(each["source"], each["target"]) for each in found.graph["edges"]} == found.edges.keys()
    assert found.checked == {"check": "agents", "status": "ok", "summary": "3 of 3 nodes report"}


def test_kindred_routes_by_them_and_the_bytes_between_zones_fall_as_it_said(results):
    found = results["agents"]
    before = found.said["cross_zone_bytes_per_second"] / found.said["bytes_per_second"]
    after = found.routed.cross_zone / found.routed.total
    assert found.routed.cross_zone == pytest.approx(found.routed.kernel, rel=agents.TOLERANCE)
    assert after == pytest.approx(found.promised, abs=0.05)
    assert after < before / 3


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
