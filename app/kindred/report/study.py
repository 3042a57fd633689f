"""Runs the searches behind a report: before, after, and what other settings would give."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.resources import CPU, MEMORY
from kindred.model.snapshot import Snapshot
from kindred.placement import traffic
from kindred.placement.figures import Figures, crossings, measure
from kindred.placement.fit import feasible, why_unplaced
from kindred.placement.ledger import Ledger
from kindred.placement.objective import count_moves
from kindred.placement.policy import Policy
from kindred.placement.spread import spread_caps
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Board, Effort, Task
from kindred.rebalance.staying import marked_for_plan, staying, unmarked
from kindred.report import moving
from kindred.report.baseline import by_default_scheduler
from kindred.report.document import Alternatives, PlanDocument, Settings, Size
from kindred.report.measured import measured_part
from kindred.report.patches import advise
from kindred.report.wording import count
from kindred.sources.prometheus.reading import Reading

CROSSINGS_LISTED = 10
# A side search takes this share of the main one's steps, so that it is reproducible too.
_SIDE_SHARE = 0.1


class Study(NamedTuple):
    document: PlanDocument
    before: Ledger
    after: Ledger


def study(
    snapshot: Snapshot,
    policy: Policy,
    *,
    strategy: str,
    effort: Effort,
    announce: Callable[[str], None] = lambda _: None,
    assumptions: Sequence[str] = (),
    warnings: Sequence[str] = (),
    reading: Reading | None = None,
) -> Study:
    """`announce` is told the name of each search as it starts."""
    before = by_default_scheduler(Task(snapshot=snapshot, policy=policy), effort.seed)
    running = {key: held for key, held in before.before.items() if before.ledger.is_tenant(key)}
    baseline = before.plan()
    modelled = any(
        baseline.placement.get(key, {}) != running.get(key, {}) for key in before.demands
    )

    announce("Searching")
    marked = marked_for_plan(snapshot, policy)
    task, plan = moving.plan_moves(marked, policy, STRATEGIES[strategy], effort)
    interrupted = effort.stopped()
    after = Board(task)
    after.follow(plan)

    def side_search(title: str, other: Policy, start: Snapshot = task.snapshot) -> Plan | None:
        if effort.stopped():
            return None
        announce(title)
        short = replace(effort, steps=max(int(plan.steps * _SIDE_SHARE), 1))
        found = STRATEGIES[strategy](
            replace(task, snapshot=start, policy=other, previous=plan), short
        )
        return None if effort.stopped() else found

    local_policy, loose_policy = replace(policy, routing="local"), replace(policy, max_share=1.0)
    local = loose = None
    if _routing_matters(after.ledger):
        local = side_search("With local-first routing", local_policy)
    if _spread_matters(after.ledger):
        loose = side_search("Without the spread rule", loose_policy)
    stay, kept = staying(marked, policy, plan.placement), moving.kept_to_proven(task.snapshot)
    free = side_search("With no pod pinned", policy, unmarked(task.snapshot)) if stay else None
    anywhere = side_search("On any kind of node", policy, marked) if kept else None

    actual_policy = replace(policy, routing="auto")
    candidates = [plan, local] if local else [plan]
    advice = advise(snapshot, [candidate.placement for candidate in candidates])
    figures, actual = _best(snapshot, policy, plan), _best(snapshot, actual_policy, plan)
    alternatives = Alternatives(
        actual_routing=None if actual == figures else actual,
        with_patches=_best(advice.patched, actual_policy, *candidates) if advice.patches else None,
        local_first=_best(snapshot, local_policy, plan, local) if local else None,
        no_spread_rule=_best(snapshot, loose_policy, plan, loose) if loose else None,
        all_movable=_best(snapshot, policy, free) if free else None,
        any_node=_best(snapshot, policy, anywhere) if anywhere else None,
    )
    document = PlanDocument(
        settings=Settings(
            strategy=strategy,
            goal=policy.goal,
            routing=policy.routing,
            max_share=policy.max_share,
            seed=effort.seed,
            steps=plan.steps,
            interrupted=interrupted,
        ),
        cluster=_size(snapshot, plan),
        baseline="modelled" if not running else "mixed" if modelled else "running",
        before=_best(snapshot, policy, baseline),
        after=figures,
        moves=count_moves(running, plan.placement),
        alternatives=alternatives,
        patches=advice.patches,
        withheld_patches=advice.withheld,
        crossing=crossings(snapshot, policy, plan.placement)[:CROSSINGS_LISTED],
        placement={key: dict(counts) for key, counts in plan.placement.items()},
        unplaced=dict(plan.unplaced),
        unplaced_reasons={key: _why(after, key) for key in plan.unplaced},
        measured=measured_part(reading, snapshot, before.ledger, after.ledger) if reading else None,
        staying=stay,
        assumptions=[
            *assumptions,
            *_without_requests(after),
            *moving.notes(stay, kept, figures, alternatives),
        ],
        warnings=list(warnings),
    )
    return Study(document, before.ledger, after.ledger)


def _best(snapshot: Snapshot, policy: Policy, *plans: Plan) -> Figures:
    """The figures of the plan that keeps most traffic local, among those that place most."""
    return max(
        (measure(snapshot, policy, p.placement, unplaced=sum(p.unplaced.values())) for p in plans),
        key=lambda one: (-one.unplaced_pods, one.local_node + one.local_zone),
    )


def _routing_matters(ledger: Ledger) -> bool:
    """A call to a single replica has only one way to go."""
    return any(
        ledger.policy.routing_of(edge) != "local" and ledger.size(edge.target) > 1
        for edge in ledger.edges
    )


def _spread_matters(ledger: Ledger) -> bool:
    """Whether the default rule binds any workload that has traffic."""
    return any(
        workload.max_share is None
        and ledger.is_tenant(key)
        and spread_caps(ledger, key).node < ledger.size(key)
        for key, workload in ledger.workloads.items()
        if key in ledger.edges_of
    )


def _without_requests(board: Board) -> list[str]:
    keys = [
        key
        for key, demand in board.demands.items()
        if not (demand.spec.requests.get(CPU) and demand.spec.requests.get(MEMORY))
    ]
    if not keys:
        return []
    return [
        f"Requests for CPU or memory are missing in {count(len(keys), 'workload')}, such as "
        f"{keys[0]}. The plan keeps no room for what they use, so it may need too few nodes."
    ]


def _why(board: Board, key: str) -> str:
    spec = board.demands[key].spec
    if feasible(board.ledger, spec).any():
        return "the strategy left it out, although a node has room"
    return why_unplaced(board.ledger, spec)


def _size(snapshot: Snapshot, plan: Plan) -> Size:
    placed = sum(sum(counts.values()) for counts in plan.placement.values())
    return Size(
        nodes=len(snapshot.nodes),
        zones=len({traffic.zone_name(snapshot.nodes, name) for name in snapshot.nodes}),
        workloads=len(snapshot.workloads),
        pods=placed + sum(plan.unplaced.values()),
        edges=len(snapshot.graph.edges),
    )
