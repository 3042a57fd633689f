"""Workloads whose requests are far from their use. Pure: it changes no request."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kindred.model.resources import CPU, MEMORY, PODS
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.placement.policy import Policy
from kindred.placement.spread import spread_caps

_HEADROOM = 1.2
# A request is far off when it is this many times the suggestion, or the need this many times it.
_TOO_LARGE, _TOO_SMALL = 2.0, 1.25
# Suggestions are multiples of the first. A smaller difference than the second is not worth an edit.
_UNITS = {CPU: (10, 50), MEMORY: (16 << 20, 64 << 20)}


class Need(NamedTuple):
    # For one replica, in millicores and bytes.
    amounts: Mapping[str, float]
    # How many seconds of measurements it rests on.
    observed: float


class Suggestion(Struct, frozen=True):
    workload: str
    resource: str
    replicas: int
    requested: int
    used: float
    suggested: int
    observed_seconds: float
    # The room given back, in average nodes. Negative for a request that is too small.
    nodes: float


class Sizing(NamedTuple):
    # The largest change first.
    suggestions: tuple[Suggestion, ...] = ()
    # How many fewer nodes a tight packing needs with every suggestion taken. May be negative.
    nodes_freed: int = 0


def suggest_requests(snapshot: Snapshot, needs: Mapping[str, Need], policy: Policy) -> Sizing:
    suggestions = []
    for resource, (unit, least) in _UNITS.items():
        sizes = [node.allocatable.get(resource, 0) for node in snapshot.nodes.values()]
        per_node = len(sizes) / sum(sizes) if any(sizes) else 0.0
        for key, workload in snapshot.workloads.items():
            if key not in needs or resource not in needs[key].amounts or not workload.replicas:
                continue
            used, requested = needs[key].amounts[resource], workload.spec.requests.get(resource, 0)
            suggested = max(math.ceil(round(used * _HEADROOM / unit, 6)), 1) * unit
            far = requested >= _TOO_LARGE * suggested or used >= _TOO_SMALL * requested
            if far and abs(requested - suggested) >= least:
                suggestion = Suggestion(
                    workload=key,
                    resource=resource,
                    replicas=workload.replicas,
                    requested=requested,
                    used=round(used, 1),
                    suggested=suggested,
                    observed_seconds=round(needs[key].observed),
                    nodes=round((requested - suggested) * workload.replicas * per_node, 4),
                )
                suggestions.append(suggestion)
    if not suggestions:
        return Sizing()
    suggestions.sort(key=lambda one: (-abs(one.nodes), one.workload, one.resource))
    changes = {(one.workload, one.resource): one.suggested for one in suggestions}
    ledger = Ledger(Snapshot(nodes=snapshot.nodes, workloads=snapshot.workloads), policy)
    return Sizing(tuple(suggestions), _nodes_needed(ledger, {}) - _nodes_needed(ledger, changes))


def _nodes_needed(ledger: Ledger, changes: Mapping[tuple[str, str], int]) -> int:
    """First fit, largest pods and nodes first, within selectors, taints and the share per node."""
    table = ledger.table
    if not table.present.any():
        return 0
    free = table.capacity[:, [table.columns[name] for name in (CPU, MEMORY, PODS)]].copy()
    largest = np.maximum(free.max(axis=0), 1)
    order = np.argsort(-(free / largest).sum(axis=1), kind="stable")
    sizes = {
        key: np.array(
            [*(changes.get((key, r), w.spec.requests.get(r, 0)) for r in (CPU, MEMORY)), 1.0]
        )
        for key, w in ledger.workloads.items()
    }
    for key, workload in ledger.workloads.items():
        if workload.kind == NODE_BOUND_KINDS[0]:
            free -= np.outer(table.allowed(workload.spec), sizes[key])
    used, left_over = np.zeros(len(table), np.bool_), np.zeros(3)
    for key in sorted(filter(ledger.is_tenant, sizes), key=lambda k: -(sizes[k] / largest).max()):
        workload, size = ledger.workloads[key], sizes[key]
        room = (free[:, size > 0] // size[size > 0]).min(axis=1) * table.allowed(workload.spec)
        room = room.clip(0, spread_caps(ledger, key, workload.replicas).node)[order]
        taken = np.diff(np.minimum(room.cumsum(), workload.replicas), prepend=0)
        free[order] -= np.outer(taken, size)
        used[order] |= taken > 0
        left_over += (workload.replicas - taken.sum()) * size
    return int(used.sum()) + math.ceil(float((left_over / largest).max()))
