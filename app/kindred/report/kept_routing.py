"""The routing that the controller would really keep, once a placement has come to rest.

The planner takes the graph's weights as they are. The controller also allows for guessed weights
and for calls from outside, so a report must ask it before it promises anything.
"""

from collections import Counter

from msgspec.structs import replace

from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.policy import Policy
from kindred.placement.routing import calls_by_service
from kindred.routing.decision import settled
from kindred.routing.situation import Replicas, Situation, situation_of


def at_rest(snapshot: Snapshot, placement: Placement) -> dict[str, Situation]:
    """Of each Service that is called, with all the placement's pods Ready."""
    replicas = {
        key: Replicas(*[Counter(counts)] * 3)
        for key, counts in placement.items()
        if counts and key in snapshot.workloads
    }
    return {
        service.key: situation_of(service, calls, replicas, snapshot.workloads, snapshot.nodes, {})
        for service, calls in calls_by_service(snapshot.graph.edges, snapshot.services).items()
        if snapshot.services.get(service.key) == service
    }


def as_kept(snapshot: Snapshot, policy: Policy, placement: Placement) -> Snapshot:
    """For this placement's figures: each managed Service's only option is what it would get."""
    if not (policy.manage_routing and policy.routing == "auto"):
        return snapshot
    kept = {
        key: replace(one.service, options=(settled(one, policy.max_endpoint_load),))
        for key, one in at_rest(snapshot, placement).items()
        if one.service.options
    }
    return replace(snapshot, services={**snapshot.services, **kept})
