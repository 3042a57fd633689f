"""Each mesh's series, in a real Prometheus, give the true graph."""

import pytest
from msgspec.structs import replace

from kindred.sources.prometheus.history import DAY
from kindred.sources.prometheus.learned import Learned
from kindred.sources.prometheus.meshes import own_query
from testing.exporters import series as s
from tests import builders as b
from tests.exporters.shop import NOW

TRUTH = [s.Flow("web", "cart", 90, 1000, 3000), s.Flow("cart", "db", 10, 2000, 10000)]
WEB_CART, CART_DB = ("shop/web", "shop/cart"), ("shop/cart", "shop/db")


def exported(*meshes, flows=TRUTH):
    return [one for mesh in meshes for flow in flows for one in mesh(flow)]


def by_pair(measured, field="weight"):
    return {(edge.source, edge.target): getattr(edge, field) for edge in measured.graph.edges}


@pytest.mark.parametrize(
    ("mesh", "name", "has_requests", "has_bytes"),
    [
        (s.istio, "istio", True, True),
        (s.linkerd, "linkerd", True, True),
        (s.hubble, "hubble", True, False),
        (s.hubble_flows, "hubble flows", True, False),
        (s.beyla, "beyla", False, True),
        (s.obi, "beyla", False, True),
        (s.caretta, "caretta", False, True),
        (s.traces, "traces", True, False),
    ],
)
def test_double_reports_and_resets_give_the_true_graph(bench, mesh, name, has_requests, has_bytes):
    bench.write(exported(mesh), resets={NOW - 120})
    measured = bench.poll(bench.collector(weighing="requests"))
    requests, sizes = {WEB_CART: 90, CART_DB: 10}, {WEB_CART: 4000, CART_DB: 12000}
    assert by_pair(measured) == pytest.approx(requests if has_requests else sizes)
    unknown = dict.fromkeys(sizes)
    assert by_pair(measured, "bytes_per_second") == pytest.approx(sizes if has_bytes else unknown)
    assert {(e.origin, e.evidence, e.sampled_at) for e in measured.graph.edges} == {
        ("measured", name, NOW)
    }
    assert by_pair(measured, "routing") == {WEB_CART: "zone", CART_DB: "local"}


@pytest.mark.parametrize(
    ("weighing", "weights"),
    [("requests", (90, 10)), ("bytes", (4000, 12000)), ("blend", (45 + 12.5, 5 + 37.5))],
)
def test_several_meshes_count_an_edge_once(bench, weighing, weights):
    bench.write(exported(s.istio, s.hubble, s.caretta, s.traces))
    measured = bench.poll(bench.collector(weighing=weighing))
    assert by_pair(measured) == pytest.approx(dict(zip((WEB_CART, CART_DB), weights, strict=True)))


def test_meshes_fill_each_others_gaps(bench):
    bench.write(exported(s.traces, flows=TRUTH[:1]) + exported(s.caretta))
    assert by_pair(bench.poll(), "evidence") == {WEB_CART: "traces, caretta", CART_DB: "caretta"}


def test_a_name_is_not_taken_for_its_namesake(bench):
    other = replace(b.workload("web"), key="blog/web")
    snapshot = b.snapshot(workloads=[*map(b.workload, ("web", "cart", "db")), other])
    foreign = {"destination_workload_namespace": "elsewhere"}
    bench.write(exported(s.traces))
    bench.write([one._replace(labels=one.labels | foreign) for one in exported(s.istio)])
    measured = bench.poll(snapshot=snapshot)
    assert by_pair(measured) == pytest.approx({CART_DB: 10})
    assert {st.query: st.unmatched for st in measured.statuses}["traces requests"] == 3


def test_own_query_replaces_detection(bench):
    calls = s.Series("calls_total", {"source": "db", "target": "shop/user"}, 7)
    bench.write([*exported(s.istio), calls])
    collector = bench.collector(meshes=[own_query("requests", "rate(calls_total[5m])")])
    assert by_pair(bench.poll(collector)) == pytest.approx({("shop/db", "shop/user"): 7})


def test_own_query_with_the_wrong_labels_is_reported(bench):
    measured = bench.poll(bench.collector(meshes=[own_query("bytes", "vector(1)")]))
    assert "no series names a known node or workload (own query bytes)" in measured.problems[0]


def trace(source, target, rate):
    labels = {"client": source, "server": target}
    return s.Series("traces_service_graph_request_total", labels, rate)


def test_edges_appear_change_and_fade(bench):
    shift = [trace("web", "cart", lambda at: 100 * (at <= NOW))]
    shift += [trace("web", "db", lambda at: 100 * (at > NOW))]
    bench.write(shift, end=NOW + 600)
    collector = bench.collector()
    assert by_pair(bench.poll(collector)) == pytest.approx({WEB_CART: 100})
    later = by_pair(bench.poll(collector, at=NOW + 600))
    assert later == pytest.approx({WEB_CART: 50, ("shop/web", "shop/db"): 100}, rel=0.01)

    successor = bench.collector()
    successor.learned = Learned.decode(collector.learned.encode())
    assert successor.learned == collector.learned
    assert by_pair(bench.poll(successor)) == later


def test_a_daily_peak_counts_at_night_on_the_first_poll(own_bench):
    def busy(at):
        return NOW - 14 * 3600 < at <= NOW - 12 * 3600

    link = {"client_name": "web", "server_name": "cart", "role": "1"}
    day = [trace("web", "cart", lambda at: 1000 * busy(at)), trace("cart", "db", 10)]
    day.append(s.Series("caretta_links_observed", link, lambda at: 12000 * busy(at)))
    day.append(s.Series("caretta_links_observed", link | {"client_name": "db"}, 1))
    own_bench.write(day, start=NOW - int(DAY) - 1800, step=60)
    measured = own_bench.poll(own_bench.collector(weighing="requests"))
    assert by_pair(measured) == pytest.approx({WEB_CART: 1000 * 0.5**0.5 / 2, CART_DB: 10})
    # Money follows the day's mean, not the peak.
    assert by_pair(measured, "bytes_per_second")[WEB_CART] == pytest.approx(1000, rel=0.05)
