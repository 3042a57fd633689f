"""Reads the traffic that bears on one workload's order, in short holds of the lock."""

import heapq

from kindred.placement.flows import routings_of
from kindred.placement.routing import service_of
from kindred.scaledown.locality import Traffic
from kindred.scheduler.cache.cache import SchedulerCache

_HEAVIEST_EDGES = 32
# Endpoints' loads are worked out for this many of the Services that it calls or backs.
# Among more callers, one's order makes little difference.
_HEAVIEST_SERVICES, _MOST_CALLERS = 5, 32


def traffic_around(cache: SchedulerCache, key: str) -> Traffic:
    with cache.read() as state:
        edges, services = list(state.ledger.edges_of.get(key, ())), state.ledger.services
    # However light a call to a node-only Service is, it must not be dropped.
    edges = heapq.nlargest(
        _HEAVIEST_EDGES, edges, key=lambda e: (service_of(e, services).node_only, e.weight)
    )
    passed = list(dict.fromkeys(services[e.service] for e in edges if e.service in services))
    shared = {}
    for service in passed[:_HEAVIEST_SERVICES]:
        with cache.read() as state:
            calls = state.ledger.calls_to.get(service.key, ())
            if len(calls) <= _MOST_CALLERS and {*routings_of(state.ledger, service)} != {"even"}:
                shared[service.key] = list(calls)
    others = {w for e in edges for w in (e.source, *service_of(e, services).workloads)}
    others.update(e.source for calls in shared.values() for e in calls)
    placement = {}
    for other in others - {key}:
        with cache.read() as state:
            placement[other] = state.ledger.placement_of(other)
    policy = cache.policy
    return Traffic(
        key, edges, services, placement, policy.routing, shared, policy.max_endpoint_load
    )
