"""Calls to partners outside the cluster, for the figures."""

from kindred.model.graph import Service
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import Calls, calls_in, sent_by
from kindred.placement.routing import calls_by_service, inflow_of
from kindred.placement.stand_ins import StandIns


def all_calls(snapshot: Snapshot, placement: Placement) -> list[Calls]:
    """All that can be priced."""
    return calls_in(snapshot, placement) + outside_calls(snapshot, placement)


def outside_calls(snapshot: Snapshot, placement: Placement) -> list[Calls]:
    """Like `calls_in`, for each partner whose zone is known."""
    edges = [
        edge
        for edge in snapshot.graph.edges
        if edge.outside and edge.outside.known and placement.get(edge.source)
    ]
    stand_ins, found = StandIns(snapshot.nodes), []
    for service, calls in calls_by_service(edges, {}).items():
        inflow, sent = inflow_of(calls, placement), sent_by(calls, placement)
        if (inflow or sent) and (outside := calls[0].outside):
            endpoints = stand_ins.endpoints(outside)
            found.append(Calls(service, calls, inflow, sent, endpoints, stand_ins.nodes))
    return found


def calls_at_stake(snapshot: Snapshot, placement: Placement) -> list[Calls]:
    """For each edge to a partner whose zone is unknown: what a zone new to the caller may cost."""
    stand_ins, found = StandIns(snapshot.nodes), []
    for edge in snapshot.graph.edges:
        if edge.outside and not edge.outside.known and edge.outside.zones:
            service = Service(edge.target, (edge.target,), "zone")
            inflow, sent = inflow_of([edge], placement), sent_by([edge], placement)
            endpoints = stand_ins.endpoints(edge.outside)
            found.append(Calls(service, [edge], inflow, sent, endpoints, stand_ins.nodes))
    return found
