"""Keeps one namespace's weights from drowning the unmeasured edges of all the others.

An edge counts by its share of the whole graph, and a tenant can declare or report any weight.
Measured edges are never scaled here: endpoint loads and reported shares follow from them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import NamedTuple, Self

from msgspec.structs import replace

from kindred.model.graph import Edge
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


def _exponents(totals: Mapping[str, Total]) -> dict[str, int]:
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


class Declared:
    """The declared and inferred edges that start in one namespace."""

    def __init__(self, edges: tuple[Edge, ...] = ()) -> None:
        self.edges, self.total = edges, Total.of(edges)
        self.by_service: defaultdict[str, float] = defaultdict(float)
        for edge in edges:
            if edge.weight:
                self.by_service[_service(edge)] += edge.weight
        self._by: tuple[int, Mapping[str, int]] = 0, {}
        self._scaled = edges

    def scaled(self, exponent: int, shared: Mapping[str, int]) -> tuple[Edge, ...]:
        """By that power of two, or the Service's own. The same objects until either changes."""
        if self._by != (exponent, shared):
            self._by = exponent, shared
            self._scaled = tuple(_scaled(e, shared.get(_service(e), exponent)) for e in self.edges)
        return self._scaled


def close_gaps(namespaces: Mapping[str, Declared]) -> tuple[Edge, ...]:
    """All their edges. Those to one Service are scaled alike, since its loads follow from them."""
    by = _exponents({name: one.total for name, one in namespaces.items()})
    affected = {service for name in by for service in namespaces[name].by_service}
    callers = defaultdict(list)
    for name, one in namespaces.items() if by else ():
        for service in affected.intersection(one.by_service):
            callers[service].append(name)
    shared: dict[str, dict[str, int]] = {name: {} for name in namespaces}
    for service, names in callers.items():
        if len(names) > 1:
            calls = [(namespaces[name].by_service[service], by.get(name, 0)) for name in names]
            # The Service weighs about what its callers would, each scaled with its namespace.
            wanted = sum(math.ldexp(*call) for call in calls) or math.ulp(0)
            exponent = round(math.log2(wanted) - math.log2(sum(weight for weight, _ in calls)))
            for name in names:
                shared[name][service] = exponent
    parts = (one.scaled(by.get(name, 0), shared[name]) for name, one in namespaces.items())
    return tuple(chain.from_iterable(parts))


def raised(guesses: Collection[Edge], measured: Collection[Edge]) -> list[Edge]:
    """The guesses, with those of namespaces that nothing measures raised to within the gap.

    A Service that a measured namespace calls is left alone, or a guess would hide its real load.
    """
    known = set(map(_namespace, measured))
    fixed = {_service(edge) for edge in chain(measured, guesses) if _namespace(edge) in known}
    free = Total.of(edge for edge in guesses if _service(edge) not in fixed)
    by = _exponents({"free": free, "measured": Total.of(measured)})
    exponent = max(by.get("free", 0) - by.get("measured", 0), 0)
    return [edge if _service(edge) in fixed else _scaled(edge, exponent) for edge in guesses]


def _scaled(edge: Edge, exponent: int) -> Edge:
    return replace(edge, weight=math.ldexp(edge.weight, exponent)) if exponent else edge


def _service(edge: Edge) -> str:
    return edge.service or edge.target


def _namespace(edge: Edge) -> str:
    return (edge.target if edge.source == CLIENTS else edge.source).partition("/")[0]
