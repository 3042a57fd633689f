"""The cluster page's list of what would keep more calls local."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.report import advice_text
from kindred.report.advice.patches import advise_routing, label_command, unlabelled_namespaces
from kindred.report.advice.replicas import advise_replicas
from kindred.report.kept_routing import as_kept
from kindred.report.wording import percent

_LISTED = 5


class Advice(Struct, frozen=True, kw_only=True):
    workloads: Sequence[str]
    change: str
    gain: str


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
