"""The graph as the objective sees it: edges that are priced alone, and Services priced whole."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from kindred.model.graph import Edge, Routing, Service
from kindred.placement.ledger import Ledger
from kindred.placement.routing import service_of


class Pair(NamedTuple):
    """An edge whose cost depends on its two ends alone."""

    edge: Edge
    # Whether calls go evenly to all replicas. If not, a perfect balancer keeps them near.
    even: bool


class Flow(NamedTuple):
    """All calls to one Service. Where they go, and each endpoint's load, depends on them all."""

    service: Service
    calls: list[Edge]
    # Nearest first. Of several, the first that overloads no endpoint is in force.
    routings: tuple[Routing, ...]
    # Whether its endpoints' loads count.
    limited: bool

    @property
    def workloads(self) -> set[str]:
        return {*self.service.workloads, *(edge.source for edge in self.calls)}


class Traffic(NamedTuple):
    pairs: list[Pair]
    flows: list[Flow]

    @property
    def edges(self) -> list[Edge]:
        calls = (edge for flow in self.flows for edge in flow.calls)
        return [*(pair.edge for pair in self.pairs), *calls]

    @property
    def workloads(self) -> set[str]:
        ends = {end for edge in self.edges for end in (edge.source, edge.target)}
        return ends.union(*(flow.service.workloads for flow in self.flows))


def traffic_of(ledger: Ledger, keys: Collection[str] | None = None) -> Traffic:
    """All the traffic, or that whose cost changes with these workloads' places."""
    services: dict[Service, None] = {}
    if keys is None:
        edges: Iterable[Edge] = ledger.edges
    else:
        found: dict[int, Edge] = {}
        for key in keys:
            found |= {id(edge): edge for edge in ledger.edges_of.get(key, ())}
            # It takes its share of a Service's calls even if they name another of its workloads.
            for name in ledger.services_of.get(key, ()):
                if name in ledger.calls_to and not _is_plain(ledger, ledger.services[name]):
                    services[ledger.services[name]] = None
        edges = found.values()
    pairs, choice = [], ledger.policy.routing
    for edge in edges:
        service = ledger.services.get(edge.service)
        if service is None and (choice != "auto" or edge.routing != "zone"):
            pairs.append(Pair(edge, ledger.policy.routing_of(edge) == "even"))
        elif service and _is_plain(ledger, service):
            pairs.append(Pair(edge, choice != "local"))
        else:
            services[service_of(edge, ledger.services)] = None
    return Traffic(pairs, [_flow(ledger, service, keys) for service in services])


def routings_of(ledger: Ledger, service: Service) -> tuple[Routing, ...]:
    policy = ledger.policy
    if service.node_only:
        return ("local",)
    if policy.routing != "auto":
        return (policy.routing,)
    return (
        (*service.options, "even")
        if service.options and policy.manage_routing
        else (service.routing,)
    )


def _is_plain(ledger: Ledger, service: Service) -> bool:
    """Whether no caller of the Service makes a difference to another."""
    if service.node_only:
        return False
    if ledger.policy.routing == "local":
        return True
    return len(service.workloads) == 1 and (
        ledger.size(service.workloads[0]) <= 1 or routings_of(ledger, service) == ("even",)
    )


def _flow(ledger: Ledger, service: Service, keys: Collection[str] | None) -> Flow:
    if ledger.services.get(service.key) is service:
        calls = ledger.calls_to[service.key]
    else:
        edges = ledger.edges_of[service.key]
        calls = [edge for edge in edges if service_of(edge, ledger.services) == service]
    routings = routings_of(ledger, service)
    # A DaemonSet is there to serve whatever runs on its node, however little runs on the others.
    limited = len(routings) > 1 or any(map(ledger.is_tenant, service.workloads))
    if keys is not None and not limited and not any(key in keys for key in service.workloads):
        # Then its other callers, which may be every workload there is, change nothing for these.
        calls = [edge for edge in calls if edge.source in keys]
    return Flow(service, calls, routings, limited)
