"""Edges for connections that have no byte counters, since they are older than the agents.

What a pod's interface carried beyond its counted flows is the most that they can have carried.
A connection that stays in its zone weighs that much, so that no smaller gain parts its ends. One
that leaves its zone may as well be idle, so it pulls nothing.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from kindred.model.outside import is_outside
from kindred.sources.prometheus.history import History, Pair

# In place of a pair's bytes: whether any of its connections stays in its zone. They are far enough
# apart for no sum or mean to mix them up.
NEAR, FAR = 1e12, 1.0
_LEAST_NEAR = 1e7
# A rival gains both a node and a zone, where a partner outside the cluster has only a zone to lose.
_OUTSIDE_WEIGHT = 2.0


class Uncounted(NamedTuple):
    # What it adds to the edge's weight.
    weight: float
    # The pair's share of what its caller carried uncounted, each second.
    bytes_per_second: float


def estimates(history: History) -> Mapping[Pair, Uncounted]:
    """The history has NEAR or FAR for a pair, and a workload's bytes as a pair with itself."""
    own = {trace.source: trace for trace in history.traces if trace.source == trace.target}
    bounds: dict[Pair, tuple[float, float]] = {}
    totals: defaultdict[str, float] = defaultdict(float)
    for trace in history.traces:
        source, target = pair = trace.source, trace.target
        if source == target or not trace.latest or source not in own:
            continue
        ends = [own[key] for key in pair if key in own]
        # As for counted bytes, the day's peak keeps its ends together at night.
        weight = min(end.level for end in ends) * (trace.latest >= _LEAST_NEAR)
        most = max(min(end.latest for end in ends), FAR)
        bounds[pair] = max(weight * (_OUTSIDE_WEIGHT if is_outside(target) else 1), FAR), most
        totals[source] += most
    return {
        pair: Uncounted(weight, most * min(max(own[pair[0]].latest, FAR) / totals[pair[0]], 1))
        for pair, (weight, most) in bounds.items()
    }
