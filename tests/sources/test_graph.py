import pytest

from kindred.model.graph import Edge, Graph, Notice
from kindred.placement.routing import deliver, inflow_of
from kindred.sources.graph import measured_graph, traffic_graph
from tests.builders import edge


def graph(origin="declared", **weights):
    return Graph(tuple(edge("web", name, w, origin=origin) for name, w in sorted(weights.items())))


def weights(combined):
    return {one.target.removeprefix("shop/"): one.weight for one in combined.edges}


def test_with_nothing_measured_the_graph_is_unchanged():
    stated = graph(a=1, b=10)
    assert traffic_graph(stated, file=Graph()) is stated


def test_a_measured_edge_replaces_and_the_rest_take_its_scale():
    combined = traffic_graph(graph(a=1, b=1, c=2), file=graph("measured", a=100, d=300, e=9000))
    assert weights(combined) == {"a": 100, "b": 300, "c": 600, "d": 300, "e": 9000}
    assert [one.origin for one in combined.edges][:2] == ["measured", "declared"]


def test_unmeasured_edges_never_outweigh_the_measured():
    combined = traffic_graph(graph(a=1, b=1, c=3), file=graph("measured", a=1000))
    assert weights(combined) == {"a": 1000, "b": 250, "c": 750}


def test_the_unit_of_neither_graph_matters():
    one = weights(traffic_graph(graph(a=1, b=4), file=graph("measured", c=5, d=70)))
    other = weights(traffic_graph(graph(a=10, b=40), file=graph("measured", c=5000, d=70_000)))
    assert other == pytest.approx({name: weight * 1000 for name, weight in one.items()})


def test_an_edge_measured_as_idle_is_idle():
    assert weights(traffic_graph(graph(a=5, b=2), file=graph("measured", a=0))) == {"a": 0, "b": 2}


def test_prometheus_outranks_the_file_and_notices_are_kept():
    notice = Notice("shop/web", "UnknownDependency", "no such name")
    file = Graph(graph("measured", a=2).edges, (notice,))
    combined = traffic_graph(graph(a=1), file=file, prometheus=graph("measured", a=3))
    assert (weights(combined), combined.notices) == ({"a": 3}, (notice,))


def test_agents_outrank_prometheus_in_both_directions():
    mesh = Graph((edge("a", "web", 5), edge("web", "a", 5), edge("web", "b", 10)))
    seen = graph("measured", a=1000)
    combined = measured_graph(prometheus=mesh, agents=seen)
    assert (combined.edges[0], list(weights(combined))) == (seen.edges[0], ["a", "b"])
    assert measured_graph(prometheus=mesh, agents=Graph()) is mesh


def call(source, target, weight, size=None):
    return Edge(source, target, weight, "measured", bytes_per_second=size)


def by_source(combined):
    return {one.source: one.weight for one in combined.edges}


@pytest.mark.parametrize("declared", [Graph(), graph(a=1, b=5)])
def test_measured_traffic_keeps_its_weights_across_any_gap(declared):
    calls = (call("a/etl", "a/db", 1e9), call("a/web", "c/api", 1e3), call("b/job", "c/api", 10))
    assert traffic_graph(declared, prometheus=Graph(calls)).edges[:3] == calls


def test_a_gap_in_measured_traffic_hides_no_overloaded_endpoint():
    calls = (call("a/etl", "a/db", 1e9), call("a/web", "c/api", 900), call("b/job", "c/api", 100))
    to_api = traffic_graph(Graph(), prometheus=Graph(calls)).edges[1:]
    inflow = inflow_of(to_api, {"a/web": {"n1": 1}, "b/job": {"n2": 1}})
    assert deliver(inflow, {"n1": 1, "n2": 1}, "local", {}).peak_load == pytest.approx(1.8)


def test_beside_the_agents_a_mesh_weighs_its_bytes():
    calls = (call("a/web", "c/api", 40, 9e6), call("a/x", "c/api", 50, 9e5), call("a/y", "a/z", 9))
    seen = Graph((call("b/job", "c/api", 1e3, 1e3),))
    combined = measured_graph(prometheus=Graph(calls), agents=seen)
    expected = {"a/web": 9e6, "a/x": 9e5, "a/y": 9.9e5, "b/job": 1e3}
    assert by_source(combined) == pytest.approx(expected)


def test_bytes_put_a_file_and_a_mesh_on_one_scale():
    file = Graph((call("a/web", "c/api", 900, 9e6),))
    mesh = Graph((call("b/job", "c/api", 100, 1e6),))
    combined = traffic_graph(graph(a=1), file=file, prometheus=mesh)
    assert by_source(combined) == pytest.approx({"a/web": 900, "b/job": 100, "shop/web": 500})


def test_without_bytes_the_calls_that_both_measured_do():
    mesh = Graph((call("a/web", "c/api", 90), call("b/job", "c/api", 10)))
    seen = Graph((call("b/job", "c/api", 1e3, 1e3),))
    combined = measured_graph(prometheus=mesh, agents=seen)
    assert by_source(combined) == pytest.approx({"a/web": 9e3, "b/job": 1e3})


def test_a_guess_is_not_raised_above_the_measured_callers_of_its_service():
    calls = (call("a/etl", "a/db", 1e9), call("a/web", "c/api", 10), call("a/x", "c/api", 10))
    combined = traffic_graph(Graph((Edge("b/job", "c/api"),)), prometheus=Graph(calls))
    assert by_source(combined) == {"a/etl": 1e9, "a/web": 10, "a/x": 10, "b/job": 10}
