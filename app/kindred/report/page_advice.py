"""The cluster page's list of what would keep more calls local."""

from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.snapshot import Snapshot, as_running
from kindred.model.traffic import MeasuredTraffic
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.replicas import WorkloadStatus
from kindred.placement.routing import delivered
from kindred.report import advice_text
from kindred.report.advice.patches import advise_routing, label_command, unlabelled_namespaces
from kindred.report.advice.replicas import advise_replicas
from kindred.report.first_screen import FirstScreen
from kindred.report.kept_routing import as_kept
from kindred.report.wording import percent

_LISTED = 5
# Past this, the search would take the interpreter from the scheduler's requests for many seconds.
MAX_PODS = 20_000


class Advice(Struct, frozen=True, kw_only=True):
    workloads: Sequence[str]
    change: str
    gain: str


class Advised(Struct, frozen=True, kw_only=True):
    """What takes a search, and so is worked out less often than the rest of the page."""

    advice: Sequence[Advice] = ()
    too_large: bool = False
    # Only while no pod is Kindred's.
    outlook: FirstScreen | None = None

    def about(self, workloads: Container[str]) -> "Advised":
        """Without the advice on workloads that have gone since."""
        left = [one for one in self.advice if all(key in workloads for key in one.workloads)]
        return replace(self, advice=left)


def advise(
    snapshot: Snapshot,
    statuses: Mapping[str, WorkloadStatus],
    policy: Policy,
    scheduler: str,
    measured: MeasuredTraffic | None = None,
) -> Advised:
    # It imports the compiler, which takes long, and the port should answer before that.
    from kindred.report.outlook import outlook

    pods = {pod.uid: pod for status in statuses.values() for pod in status.pods}
    snapshot, too_large = replace(snapshot, pods=pods), len(pods) > MAX_PODS
    return Advised(
        advice=() if too_large else list(page_advice(as_running(snapshot), policy)),
        too_large=too_large,
        outlook=None if is_adopted(statuses, scheduler) else outlook(snapshot, policy, measured),
    )


def is_adopted(statuses: Mapping[str, WorkloadStatus], scheduler: str) -> bool:
    pods = (pod for status in statuses.values() for pod in status.pods)
    return any(pod.node and pod.scheduler == scheduler for pod in pods)


def page_advice(snapshot: Snapshot, policy: Policy) -> Iterator[Advice]:
    ledger = Ledger(snapshot, policy)
    routing = advise_routing(snapshot, ledger, explained=_LISTED)
    services = [snapshot.services[patch.service] for patch in routing.patches]
    if keys := [key for one in services if not one.exempt for key in one.workloads]:
        steps = [] if policy.manage_routing else ["set --manage-routing on"]
        if spaces := unlabelled_namespaces(snapshot, ledger):
            steps.append(f"run {label_command(spaces)}")
        placement = ledger.placement()
        routed = as_kept(routing.patched, policy, placement).services
        then = delivered(ledger.edges, routed, placement, snapshot.nodes, policy)
        gain = (
            f"Safe routing would deliver {percent(then.node)} on the node and {percent(then.zone)}"
        )
        change = f"Let Kindred route the Services: {', and '.join(steps)}"
        yield Advice(workloads=keys, change=change, gain=f"{gain} in the zone.")
    for scaling in advise_replicas(snapshot, ledger, most=_LISTED).scalings:
        needs = advice_text.needs(scaling)
        yield Advice(
            workloads=[change.workload for change in scaling.changes],
            change=advice_text.changes(scaling),
            gain=f"That would {advice_text.saving(scaling)}." + f" It needs {needs}." * bool(needs),
        )
    for one in routing.unsafe:
        lacking = (
            f"Without {one.traffic_distribution}, {one.service} loses {advice_text.price(one)}"
        )
        workloads = snapshot.services[one.service].workloads
        yield Advice(workloads=workloads, change=one.fix, gain=f"{lacking}: {one.reason}.")
