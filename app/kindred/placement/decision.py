"""The choice of a node for one pod, and its reasons."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kindred.model.graph import Edge
from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.placement import nesting, node_only, objective
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Floats, Ints
from kindred.placement.routing import delivered
from kindred.placement.weights import AT_SMALLER_SIZE, SPREAD

MAX_SCORE = 10
# The objective's, and what a node does to the standing target.
PARTS = (*objective.PARTS, "target")
_NAMED_PARTNERS = 2
# More than an overloaded endpoint, since no deletion order can mend it later.
_ORDINAL = SPREAD / 5
_NO_COSTS, _NO_FLAGS = np.zeros((len(PARTS), 0)), np.zeros(0, np.bool_)


class Decision(NamedTuple):
    node: str
    # Whether the node is one of the plan's slots, not just the best single step.
    planned: bool
    # The offered nodes that were scored. The arrays have a column for each.
    candidates: Sequence[str]
    # A row for each of PARTS.
    costs: Floats
    has_room: Flags
    has_slot: Flags

    def scores(self) -> dict[str, int]:
        """For prioritize: the chosen node alone gets the top score, the rest go by rank."""
        if not self.candidates:
            return {self.node: MAX_SCORE}
        _, rank = np.unique(self.costs.sum(axis=0), return_inverse=True)
        scores = MAX_SCORE // 2 - np.ceil(rank * (MAX_SCORE // 2) / max(rank.max(), 1))
        scores *= self.has_room
        ranked = dict(zip(self.candidates, scores.astype(np.int64).tolist(), strict=True))
        return ranked | {self.node: MAX_SCORE}


def decide(
    ledger: Ledger, pod: Pod, offered: Sequence[str], plan: Plan, target: Floats | None = None
) -> Decision | None:
    """Chooses among the offered nodes; None if the ledger knows none of them.

    The pod should be in the ledger, pending. The scheduler has checked the hard rules, so a node
    that looks full or closed here is only put last: some node is always chosen.
    """
    table = ledger.table
    rows = np.array([table.rows.get(name, -1) for name in offered], np.int64)
    known = (rows >= 0) & table.present[rows] if len(table) else np.zeros(len(rows), np.bool_)
    if not known.any():
        return None
    if not known.all():
        offered, rows = [name for name, ok in zip(offered, known, strict=True) if ok], rows[known]
    costs = np.zeros((len(PARTS), len(rows)))
    costs[:-1] = objective.step_costs(ledger, pod.workload, pod.spec)[:, rows]
    costs[-1] = 0.0 if target is None else target[rows]
    has_room = table.has_room(pod.spec)[rows]
    standing = 2 * table.allowed(pod.spec)[rows] + has_room
    if pod.workload in ledger.node_only:
        standing += 4 * node_only.standing(ledger, pod.workload, plan)[rows]
    usable = standing == standing.max()

    key, spread = pod.workload, costs[PARTS.index("spread")]
    breaches, open_slots, binding = _when_scaled_down(ledger, pod, plan, rows[usable])
    more = np.maximum(breaches[rows] - breaches[rows[usable]].min(), 0)
    weight = AT_SMALLER_SIZE if nesting.position(ledger, pod) is None else _ORDINAL
    spread += weight * ((more > 0) + more / nesting.ORDERED_PODS)
    slots = np.zeros(len(table), np.bool_)
    slots[open_slots] = True
    has_slot = slots[rows]
    planned = has_slot & usable
    if binding or _planned_size(plan, key) != ledger.size(key):
        # The plan is for another number of replicas, or knows no ordinals: it may break the rule.
        planned &= spread <= spread[usable].min()
    if follows := bool(planned.any()):
        # Some slots may stay empty. That must leave no zone bare, and no node's endpoints few.
        planned &= more == more[planned].min()
        filled = _filled(ledger, key, plan)[rows]
        planned &= filled == filled[planned].min()
    best = np.where(planned if follows else usable, costs.sum(axis=0), np.inf).argmin()
    return Decision(offered[int(best)], follows, offered, costs, has_room, has_slot)


def _filled(ledger: Ledger, key: str, plan: Plan) -> Floats:
    """By row, the share of the plan's slots that are taken."""
    table, slots = ledger.table, plan.placement[key]
    shares = np.zeros(len(table))
    for row, count in ledger.counts.get(key, {}).items():
        shares[row] = count / (slots.get(table.names[row]) or count)
    return shares


def _when_scaled_down(
    ledger: Ledger, pod: Pod, plan: Plan, usable: Ints
) -> tuple[Floats, list[int], bool]:
    """By row, the breaches of the spread rule that the pod would leave at smaller sizes.

    Also the rows of the slots that are left for it, and whether those must yield to the breaches.
    """
    key, table = pod.workload, ledger.table
    workload, counts = ledger.workloads.get(key), ledger.counts.get(key, {})
    planned = {table.rows[n]: c for n, c in plan.placement.get(key, {}).items() if n in table.rows}
    slots = {row: n - counts.get(row, 0) for row, n in planned.items() if n > counts.get(row, 0)}
    if (place := nesting.position(ledger, pod)) is not None:
        breaches, left = nesting.ordinal_breaches(ledger, pod, place, slots, usable)
        # A plan that had to give way, for lack of room, knows better than one pod.
        nested = not (slots and nesting.shortfall(ledger, key, planned, ledger.size(key)).total)
        return breaches, left, nested
    if counts and workload and nesting.scales_down(workload):
        found = nesting.shortfall(ledger, key, counts, sum(counts.values()) + 1)
        return found.after, list(slots), False
    return np.zeros(len(table)), list(slots), False


def next_slot(ledger: Ledger, pod: Pod, offered: Sequence[str], plan: Plan) -> Decision | None:
    """A slot taken without scoring any node, for a burst. None if `decide` must look closer."""
    key, table = pod.workload, ledger.table
    if key in ledger.node_only:
        return None
    if _planned_size(plan, key) != ledger.size(key) or nesting.position(ledger, pod) is not None:
        return None
    counts = ledger.counts.get(key, {})
    # The emptiest first, so that the replicas are spread at every moment.
    for name in sorted(free_slots(ledger, key, plan), key=lambda n: counts.get(table.rows[n], 0)):
        if name in offered and table.fits(table.rows[name], pod.spec):
            return Decision(name, True, (), _NO_COSTS, _NO_FLAGS, _NO_FLAGS)
    return None


def free_slots(ledger: Ledger, key: str, plan: Plan) -> list[str]:
    """The nodes on which the plan has more of the workload's replicas than there are."""
    counts, rows = ledger.counts.get(key, {}), ledger.table.rows
    return [
        name
        for name, count in plan.placement.get(key, {}).items()
        if name in rows and count > counts.get(rows[name], 0)
    ]


def overfilled(ledger: Ledger, key: str, slots: Mapping[str, int]) -> dict[str, int]:
    """The workload's replicas on the nodes where it has more than `slots`."""
    placed = ledger.placement_of(key)
    return {node: count for node, count in placed.items() if count > slots.get(node, 0)}


def reason(ledger: Ledger, key: str, node: str, plan: Plan) -> str:
    """Why a replica belongs on the node, counting on what the plan has still to place."""
    edges = sorted(ledger.edges_of.get(key, ()), key=lambda edge: -edge.weight)
    if why := _near_outside(ledger, edges, node):
        return why
    partners = list(dict.fromkeys(e.partner_of(key) for e in edges))
    placement = {w: plan.placement.get(w) or ledger.placement_of(w) for w in (key, *partners)}
    if node not in placement[key]:
        placement[key] = ledger.placement_of(key) | {node: 1}
    if not any(placement[partner] for partner in partners):
        aim = "fills the nodes in use" if ledger.policy.goal == "cost" else "keeps the load even"
        return f"no partner to be near; this node {aim}"

    # A managed Service's routing depends on all of its callers.
    services = {
        e.service: ledger.services[e.service] for e in edges if e.service in ledger.services
    }
    managed = [name for name, s in services.items() if s.options and ledger.policy.manage_routing]
    calls = [edge for name in managed for edge in ledger.calls_to[name]]
    others = {e.source for e in calls}.union(*(each.workloads for each in services.values()))
    placement |= {w: plan.placement.get(w) or ledger.placement_of(w) for w in others - {*placement}}
    table = ledger.table
    in_use = {name for counts in placement.values() for name in counts}
    nodes = {
        name: found
        for name in (table.rows if any(s.overrides for s in services.values()) else in_use)
        if name in table.rows and (found := table.nodes[table.rows[name]])
    }
    for name, chosen in delivered(
        calls, services, placement, nodes, ledger.policy
    ).services.items():
        services[name] = replace(services[name], routing=chosen.routing, options=())
    local = delivered(edges, services, placement, nodes, ledger.policy)
    if beside := [partner for partner in partners if node in placement[partner]]:
        return f"next to {_listed(beside)}; {local.node:.0%} of its traffic stays local"
    zone = nodes[node].zone if node in nodes else ""
    near = [p for p in partners if any(n in nodes and nodes[n].zone == zone for n in placement[p])]
    if zone and near:
        return f"in the zone of {_listed(near)}; {local.zone:.0%} of its traffic stays in a zone"
    return f"no place beside {_listed(partners)}; {local.node:.0%} of its traffic stays local"


def _near_outside(ledger: Ledger, edges: Sequence[Edge], name: str) -> str:
    """If the heaviest of the edges leaves the cluster, and stays in the node's zone."""
    row = ledger.table.rows.get(name)
    node = None if row is None else ledger.table.nodes[row]
    if not (edges and node and (outside := edges[0].outside) and outside.share_in(node)):
        return ""
    if outside.known:
        return f"in the zone of {edges[0].target}"
    return f"in a zone that it ran in, since that of {edges[0].target.partition(' ')[0]} is unknown"


def _listed(keys: Sequence[str]) -> str:
    more = len(keys) - _NAMED_PARTNERS
    return ", ".join(keys[:_NAMED_PARTNERS]) + (f" and {more} more" if more > 0 else "")


def _planned_size(plan: Plan, key: str) -> int:
    return sum(plan.placement.get(key, {}).values()) + plan.unplaced.get(key, 0)
