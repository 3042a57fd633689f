"""Which Services would gain from a nearer `trafficDistribution`, and which of them can take it."""

import json
import shlex
from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.data_plane import DISTRIBUTIONS
from kindred.model.graph import NEAREST_FIRST, ROUTING_KEY, Routing, Service
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import Calls, calls_in, routings_for, with_routing_managed
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Prices
from kindred.report.advice.remedies import remedy, rounded_up
from kindred.report.kept_routing import at_rest
from kindred.routing.decision import settled
from kindred.routing.risk import Risk, risk

_ROUNDING = 1e-9


class Patch(Struct, frozen=True, kw_only=True):
    service: str
    traffic_distribution: str
    # The busiest endpoint's calls, as a multiple of an even share.
    peak_load: float
    command: str


class Withheld(Struct, frozen=True, kw_only=True):
    service: str
    reason: str


class Unsafe(Struct, frozen=True, kw_only=True):
    """The next nearer routing that would gain, and that a Service cannot take."""

    service: str
    traffic_distribution: str
    reason: str
    # What doing without it costs: shares of all traffic, and dollars a month if it has bytes.
    node_loss: float
    zone_loss: float
    monthly_cost: float | None
    fix: str = ""


class RoutingAdvice(NamedTuple):
    # For the Services that Kindred does not manage: a patch, or why there is none.
    patches: list[Patch]
    withheld: list[Withheld]
    # For all Services, the dearest first.
    unsafe: list[Unsafe]
    # For those that it manages: what it would set. Empty is no `trafficDistribution`.
    managed: dict[str, str]
    # The cluster with the patches applied.
    patched: Snapshot


def advise_routing(
    snapshot: Snapshot, ledger: Ledger, *, explained: int | None = None
) -> RoutingAdvice:
    """For the ledger's placement, whatever routing its policy assumes.

    Only the dearest `explained` of the unsafe routings are given, since a fix takes a search.
    """
    policy = replace(ledger.policy, routing="auto")
    everything = [each for each in calls_in(snapshot, ledger.placement()) if each.inflow]
    total = sum(sum(each.inflow.values()) for each in everything)
    advice = RoutingAdvice([], [], [], {}, snapshot)
    accepted, limit = snapshot.data_plane.routings, policy.max_endpoint_load
    situations = at_rest(snapshot, ledger.placement())
    routings: dict[str, Routing] = {}
    lacking: list[tuple[Unsafe, Calls, Risk]] = []
    for calls in sorted(everything, key=lambda each: each.service.key):
        service, key = calls.service, calls.service.key
        if snapshot.services.get(key) != service or service.node_only:
            continue
        managed = policy.manage_routing and bool(service.options)
        if managed:
            calls = calls.under(settled(situations[key], limit))
        options = routings_for(service, accepted, snapshot.workloads)
        nearer = _gaining(calls, options)
        # Nobody steps a patch back, so it must bear all that the controller allows for.
        routed = (each.service.routing for each in nearer)
        risks = {routing: risk(situations[key], routing, margin=True) for routing in routed}
        safe = [
            each
            for each in nearer
            if not (service.headless or risks[each.service.routing].exceeds(limit))
        ]
        if managed:
            advice.managed[key] = DISTRIBUTIONS[calls.service.routing]
        elif safe:
            calls = safe[0]
            routings[key] = calls.service.routing
            advice.patches.append(_patch(service, calls))
            nearer = _gaining(calls, options)
        if nearer:
            worst = risks[nearer[-1].service.routing]
            unsafe = _unsafe(calls, nearer[-1], worst, policy.prices, total)
            lacking.append((unsafe, nearer[-1], worst))
            if not (managed or safe):
                advice.withheld.append(Withheld(service=key, reason=unsafe.reason))
    lacking.sort(key=lambda p: (-(p[0].monthly_cost or 0), -p[0].zone_loss, -p[0].node_loss))
    advice.unsafe.extend(
        replace(one, fix=remedy(calls, ledger, worst)) for one, calls, worst in lacking[:explained]
    )
    return advice._replace(patched=_rerouted(snapshot, routings))


def unlabelled_namespaces(snapshot: Snapshot, ledger: Ledger) -> list[str]:
    """Those with a Service that Kindred could route, if only it had their label."""
    possible = with_routing_managed(snapshot).services
    called = {edge.service for edge in ledger.edges} & possible.keys()
    return sorted(
        {
            key.partition("/")[0]
            for key in called
            if possible[key].options and not snapshot.services[key].options
            # A call to a single replica has only one way to go.
            if sum(map(ledger.size, possible[key].workloads)) > 1
        }
    )


def label_command(namespaces: Collection[str]) -> str:
    return shlex.join(
        ["kubectl", "label", "namespace", *sorted(namespaces), f"{ROUTING_KEY}=enabled"]
    )


def _gaining(calls: Calls, accepted: Collection[Routing]) -> list[Calls]:
    """Under each nearer routing that would keep more local, nearest first."""
    service, found = calls.service, list[Calls]()
    # `topology-mode: Auto` may send calls out of their zone, which the field does not.
    end = NEAREST_FIRST.index(service.routing) + bool(service.overrides)
    now = calls.delivery()
    for routing in (each for each in NEAREST_FIRST[:end] if each in accepted):
        other = calls.under(routing)
        kept = other.delivery()
        if kept.node + kept.zone > now.node + now.zone + _ROUNDING * kept.total:
            found.append(other)
    return found


def _unsafe(now: Calls, nearer: Calls, worst: Risk, prices: Prices, total: float) -> Unsafe:
    before, after = now.delivery(), nearer.delivery()
    if now.service.headless:
        reason = "headless, so its clients do the routing"
    else:
        reason = f"an endpoint would get {rounded_up(worst.load):.2f} times its share"
        reason += worst.when or " of calls"
    return Unsafe(
        service=now.service.key,
        traffic_distribution=DISTRIBUTIONS[after.routing],
        reason=reason,
        node_loss=round(max(after.node - before.node, 0.0) / total, 6),
        zone_loss=round(max(after.zone - before.zone, 0.0) / total, 6),
        monthly_cost=round(max(now.fee(prices) - nearer.fee(prices), 0.0), 2) if now.sent else None,
    )


def _patch(service: Service, calls: Calls) -> Patch:
    value = DISTRIBUTIONS[calls.service.routing]
    namespace, _, name = service.key.partition("/")
    changes: dict[str, object] = {"spec": {"trafficDistribution": value}}
    if service.overrides:
        changes["metadata"] = {"annotations": dict.fromkeys(service.overrides)}
    body = json.dumps(changes, separators=(",", ":"))
    return Patch(
        service=service.key,
        traffic_distribution=value,
        peak_load=round(calls.delivery().peak_load, 3),
        command=shlex.join(["kubectl", "-n", namespace, "patch", f"service/{name}", "-p", body]),
    )


def _rerouted(snapshot: Snapshot, routings: dict[str, Routing]) -> Snapshot:
    services = {
        key: replace(one, routing=routings[key], overrides=()) if key in routings else one
        for key, one in snapshot.services.items()
    }
    return replace(snapshot, services=services)
