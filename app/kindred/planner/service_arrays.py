"""Turns the Services that a problem touches into the kernel's arrays."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kindred.placement.flow_costs import sites_of, zone_labels
from kindred.placement.flows import Flow
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Ints
from kindred.placement.routing import ROUNDING
from kindred.placement.weights import weights_of
from kindred.planner.kernel import state as k

# Shares of calls are multiples of this, so that sums are exact and a move leaves no trace.
_GRAIN = 2.0**-46
# Of the load that the limit allows above an even share.
_HEADROOM = 1 / 3


def service_arrays(
    ledger: Ledger, flows: Sequence[Flow], replicas: Mapping[str, int], rows: Ints, loads: k.Array
) -> dict[str, k.Array]:
    """For so many `replicas` to be placed on `rows`. Their records in `loads` get their roles."""
    found, weights = sites_of(ledger, flows), weights_of(ledger)
    services = np.zeros(len(flows), k.SERVICE)
    services["weight"] = found.weight * weights.node_traffic
    services["unit"] = 1 / np.maximum(found.size, 1)
    for routing in ("local", "zone", "even"):
        services[f"may_{routing}"] = [routing in flow.routings for flow in flows]
    services["node_only"] = [flow.service.node_only for flow in flows]
    services["limited"] = [flow.limited for flow in flows]
    # However light a Service is, its fixed routing must end up safe.
    typical = services["weight"].mean() if flows else 0.0
    services["urgency"] = services["weight"] + typical * ~services["may_even"]
    # The routing controller steps nearer only if that is safe when the callers' shares shift.
    shifting = services["may_even"] & np.array([len(f.calls) > 1 for f in flows], np.bool_)
    limit = ledger.policy.max_endpoint_load
    services["aim"] = limit - _HEADROOM * (limit - 1) * shifting + ROUNDING
    services["node_limit"] = limit + ROUNDING

    node_of = np.full(len(ledger.table), k.NOWHERE)
    node_of[rows] = np.arange(len(rows))
    node, zone, calls = node_of[found.row], ledger.table.zones[0][found.row], _rounded(found.calls)
    held = found.endpoints > 0
    zone_sums = np.zeros((len(flows), len(weights.closeness)), k.ZONE_SUM)
    zone_sums["label"] = zone_labels(ledger)
    sums = calls, found.endpoints, calls * held, calls * found.endpoints
    for name, values in zip(("calls", "endpoints", "covered", "product"), sums, strict=True):
        np.add.at(zone_sums[name], (found.flow, zone), values)

    # Each Service's sites start with those that stay, and have room for every replica to come.
    coming = [sum(replicas.get(key, 0) for key in flow.service.workloads) for flow in flows]
    staying = np.bincount(found.flow[held], minlength=len(flows))
    room = staying + np.minimum(np.array(coming, np.int64), len(rows))
    services["first"] = room.cumsum() - room
    services["end"] = services["first"] + staying
    site = np.full(len(node), -1)
    site[held] = np.arange(staying.sum()) + (services["end"] - staying.cumsum()).repeat(staying)
    sites = np.zeros(room.sum(), k.SITE)
    for name, values in {"node": node, "zone": zone, "calls": calls}.items():
        sites[name][site[held]] = values[held]
    sites["endpoints"][site[held]] = found.endpoints[held]

    inflow, inside = np.zeros((len(rows), len(flows)), k.INFLOW), node != k.NOWHERE
    inflow["site"] = -1
    inflow["calls"][node[inside], found.flow[inside]] = calls[inside]
    inflow["site"][node[inside], found.flow[inside]] = site[inside]

    sends = defaultdict[str, dict[int, float]](lambda: defaultdict(float))
    for v, flow in enumerate(flows):
        for edge in flow.calls:
            if edge.source in replicas:
                sends[edge.source][v] += edge.weight / found.weight[v] / ledger.size(edge.source)
        for key in flow.service.workloads:
            sends[key].setdefault(v, 0.0)
    roles: list[tuple[int, float, bool]] = []
    for key, load in zip(replicas, loads, strict=False):
        load["first_role"] = len(roles)
        roles += [
            (v, _rounded(x), key in flows[v].service.workloads) for v, x in sends[key].items()
        ]
        load["end_role"] = len(roles)
    return {
        "services": services,
        "roles": np.array(roles, k.ROLE),
        "sites": sites,
        "inflow": inflow,
        "zone_sums": zone_sums,
    }


def _rounded(share: k.Array) -> k.Array:
    return np.round(share / _GRAIN) * _GRAIN
