"""Keeps one namespace's weights from drowning those of all the others.

An edge counts by its share of the whole graph, and a tenant can declare or report any weight.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from msgspec.structs import replace

from kindred.model.graph import Edge, Graph
from kindred.model.outside import CLIENTS

# Diluted this much, a call still counts for more than an even load does.
MAX_GAP = 64
# A namespace with more edges may weigh more, but only so far: edges cost a tenant nothing.
MAX_EDGES_COUNTED = 32


class Total(NamedTuple):
    """Of the edges that start in one namespace."""

    weight: float = 0.0
    edges: int = 0

    @classmethod
    def of(cls, edges: Iterable[Edge]) -> Self:
        weights = [edge.weight for edge in edges if edge.weight]
        return cls(sum(weights), min(len(weights), MAX_EDGES_COUNTED))


def exponents(totals: Mapping[str, Total]) -> dict[str, int]:
    """For each namespace whose weights must change: the power of two to multiply them by.

    None then weighs over MAX_GAP times as much as all lighter ones together, or that much for
    each edge if it has more edges. All ratios on either side of a gap stay as they are, and so do
    the weights on the side with most edges. Whole powers keep small changes from rescaling any.
    """
    halvings: dict[str, int] = {}
    sides, halved, lighter = Counter[int](), 0, Total()
    for (weight, edges), name in sorted((t, name) for name, t in totals.items() if t.weight):
        if lighter.weight:
            most = MAX_GAP * lighter.weight * max(edges / lighter.edges, 1)
            halved = max(halved, math.ceil(math.log2(weight) - math.log2(most)))
        halvings[name] = halved
        sides[halved] += edges
        lighter = Total(lighter.weight + math.ldexp(weight, -halved), lighter.edges + edges)
    kept = max(sides, key=sides.__getitem__, default=0)
    return {name: kept - own for name, own in halvings.items() if own != kept}


def scaled(edge: Edge, exponent: int) -> Edge:
    return replace(edge, weight=math.ldexp(edge.weight, exponent)) if exponent else edge


def close_gaps(graph: Graph) -> Graph:
    owned = defaultdict(list)
    for edge in graph.edges:
        owned[_namespace(edge)].append(edge)
    if not (found := exponents({name: Total.of(edges) for name, edges in owned.items()})):
        return graph
    return replace(graph, edges=tuple(scaled(e, found.get(_namespace(e), 0)) for e in graph.edges))


def _namespace(edge: Edge) -> str:
    return (edge.target if edge.source == CLIENTS else edge.source).partition("/")[0]
