"""Copies, other clusters, other devices and gaps, in a real Prometheus, change no figure."""

import json

import httpx
import pytest

from kindred.model.errors import KindredError
from kindred.model.resources import GIB
from kindred.sandbox.processes import free_port
from kindred.sources.prometheus.client import Client
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.peaks import read_needs
from kindred.sources.prometheus.promql import Scope
from testing.exporters import series as s
from testing.exporters.servers import Exporter, Server, backfill
from tests import builders as b
from tests.exporters.shop import NOW, SHOP, names_of

FLOW = s.Flow("web", "cart", 10, 250_000, 750_000)
WEB_CART = ("shop/web", "shop/cart")


def labelled(series, **labels):
    return [one._replace(labels=one.labels | labels) for one in series]


def rates(measured, field="bytes_per_second"):
    return {(edge.source, edge.target): getattr(edge, field) for edge in measured.graph.edges}


@pytest.mark.parametrize("mesh", [s.istio, s.linkerd, s.beyla, s.caretta, s.hubble, s.traces])
def test_a_series_that_is_stored_four_times_counts_once(bench, mesh):
    for job in ("pods", "proxies"):
        for replica in ("0", "1"):
            bench.write(labelled(mesh(FLOW), job=job, prometheus_replica=replica))
    measured = bench.poll(bench.collector(weighing="bytes"))
    expected = 10 if mesh in (s.hubble, s.traces) else 1e6
    assert rates(measured, "weight") == pytest.approx({WEB_CART: expected})


@pytest.mark.parametrize(
    ("one", "other", "proxies"),
    [
        ({"job": "a", "instance": "p:15020"}, {"job": "b", "instance": "p:15090", "app": "x"}, 1),
        ({"job": "a", "instance": "[::1]:15020"}, {"job": "b", "instance": "[::1]:15090"}, 1),
        ({"replica": "a", "instance": "p:15020"}, {"replica": "b", "instance": "p:15020"}, 1),
        ({"replica": "shard-0", "instance": "p:1"}, {"replica": "shard-1", "instance": "q:1"}, 2),
        ({"job": "a", "instance": "p:1"}, {"job": "b", "instance": "q:1"}, 2),
        ({"pod": "web-0"}, {"pod": "web-1"}, 2),
    ],
)
def test_copies_are_told_from_other_proxies(bench, one, other, proxies):
    bench.write(labelled(s.istio(FLOW), **one) + labelled(s.istio(FLOW), **other))
    assert rates(bench.poll()) == pytest.approx({WEB_CART: proxies * 1e6})


def ambient(metric, source, target, reporter, amount, **labels):
    labels |= {"source_workload": source, "destination_workload": target, "reporter": reporter}
    labels |= {"source_workload_namespace": "shop", "destination_workload_namespace": "shop"}
    return s.Series(metric, labels, amount)


@pytest.mark.parametrize(("ztunnel", "named"), [(True, True), (True, False), (False, True)])
def test_a_call_through_a_waypoint_is_its_two_legs(bench, ztunnel, named):
    pod = {"namespace": "shop", "pod": "waypoint-7d9f8c6b5d-x2x4q"} if named else {}
    series = [
        ambient("istio_response_bytes_sum", "web", "api", "waypoint", 1e6, **pod),
        ambient("istio_requests_total", "web", "api", "waypoint", 10, **pod),
    ]
    if ztunnel:
        series.append(ambient("istio_tcp_sent_bytes_total", "web", "waypoint", "source", 1e6))
        series.append(ambient("istio_tcp_sent_bytes_total", "waypoint", "api", "destination", 1e6))
    bench.write(series)
    snapshot = b.snapshot(workloads=[*map(b.workload, ("web", "api", "waypoint"))])
    measured = bench.poll(bench.collector(weighing="requests"), snapshot=snapshot)
    legs = [("shop/web", "shop/waypoint"), ("shop/waypoint", "shop/api")]
    assert rates(measured) == pytest.approx(dict.fromkeys(legs, 1e6))
    assert rates(measured, "weight") == pytest.approx(dict.fromkeys(legs, 10 if named else 1e6))


@pytest.mark.parametrize("claim", [1e15, 1e18])
def test_an_impossible_rate_drowns_no_measured_edge(bench, claim):
    bench.write([*s.istio(FLOW), *s.istio(s.Flow("cart", "db", claim, claim, claim))])
    measured = bench.poll()
    assert rates(measured, "weight") == pytest.approx({WEB_CART: 100})
    assert "ignored" in measured.problems[0]


def link(device, speed, rate):
    labels = {"instance": "n1", "device": device}
    yield s.gauge("node_network_speed_bytes", labels, speed)
    yield s.Series("node_network_receive_bytes_total", labels, rate)
    yield s.Series("node_network_transmit_bytes_total", labels, rate / 2)


def disk(device, busy, rate):
    labels = {"instance": "n1", "device": device}
    yield s.Series("node_disk_io_time_seconds_total", labels, busy)
    yield s.Series("node_disk_read_bytes_total", labels, rate)
    yield s.Series("node_disk_written_bytes_total", labels, 0)


@pytest.mark.parametrize(
    ("devices", "kind", "used", "capacity"),
    [
        ([*link("eth0", 125e6, 120e6), *link("eth1", 3125e6, 0)], "network", 0.96, 125e6),
        ([*link("eth0", 125e6, 100e6), *link("eth1", 3125e6, 500e6)], "network", 0.8, 125e6),
        ([*link("eth0", -125000, 5e6), *link("tap0", 1.25e6, 0)], "network", 0.004, 1.25e9),
        ([*link("eth0", -125000, 5e6), *link("usb0", 1.25e6, 0)], "network", 0.004, 1.25e9),
        ([*disk("sda", 0.9, 180e6), *disk("nvme0n1", 0.3, 900e6)], "storage", 0.9, 200e6),
    ],
)
def test_figures_of_different_devices_are_not_mixed(bench, devices, kind, used, capacity):
    series = [*devices, s.gauge("node_memory_MemTotal_bytes", {"instance": "n1"}, GIB)]
    bench.write(series)
    queried = bench.poll().load.nodes["n1"]
    port, one_node = free_port(), b.snapshot([SHOP.nodes["n1"]])
    collector = Collector(None, exporter_port=port, clock=lambda: bench.now)
    with Exporter(series, clock=lambda: bench.now, port=port):
        bench.poll(collector, snapshot=one_node)
        scraped = bench.poll(collector, at=NOW + 15, snapshot=one_node).load.nodes["n1"]
    for load in (queried, scraped):
        assert (load.used[kind], load.capacity[kind]) == pytest.approx((used, capacity))


def test_a_pod_with_only_its_own_cgroup_has_a_use(bench):
    whole = pod_only(s.pod_series("web-0", cores=0.5, memory=GIB, disk=4e6))
    sandbox = labelled(pod_only(s.pod_series("web-0", cores=0.001)), image="pause")
    bench.write([*whole, *sandbox, *s.pod_series("cart-0", cores=0.2, memory=GIB)])
    use = bench.poll().load.workloads
    assert use["shop/web"].per_pod == pytest.approx({"cpu": 500, "memory": GIB, "storage": 4e6})
    assert use["shop/cart"].per_pod["cpu"] == pytest.approx(200)
    needs = read_needs(Client(bench.url), bench.scope, Owners(SHOP, names_of(SHOP)), now=NOW)
    assert needs["shop/web"].amounts == pytest.approx({"cpu": 500, "memory": GIB})


def pod_only(series):
    return [one for one in series if one.labels.get("container") == ""]


@pytest.fixture
def shared(bench):
    """Writes series that name their own clusters, and polls them with a further match."""
    test = str(abs(hash(bench.cluster)))

    def poll(series, match=""):
        if series:
            backfill(bench.url, series, start=NOW - 600, end=NOW, labels={"test": test})
        scope = Scope.parse(f"test={test},{match}")
        collector = Collector(Client(bench.url), scope=scope, clock=lambda: NOW)
        return collector.poll(SHOP, names_of(SHOP))

    return poll


def cluster(scale, node=None, **labels):
    series = [*s.istio(s.Flow("web", "cart", 1, 0, 1000 * scale))]
    if node:
        series += s.node_series({"instance": node}) + s.pod_series("web-0", cores=scale / 10)
    return labelled(series, **labels)


@pytest.mark.parametrize(
    ("label", "ours", "other"),
    [
        *(("cluster", "a.(1)", "ax1"), ("k8s_cluster_name", "a", "b"), ("cluster", "", "remote")),
        *(
            ("env", "prod", "test"),
            ("fleet", "", "b"),
            ("fleet", "a", ""),
            ("prometheus", "a", "b"),
        ),
    ],
)
def test_this_cluster_is_known_by_its_nodes(shared, label, ours, other):
    measured = shared(cluster(1, "n1", **{label: ours}) + cluster(50, "far", **{label: other}))
    assert rates(measured) == pytest.approx({WEB_CART: 1000})
    assert measured.load.workloads["shop/web"].per_pod["cpu"] == pytest.approx(100)
    assert not measured.problems


@pytest.mark.parametrize("node", [None, "n1"])
def test_clusters_that_cannot_be_told_apart_are_refused(shared, node):
    measured = shared(cluster(1, node, cluster="a") + cluster(50, node, cluster="b"))
    assert (measured.graph.edges, measured.load.nodes, measured.load.workloads) == ((), {}, {})
    [problem] = measured.problems
    assert 'several clusters (cluster="a", cluster="b")' in problem
    assert "--prometheus-match cluster=NAME" in problem
    assert rates(shared([], "cluster=a")) == pytest.approx({WEB_CART: 1000})


@pytest.mark.parametrize(("label", "node"), [("env", None), ("scraper", "n1")])
def test_so_are_clusters_or_copies_under_another_label(shared, label, node):
    measured = shared(cluster(1, node, **{label: "a"}) + cluster(1, node, **{label: "b"}))
    assert not measured.graph.edges
    assert f"--prometheus-match {label}=NAME" in measured.problems[0]
    assert rates(shared([], f"{label}=a")) == pytest.approx({WEB_CART: 1000})


def test_other_machines_and_the_labels_of_pods_leave_nothing_out(shared):
    ours = s.node_series({"instance": "n1", "job": "nodes", "pool": "a"})
    machine = s.node_series({"instance": "vm", "job": "machines"})
    calls = cluster(1, env="a", pod="web-0") + cluster(2, env="b", pod="web-1")
    measured = shared(ours + machine + calls)
    assert (rates(measured), measured.problems) == (pytest.approx({WEB_CART: 3000}), [])


def our_node(*, kubelet=True, **labels):
    pods = s.pod_series("web-0", cores=0.1) if kubelet else []
    return labelled(s.node_series({"instance": "n1"}) + pods, **labels)


@pytest.mark.parametrize(
    ("node", "machine", "pods"),
    [
        ({}, {"env": "prod"}, [{"env": "prod"}, {"env": "prod"}]),
        ({"kubelet": False}, {"env": "prod"}, [{"env": "prod"}, {"env": "prod"}]),
        ({}, {"env": "prod"}, [{"env": "prod"}, {}]),
        ({}, {"team": "shop"}, [{"team": "shop"}, {}]),
        ({"env": "k8s"}, {"env": "prod"}, [{"env": "prod"}, {"env": "prod"}]),
        ({"env": "prod"}, {}, [{"env": "prod"}, {}]),
        ({"cluster": "a"}, {}, [{}, {}]),
    ],
)
def test_a_machine_outside_is_no_second_cluster(shared, node, machine, pods):
    calls = cluster(1, pod="web-0", **pods[0]) + cluster(2, pod="web-1", **pods[1])
    measured = shared(our_node(**node) + s.node_series({"instance": "vm", **machine}) + calls)
    assert (rates(measured), measured.problems) == (pytest.approx({WEB_CART: 3000}), [])


@pytest.mark.parametrize(
    ("label", "own", "rate", "said"),
    [
        ("env", "a", 1000, "are left out"),
        ("cluster", "", 1000, "are left out"),
        ("env", "", 3000, "count as this cluster's"),
    ],
)
def test_machines_that_may_be_a_cluster_give_a_warning(shared, label, own, rate, said):
    ours = labelled(our_node(kubelet=False) + cluster(1), **{label: own})
    theirs = labelled(s.node_series({"instance": "far"}) + cluster(2), **{label: "b"})
    measured = shared(ours + theirs)
    assert rates(measured) == pytest.approx({WEB_CART: rate})
    [problem] = measured.problems
    assert f'series with {label}="b" {said}' in problem


@pytest.mark.parametrize("label", ["env", "region"])
@pytest.mark.parametrize("machines", ["", "ab"])
def test_a_label_on_only_some_pods_is_no_second_cluster(shared, label, machines):
    series = cluster(1, pod="web-0", **{label: "a"}) + cluster(2, pod="web-1")
    for name in machines:
        series += s.node_series({"instance": f"vm-{name}", label: name})
    measured = shared(series)
    assert rates(measured) == pytest.approx({WEB_CART: 3000})
    assert not [problem for problem in measured.problems if "cluster" in problem]


def test_a_label_on_only_some_kubelets_is_a_second_cluster(shared):
    measured = shared(cluster(1, "near") + cluster(50, "far", env="b"))
    assert not measured.graph.edges
    assert "--prometheus-match env=NAME" in measured.problems[0]


def test_istios_own_cluster_labels_count_too(shared):
    ours, other = ({"source_cluster": name, "destination_cluster": name} for name in "ab")
    across = cluster(7, source_cluster="a", destination_cluster="b")
    sent = [one for one in across if one.labels.get("reporter") == "source"]
    alone = shared([*cluster(1, **ours), *sent, *s.node_series({"instance": "n1"})])
    assert rates(alone) == pytest.approx({WEB_CART: 1000})
    assert "--prometheus-match source_cluster=NAME" in shared(cluster(50, **other)).problems[0]
    chosen = shared([], "source_cluster=a")
    assert (rates(chosen), chosen.load.nodes.keys()) == (rates(alone), {"n1"})


def test_a_label_that_only_some_jobs_add_is_no_second_cluster(shared):
    measured = shared(cluster(1) + s.node_series({"instance": "n1", "cluster": "a"}))
    assert rates(measured) == pytest.approx({WEB_CART: 1000})
    assert (measured.load.nodes.keys(), measured.problems) == ({"n1"}, [])


@pytest.mark.parametrize("mark", [{"isPartial": True}, {"warnings": ["a store is down"]}])
def test_a_partial_reply_is_reported_and_lowers_nothing(bench, mark):
    flows = [FLOW, s.Flow("cart", "db", 5, 10, 10)]
    bench.write([one for flow in flows for one in s.istio(flow)], end=NOW + 600)

    def halved(request):
        reply = http.get(request.path).json()
        if "rate%28istio" in request.path:
            kept = [one for one in reply["data"]["result"] if "db" not in one["metric"].values()]
            for one in kept:
                one["value"][1] = str(float(one["value"][1]) / 2)
            reply["data"]["result"] = kept
        return 200, json.dumps(reply | mark).encode()

    collector = bench.collector()
    whole = bench.poll(collector)
    with httpx.Client(base_url=bench.url, trust_env=False) as http, Server(halved) as server:
        collector.client = Client(server.url)
        partial = bench.poll(collector, at=NOW + 600)
        with pytest.raises(KindredError, match="a day's use"):
            read_needs(collector.client, bench.scope, Owners(SHOP, names_of(SHOP)), now=NOW)
    assert len(partial.problems) == 1
    for field in ("weight", "bytes_per_second"):
        assert rates(partial, field) == rates(whole, field)
    # The request line that proxies such as nginx accept.
    assert max(len(request.path) for request in server.requests) < 8000
