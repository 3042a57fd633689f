"""What the cluster page shows, worked out from what was copied out of the running service."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.placement.exposure import Exposure, exposure
from kindred.placement.policy import Policy
from kindred.placement.replicas import Pending, WorkloadStatus, pending
from kindred.rebalance.moves import Step
from kindred.report.imbalances import Imbalanced
from kindred.report.page_advice import Advised
from kindred.report.page_measured import MeasuredPanel, measured_panel
from kindred.report.page_planned import planned
from kindred.report.page_traffic import Traffic, TrafficMemo
from kindred.report.view import Placed, View, view_of
from kindred.report.wording import count

LISTED = 200


class PageData(Struct, frozen=True, kw_only=True):
    # Without its pods, which `statuses` has.
    snapshot: Snapshot = Snapshot()
    statuses: Mapping[str, WorkloadStatus] = {}
    # Unix time.
    now: float = 0.0
    # Not everything has been read yet, so the rest would mislead.
    starting: bool = False
    policy: Policy = Policy()
    scheduler: str = "kindred"
    plan: Plan = Plan()
    # By workload: its replicas that the planner has to place.
    waiting: Mapping[str, int] = {}
    # By workload: why the plan has no room for some of them.
    unplaced: Mapping[str, str] = {}
    # By workload: the measured CPU of its busiest pod, as a multiple of the mean.
    skews: Mapping[str, float] = {}
    steps: Sequence[Step] = ()
    # False once some of the steps may have been made: the pods would then move twice.
    steps_ahead: bool = True
    # A sentence on what the rebalancer is doing.
    rebalancer: str = ""
    # As `/debug/decisions` gives them.
    decisions: Mapping[str, Any] = {}
    # None without agents.
    measured: MeasuredTraffic | None = None


class Size(Struct, frozen=True, kw_only=True):
    workloads: int
    nodes: int
    nodes_in_use: int
    closed: int
    hot: int
    zones: int
    # Those that have a node.
    pods: int
    own_pods: int
    # Replicas that have none, whether or not their pods exist.
    waiting: int


class Outcome(Struct, frozen=True, kw_only=True):
    # The shares delivered on the node and in the zone, and the busiest endpoint's load. None
    # without traffic.
    traffic: tuple[float, float, float] | None
    exposure: Exposure


class Problem(Struct, frozen=True):
    workload: str
    what: str
    why: str


class Overview(Struct, frozen=True, kw_only=True):
    starting: bool
    view: View
    goal: str
    size: Size
    now: Outcome
    planned: Outcome | None
    max_endpoint_load: float
    advised: Advised
    # Of these two lists, the first few and the number of all.
    imbalances: list[Imbalanced]
    all_imbalances: int
    problems: list[Problem]
    all_problems: int
    steps: Sequence[Step]
    # Steps of the last round that can no longer be made.
    overtaken: int
    rebalancer: str
    decisions: Mapping[str, Any]
    measured: MeasuredPanel | None


class Overviews:
    """Makes one after another, on one thread. Each reuses what it can of the last."""

    def __init__(self) -> None:
        self._traffic = TrafficMemo()

    def make(self, data: PageData, advised: Advised) -> Overview:
        snapshot, statuses, policy = data.snapshot, data.statuses, data.policy
        in_force = replace(policy, manage_routing=False)
        now = self._traffic.traffic(snapshot, statuses, in_force, data.skews)
        scenes, outcome = {"Now": _placed(statuses, now)}, None
        steps = data.steps if data.steps_ahead else ()
        changed, possible = planned(snapshot.nodes, statuses, data.plan, data.waiting, steps)
        if changed:
            then, after = self._traffic.after(snapshot, changed, policy), {**statuses, **changed}
            scenes["Planned"] = _placed(after, then._replace(marks=[]))
            outcome = _outcome(snapshot, after, then)
        view = view_of(snapshot, policy, scenes)
        held_up = pending(statuses.values(), data.scheduler, data.now)
        problems = _problems(data, held_up)
        return Overview(
            starting=data.starting,
            view=view,
            goal=policy.goal,
            size=_size(data, view, held_up),
            now=_outcome(snapshot, statuses, now),
            planned=outcome,
            max_endpoint_load=policy.max_endpoint_load,
            advised=advised.about(statuses),
            imbalances=now.imbalances[:LISTED],
            all_imbalances=len(now.imbalances),
            problems=problems[:LISTED],
            all_problems=len(problems),
            steps=possible if data.steps_ahead else data.steps,
            overtaken=len(steps) - len(possible),
            rebalancer=data.rebalancer,
            decisions=data.decisions,
            measured=measured_panel(data.measured) if data.measured else None,
        )


def _placed(statuses: Mapping[str, WorkloadStatus], traffic: Traffic) -> Placed:
    return Placed({key: one.pods for key, one in statuses.items()}, traffic.local, traffic.marks)


def _outcome(snapshot: Snapshot, statuses: Mapping[str, WorkloadStatus], kept: Traffic) -> Outcome:
    total = kept.total
    return Outcome(
        traffic=(kept.node / total, kept.zone / total, kept.peak_load) if total else None,
        exposure=exposure(snapshot, {key: one.serving for key, one in statuses.items()}),
    )


def _size(data: PageData, view: View, held_up: Sequence[Pending]) -> Size:
    schedulers = [p.scheduler for one in data.statuses.values() for p in one.pods if p.node]
    return Size(
        workloads=len(data.statuses),
        nodes=len(view.nodes),
        nodes_in_use=sum(
            any(not view.workloads[w].daemon for w, _ in pods) for pods in view.scenes[0].pods
        ),
        closed=sum(bool(node.closed) for node in view.nodes),
        hot=sum(node.hot for node in view.nodes),
        zones=len({node.zone for node in view.nodes}),
        pods=len(schedulers),
        own_pods=schedulers.count(data.scheduler),
        waiting=sum(one.without_node for one in held_up),
    )


def _problems(data: PageData, held_up: Sequence[Pending]) -> list[Problem]:
    """Replicas that do not run, and then mistakes in labels."""
    found, spoken_for = [], set()
    for one in held_up:
        if one.cause == "queued":
            continue
        if one.cause in ("unschedulable", "claim"):
            spoken_for.add(one.workload)
        state = "not running" if one.cause == "not_started" else "Pending" if one.pod else "missing"
        what = f"{count(one.replicas, 'replica')} {state}" if one.replicas else "Rollout blocked"
        says = f"The {one.source} says: " * (one.source != "kindred")
        found.append(Problem(one.workload, what, says + one.message))
    for key, why in sorted(data.unplaced.items()):
        if key not in spoken_for:
            replicas = count(min(data.plan.unplaced[key], data.waiting[key]), "replica")
            found.append(Problem(key, f"No room for {replicas}", f"By Kindred's plan: {why}"))
    notices = data.snapshot.graph.notices
    return found + [Problem(one.workload, one.reason, one.message) for one in notices]
