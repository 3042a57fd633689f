"""Runs the searches behind a report: before, after, and what other settings would give."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.resources import CPU, MEMORY
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.placement import traffic
from kindred.placement.calls import with_routing_managed
from kindred.placement.figures import Crossing, Figures, crossings
from kindred.placement.fit import feasible, why_unplaced
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.placement.policy import Policy
from kindred.placement.spread import spread_caps
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Board, Effort, Task
from kindred.rebalance.proven import passes_spot_cap
from kindred.rebalance.staying import staying, unmarked
from kindred.report import advice_text, moving
from kindred.report.advice.patches import advise_routing
from kindred.report.advice.replicas import advise_replicas
from kindred.report.baseline import baseline_of
from kindred.report.document import Alternatives, PlanDocument, Settings, Size
from kindred.report.first_screen import FirstScreen, first_screen
from kindred.report.imbalances import imbalanced_in
from kindred.report.kept_routing import as_kept
from kindred.report.measured import duration, measured_part
from kindred.report.steps import Context
from kindred.report.summary import figures_of, summarise
from kindred.report.wording import count, money, proviso, rate
from kindred.sources.agents.remote import measured_traffic
from kindred.sources.prometheus.reading import Reading

CROSSINGS_LISTED = 10
# A side search takes this share of the main one's steps, so that it is reproducible too.
_SIDE_SHARE = 0.1
# Managed routing wants another placement altogether, and is most of what a new user can gain.
_MANAGED_SHARE = 0.5
_SCHEDULER = "kindred"


class Study(NamedTuple):
    document: PlanDocument
    first_screen: FirstScreen
    # The heaviest edges that still cross, and the cluster, with the routing of the first screen.
    crossing: list[Crossing]
    snapshot: Snapshot
    before: Ledger
    after: Ledger


class _Searches:
    """The main search, and those that start from its plan."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        strategy: str,
        effort: Effort,
        announce: Callable[[str], None],
    ) -> None:
        self._strategy, self._effort, self._announce = STRATEGIES[strategy], effort, announce
        announce("Searching")
        # The task's snapshot also keeps each running workload to the kinds of node that it is on.
        self.marked = moving.movable(snapshot, policy)
        self.task, self.plan = moving.plan_moves(self.marked, policy, self._strategy, effort)
        self.steps, self.interrupted = self.plan.steps, effort.stopped()

    def board(self) -> Board:
        board = Board(self.task)
        board.follow(self.plan)
        return board

    def figures(self) -> Figures:
        return figures_of(self.task.snapshot, self.task.policy, self.plan)

    def add_pods(self, budget: int) -> Counter[str]:
        """Grows the task by the replicas that save most, and plans again."""
        snapshot, ledger = self.task.snapshot, self.board().ledger
        pods = advise_replicas(snapshot, ledger, budget).pods
        if not (extra := Counter(pod.workload for pod in pods)):
            return extra
        sizes = {key: ledger.size(key) + more for key, more in extra.items()}
        self.marked, snapshot = _scaled(self.marked, sizes), _scaled(snapshot, sizes)
        for pod in pods:
            ledger.put_pod(pod)
        self.task = replace(self.task, snapshot=snapshot)
        self.plan = replace(self.plan, placement=ledger.placement())
        self.plan = self.board().plan()
        found = self._again("With the extra pods", self.task, 1.0)
        self.interrupted = found is None
        # A reference strategy starts afresh, and may not find the room again.
        fits = found and sum(found.unplaced.values()) <= sum(self.plan.unplaced.values())
        if found and fits and not passes_spot_cap(snapshot, found.placement):
            self.plan = found
        return extra

    def alternative(
        self, title: str, share: float = _SIDE_SHARE, **changes: object
    ) -> Figures | None:
        """Of the better placement for the changed task: the plan's, or one found from it."""
        task = replace(self.task, **changes)
        if (found := self._again(title, task, share)) is None:
            return None
        limit = task.policy.max_endpoint_load
        return max(
            (figures_of(task.snapshot, task.policy, plan) for plan in (found, self.plan)),
            key=lambda one: (
                -one.unplaced_pods,
                round(one.peak_endpoint_load, 5) <= limit,
                (one.delivered_node + one.delivered_zone) * (task.policy.goal == "traffic"),
            ),
        )

    def _again(self, title: str, task: Task, share: float) -> Plan | None:
        """None after Ctrl-C."""
        if (effort := self._effort).stopped():
            return None
        self._announce(title)
        steps = self.steps or effort.steps
        effort = replace(effort, steps=steps and max(int(steps * share), 1))
        effort = replace(effort, seconds=effort.seconds * share)
        found = self._strategy(replace(task, previous=self.plan), effort)
        return None if effort.stopped() else found


def study(
    snapshot: Snapshot,
    policy: Policy,
    *,
    strategy: str,
    effort: Effort,
    extra_pods: int = 0,
    announce: Callable[[str], None] = lambda _: None,
    assumptions: Sequence[str] = (),
    warnings: Sequence[str] = (),
    reading: Reading | None = None,
    guessed_nodes: bool = False,
    kubectl_flags: Sequence[str] = (),
) -> Study:
    """`announce` is told the name of each search as it starts."""
    unmanaged = replace(policy, manage_routing=False)
    before = baseline_of(snapshot, policy, effort.seed)
    searches = _Searches(snapshot, policy, strategy, effort, announce)
    plain, first = searches.figures(), searches.plan
    extra = searches.add_pods(extra_pods) if extra_pods else Counter[str]()
    figures = searches.figures() if extra else plain
    planned, plan, after = searches.task.snapshot, searches.plan, searches.board()
    seen = measured_traffic(reading)
    outcome = summarise(
        before,
        searches.task,
        plan,
        without_extra_pods=first if extra else None,
        extra_pods=extra,
        guessed_nodes=guessed_nodes,
        measured=seen,
    )

    advice = advise_routing(planned, after.ledger)
    unlabelled = outcome.summary.namespaces_to_route
    actual = figures_of(planned, replace(unmanaged, routing="auto"), plan)
    patched = figures_of(advice.patched, replace(policy, routing="auto"), plan)
    crossing = crossings(as_kept(planned, policy, plan.placement), policy, plan.placement)
    managed = local = loose = None
    if unlabelled:
        managed = searches.alternative(
            "With managed routing",
            _MANAGED_SHARE,
            snapshot=with_routing_managed(planned),
            policy=replace(policy, routing="auto", manage_routing=True),
        )
    if _routing_matters(after.ledger):
        title = "With local-first routing"
        local = searches.alternative(title, policy=replace(policy, routing="local"))
    if _spread_matters(after.ledger):
        title = "Without the spread rule"
        loose = searches.alternative(title, policy=replace(policy, max_share=1.0))
    stay, kept = staying(searches.marked, policy, plan.placement), moving.kept_to_proven(planned)
    free = searches.alternative("With no pod pinned", snapshot=unmarked(planned)) if stay else None
    anywhere = (
        searches.alternative("On any kind of node", snapshot=searches.marked) if kept else None
    )
    alternatives = Alternatives(
        actual_routing=None if actual == figures else actual,
        with_patches=patched if advice.patches else None,
        managed_routing=managed,
        local_first=local,
        no_spread_rule=loose,
        all_movable=free,
        any_node=anywhere,
        no_extra_pods=plain if extra else None,
    )
    document = PlanDocument(
        settings=Settings(
            strategy=strategy,
            goal=policy.goal,
            routing=policy.routing,
            max_share=policy.max_share,
            max_endpoint_load=policy.max_endpoint_load,
            extra_pods=extra_pods,
            seed=effort.seed,
            steps=searches.steps,
            interrupted=searches.interrupted,
        ),
        cluster=_size(planned, plan),
        summary=outcome.summary,
        baseline=before.kind,
        before=outcome.before,
        after=figures,
        moves=outcome.moves,
        alternatives=alternatives,
        managed_services=advice.managed if policy.routing == "auto" else {},
        namespaces_to_label=unlabelled,
        patches=[replace(p, command=_aimed(p.command, kubectl_flags)) for p in advice.patches],
        withheld_patches=advice.withheld,
        unsafe_routings=advice.unsafe,
        imbalances=[
            replace(one, fix="\n".join(_aimed(line, kubectl_flags) for line in one.fix.split("\n")))
            for one in imbalanced_in(planned, after.ledger)[0]
        ],
        replica_advice=advise_replicas(planned, after.ledger).scalings,
        extra_pods=dict(sorted(extra.items())),
        crossing=crossing[:CROSSINGS_LISTED],
        placement={key: dict(counts) for key, counts in plan.placement.items()},
        unplaced=dict(plan.unplaced),
        unplaced_reasons={key: _why(after, key) for key in plan.unplaced},
        measured=measured_part(reading, planned, before.ledger, after.ledger) if reading else None,
        staying=stay,
        assumptions=[*assumptions, *_without_requests(after)],
        warnings=list(warnings),
    )
    limits = moving.notes(stay, kept, figures, alternatives, proviso=proviso(document))
    screen = first_screen(outcome, _context(document, snapshot, kubectl_flags, seen))
    # For a reader of the JSON, which has figures all the same.
    doubts = [f"{screen.headline}."] * (outcome.summary.saving is None)
    document = replace(document, assumptions=[*document.assumptions, *limits, *doubts])
    drawn = as_kept(with_routing_managed(planned), policy, plan.placement)
    crossing = crossings(drawn, policy, plan.placement)[:CROSSINGS_LISTED]
    return Study(document, screen, crossing, drawn, before.ledger, after.ledger)


def _context(
    document: PlanDocument, snapshot: Snapshot, flags: Sequence[str], seen: MeasuredTraffic | None
) -> Context:
    spaces = document.summary.namespaces_to_place
    placed = (one for one in snapshot.workloads.values() if one.namespace in spaces)
    routed = any(service.managed for service in snapshot.services.values())
    running = any(pod.node and pod.spec.scheduler == _SCHEDULER for pod in snapshot.pods.values())
    return Context(
        installed=routed or running or seen is not None,
        managing_routing=routed,
        opted_in=all(w.spec.scheduler == _SCHEDULER or w.kind in NODE_BOUND_KINDS for w in placed),
        flags=flags,
        measured=_measured(seen) if seen else "",
        with_label=advice_text.with_label(document),
        with_more_pods=advice_text.with_more_pods(document),
    )


def _measured(seen: MeasuredTraffic) -> str:
    return (
        f"Over {duration(seen.window_seconds)}, agents on {seen.nodes_measured:,} of "
        f"{count(seen.nodes, 'node')} measured {rate(seen.total.cross_zone_bytes_per_second)} "
        f"between zones, which costs {money(seen.total.monthly_cost)} a month."
    )


def _aimed(line: str, flags: Sequence[str]) -> str:
    """A kubectl command must go to the cluster that was read, not to the current one."""
    verb, _, rest = line.partition(" ")
    return f"{shlex.join([verb, *flags])} {rest}" if verb == "kubectl" else line


def _scaled(snapshot: Snapshot, sizes: Mapping[str, int]) -> Snapshot:
    grown = {key: replace(snapshot.workloads[key], replicas=size) for key, size in sizes.items()}
    return replace(snapshot, workloads={**snapshot.workloads, **grown})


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
