"""Placements that can be scaled down to any size within the spread rule.

Nine replicas on three nodes keep the rule, but no four of them do. A placement is *nested* if, for
every smaller size, some of its replicas keep the rule for that size. Then one order of deletion
serves all sizes: caps on nodes within zones form a matroid and never fall as the size grows, so
replicas that keep the rule can always be joined by one more.

A Deployment can be given that order afterwards. A StatefulSet deletes its highest ordinals, so its
pods have to be placed in it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from kindred.model.pod import Pod
from kindred.model.workload import Workload, is_current
from kindred.placement import rules
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.placement.node_table import Floats, Ints
from kindred.placement.spread import spread_caps

_NEVER_SCALED_DOWN = (*NODE_BOUND_KINDS, "Pod", "Job", "CronJob", "ScaledJob")
# What a placement can keep is concave in the size, but for rounding, so the ends decide.
_END_SIZES = 16
# Higher ordinals are placed as a Deployment's pods are.
ORDERED_PODS = 64
CHECKPOINTS = 4
# With no plan, the pods still to come are tried on so many nodes of each zone.
_TRIED_IN_ZONE = 8
_NO_ROWS = np.zeros(0, np.int64)


def scales_down(workload: Workload) -> bool:
    return workload.kind not in _NEVER_SCALED_DOWN


def has_deletion_order(workload: Workload) -> bool:
    """Whether ReplicaSets may own its pods."""
    return scales_down(workload) and workload.kind != "StatefulSet"


class Checkpoint(NamedTuple):
    """A smaller size: its caps, and how many replicas they may leave out."""

    node_cap: int
    zone_cap: int
    spare: int


def checkpoints(ledger: Ledger, key: str) -> tuple[Checkpoint, ...]:
    """The few sizes that decide whether a workload is nested, at most CHECKPOINTS.

    A size is hardest just before a cap rises, so they are the first and the last such for each cap.
    """
    workload, size = ledger.workloads.get(key), ledger.size(key)
    if size < 3 or workload is None or not scales_down(workload):
        return ()

    def work_out() -> tuple[Checkpoint, ...]:
        sizes, node_caps, zone_caps = (a.ravel() for a in _caps(ledger, key, size, every=False))
        chosen: set[int] = set()
        for caps in (node_caps, zone_caps):
            rising = np.flatnonzero((np.diff(caps) > 0) & (caps < sizes)[:-1]).tolist()
            chosen.update(rising[:1], rising[-1:])
        return tuple(
            Checkpoint(int(node_caps[at]), int(zone_caps[at]), size - int(sizes[at]))
            for at in sorted(chosen)
        )

    return ledger.table.derived(("checkpoints", size, *_rule(ledger, key)), work_out)


def within_caps(ledger: Ledger, key: str, point: Checkpoint) -> tuple[list[int], int]:
    """By zone, the replicas within the cap on a node; and how many more both caps may leave out."""
    counts, (zone_of, zones) = ledger.counts.get(key, {}), ledger.table.zones
    in_zones = [0] * max(len(zones), 1)
    for row, count in counts.items():
        in_zones[zone_of.item(row)] += min(count, point.node_cap)
    left_out = sum(counts.values()) - sum(min(count, point.zone_cap) for count in in_zones)
    return in_zones, point.spare - left_out


def breaches(ledger: Ledger, key: str) -> int:
    """The replicas that break the rule at the checkpoints, however the others are placed."""
    return sum(max(-within_caps(ledger, key, point)[1], 0) for point in checkpoints(ledger, key))


def breaches_step(ledger: Ledger, key: str) -> Floats | float:
    """By row: what one more replica adds to `breaches`."""
    added: Floats | float = 0.0
    for point in checkpoints(ledger, key):
        in_zones, spare = within_caps(ledger, key, point)
        if spare <= 0:
            full = (np.array(in_zones) >= point.zone_cap)[ledger.table.zones[0]]
            full[[row for row, n in ledger.counts[key].items() if n >= point.node_cap]] = True
            added = added + full.astype(np.float64)
    return added


class Shortfall(NamedTuple):
    # Over the sizes up to some limit: how many replicas are missing to keep the rule at each.
    total: int
    # By row: what would be left of that with one more replica there.
    after: Floats


def shortfall(ledger: Ledger, key: str, counts: Mapping[int, int], up_to: int) -> Shortfall:
    """Of a workload with so many replicas in each row of the ledger's table."""
    zone_of, zones = ledger.table.zones
    sizes, node_caps, zone_caps = _caps(ledger, key, up_to, every=False)
    rows, held = np.fromiter(counts, np.int64), np.fromiter(counts.values(), np.float64)
    in_zones = np.minimum(held, node_caps) @ (zone_of[rows, None] == np.arange(len(zones) or 1))
    missing = np.maximum(sizes - np.minimum(in_zones, zone_caps).sum(axis=1), 0)
    short, total = missing > 0, int(missing.sum())
    open_zones = in_zones[short] < zone_caps[short]
    mended = open_zones.sum(axis=0)[zone_of]
    mended[rows] = (open_zones[:, zone_of[rows]] & (held < node_caps[short])).sum(axis=0)
    return Shortfall(total, total - mended.astype(np.float64))


def position(ledger: Ledger, pod: Pod) -> int | None:
    """How many of its StatefulSet's pods outlast this one. None for any other pod."""
    workload = ledger.workloads.get(pod.workload)
    if workload is None or workload.kind != "StatefulSet":
        return None
    name, _, ordinal = pod.name.rpartition("-")
    if name != workload.name or not ordinal.isdecimal():
        return None
    place = int(ordinal) - workload.first_ordinal
    return place if 0 <= place < min(ledger.size(pod.workload), ORDERED_PODS) else None


def ordinal_breaches(
    ledger: Ledger, pod: Pod, place: int, slots: Mapping[int, int], usable: Ints
) -> tuple[Floats, list[int]]:
    """By row, the caps that the pod would break at all the sizes that include it; and its slots.

    Pods come in any order. Lower ordinals that have no node yet choose first, among the free
    `slots` if there are enough, and else among the rows that are `usable`.
    """
    key, (zone_of, zones) = pod.workload, ledger.table.zones
    workload, size = ledger.workloads[key], min(ledger.size(key), ORDERED_PODS)
    placed = {
        at: ledger.table.rows[other.node]
        for other in ledger.members.get(key, {}).values()
        if other.node and other.uid != pod.uid and is_current(other, workload)
        if (at := position(ledger, other)) is not None
    }
    missing = [at for at in range(place) if at not in placed]
    left = Counter(slots)
    if not (planned := left.total() > len(missing)) and missing:
        for zone in range(len(zones)):
            tried = usable[zone_of[usable] == zone][-_TRIED_IN_ZONE:]
            left.update(dict.fromkeys(tried.tolist(), size))
    rows = np.array(sorted({*left, *placed.values()}), np.int64)
    column_of = {row: column for column, row in enumerate(rows.tolist())}
    spare, its_zone = np.array([left[row] for row in rows.tolist()], np.int64), zone_of[rows]
    # How many more each node and zone may take, with a column for each size.
    _, node_caps, zone_caps = _caps(ledger, key, size, every=True)
    on_node, in_zone = np.tile(node_caps.T, (len(rows), 1)), np.tile(zone_caps.T, (len(zones), 1))

    def put(at: int, column: int) -> None:
        on_node[column, at:] -= 1
        in_zone[its_zone[column], at:] -= 1

    for at, row in placed.items():
        put(at, column_of[row])
    for at in missing if spare.any() else ():
        broken = _full(on_node, at) + _full(in_zone, at)[its_zone]
        # Among equals, the node with most slots left: it has the fewest chances to fill them.
        column = int(np.where(spare > 0, broken - spare / (spare.max() + 1), np.inf).argmin())
        spare[column] -= 1
        put(at, column)
    found = _full(in_zone, place)[zone_of]
    found[rows] += _full(on_node, place)
    return found, rows[spare > 0].tolist() if planned else list(slots)


def breaches_of_ordinal(ledger: Ledger, pod: Pod) -> Floats:
    """By row, the caps that a StatefulSet's pod would break among those that have a node."""
    if (place := position(ledger, pod)) is None:
        return np.zeros(len(ledger.table))
    return ordinal_breaches(ledger, pod, place, {}, _NO_ROWS)[0]


def ordinal_key(ledger: Ledger, pod: Pod) -> tuple[int, str]:
    """Sorts a StatefulSet's pods by ordinal, and leaves any others as they are."""
    workload = ledger.workloads.get(pod.workload)
    return (len(pod.name), pod.name) if workload and workload.kind == "StatefulSet" else (0, "")


def spread_ordinals(ledger: Ledger, pods: Iterable[Pod]) -> None:
    """Has one workload's placed and alike pods exchange nodes, so that low ordinals are spread."""
    pods = sorted(pods, key=lambda pod: ordinal_key(ledger, pod))
    if not pods or position(ledger, pods[0]) is None:
        return
    table = ledger.table
    rows = [table.rows[pod.node] for pod in pods]
    for pod in pods:
        ledger.place(pod, "")
    for pod in pods:
        ordered = position(ledger, pod) is not None
        at = int(breaches_of_ordinal(ledger, pod)[rows].argmin()) if ordered else -1
        ledger.place(pod, table.names[rows.pop(at)])


def _full(room: Ints, place: int) -> Floats:
    return np.asarray((room[:, place:] <= 0).sum(axis=1), np.float64)


def _caps(ledger: Ledger, key: str, up_to: int, *, every: bool) -> tuple[Ints, Ints, Ints]:
    """Some sizes, and as columns their caps on a node and on a zone."""

    def work_out() -> tuple[Ints, Ints, Ints]:
        sizes = list(range(1, min(up_to, up_to if every else _END_SIZES) + 1))
        sizes += range(max(len(sizes), up_to - _END_SIZES) + 1, up_to + 1)
        caps = np.array([spread_caps(ledger, key, n) for n in sizes], np.int64).reshape(-1, 2)
        # With a small share and lopsided zones a cap can fall by one, which no order could follow.
        caps = np.maximum.accumulate(caps)
        return np.array(sizes, np.int64), caps[:, :1], caps[:, 1:]

    return ledger.table.derived(("caps by size", up_to, every, *_rule(ledger, key)), work_out)


def _rule(ledger: Ledger, key: str) -> tuple[object, ...]:
    """Equal for workloads whose caps are, on the same nodes."""
    spec = ledger.workloads[key].spec
    return ledger.max_share(key), rules.node_demands(spec), *spec.requests.items()
