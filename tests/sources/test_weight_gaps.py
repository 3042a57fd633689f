import random
from itertools import groupby

import pytest

from kindred.model.graph import Edge, Graph
from kindred.model.outside import CLIENTS
from kindred.sources.graph import traffic_graph
from kindred.sources.weight_gaps import MAX_EDGES_COUNTED, MAX_GAP, Declared, close_gaps


def graph(**namespaces):
    return Graph(
        tuple(
            Edge(f"{name}/w{n:04}", f"{name}/db", weight)
            for name, weights in sorted(namespaces.items())
            for n, weight in enumerate(weights)
        )
    )


def closed(found):
    owned = groupby(found.edges, lambda edge: edge.source.partition("/")[0])
    return Graph(close_gaps({name: Declared(tuple(edges)) for name, edges in owned}))


def weights(found, namespace):
    return [edge.weight for edge in found.edges if edge.source.startswith(f"{namespace}/")]


def share(found, namespace):
    return sum(weights(found, namespace)) / sum(edge.weight for edge in found.edges)


@pytest.mark.parametrize(
    "honest",
    [
        graph(),
        graph(shop=[1e15, 1, 0]),
        graph(shop=[5] * 300, monitoring=[1]),
        graph(idle=[0], a=[1, 2], b=[100, 30], c=[2000, 4000], d=[1e5]),
    ],
)
def test_a_graph_with_no_gap_is_unchanged(honest):
    assert all(a is b for a, b in zip(closed(honest).edges, honest.edges, strict=True))


@pytest.mark.parametrize("seed", range(50))
def test_whatever_one_namespace_claims_the_others_keep_their_ratios_and_a_share(seed):
    draw = random.Random(seed)
    honest = {name: [draw.randint(1, 7) for _ in range(draw.randint(1, 40))] for name in "ab"}
    size = draw.choice([5e-324, 1e-9, 1, 1e3, 1e15, 1e24])
    claims = [size * draw.randint(1, 9) for _ in range(draw.choice([1, 10, 1000]))]
    found = closed(graph(hostile=claims, **honest))
    kept, declared = weights(found, "a") + weights(found, "b"), honest["a"] + honest["b"]
    assert [w / kept[0] for w in kept] == pytest.approx([w / declared[0] for w in declared], 0.01)
    most = MAX_GAP * max(MAX_EDGES_COUNTED / len(declared), 1)
    assert sum(weights(found, "hostile")) <= most * sum(kept)


@pytest.mark.parametrize("claim", [1e-300, 1e15])
def test_the_side_with_most_edges_keeps_its_weights(claim):
    found = closed(graph(hostile=[claim], shop=[1, 20]))
    assert weights(found, "shop") == [1, 20]
    assert 1 / (2 * MAX_GAP) < weights(found, "hostile")[0] / 21 <= MAX_GAP


def test_calls_from_outside_count_for_the_namespace_that_they_enter():
    def entering(name):
        calls = Edge(CLIENTS, f"{name}/a", 1), Edge(CLIENTS, f"{name}/b", 1)
        measured = Graph((*calls, Edge(CLIENTS, f"{name}/c", 1e9)))
        return traffic_graph(graph(shop=[1, 1, 1]), prometheus=measured)

    assert weights(entering("shop"), "shop") == [1, 1, 1]
    assert share(entering("hostile"), "shop") > 0.01


def test_claimed_traffic_drowns_no_unmeasured_edges_and_changes_no_measured_ones():
    claimed = graph(hostile=[1e-9, 1e-9, 1e18])
    assert share(traffic_graph(graph(shop=[1, 2, 3]), prometheus=claimed), "shop") > 0.007
    both = graph(hostile=[1e18], shop=[10, 30])
    assert weights(traffic_graph(Graph(), prometheus=both), "shop") == [10, 30]


def test_the_operators_file_is_taken_as_it_is():
    file = graph(a=[1e12], b=[1])
    assert traffic_graph(Graph(), file=file) == file
