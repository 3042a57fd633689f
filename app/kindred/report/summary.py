"""The figures of a report's first screen: one plan, with every step taken that the report lists.

Each stage's dollars and shares are rounded before they are subtracted, so the parts add up.
"""

from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.data_plane import DISTRIBUTIONS
from kindred.model.graph import Routing
from kindred.model.plan import Plan
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.placement.calls import with_routing_managed
from kindred.placement.figures import Figures, measure, node_costs
from kindred.placement.objective import count_moves
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.planner.task import Board, Task
from kindred.report.advice.patches import unlabelled_namespaces
from kindred.report.baseline import Baseline, BaselineKind
from kindred.report.kept_routing import as_kept
from kindred.report.known import Known, known_of
from kindred.report.peak import at_peak


class Bill(Struct, frozen=True, kw_only=True):
    """Whole dollars a month. Traffic that has no bytes has no fees."""

    nodes: int
    fees: int | None
    total: int


class Part(Struct, frozen=True, kw_only=True):
    # None where it is not known.
    dollars: int | None
    # The further shares of all traffic that stay on their node and in their zone.
    node_gain: float
    zone_gain: float


class Saving(Struct, frozen=True, kw_only=True):
    """Each part counts on those above it. Dollars are negative where they are a cost."""

    routing: Part
    placement: Part
    extra_pods: Part
    nodes_removed: int
    total: int
    bill: Bill


class Nodes(Struct, frozen=True, kw_only=True):
    # With every autoscaler at its maximum and every CronJob running. None if that adds no pod.
    at_peak: int | None
    # Pods that `at_peak` leaves out, since no node fits them or they are too many to place.
    left_out_at_peak: int
    # Machines that the plan empties: those that can go, and those that stay, by the reason.
    to_remove: list[str]
    needed_at_peak: list[str]
    protected: list[str]
    # Machines that it uses, and that are not paid for today.
    to_add: list[str]
    # Whether their number was guessed, so that none counts as removed.
    guessed: bool


class FreeAlternative(Struct, frozen=True, kw_only=True):
    """One `trafficDistribution` on every Service that has none, with no pod moved."""

    traffic_distribution: str
    figures: Figures
    dollars: int | None
    # Services with an endpoint over the limit.
    overloaded: int


class PricesUsed(Struct, frozen=True, kw_only=True):
    cloud: str
    cpu_month: float
    gib_month: float
    # How many nodes have a price that the user gave.
    nodes_with_own_price: int
    virtual_nodes: int
    # The least and the most dollars for a GB. None if there is no such pair.
    between_zones: tuple[float, float] | None
    between_regions: tuple[float, float] | None


class Summary(Struct, frozen=True, kw_only=True):
    known: Known
    today: Bill
    # None where too little is known.
    saving: Saving | None
    # The plan's placement, with `namespaces_to_route` labelled too.
    after: Figures
    # Whether that routes any call otherwise than today's Services would.
    needs_routing: bool
    namespaces_to_route: list[str]
    # Those with a workload that the plan places otherwise.
    namespaces_to_place: list[str]
    nodes: Nodes
    free_alternative: FreeAlternative | None
    prices: PricesUsed


class Outcome(NamedTuple):
    """A summary, and what else the first screen tells of the same plan."""

    summary: Summary
    before: Figures
    baseline: BaselineKind
    policy: Policy
    zones: int
    moves: int
    extra_pods: Mapping[str, int]


def figures_of(snapshot: Snapshot, policy: Policy, plan: Plan) -> Figures:
    kept = as_kept(snapshot, policy, plan.placement)
    return measure(kept, policy, plan.placement, unplaced=sum(plan.unplaced.values()))


def summarise(
    today: Baseline,
    task: Task,
    plan: Plan,
    *,
    without_extra_pods: Plan | None = None,
    extra_pods: Mapping[str, int] | None = None,
    guessed_nodes: bool = False,
    measured: MeasuredTraffic | None = None,
) -> Outcome:
    planned, policy = task.snapshot, replace(task.policy, manage_routing=True)
    before = figures_of(today.snapshot, today.ledger.policy, today.plan)
    managed = with_routing_managed(today.snapshot)
    routed = figures_of(managed, policy, today.plan)
    after = figures_of(with_routing_managed(planned), policy, plan)
    placed = figures_of(managed, policy, without_extra_pods) if without_extra_pods else after

    board = Board(task)
    board.follow(plan)
    unlabelled = unlabelled_namespaces(planned, board.ledger)
    sizes = {key: today.ledger.size(key) for key in today.ledger.workloads}
    known = known_of(today.snapshot, sizes, measured)
    nodes, node_cost = _nodes(today, board, planned, plan, guessed=guessed_nodes)
    if guessed_nodes or after.unplaced_pods > before.unplaced_pods:
        # Nor is room a saving that is won by leaving pods out.
        nodes, node_cost = replace(nodes, to_remove=[]), max(node_cost, before.node_cost)

    saving = None
    if known.enough_requests and known.enough_traffic:
        saving = _saving([before, routed, placed, after], node_cost)
    elif known.enough_requests and policy.goal != "traffic":
        # Such a plan is about nodes. What it does to the few known calls counts only as a cost.
        worse = replace(before, traffic_cost=_most(before.traffic_cost, after.traffic_cost))
        saving = _saving([before, before, worse, worse], node_cost)
    changed = (k for k in plan.placement if plan.placement[k] != today.plan.placement.get(k))
    summary = Summary(
        known=known,
        today=bill_of(before),
        saving=saving,
        after=after,
        needs_routing=after != figures_of(planned, today.ledger.policy, plan),
        namespaces_to_route=unlabelled,
        namespaces_to_place=sorted({planned.workloads[key].namespace for key in changed}),
        nodes=nodes,
        free_alternative=_free_alternative(today, before),
        prices=prices_used(planned, policy),
    )
    zones = len({(node.region, node.zone) for node in planned.nodes.values()})
    moves = count_moves(today.running, plan.placement)
    return Outcome(summary, before, today.kind, policy, zones, moves, extra_pods or {})


def bill_of(figures: Figures) -> Bill:
    nodes, fees = round(figures.node_cost), _fees(figures)
    return Bill(nodes=nodes, fees=fees, total=nodes + (fees or 0))


def prices_used(snapshot: Snapshot, policy: Policy) -> PricesUsed:
    prices, nodes = policy.prices, snapshot.nodes.values()
    rates: dict[bool, list[float]] = {False: [], True: []}
    for one, other in combinations({(n.region, n.zone): n for n in nodes}.values(), 2):
        far = bool(one.region and other.region and one.region != other.region)
        rates[far].append(round(prices.gb_between(one, other), 6))
    zones, regions = ((min(each), max(each)) if each else None for each in rates.values())
    whole = [(prices.of_machine(node), prices.of_amounts(node.allocatable)) for node in nodes]
    return PricesUsed(
        cloud=prices.cloud or ", ".join(sorted({node.cloud for node in nodes} - {""})),
        cpu_month=prices.cpu_month,
        gib_month=prices.gib_month,
        nodes_with_own_price=sum(price not in (None, by_size) for price, by_size in whole),
        virtual_nodes=sum(price is None for price, _ in whole),
        between_zones=zones,
        between_regions=regions,
    )


def _fees(figures: Figures) -> int | None:
    return None if figures.traffic_cost is None else round(figures.traffic_cost)


def _most(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else max(one, other)


def _part(old: Figures, new: Figures) -> Part:
    before, after = _fees(old), _fees(new)
    return Part(
        dollars=None if before is None or after is None else before - after,
        node_gain=round(round(new.delivered_node, 3) - round(old.delivered_node, 3), 3),
        zone_gain=round(round(new.delivered_zone, 3) - round(old.delivered_zone, 3), 3),
    )


def _saving(stages: list[Figures], node_cost: float) -> Saving:
    routing, placement, extra_pods = (_part(old, new) for old, new in pairwise(stages))
    today, then = bill_of(stages[0]), bill_of(replace(stages[-1], node_cost=node_cost))
    return Saving(
        routing=routing,
        placement=placement,
        extra_pods=extra_pods,
        nodes_removed=today.nodes - then.nodes,
        total=today.total - then.total,
        bill=then,
    )


def _nodes(
    today: Baseline, board: Board, planned: Snapshot, plan: Plan, *, guessed: bool
) -> tuple[Nodes, float]:
    """And what the nodes cost afterwards, with those that the peak needs. Uses up the board."""
    prices, ledger = board.ledger.policy.prices, board.ledger
    old = node_costs(today.snapshot, prices, today.plan.placement)
    new = node_costs(planned, prices, plan.placement)
    machines = {name for name, node in planned.nodes.items() if not node.virtual}
    emptied = [
        name
        for name in old
        if name in machines and not ledger.table.tenants[ledger.table.rows[name]]
        if today.ledger.table.tenants[today.ledger.table.rows[name]]
    ]
    peak = at_peak(ledger, paid=old.keys())
    held = [name for name in emptied if name not in new and name in peak.nodes]
    nodes = Nodes(
        at_peak=len(peak.nodes) if peak.more_pods else None,
        left_out_at_peak=peak.left_out,
        to_remove=[name for name in emptied if name not in new and name not in peak.nodes],
        needed_at_peak=held,
        protected=[name for name in emptied if name in new],
        to_add=[name for name in new if name in machines and name not in old],
        guessed=guessed,
    )
    return nodes, sum(new.values()) + sum(old[name] for name in held)


def _free_alternative(today: Baseline, before: Figures) -> FreeAlternative | None:
    snapshot, policy, placement = today.snapshot, today.ledger.policy, today.plan.placement
    routing: Routing = "zone" if len(today.ledger.table.zones[1]) > 1 else "local"
    called = {edge.service for edge in snapshot.graph.edges}
    changed = {
        key: replace(one, routing=routing, overrides=())
        for key, one in snapshot.services.items()
        if key in called and one.routing == "even" and not (one.headless or one.node_only)
    }
    if not changed or policy.routing != "auto" or routing not in snapshot.data_plane.routings:
        return None
    snapshot = replace(snapshot, services={**snapshot.services, **changed})
    figures = figures_of(snapshot, policy, today.plan)
    found = delivered(snapshot.graph.edges, snapshot.services, placement, snapshot.nodes, policy)
    return FreeAlternative(
        traffic_distribution=DISTRIBUTIONS[routing],
        figures=figures,
        dollars=_part(before, figures).dollars,
        overloaded=sum(
            not one.is_safe(policy.max_endpoint_load) for one in found.services.values()
        ),
    )
