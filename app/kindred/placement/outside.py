"""Calls to partners outside the cluster, for the figures."""

from collections.abc import Iterable

from kindred.model.graph import Edge
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import Calls, sent_by
from kindred.placement.routing import calls_by_service, inflow_of
from kindred.placement.stand_ins import StandIns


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


def unpriced(edges: Iterable[Edge]) -> list[Edge]:
    """Those to a partner whose zone is unknown."""
    return [edge for edge in edges if edge.outside and not edge.outside.known]
