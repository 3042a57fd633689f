"""The moves that the annealer tries. Each leaves its pods in the journal."""

import numpy as np

from kindred.planner.kernel.board import (
    allowed,
    below,
    best_node,
    fits,
    is_full,
    overfull,
    shift,
    uniform,
)
from kindred.planner.kernel.costs import on_node
from kindred.planner.kernel.state import NOWHERE, State, called, inlined

_TO_HOME, _TO_PARTNER, _TO_SIBLING = 0.5, 0.75, 0.15
_MOST_DRAWN = 4


@inlined
def pod_on(s: State, n: int) -> int:
    return int(s.slots[s.nodes[n].first + below(s, s.nodes[n].size)])


@inlined
def target(s: State, w: int) -> int:
    """A node worth trying: a home that it has left, a partner's, or else a sibling's or any."""
    load = s.workloads[w]
    if load.fixed > load.first and s.pods[load.first].home != NOWHERE:
        home = s.pods[load.first + below(s, load.fixed - load.first)].home
        if home != NOWHERE and s.counts[home, w] < s.home[home, w] and uniform(s) < _TO_HOME:
            return int(home)
    draw = uniform(s)
    if draw < _TO_PARTNER and load.end_edge > load.first_edge:
        e, reach = load.first_edge, uniform(s)
        while s.edges[e].reach < reach and e + 1 < load.end_edge:
            e += 1
        load = s.workloads[s.edges[e].partner]
    elif draw > _TO_PARTNER + _TO_SIBLING or load.end_edge == load.first_edge:
        return below(s, len(s.nodes))
    n = s.pods[load.first + below(s, load.end - load.first)].node if load.end > load.first else -1
    return below(s, len(s.nodes)) if n == NOWHERE else int(n)


@called
def shift_some(s: State, w: int, source: int, to: int, count: int) -> None:
    """Shifts up to `count` of the workload's pods that this move has not touched."""
    head, node = s.head[0], s.nodes[source]
    head.work += node.size // 4
    if not allowed(s, w, to):
        return
    for slot in range(node.first + node.size - 1, node.first - 1, -1):
        pod = s.pods[s.slots[slot]]
        if pod.workload == w and pod.serial != head.serial:
            if count <= 0 or is_full(s):
                return
            shift(s, s.slots[slot], to)
            count -= 1


@called
def shift_cell(s: State, w: int, source: int, to: int, count: int, bond: float) -> None:
    """Shifts replicas with the same fraction of their partners, and of those partners' partners.

    A partner comes along with a chance that grows with their traffic on the node, over `bond`.
    """
    head = s.head[0]
    fraction = count / s.counts[source, w]
    shift_some(s, w, source, to, count)
    s.workloads[w].serial = head.serial
    s.cell[0, 0], s.cell[0, 1] = w, count
    visited, queued = 0, 1
    while visited < queued:
        v = s.cell[visited, 0]
        load = s.workloads[v]
        ours, moved = s.counts[source, v] * load.unit, s.cell[visited, 1] * load.unit
        visited += 1
        for e in range(load.first_edge, load.end_edge):
            edge = s.edges[e]
            there, partner = s.counts[source, edge.partner], s.workloads[edge.partner]
            if there == 0 or partner.serial == head.serial or queued == len(s.cell):
                continue
            theirs = there * edge.unit
            lost = min(ours + moved, theirs) - min(ours, theirs)
            if edge.weight * lost <= -bond * np.log(1 - uniform(s)):
                continue
            # Either those that would lose their company, or the same fraction.
            share = lost / edge.unit if uniform(s) < 0.5 else fraction * there
            follow = int(share + uniform(s))
            if follow:
                partner.serial = head.serial
                shift_some(s, edge.partner, source, to, follow)
                s.cell[queued, 0], s.cell[queued, 1] = edge.partner, follow
                queued += 1


@called
def make_room(s: State, n: int, vacated: int) -> bool:
    """Sends pods away from an overfull node, to a partner or to `vacated`. False if that fails."""
    head = s.head[0]
    for _ in range(head.moved + 3):
        if not overfull(s, n):
            break
        # Of a few pods drawn, the one that loses least for its size.
        victim, lowest = -1, np.inf
        for _ in range(1 + below(s, _MOST_DRAWN)):
            p = pod_on(s, n)
            v = s.pods[p].workload
            if s.pods[p].serial != head.serial:
                load = s.workloads[v]
                loss = -on_node(s, v, n, s.counts[n, v] - 1, load.end_edge) / load.bulk
                if loss < lowest:
                    victim, lowest = p, loss
        if victim < 0 or is_full(s):
            continue
        v = s.pods[victim].workload
        to = target(s, v)
        if to == n or not fits(s, v, to):
            to = vacated
        if to == NOWHERE:
            to = best_node(s, v, n, False)
        elif not fits(s, v, to):
            to = below(s, len(s.nodes))
            if to == n or not fits(s, v, to):
                continue
        shift(s, victim, to)
    return not overfull(s, n)


@called
def exchange(s: State, a: int, b: int) -> None:
    """Swaps two nodes' pods, as far as rules allow."""
    head = s.head[0]
    for source, to in ((a, b), (b, a)):
        node = s.nodes[source]
        for slot in range(node.first + node.size - 1, node.first - 1, -1):
            p = s.slots[slot]
            pod = s.pods[p]
            if pod.serial != head.serial and allowed(s, pod.workload, to) and not is_full(s):
                shift(s, p, to)
    # Let make_room choose among all of them.
    head.serial += 1


@called
def evacuate(s: State, n: int) -> bool:
    """Sends each of a node's pods to its best other node. False if one has none."""
    while s.nodes[n].size:
        p = pod_on(s, n)
        to = best_node(s, s.pods[p].workload, n, False)
        if to == NOWHERE or is_full(s):
            return False
        shift(s, p, to)
    return True
