"""Today's bill and what Kindred would save, for the page of a cluster that has not adopted it."""

from collections import Counter

from msgspec.structs import replace

from kindred.model.snapshot import Snapshot, as_running
from kindred.model.traffic import MeasuredTraffic
from kindred.model.workload import is_current
from kindred.placement.calls import with_routing_managed
from kindred.placement.figures import measure
from kindred.placement.policy import Policy
from kindred.planner.search import search
from kindred.planner.task import Effort
from kindred.report import moving
from kindred.report.baseline import baseline_of
from kindred.report.first_screen import FirstScreen, bill_words, first_screen, prices_line
from kindred.report.steps import Context
from kindred.report.summary import bill_of, prices_used, summarise
from kindred.sources.files.prices import with_cloud_of

# The scheduler shares this process, so the search is short. Steps give the same answer each time.
_STEPS = 1_000_000
MOST_PODS = 20_000


def outlook(
    snapshot: Snapshot, policy: Policy, measured: MeasuredTraffic | None = None
) -> FirstScreen | None:
    """As if every workload were Kindred's. None for a cluster in which nothing runs."""
    if not (snapshot.nodes and any(pod.node for pod in snapshot.pods.values())):
        return None
    snapshot, policy = as_running(snapshot), with_cloud_of(policy, snapshot.nodes.values())
    asked = sum(workload.replicas for workload in snapshot.workloads.values())
    if max(len(snapshot.pods), asked) > MOST_PODS:
        return _bill_alone(snapshot, policy)
    managing = replace(policy, manage_routing=True)
    marked = moving.movable(with_routing_managed(snapshot), managing)
    task, plan = moving.plan_moves(marked, managing, search, Effort(steps=_STEPS))
    # The steps must name the namespaces that lack the label.
    task = replace(task, snapshot=replace(task.snapshot, services=snapshot.services))
    outcome = summarise(baseline_of(snapshot, policy, 0), task, plan, measured=measured)
    context = Context(on_page=True, installed=True, managing_routing=policy.manage_routing)
    return first_screen(outcome, context)


def _bill_alone(snapshot: Snapshot, policy: Policy) -> FirstScreen:
    placement: dict[str, Counter[str]] = {}
    for pod in snapshot.pods.values():
        if pod.node and is_current(pod, snapshot.workloads[pod.workload]):
            placement.setdefault(pod.workload, Counter())[pod.node] += 1
    figures = measure(snapshot, replace(policy, manage_routing=False), placement, unplaced=0)
    return FirstScreen(
        headline=f"Today's bill is {bill_words(bill_of(figures))}",
        tone="aside",
        details=[f"For over {MOST_PODS:,} pods, kindred plan works out what Kindred would save."],
        prices=prices_line(prices_used(snapshot, policy)),
    )
