"""The spread rule: how many of a workload's replicas a node, a zone and spot nodes may hold."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kindred.model.pod import PodSpec
from kindred.placement import rules
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, NodeTable


class Caps(NamedTuple):
    node: int
    zone: int


def spread_caps(ledger: Ledger, key: str, replicas: int | None = None) -> Caps:
    """For the workload as large as it is, or with so many replicas."""
    size = max(ledger.size(key) if replicas is None else replicas, 1)
    share = ledger.max_share(key)
    if share == 1 or not ledger.is_tenant(key):
        return Caps(size, size)
    return caps_for(size, share, _nodes_by_zone(ledger.table, _spec_of(ledger, key)))


@lru_cache(maxsize=4096)
def caps_for(replicas: int, max_share: float | None, nodes_by_zone: tuple[int, ...]) -> Caps:
    """Some placement on zones with so many usable nodes keeps both caps, room aside."""
    if not nodes_by_zone:
        return Caps(replicas, replicas)
    zone = math.ceil(replicas / len(nodes_by_zone))
    if max_share is None:
        node = max(replicas // 3, 1)
    else:
        # Rounded first, or 10 * 0.7 would allow 8.
        node = max(math.ceil(round(replicas * max_share, 9)), 1)
        zone = max(zone, node)
    # The node's cap yields, since losing a node never costs more than losing its zone.
    node = max(node, math.ceil(replicas / sum(nodes_by_zone)))

    def holds_all(cap: int) -> bool:
        return sum(min(zone, nodes * cap) for nodes in nodes_by_zone) >= replicas

    if not holds_all(node):
        node = bisect_left(range(zone + 1), True, lo=node, key=holds_all)
    return Caps(min(node, zone), zone)


def spot_cap(ledger: Ledger, key: str, replicas: int | None = None) -> int:
    """How many replicas spot nodes may hold: all but one, where it has a choice."""
    size, table = max(ledger.size(key) if replicas is None else replicas, 1), ledger.table
    if not table.any_spot or not ledger.is_tenant(key) or key in ledger.ran_on_spot:
        return size
    if (workload := ledger.workloads.get(key)) and workload.max_on_spot is not None:
        return workload.max_on_spot
    spec = _spec_of(ledger, key)
    usable, penalty = _usable(table, spec), table.preference_penalty(spec)
    spot, others = penalty[usable & table.spot], penalty[usable & ~table.spot]
    if not (len(spot) and len(others)) or spot.min() < others.min():
        return size
    # Where most nodes are spot, the default scheduler mostly puts a single replica there too.
    lone_may = ledger.policy.allow_spot or len(spot) > len(others)
    return size if size == 1 and lone_may else size - 1


def on_spot(ledger: Ledger, key: str) -> int:
    spot = ledger.table.spot
    return sum(count for row, count in ledger.counts.get(key, {}).items() if spot[row])


def _spec_of(ledger: Ledger, key: str) -> PodSpec:
    if workload := ledger.workloads.get(key):
        return workload.spec
    return next((pod.spec for pod in ledger.members.get(key, {}).values()), PodSpec())


def _usable(table: NodeTable, spec: PodSpec) -> Flags:
    """The nodes that could run the pod if they were empty.

    Keeping moves to proven kinds of node must not loosen the caps that its replicas meet now.
    """
    rows = table.allowed(replace(spec, node_kinds=None)).copy()
    for column, amount in table.needs(spec):
        rows &= table.capacity[:, column] >= amount
    return rows


def _nodes_by_zone(table: NodeTable, spec: PodSpec) -> tuple[int, ...]:
    def count() -> tuple[int, ...]:
        return tuple(filter(None, np.bincount(table.zones[0][_usable(table, spec)]).tolist()))

    return table.derived(("nodes by zone", rules.node_demands(spec), *spec.requests.items()), count)
