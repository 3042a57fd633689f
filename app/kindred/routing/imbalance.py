"""Endpoints that get too many calls or almost none under the routing in force, and the fix."""

import json
import shlex
from typing import Literal, NamedTuple

from kindred.model.data_plane import DISTRIBUTIONS
from kindred.model.graph import ROUTING_KEY, Routing, Service
from kindred.placement.routing import Delivery, deliver, in_force, inflow_of
from kindred.routing.situation import Situation

# As a multiple of an even share.
STARVED = 0.1
# CPU follows calls only roughly, so it must pass the limit by this factor.
_MEASURED_SLACK = 1.2


class Imbalance(NamedTuple):
    kind: Literal["overloaded", "starved"]
    message: str
    fix: str


def is_skewed(situation: Situation, limit: float) -> bool:
    return situation.skew > limit * _MEASURED_SLACK


def delivery_of(situation: Situation) -> Delivery | None:
    """What the known callers' calls do now."""
    inflow, endpoints = _inflow(situation), situation.endpoints.now
    return (
        in_force(situation.service, inflow, endpoints, situation.nodes)
        if inflow and endpoints
        else None
    )


def imbalances(situation: Situation, limit: float) -> list[Imbalance]:
    service, found = situation.service, []
    if service.routing == "even":
        return []
    under = f"Under {_setting(service)},"
    delivery = delivery_of(situation)
    if delivery and not delivery.is_safe(limit):
        node = max(sorted(delivery.loads), key=delivery.loads.__getitem__)
        message = (
            f"{under} an endpoint of {service.key} on {node} gets "
            f"{delivery.peak_load:.2f} times its share of calls."
        )
        found.append(Imbalance("overloaded", message, _fix(situation, limit, least=0.0)))
    elif is_skewed(situation, limit):
        message = (
            f"{under} a pod of {service.key} uses {situation.skew:.2f} times the mean CPU. "
            "It may have callers that Kindred cannot see."
        )
        found.append(Imbalance("overloaded", message, _step_back(service, "even")))
    # Calls from outside may reach any endpoint.
    loads = delivery.loads if delivery and not service.exposed else {}
    if idle := sorted(node for node, load in loads.items() if load < STARVED):
        count = sum(situation.endpoints.now[node] for node in idle)
        total = situation.endpoints.now.total()
        message = (
            f"{under} almost no known call reaches {count} of the {total} "
            f"endpoints of {service.key}, such as one on {idle[0]}."
        )
        fix = _fix(situation, limit, least=STARVED)
        if service.managed:
            fix = f'Run callers near them, or annotate the Service with {ROUTING_KEY}: "off".'
        found.append(Imbalance("starved", message, fix))
    return found


def _inflow(situation: Situation) -> dict[str, float]:
    callers = situation.callers
    return inflow_of((c.edge for c in callers), {c.edge.source: c.replicas.now for c in callers})


def _setting(service: Service) -> str:
    if service.node_only:
        return "internalTrafficPolicy: Local"
    return "topology-mode: Auto" if service.overrides else service.distribution or "its hints"


def _fix(situation: Situation, limit: float, *, least: float) -> str:
    zone = deliver(_inflow(situation), situation.endpoints.now, "zone", situation.nodes)
    will_do = zone.is_safe(limit) and min(zone.loads.values()) >= least
    return _step_back(situation.service, "zone" if will_do else "even")


def _step_back(service: Service, routing: Routing) -> str:
    if service.managed:
        return "Run Kindred with --manage-routing on, or take it back: kindred reset-routing"
    spec: dict[str, object] = {"trafficDistribution": DISTRIBUTIONS[routing] or None}
    changes: dict[str, object] = {"spec": spec}
    if service.node_only:
        spec["internalTrafficPolicy"] = "Cluster"
    if service.overrides:
        changes["metadata"] = {"annotations": dict.fromkeys(service.overrides)}
    target = ["-n", service.key.partition("/")[0], "patch", f"service/{service.name}"]
    command = shlex.join(["kubectl", *target, "-p", json.dumps(changes, separators=(",", ":"))])
    return (
        "Place its replicas as its callers are placed, or remove the setting and let "
        f"--manage-routing keep it safe. For now, step back:\n{command}"
    )
