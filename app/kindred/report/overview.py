"""What the cluster page shows, worked out from a snapshot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement.exposure import Exposure, exposure
from kindred.placement.fit import why_unplaced
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.rebalance.moves import Move
from kindred.report.imbalances import Imbalanced, imbalanced
from kindred.report.kept_routing import as_kept
from kindred.report.page_advice import Advice
from kindred.report.view import View, build_view
from kindred.report.wording import count
from kindred.routing.situation import situations

MISTAKES_LISTED = 20


class PageData(Struct, frozen=True, kw_only=True):
    """What was copied from the running service."""

    snapshot: Snapshot
    policy: Policy = Policy()
    scheduler: str = "kindred"
    plan: Plan = Plan()
    # By workload: its replicas that have no node.
    waiting: Mapping[str, int] = {}
    # By workload: the measured CPU of its busiest pod, as a multiple of the mean.
    skews: Mapping[str, float] = {}
    moves: Sequence[Move] = ()
    # False once some of the moves may have been made: the snapshot would then count them twice.
    moves_ahead: bool = True
    # A sentence on what the rebalancer is doing.
    rebalancer: str = ""
    decisions: Sequence[Mapping[str, Any]] = ()
    alerts: Sequence[str] = ()
    # The cluster may have changed unseen.
    stale: bool = False


class Size(Struct, frozen=True, kw_only=True):
    nodes: int
    nodes_in_use: int
    hot: int
    zones: int
    pods: int
    own_pods: int


class Outcome(Struct, frozen=True, kw_only=True):
    # The shares delivered on the node and in the zone, and the busiest endpoint's load. None
    # without traffic.
    traffic: tuple[float, float, float] | None
    exposure: Exposure


class Overview(Struct, frozen=True, kw_only=True):
    view: View
    goal: str
    size: Size
    now: Outcome
    planned: Outcome | None
    max_endpoint_load: float
    advice: Sequence[Advice]
    # The first few, the overloaded before the starved.
    imbalances: list[Imbalanced]
    all_imbalances: int
    waiting: int
    unplaced: int
    moves: Sequence[Move]
    rebalancer: str
    decisions: Sequence[Mapping[str, Any]]
    # The first few, as a workload and a message.
    mistakes: list[tuple[str, str]]
    all_mistakes: int
    alerts: Sequence[str]
    stale: bool


def overview(data: PageData, advice: Sequence[Advice] = ()) -> Overview:
    snapshot = data.snapshot
    now = Ledger(snapshot, data.policy)
    planned = _planned(data, now)
    limit = data.policy.max_endpoint_load
    uneven, marks = imbalanced(situations(snapshot, data.skews), limit)
    scenes = {"Now": now, "Planned": planned} if planned else {"Now": now}
    view = build_view(snapshot, scenes, {"Now": marks})
    placed = [pod for pod in snapshot.pods.values() if pod.node in snapshot.nodes]
    unplaced = {
        key: min(number, data.waiting[key])
        for key, number in sorted(data.plan.unplaced.items())
        if key in data.waiting and key in snapshot.workloads
    }
    mistakes = [
        (key, f"No room for {count(number, 'replica')} ({_why(planned or now, key)})")
        for key, number in list(unplaced.items())[:MISTAKES_LISTED]
    ]
    notices = snapshot.graph.notices
    mistakes += [(n.workload, n.message) for n in notices[: MISTAKES_LISTED - len(mistakes)]]
    return Overview(
        view=view,
        goal=data.policy.goal,
        size=Size(
            nodes=len(view.nodes),
            nodes_in_use=sum(
                any(not view.workloads[w].daemon for w, _ in pods) for pods in view.scenes[0].pods
            ),
            hot=sum(node.hot for node in view.nodes),
            zones=len({node.zone for node in view.nodes}),
            pods=len(placed),
            own_pods=sum(pod.spec.scheduler == data.scheduler for pod in placed),
        ),
        now=_outcome(snapshot, now, replace(data.policy, manage_routing=False)),
        planned=_outcome(snapshot, planned, data.policy) if planned else None,
        max_endpoint_load=limit,
        imbalances=uneven[:MISTAKES_LISTED],
        all_imbalances=len(uneven),
        advice=advice,
        waiting=sum(data.waiting.values()),
        unplaced=sum(unplaced.values()),
        moves=data.moves,
        rebalancer=data.rebalancer,
        decisions=data.decisions,
        mistakes=mistakes,
        all_mistakes=len(unplaced) + len(notices),
        alerts=data.alerts,
        stale=data.stale,
    )


def _planned(data: PageData, now: Ledger) -> Ledger | None:
    """The cluster after the moves, with the waiting replicas on their slots. None if the same."""
    snapshot = data.snapshot
    slots = {
        key: [name for name in free.elements() if name in snapshot.nodes][:missing]
        for key, missing in data.waiting.items()
        if key in snapshot.workloads
        and (free := Counter(data.plan.placement.get(key, {})) - Counter(now.placement_of(key)))
    }
    moves = data.moves if data.moves_ahead else ()
    if not moves and not any(slots.values()):
        return None
    ledger = Ledger(snapshot, data.policy)

    def replicas_on(key: str, node: str) -> list[Pod]:
        members, workload = ledger.members.get(key, {}).values(), ledger.workloads.get(key)
        return [pod for pod in members if pod.node == node and is_current(pod, workload)]

    for move in moves:
        if move.target in snapshot.nodes and (there := replicas_on(move.workload, move.source)):
            ledger.place(there[0], move.target)
    for key, names in slots.items():
        pending, spec = replicas_on(key, ""), snapshot.workloads[key].spec
        for number, name in enumerate(names):
            ledger.place(pending.pop() if pending else Pod(f"{key}#{number}", "", key, spec), name)
    return ledger


def _why(ledger: Ledger, key: str) -> str:
    return why_unplaced(ledger, ledger.workloads[key].spec)


def _outcome(snapshot: Snapshot, ledger: Ledger, policy: Policy) -> Outcome:
    placement = ledger.placement()
    services = as_kept(snapshot, policy, placement).services
    kept = delivered(ledger.edges, services, placement, snapshot.nodes, policy)
    return Outcome(
        traffic=(kept.node, kept.zone, kept.peak_load) if kept.services else None,
        exposure=exposure(snapshot, placement),
    )
