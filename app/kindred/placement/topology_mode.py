"""What the EndpointSlice controller does under `topology-mode: Auto`.

It shares a Service's endpoints among the zones by their allocatable CPU, and knows nothing of the
callers. It may hint an endpoint to another zone than its own, and often gives no hints at all.
"""

import math
from collections import Counter
from collections.abc import Mapping

from kindred.model.node import Node
from kindred.model.resources import CPU
from kindred.placement.traffic import zone_name

_OVERLOAD = 0.2
_LEFT_OUT = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
_NOT_READY = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}


def cpu_shares(nodes: Mapping[str, Node]) -> dict[str, float]:
    """By zone. Empty if a node lacks a zone or CPU, or there is only one zone."""
    cpu: Counter[str] = Counter()
    for name, node in nodes.items():
        if _LEFT_OUT.isdisjoint(node.labels) and _NOT_READY.isdisjoint(t.key for t in node.taints):
            if not (node.zone and node.allocatable.get(CPU)):
                return {}
            cpu[zone_name(nodes, name)] += node.allocatable[CPU]
    return {zone: amount / cpu.total() for zone, amount in cpu.items()} if len(cpu) > 1 else {}


def allocation(endpoints: int, shares: Mapping[str, float]) -> dict[str, float]:
    """How many endpoints it wants for each zone. Empty if it gives no hints."""
    least = {z: math.ceil(share * endpoints * (1 / (1 + _OVERLOAD))) for z, share in shares.items()}
    if not endpoints or sum(least.values()) > endpoints:
        return {}
    return {zone: max(share * endpoints, least[zone]) for zone, share in shares.items()}


def hinted(in_zone: Mapping[str, float], shares: Mapping[str, float]) -> dict[str, float]:
    """How many endpoints serve each zone, given how many are in it."""
    wanted = allocation(round(sum(in_zone.values())), shares)
    serving = dict.fromkeys(wanted, 0.0) | dict(in_zone)
    while wanted:
        spare = {zone: serving[zone] - count for zone, count in sorted(wanted.items())}
        giver, taker = max(spare, key=spare.__getitem__), min(spare, key=spare.__getitem__)
        if max(spare[giver], -spare[taker]) < 1 or min(spare[giver], -spare[taker]) < 0.5:
            break
        serving[giver] -= 1
        serving[taker] += 1
    return serving
