import pytest

from kindred.model.graph import Graph, Notice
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
