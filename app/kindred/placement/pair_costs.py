"""What the edges cost that are priced alone: by the overlap of their two ends."""

from collections.abc import Sequence

import numpy as np

from kindred.placement import terms
from kindred.placement.flows import Pair
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Floats
from kindred.placement.weights import Weights


def pair_cost(ledger: Ledger, weights: Weights, pair: Pair) -> float:
    edge, even = pair
    ours, theirs = ledger.counts.get(edge.source, {}), ledger.counts.get(edge.target, {})
    our_size, their_size = max(ledger.size(edge.source), 1), max(ledger.size(edge.target), 1)
    on_node = sum(
        terms.overlap(count / our_size, theirs[row] / their_size, int(even))
        for row, count in ours.items()
        if row in theirs
    )
    in_zone = _zone_closeness(
        weights,
        np.array(ledger.table.by_zone(ours)) / our_size,
        np.array(ledger.table.by_zone(theirs)) / their_size,
        even,
    )
    cost = weights.node_traffic * (1 - on_node) + weights.zone_traffic * (1 - in_zone)
    return float(edge.weight * cost)


def pair_gains(ledger: Ledger, weights: Weights, pairs: Sequence[Pair], key: str) -> Floats | None:
    """By row: what one more replica saves on its edges. None if no partner has a node."""
    table = ledger.table
    ours, size = ledger.counts.get(key, {}), max(ledger.size(key), 1)
    rows, zones, zone_of = len(table), len(weights.closeness), table.zones[0]
    our_zones = table.by_zone(ours) if weights.zone_traffic else []
    # Partners' places, gathered so that the formula runs once for all edges. Zones follow the rows.
    places: list[int] = []
    cells: list[float] = []
    graded: list[Floats] = []
    for edge, even in pairs:
        partner = edge.partner_of(key)
        if not (theirs := ledger.counts.get(partner)):
            continue
        their_size, weight = ledger.size(partner), weights.node_traffic * edge.weight
        places += theirs
        for row, count in theirs.items():
            cells += ours.get(row, 0) / size, count / their_size, even, weight
        if not weights.zone_traffic:
            continue
        weight = weights.zone_traffic * edge.weight
        shares = [count / their_size for count in table.by_zone(theirs)]
        if weights.graded:
            # The first case is now; each of the others has one more replica in one zone.
            cases = (np.eye(zones + 1, zones, -1) + our_zones) / size
            close = _zone_closeness(weights, cases, np.array(shares), even)
            graded.append(weight * (close[1:] - close[0]))
        else:
            places += range(rows, rows + zones)
            for count, share in zip(our_zones, shares, strict=True):
                cells += count / size, share, even, weight
    if not places:
        return None
    have, their, evens, worth = np.array(cells).reshape(-1, 4).T
    kept = terms.overlap(np.array((have, have + 1 / size)), their, evens)
    gain = np.asarray(np.bincount(places, worth * (kept[1] - kept[0]), rows + zones), np.float64)
    total: Floats = gain[:rows] + sum(graded, gain[rows:])[zone_of]
    return total


def _zone_closeness(weights: Weights, ours: Floats, theirs: Floats, even: bool) -> Floats:
    """How close an edge's ends are by zone, 0 to 1. `ours` may hold several cases, one a row."""
    if even:
        return ours @ (weights.closeness @ theirs)
    kept = terms.overlap(ours, theirs, 0)
    local: Floats = kept.sum(axis=-1)
    if not weights.graded:
        return local
    # What finds no partner at home is shared out among the zones that have some to spare.
    away = (((ours - kept) @ weights.closeness) * (theirs - kept)).sum(axis=-1)
    closeness: Floats = local + away / np.maximum(1 - local, 1e-9)
    return closeness
