"""The cost of Services' calls, as placement/flow_costs.py has it.

A Service is priced once for a whole move, and only if the move has come that far: `settle` reads
the journal, and `unsettle` takes that back.
"""

import numpy as np

from kindred.placement import terms, weights
from kindred.planner.kernel.state import NOWHERE, State, called, inlined

_endpoint_excess = inlined(terms.endpoint_excess)
_OVERLOADED, _EXCESS = weights.ENDPOINT_OVERLOADED, weights.ENDPOINT_EXCESS
# While the limit is soft, any overload counts as at least this share of the calls.
_LEAST_EXCESS = 0.01


@called
def settle(s: State) -> None:
    """Adds to the move in hand what it does to Services."""
    head = s.head[0]
    for i in range(head.settled, head.moved):
        _carry(s, s.pods[s.journal[i, 0]].workload, s.journal[i, 1], s.journal[i, 2], True)
    head.settled = head.moved
    for i in range(head.touched):
        v = s.services[i].touched
        service = s.services[v]
        if service.stale:
            cost = price(s, v)
            head.delta += cost - service.cost
            service.cost, service.stale = cost, False


@called
def unsettle(s: State) -> None:
    head = s.head[0]
    for i in range(head.settled - 1, -1, -1):
        _carry(s, s.pods[s.journal[i, 0]].workload, s.journal[i, 2], s.journal[i, 1], False)
    for i in range(head.touched):
        service = s.services[s.services[i].touched]
        service.cost, service.listed = service.kept_cost, False
    head.touched = 0


@inlined
def keep_services(s: State) -> None:
    head = s.head[0]
    for i in range(head.touched):
        service = s.services[s.services[i].touched]
        head.services += service.cost - service.kept_cost
        service.kept_cost, service.listed = service.cost, False
    head.touched = 0


@inlined
def _carry(s: State, w: int, source: int, to: int, mark: bool) -> None:
    """Takes one replica's calls and endpoint from one node to another."""
    head, load = s.head[0], s.workloads[w]
    for r in range(load.first_role, load.end_role):
        role = s.roles[r]
        if source != NOWHERE:
            _add(s, role.service, source, -role.sends, -role.serves)
        if to != NOWHERE:
            _add(s, role.service, to, role.sends, role.serves)
        service = s.services[role.service]
        service.stale = mark
        if mark and not service.listed:
            service.listed = True
            s.services[head.touched].touched = role.service
            head.touched += 1
    head.work += 2 * (load.end_role - load.first_role)


@inlined
def _add(s: State, v: int, n: int, calls: float, endpoints: int) -> None:
    cell, z = s.inflow[n, v], s.nodes[n].zone
    zone = s.zone_sums[v, z]
    old = cell.calls
    cell.calls += calls
    zone.calls += calls
    if cell.site < 0 and not endpoints:
        return
    service = s.services[v]
    if cell.site < 0:
        cell.site = service.end
        service.end += 1
        site = s.sites[cell.site]
        site.node, site.zone, site.endpoints = n, z, 0
        zone.covered += old
    site = s.sites[cell.site]
    zone.product += cell.calls * (site.endpoints + endpoints) - old * site.endpoints
    zone.covered += calls
    zone.endpoints += endpoints
    site.calls = cell.calls
    site.endpoints += endpoints
    if not site.endpoints:
        zone.covered -= cell.calls
        service.end -= 1
        last = s.sites[service.end]
        site.node, site.zone, site.endpoints = last.node, last.zone, last.endpoints
        site.calls = last.calls
        s.inflow[last.node, v].site = cell.site
        cell.site = -1


@called
def price(s: State, v: int) -> float:
    """Under a finite `firmness`, an overload has a price and does not rule a routing out."""
    head, service = s.head[0], s.services[v]
    zones = s.zone_sums.shape[1]
    placed, hinted = 0.0, True
    for z in range(zones):
        zone = s.zone_sums[v, z]
        placed += zone.endpoints
        hinted &= bool(zone.label or not zone.endpoints)
    head.work += 3 + (zones * zones if head.graded else zones)
    whole = 1 + head.zone_traffic
    if not placed:
        return float(service.weight * whole)

    # What each routing keeps local, and the calls that the nearer two send to all endpoints.
    by_even = by_zone = by_node = zone_stranded = node_stranded = 0.0
    for z in range(zones):
        zone = s.zone_sums[v, z]
        sent_on = 0.0 if service.node_only else zone.calls - zone.covered
        among, near, reach = zone.endpoints, zone.endpoints, zone.endpoints
        calls, passed = zone.calls, sent_on
        for y in range(zones if head.graded else 0):
            other = s.zone_sums[v, y]
            if y != z:
                reach += s.closeness[z, y] * other.endpoints
            if y != z and other.label == zone.label:
                among += other.endpoints
                near += s.closeness[z, y] * other.endpoints
                calls += other.calls
                passed += 0.0 if service.node_only else other.calls - other.covered
        by_even += (zone.product + head.zone_traffic * zone.calls * reach) * service.unit
        if hinted and among:
            each = 1 / among
            zone.by_zone, zone.by_node = calls * each, passed * each
        else:
            each, near = service.unit, reach
            zone.by_zone = zone.by_node = 0.0
            zone_stranded += zone.calls
            node_stranded += sent_on
        by_zone += (zone.product + head.zone_traffic * zone.calls * near) * each
        by_node += whole * zone.covered + head.zone_traffic * sent_on * near * each

    room, zone_excess = (head.max_endpoint_load - zone_stranded) / placed, 0.0
    for z in range(zones):
        zone = s.zone_sums[v, z]
        if zone.by_zone > room and not service.node_only:
            zone_excess += zone.endpoints * _endpoint_excess(zone.by_zone - room)
    best = service.weight * (whole - by_even) if service.may_even else np.inf
    if service.may_zone:
        cost = service.weight * (whole - by_zone) + _overload(s, v, zone_excess, zone_excess)
        best = _nearer(s, best, cost)
    if service.may_local:
        limit = service.aim if head.firmness < np.inf else service.node_limit
        room, excess = (limit - node_stranded) / placed, 0.0
        for i in range(service.first, service.end if service.limited else 0):
            site = s.sites[i]
            over = site.calls - (room - s.zone_sums[v, site.zone].by_node) * site.endpoints
            if over > 0:
                excess += site.endpoints * _endpoint_excess(over / site.endpoints)
        head.work += (service.end - service.first) // 3 * service.limited
        cost = service.weight * (whole - by_node) + _overload(s, v, excess, zone_excess)
        best = _nearer(s, best, cost)
    return float(best)


@inlined
def _nearer(s: State, farther: float, nearer: float) -> float:
    """The nearer routing's cost if that is safe, or while the limit is soft, the lower."""
    return nearer if nearer < np.inf and s.head[0].firmness == np.inf else min(farther, nearer)


@inlined
def _overload(s: State, v: int, excess: float, zone_excess: float) -> float:
    head, service = s.head[0], s.services[v]
    if not (excess and service.limited):
        return 0.0
    if head.firmness == np.inf:
        return float(np.inf if service.may_even else _OVERLOADED + _EXCESS * excess)
    share = excess + _LEAST_EXCESS + head.zone_traffic * zone_excess
    return float(head.firmness * service.urgency * share)
