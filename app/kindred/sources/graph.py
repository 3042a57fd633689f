"""The one order of precedence among the sources of edges, and one scale for their weights."""

from statistics import median

from msgspec.structs import replace

from kindred.model.graph import Edge, Graph
from kindred.sources.weight_gaps import close_gaps


def traffic_graph(
    declared: Graph, *, file: Graph | None = None, prometheus: Graph | None = None
) -> Graph:
    """Prometheus outranks the traffic file, which outranks what is declared or inferred.

    A measured edge replaces any with the same source and target, and keeps its weight. The edges
    that remain keep their ratios, and are scaled so that the median of the graph they came from
    equals the measured median, or by less if together they would outweigh all that was measured.
    """
    graph = _overlay(declared, file)
    if prometheus and prometheus.edges:
        # The file is the operator's word, but a tenant has a say in what is measured.
        return close_gaps(_overlay(graph, close_gaps(prometheus)))
    return _overlay(graph, prometheus)


def measured_graph(*, prometheus: Graph, agents: Graph) -> Graph:
    """The agents outrank Prometheus, since they count the bytes that are billed.

    Their edges hold both directions, so one that a mesh reports for the replies gives way too.
    """
    replies = {(edge.target, edge.source) for edge in agents.edges if not edge.uncounted}
    rest = tuple(edge for edge in prometheus.edges if (edge.source, edge.target) not in replies)
    reported = replace(prometheus, edges=rest)
    return _overlay(close_gaps(reported), agents) if agents.edges else prometheus


def _overlay(lower: Graph, upper: Graph | None) -> Graph:
    if upper is None or not (upper.edges or upper.notices):
        return lower
    edges = {(edge.source, edge.target): edge for edge in upper.edges}
    for edge in lower.edges:
        # A measurement names workloads, and may have guessed another of the target's Services.
        if edge.node_only and (over := edges.get(pair := (edge.source, edge.target))):
            edges[pair] = replace(over, routing=edge.routing, service=edge.service, node_only=True)
    rest = [edge for edge in lower.edges if (edge.source, edge.target) not in edges]
    ours, theirs = (
        [max(e.weight, e.uncounted) for e in graph.edges if e.weight > 0]
        for graph in (lower, upper)
    )
    scale = median(theirs) / median(ours) if ours and theirs else 1.0
    for edge in lower.edges:
        if (over := edges.get(pair := (edge.source, edge.target))) and over.uncounted:
            edges[pair] = _completed(over, edge, scale)
    if theirs and (unmeasured := sum(edge.weight for edge in rest)):
        scale = min(scale, sum(theirs) / unmeasured)
    edges |= {
        (edge.source, edge.target): replace(edge, weight=edge.weight * scale) for edge in rest
    }
    return Graph(tuple(edges[pair] for pair in sorted(edges)), lower.notices + upper.notices)


def _completed(edge: Edge, other: Edge, scale: float) -> Edge:
    """What the agents see and cannot count, another source may know."""
    if other.bytes_per_second is None:
        return replace(edge, weight=max(edge.weight, min(other.weight * scale, edge.uncounted)))
    size = max(other.bytes_per_second, edge.bytes_per_second or 0.0)
    return replace(edge, weight=max(edge.weight, size), bytes_per_second=size, uncounted=0.0)
