"""The kernel's entry points, which release the GIL."""

import numpy as np

from kindred.placement.weights import UNPLACED
from kindred.planner.kernel.board import (
    allowed,
    begin,
    below,
    best_node,
    fits,
    is_full,
    keep,
    overfull,
    shift,
    undo,
    uniform,
)
from kindred.planner.kernel.moves import (
    evacuate,
    exchange,
    make_room,
    pod_on,
    shift_cell,
    shift_some,
    target,
)
from kindred.planner.kernel.services import price, settle
from kindred.planner.kernel.state import NOWHERE, Array, State, called, entry, inlined

# Asks `assign` for the cheapest node, or for the tightest.
CHEAPEST, TIGHTEST = -2, -3

# The kinds of move, as running shares. The rest empty a node, where nodes have a price.
_ONE, _GROUP, _CELL, _EXCHANGE = 0.7, 0.78, 0.996, 0.998
# The share of moves that go on to send pods back even after a loss.
_SWAP = 0.15


@entry
def assign(s: State, pods: Array, nodes: Array) -> int:
    """Moves each pod to its node, where the hard rules allow it. Returns how many moved."""
    moved, stuck = 0, -1
    for i in range(len(pods)):
        p, to = pods[i], nodes[i]
        w = s.pods[p].workload
        if to < NOWHERE:
            to = NOWHERE if w == stuck else best_node(s, w, NOWHERE, to == TIGHTEST)
            stuck = w if to == NOWHERE else -1
        if to == s.pods[p].node or (to != NOWHERE and not fits(s, w, to)):
            continue
        begin(s)
        shift(s, p, to)
        if s.head[0].broken:
            undo(s)
        else:
            settle(s)
            keep(s)
            moved += 1
    return moved


@entry
def set_firmness(s: State, firmness: float) -> None:
    """Prices every Service again, with that price on an overload."""
    head = s.head[0]
    head.firmness, total = firmness, 0.0
    for v in range(len(s.services)):
        service = s.services[v]
        service.cost = service.kept_cost = price(s, v)
        total += service.cost
    head.cost += total - head.services
    head.services = total


@entry
def anneal(s: State, steps: int, temperature: float, favourites: Array, packing: float) -> None:
    """Tries moves at one temperature for `steps` units of work.

    Half the moves start from a pod in `favourites`. With `packing`, pods left out cost that
    price by their bulk, not their number: trading large for small frees a jammed cluster. A
    favourite that finds room is then replaced by the pod it pushed out.
    """
    head = s.head[0]
    end = head.work + steps
    while head.work < end:
        head.work += 6
        pick = below(s, len(favourites)) if len(favourites) and uniform(s) < 0.5 else -1
        p = favourites[pick] if pick >= 0 else s.order[below(s, head.active)]
        limit = -temperature * np.log(1 - uniform(s))
        from_nowhere = s.pods[p].node == NOWHERE
        begin(s)
        valid = _try_move(s, p, temperature, limit)
        if packing and from_nowhere:
            settle(s)
        elif valid:
            valid = not _has_lost(s, limit)
        delta = head.delta + head.delta_missing
        if packing and from_nowhere:
            delta = min(head.delta, temperature) + _bulk_left_out(s) * packing
        if valid and not head.broken and delta <= limit:
            keep(s)
            for i in range(head.moved if packing and pick >= 0 else 0):
                if s.pods[s.journal[i, 0]].node == NOWHERE:
                    favourites[pick] = s.journal[i, 0]
        elif head.moved:
            undo(s)


@called
def _try_move(s: State, p: int, temperature: float, limit: float) -> bool:
    head = s.head[0]
    w, source = s.pods[p].workload, s.pods[p].node
    to = target(s, w)
    if to == source or not allowed(s, w, to):
        return False
    draw = uniform(s)
    if source == NOWHERE or draw < _ONE:
        shift(s, p, to)
    elif draw < _GROUP:
        shift_some(s, w, source, to, 1 + below(s, s.counts[source, w]))
    elif draw < _CELL:
        bond = temperature * np.exp(4 * uniform(s))
        here = int(s.counts[source, w])
        shift_cell(s, w, source, to, here if uniform(s) < 0.5 else 1 + below(s, here), bond)
    elif head.priced and draw > _EXCHANGE:
        return evacuate(s, source if s.nodes[source].size < s.nodes[to].size else to)
    else:
        to = below(s, len(s.nodes))
        if to == source:
            return False
        exchange(s, source, to)
        return make_room(s, to, source) and make_room(s, source, to)

    swap = uniform(s) < _SWAP
    if not swap:
        # Making room seldom gains anything, so a move that has already lost ends here.
        if _has_lost(s, limit):
            return False
        if not overfull(s, to):
            return True
    elif source != NOWHERE and not overfull(s, to) and not is_full(s):
        # There is room, but a rule or a hot node may still call for a pod in return.
        other = pod_on(s, to)
        if s.pods[other].serial != head.serial and fits(s, s.pods[other].workload, source):
            shift(s, other, source)
    return make_room(s, to, source)


@inlined
def _has_lost(s: State, limit: float) -> bool:
    """Whether the move in hand costs more. Services are priced only if they could matter."""
    head = s.head[0]
    if head.settled < head.moved and len(s.services):
        if not head.settled and head.delta + head.delta_missing > limit + head.services:
            return True
        settle(s)
    return bool(head.delta + head.delta_missing > limit)


@called
def _bulk_left_out(s: State) -> float:
    bulk = 0.0
    for i in range(s.head[0].moved):
        pod = s.pods[s.journal[i, 0]]
        left = int(pod.node == NOWHERE) - int(s.journal[i, 1] == NOWHERE)
        load = s.workloads[pod.workload]
        bulk += left * load.bulk * load.missing / UNPLACED
    return bulk
