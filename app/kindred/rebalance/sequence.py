"""Turns a target placement into steps: the most gain first, and room for each move in its turn."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from kindred.model.plan import Placement
from kindred.placement.ledger import Ledger
from kindred.placement.objective import PARTS
from kindred.placement.weights import SPREAD, weights_of
from kindred.rebalance.bundles import Bundler, gain_per_move
from kindred.rebalance.draft import ROUNDING, Draft, Tried
from kindred.rebalance.moves import Move, Step

# A bundle that is still nearly as good as the next one's last rating is taken.
_NEARLY = 0.7
# Moves that may be made in the hope that later ones pay for them.
_MOST_UNPAID = 32


def sequence(
    ledger: Ledger,
    target: Placement,
    *,
    price: float,
    limit: int,
    may_trade: Callable[[Sequence[str]], bool],
    stop: Callable[[], bool] = lambda: False,
) -> list[Step]:
    """Steps of at most `limit` moves in all, each of which gains `price` for each of its moves.

    What does not pay is left out, so the target may not be reached. The ledger ends as the steps
    leave it.
    """
    draft, steps, paid = Draft(ledger, target), [], 0
    reasons: list[str] = []
    for bundle in _bundles(draft, Bundler(draft, price, may_trade), price, limit, stop):
        for tried in bundle:
            draft.apply(tried)
        reasons += [_reason(ledger, tried, bundle) for tried in bundle]
        if gain_per_move(draft.log[paid:]) >= price and not overloads(draft.log[paid:]):
            steps.append(_step(draft.log[paid:], reasons[paid:]))
            paid = len(draft.log)
        elif len(draft.log) - paid > _MOST_UNPAID:
            break
    draft.undo(paid)
    return steps


def overloads(moves: Sequence[Tried]) -> bool:
    """Whether they leave endpoints more overloaded for anything less than the spread rule."""
    gain = dict(zip(PARTS, sum((each.gain for each in moves), 0 * moves[0].gain), strict=True))
    return bool(gain["endpoints"] < -ROUNDING and gain["spread"] < SPREAD / 2)


def _bundles(
    draft: Draft, bundler: Bundler, price: float, limit: int, stop: Callable[[], bool]
) -> Iterator[list[Tried]]:
    """The best bundle, again and again. The caller applies each before asking for the next."""
    table = draft.ledger.table
    priced = weights_of(draft.ledger).node_price.any()

    def best_for(node: str) -> list[Tried]:
        if stop() or len(draft.log) >= limit:
            return []
        spare = -sum(count for count in draft.by_node[node].values())
        empties = priced and spare == table.tenants[table.rows[node]] and not draft.wanted_on(node)
        bundle = bundler.clear(node) if empties else bundler.fill(node)
        return bundle if len(draft.log) + len(bundle) <= limit else []

    while True:
        rated = ((best_for(node), node) for node in list(draft.by_node))
        heap = [(-gain_per_move(bundle), node) for bundle, node in rated if bundle]
        heapq.heapify(heap)
        if not heap:
            return
        # Ratings go stale, so all are made again once those that paid are used up.
        paying, before = -heap[0][0] >= price, len(draft.log)
        while heap and (not paying or -heap[0][0] >= price):
            _, node = heapq.heappop(heap)
            if not (bundle := best_for(node)):
                continue
            ratio, rival = gain_per_move(bundle), -heap[0][0] if heap else 0.0
            if not paying or ratio >= max(price, _NEARLY * rival):
                yield bundle
            heapq.heappush(heap, (-ratio, node))
        if len(draft.log) == before:
            return


def _step(moves: Sequence[Tried], reasons: Sequence[str]) -> Step:
    batches: list[tuple[Move, ...]] = []
    for tried, reason in zip(moves, reasons, strict=True):
        move = Move(tried.pod.workload, tried.pod.node, tried.target, reason)
        batches.append((*batches.pop(), move) if tried.joined else (move,))
    return Step(tuple(batches), sum(float(tried.gain.sum()) for tried in moves))


def _reason(ledger: Ledger, tried: Tried, bundle: Sequence[Tried]) -> str:
    if tried.gives_way_to:
        return f"to make room for {tried.gives_way_to}"
    key, source = tried.pod.workload, tried.pod.node
    match PARTS[int(sum((each.gain for each in bundle), 0 * tried.gain).argmax())]:
        case "spread":
            return "to spread replicas"
        case "endpoints":
            return "to relieve a busy endpoint"
        case "preferences":
            return "to meet a scheduling preference"
        case "contention":
            return f"to relieve {source}"
        case "nodes":
            return f"to empty {source}"
        case "balance":
            return "to even out the load"
    edges = sorted(ledger.edges_of.get(key, ()), key=lambda edge: -edge.weight)
    partners = [edge.partner_of(key) for edge in edges]
    beside = [partner for partner in partners if tried.target in ledger.placement_of(partner)]
    if beside:
        return f"to be near {beside[0]}"
    zone = {node.name: node.zone for node in ledger.table.nodes if node}
    target = ledger.table.nodes[ledger.table.rows[tried.target]]
    outside = {
        edge.target
        for edge in edges
        if target and edge.outside and edge.outside.known and edge.outside.share_in(target)
    }
    for partner in partners if zone[tried.target] != zone.get(source) else ():
        there = (zone.get(name) == zone[tried.target] for name in ledger.placement_of(partner))
        if partner in outside or any(there):
            return f"to be in the zone of {partner}"
    return "to make way for the other moves" if len(bundle) > 1 else "to prepare a later move"
