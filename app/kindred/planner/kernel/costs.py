"""The objective's change when one pod comes or goes. A property test holds it to `evaluate`."""

import numpy as np

from kindred.placement import terms, weights
from kindred.planner.kernel.state import AFFINITY, ANTI_AFFINITY, State, called, inlined

_overlap = inlined(terms.overlap)
_excess = inlined(terms.excess)
_breach = inlined(terms.breach)
_overload = inlined(terms.overload)
_unmet = inlined(terms.unmet)
_surge = inlined(terms.surge)
_short = inlined(terms.shortage)
_SPREAD, _ALL_ON_SPOT = weights.SPREAD, weights.ALL_ON_SPOT
_AT_SMALLER_SIZE = weights.AT_SMALLER_SIZE


@inlined
def on_node(s: State, w: int, n: int, have: int, end_edge: int) -> float:
    """The cost of replica number `have + 1` on the node, but for room and peer rules.

    Edges count up to `end_edge`. Past the workload's `end_pair`, they give only an estimate.
    """
    head, load = s.head[0], s.workloads[w]
    before, after = have * load.unit, (have + 1) * load.unit
    cost: float = s.penalties[load.preference_class, n]
    for e in range(load.first_edge, end_edge):
        edge = s.edges[e]
        theirs = s.counts[n, edge.partner] * edge.unit
        if edge.even:
            cost -= edge.weight * (_overlap(after, theirs, 1) - _overlap(before, theirs, 1))
        else:
            cost -= edge.weight * (_overlap(after, theirs, 0) - _overlap(before, theirs, 0))
    if have < s.home[n, w]:
        cost -= load.move
    head.work += 4 + (end_edge - load.first_edge) // 4
    return cost + _crowding(s, w, have, load.node_cap)


@inlined
def _crowding(s: State, w: int, have: int, cap: int) -> float:
    load = s.workloads[w]
    over = _breach(have + 1, cap, load.unit) - _breach(have, cap, load.unit)
    cost: float = _SPREAD * over + load.crowding * (2 * have + 1)
    return cost


@inlined
def at_smaller_sizes(s: State, w: int, n: int) -> float:
    """What one more replica on the node costs at the workload's checkpoints."""
    load, have, zone = s.workloads[w], s.counts[n, w], s.nodes[n].zone
    broken = 0
    for c in range(load.checkpoints):
        if have >= load.node_caps[c] or s.within_caps[w, zone, c] >= load.zone_caps[c]:
            broken += load.spare[c] <= 0
    return _AT_SMALLER_SIZE * broken


@inlined
def count_checkpoints(s: State, w: int, zone: int, others: int, change: int) -> float:
    """Counts a replica in or out, on a node with so many `others`, and returns what that costs."""
    load, broken = s.workloads[w], 0
    for c in range(load.checkpoints):
        if others < load.node_caps[c]:
            beside = s.within_caps[w, zone, c] - (change < 0)
            s.within_caps[w, zone, c] += change
            if beside < load.zone_caps[c]:
                continue
        broken += change * (load.spare[c] + (change < 0) <= 0)
        load.spare[c] -= change
    return _AT_SMALLER_SIZE * broken


@inlined
def of_room(s: State, w: int, n: int) -> float:
    """The cost of the room that one more replica takes."""
    head, load, node = s.head[0], s.workloads[w], s.nodes[n]
    cost: float = node.price if node.size == 0 else 0.0
    if node.spot and load.spot_left <= 0:
        cost += _ALL_ON_SPOT
    for k in range(3):
        need = s.needs[w, k]
        cost += node.balance[k] * need * (2 * (node.top[k] - s.free[n, k]) + need)
    if load.kind >= 0:
        cost += head.class_clash * node.classed[load.kind]
    if head.measured:
        for k in range(4):
            old = node.utilization[k]
            new = old + load.use[k] * node.utilization_per_unit[k]
            cost += head.overload * (_overload(new, head.ceiling) - _overload(old, head.ceiling))
            cost += head.utilization_balance * (new * new - old * old)
    if head.headroom[0] and node.stake + load.stake > 0:
        cost += (node.stake + load.stake) * _shortage(s, w, n, 1)
        cost -= node.stake * _shortage(s, w, n, 0)
    return cost


@inlined
def _shortage(s: State, w: int, n: int, more: int) -> float:
    """The node's `terms.shortage` of headroom, with so many `more` replicas."""
    head, node, load = s.head[0], s.nodes[n], s.workloads[w]
    worst, added = 0.0, _surge(s.counts[n, w] + more) - _surge(s.counts[n, w])
    for k in range(2):
        free = s.free[n, k] - more * s.needs[w, k]
        later = free - head.displaced * (free - node.held[k]) + node.vacated[k]
        later += more * load.vacated[k]
        surges = node.surge[k] + added * load.surge[k]
        worst = max(worst, _short(min(free, later), node.held[k], surges, head.headroom[k]))
    return worst


@called
def in_zone(s: State, w: int, z: int, end_edge: int) -> float:
    """The cost of one more replica in the zone."""
    head, load = s.head[0], s.workloads[w]
    have = s.zone_counts[z, w]
    before, after = have * load.unit, (have + 1) * load.unit
    gain = 0.0
    for e in range(load.first_edge, end_edge):
        edge = s.edges[e]
        if head.graded:
            gain += edge.weight * (_closeness(s, w, e, z) - _closeness(s, w, e, -1))
        else:
            theirs, even = s.zone_counts[z, edge.partner] * edge.unit, edge.zone_even
            gain += edge.weight * (_overlap(after, theirs, even) - _overlap(before, theirs, even))
    each = 4 * len(s.closeness) ** 2 if head.graded else 1
    head.work += 4 + each * (end_edge - load.first_edge) // 4
    cost: float = _crowding(s, w, have, load.zone_cap) - head.zone_traffic * gain
    return cost


@inlined
def _closeness(s: State, w: int, e: int, extra: int) -> float:
    """How close an edge's ends are by zone, with one more replica of `w` in zone `extra`."""
    edge, unit = s.edges[e], s.workloads[w].unit
    local = away = 0.0
    for a in range(len(s.closeness)):
        ours = (s.zone_counts[a, w] + (a == extra)) * unit
        kept = 0.0 if edge.zone_even else min(ours, s.zone_counts[a, edge.partner] * edge.unit)
        local += kept
        if ours == kept:
            continue
        for b in range(len(s.closeness)):
            theirs = s.zone_counts[b, edge.partner] * edge.unit
            if not edge.zone_even:
                theirs -= min(theirs, (s.zone_counts[b, w] + (b == extra)) * unit)
            away += (ours - kept) * s.closeness[a, b] * theirs
    return local + away / max(1 - local, 1e-9)


@called
def count_peers(s: State, w: int, n: int, change: int) -> float:
    """Counts a replica in or out of its peer rules, and returns what that costs in preferences."""
    head, load = s.head[0], s.workloads[w]
    cost = 0.0
    for i in range(load.first_link, load.end_link):
        link = s.links[i]
        rule, at = s.rules[link.rule], s.domains[link.rule, n]
        if at < 0:
            continue
        tally, attracts = s.tallies[at], int(rule.kind == AFFINITY)
        unmet = -_unmet(attracts, tally.owners, tally.matching, tally.both)
        tally.owners += change * link.owns
        tally.matching += change * link.selected
        tally.both += change * link.owns * link.selected
        unmet += _unmet(attracts, tally.owners, tally.matching, tally.both)
        head.work += 4
        if rule.weight:
            cost += rule.weight * unmet
        elif rule.kind == ANTI_AFFINITY:
            head.broken += int(unmet)
        else:
            broken = _stranded(s, link.rule) if attracts else _skewed(s, link.rule)
            head.broken += broken - rule.broken
            head.work += (rule.end - rule.first) // 2
            rule.broken = broken
    return cost


@inlined
def _stranded(s: State, r: int) -> int:
    """Owners of a required affinity with nobody to join. The first of a kind may go anywhere."""
    anchors = alone = largest = 0.0
    for at in range(s.rules[r].first, s.rules[r].end):
        tally = s.tallies[at]
        anchors += tally.matching - tally.both
        if tally.matching == tally.both:
            alone += tally.owners
            if tally.both:
                largest = max(largest, tally.owners)
    return int(alone if anchors else alone - largest)


@inlined
def _skewed(s: State, r: int) -> int:
    rule = s.rules[r]
    least = np.inf if rule.least else 0.0
    for at in range(rule.first, rule.end):
        least = min(least, s.tallies[at].matching)
    over = 0.0
    for at in range(rule.first, rule.end):
        if s.tallies[at].owners:
            over += _excess(s.tallies[at].matching - least, rule.skew)
    return int(over)
