"""The one order of precedence among the sources of edges, and one scale for their weights."""

from collections.abc import Iterable, Sequence
from statistics import median

from msgspec.structs import replace

from kindred.model.graph import Edge, Graph
from kindred.sources.weight_gaps import raised

# Dividing by less than this could overflow.
_IDLE = 1e-30


def traffic_graph(
    declared: Graph, *, file: Graph | None = None, prometheus: Graph | None = None
) -> Graph:
    """Prometheus outranks the traffic file, which outranks what is declared or inferred.

    A measured edge replaces any with the same source and target, and keeps its weight. The file's
    other edges are converted to Prometheus's unit. The unmeasured ones keep their ratios, and are
    scaled so that the median of the graph they came from equals the measured median, or by less
    if together they would outweigh all that was measured.
    """
    measured = file or Graph()
    if prometheus and (prometheus.edges or prometheus.notices):
        measured = _overlay(measured, prometheus, _conversion(measured, prometheus))
    # The file is the operator's word, but a tenant has a say in what Prometheus holds.
    return _overlay(declared, measured, None, guard=bool(prometheus and prometheus.edges))


def measured_graph(*, prometheus: Graph, agents: Graph) -> Graph:
    """The agents outrank Prometheus, since they count the bytes that are billed.

    Their edges hold both directions, so one that a mesh reports for the replies gives way too.
    """
    if not agents.edges:
        return prometheus
    replies = {(edge.target, edge.source) for edge in agents.edges if not edge.uncounted}
    rest = tuple(edge for edge in prometheus.edges if (edge.source, edge.target) not in replies)
    if not (per_byte := _per_byte(prometheus)):
        return _overlay(replace(prometheus, edges=rest), agents, _conversion(prometheus, agents))
    in_bytes = tuple(replace(e, weight=e.bytes_per_second or e.weight / per_byte) for e in rest)
    return _overlay(replace(prometheus, edges=in_bytes), agents, 1.0)


def _conversion(lower: Graph, upper: Graph) -> float | None:
    """From one measurement's unit to another's: by their bytes, or else by the calls in both."""
    if (ours := _per_byte(lower)) and (theirs := _per_byte(upper)):
        return theirs / ours
    counted = {(e.source, e.target): e.weight for e in upper.edges if not e.uncounted}
    return _ratio((counted.get((e.source, e.target)), e.weight) for e in lower.edges)


def _per_byte(graph: Graph) -> float | None:
    return _ratio((e.weight, e.bytes_per_second) for e in graph.edges if not e.uncounted)


def _ratio(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """Of the sums, over the pairs in which both have traffic."""
    known = [(a, b) for a, b in pairs if a and b and min(a, b) > _IDLE]
    return sum(a for a, _ in known) / sum(b for _, b in known) if known else None


def _overlay(lower: Graph, upper: Graph, scale: float | None, *, guard: bool = False) -> Graph:
    """`scale` turns the lower unit into the upper. If it is None, the medians are matched."""
    if not (upper.edges or upper.notices):
        return lower
    edges = {(edge.source, edge.target): edge for edge in upper.edges}
    for edge in lower.edges:
        # A measurement names workloads, and may have guessed another of the target's Services.
        if edge.node_only and (over := edges.get(pair := (edge.source, edge.target))):
            edges[pair] = replace(over, routing=edge.routing, service=edge.service, node_only=True)
    rest = [edge for edge in lower.edges if (edge.source, edge.target) not in edges]
    scale, of_rest = (scale, scale) if scale else _guessed_scales(lower, upper, rest)
    for edge in lower.edges:
        if (over := edges.get(pair := (edge.source, edge.target))) and over.uncounted:
            edges[pair] = _completed(over, edge, scale)
    rest = [replace(edge, weight=edge.weight * of_rest) for edge in rest]
    if guard:
        rest = raised(rest, edges.values())
    edges |= {(edge.source, edge.target): edge for edge in rest}
    return Graph(tuple(edges[pair] for pair in sorted(edges)), lower.notices + upper.notices)


def _guessed_scales(lower: Graph, upper: Graph, rest: Sequence[Edge]) -> tuple[float, float]:
    """The one that matches the medians, and at most that for the edges which remain."""
    ours, theirs = (
        [max(e.weight, e.uncounted) for e in graph.edges if e.weight > 0]
        for graph in (lower, upper)
    )
    scale = median(theirs) / median(ours) if ours and theirs else 1.0
    if theirs and (unmeasured := sum(edge.weight for edge in rest)):
        return scale, min(scale, sum(theirs) / unmeasured)
    return scale, scale


def _completed(edge: Edge, other: Edge, scale: float) -> Edge:
    """What the agents see and cannot count, another source may know."""
    if other.bytes_per_second is None:
        return replace(edge, weight=max(edge.weight, min(other.weight * scale, edge.uncounted)))
    size = max(other.bytes_per_second, edge.bytes_per_second or 0.0)
    return replace(edge, weight=max(edge.weight, size), bytes_per_second=size, uncounted=0.0)
