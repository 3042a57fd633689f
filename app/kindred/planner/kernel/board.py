"""Shifting pods between nodes, with a journal so that a move can be taken back."""

import numpy as np

from kindred.placement import terms
from kindred.planner.kernel.costs import (
    at_smaller_sizes,
    count_checkpoints,
    count_peers,
    in_zone,
    of_room,
    on_node,
)
from kindred.planner.kernel.services import keep_services, unsettle
from kindred.planner.kernel.state import MAX_MOVED, NOWHERE, State, called, inlined

_surge = inlined(terms.surge)


@inlined
def uniform(s: State) -> float:
    """The next number in [0, 1) from SplitMix64."""
    head = s.head[0]
    head.random += np.uint64(0x9E3779B97F4A7C15)
    z = head.random
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(z >> np.uint64(11))) / 2.0**53


@inlined
def below(s: State, limit: int) -> int:
    return int(uniform(s) * limit)


@inlined
def allowed(s: State, w: int, n: int) -> bool:
    return bool(s.penalties[s.workloads[w].preference_class, n] < np.inf)


@inlined
def fits(s: State, w: int, n: int) -> bool:
    room = allowed(s, w, n)
    for k in range(s.needs.shape[1]):
        room &= s.needs[w, k] <= s.free[n, k]
    return room


@inlined
def overfull(s: State, n: int) -> bool:
    short = False
    for k in range(s.free.shape[1]):
        short |= s.free[n, k] < 0
    return short


@inlined
def _count(s: State, p: int, n: int, change: int) -> float:
    """Adds the pod to the node's sums or takes it out; returns what nesting and peers cost."""
    pod, node = s.pods[p], s.nodes[n]
    w = pod.workload
    load = s.workloads[w]
    if change > 0:
        pod.slot = node.first + node.size
        s.slots[pod.slot] = p
    else:
        last = s.slots[node.first + node.size - 1]
        s.slots[pod.slot] = last
        s.pods[last].slot = pod.slot
    node.size += change
    load.spot_left -= change * node.spot
    cost = count_checkpoints(s, w, node.zone, s.counts[n, w] - (change < 0), change)
    if load.stake or load.vacated[0] or load.vacated[1]:
        node.stake += change * load.stake
        added = _surge(s.counts[n, w] + change) - _surge(s.counts[n, w])
        for k in range(2):
            node.surge[k] += added * load.surge[k]
            node.vacated[k] += change * load.vacated[k]
    s.counts[n, w] += change
    s.zone_counts[node.zone, w] += change
    for k in range(s.needs.shape[1]):
        s.free[n, k] -= change * s.needs[w, k]
    if load.kind >= 0:
        node.classed[load.kind] += change
    if s.head[0].measured:
        for k in range(4):
            node.utilization[k] += change * load.use[k] * node.utilization_per_unit[k]
    return cost + count_peers(s, w, n, change) if load.end_link > load.first_link else cost


@inlined
def begin(s: State) -> None:
    head = s.head[0]
    head.moved = head.settled = 0
    head.delta = head.delta_missing = 0.0
    head.serial += 1


@inlined
def is_full(s: State) -> bool:
    """Whether the move in hand has no room for another pod."""
    return bool(s.head[0].moved >= MAX_MOVED)


@called
def shift(s: State, p: int, to: int) -> None:
    """Adds one pod's change of node to the move in hand. The node may end up overfull."""
    head, pod = s.head[0], s.pods[p]
    w, source = pod.workload, pod.node
    s.journal[head.moved, 0] = p
    s.journal[head.moved, 1] = source
    s.journal[head.moved, 2] = to
    end = s.workloads[w].end_pair
    head.moved += 1
    pod.serial = head.serial
    pod.node = to
    zones = head.zoned and (
        source == NOWHERE or to == NOWHERE or s.nodes[source].zone != s.nodes[to].zone
    )
    if source == NOWHERE:
        head.delta_missing -= s.workloads[w].missing
    else:
        head.delta += _count(s, p, source, -1)
        head.delta -= on_node(s, w, source, s.counts[source, w], end) + of_room(s, w, source)
        if zones:
            head.delta -= in_zone(s, w, s.nodes[source].zone, end)
    if to == NOWHERE:
        head.delta_missing += s.workloads[w].missing
    else:
        if zones:
            head.delta += in_zone(s, w, s.nodes[to].zone, end)
        head.delta += on_node(s, w, to, s.counts[to, w], end) + of_room(s, w, to)
        head.delta += _count(s, p, to, 1)
    head.work += 8


@called
def undo(s: State) -> None:
    head = s.head[0]
    if head.touched:
        unsettle(s)
    for i in range(head.moved - 1, -1, -1):
        p, source = s.journal[i, 0], s.journal[i, 1]
        if s.pods[p].node != NOWHERE:
            _count(s, p, s.pods[p].node, -1)
        if source != NOWHERE:
            _count(s, p, source, 1)
        s.pods[p].node = source


@inlined
def keep(s: State) -> None:
    head = s.head[0]
    keep_services(s)
    head.cost += head.delta
    head.missing += head.delta_missing


@called
def best_node(s: State, w: int, avoid: int, snug: bool) -> int:
    """The cheapest node with room for one more replica, or with `snug` the tightest such node."""
    head, load = s.head[0], s.workloads[w]
    best, lowest = NOWHERE, np.inf
    zone, zone_cost = -1, 0.0
    head.work += len(s.nodes)
    for n in range(len(s.nodes)):
        if n == avoid or not fits(s, w, n):
            continue
        if head.zoned and s.nodes[n].zone != zone:
            zone = s.nodes[n].zone
            zone_cost = in_zone(s, w, zone, load.end_edge)
        cost = on_node(s, w, n, s.counts[n, w], load.end_edge) + of_room(s, w, n) + zone_cost
        cost += at_smaller_sizes(s, w, n)
        if snug:
            top = s.nodes[n].top
            cost += 0.5 * (s.free[n, 0] / max(top[0], 1.0) + s.free[n, 1] / max(top[1], 1.0))
        if load.end_link > load.first_link:
            broken = head.broken
            cost += count_peers(s, w, n, 1)
            if head.broken > broken:
                cost = np.inf
            count_peers(s, w, n, -1)
        if cost < lowest:
            best, lowest = n, cost
    return best
