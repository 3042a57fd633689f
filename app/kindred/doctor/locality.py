"""What would keep more calls local: a nearer routing, or a few more replicas."""

from kindred.doctor.findings import Finding, Outcome
from kindred.doctor.setup import Setup
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.quotas import within_quotas
from kindred.report import advice_text
from kindred.report.advice.patches import Patch, advise_routing, label_command
from kindred.report.advice.replicas import advise_replicas
from kindred.report.wording import count

_SCALINGS_LISTED = 5


def check_routing(setup: Setup, snapshot: Snapshot) -> Outcome:
    """Judged where the pods are now, so that a patch is safe to apply at once."""
    concerned = _concerned(setup, snapshot)
    services = {k for k, one in snapshot.services.items() if concerned.intersection(one.workloads)}
    advice = advise_routing(snapshot, Ledger(snapshot, setup.policy))

    def loss(key: str) -> str:
        where = "within a zone" if snapshot.services[key].routing == "zone" else "over all replicas"
        return f"The Service {key} spreads calls {where}, although nearer ones could take them"

    findings = [
        Finding("warning", f"{loss(patch.service)}.", _route(setup, snapshot, patch))
        for patch in advice.patches
        if patch.service in services
    ]
    unrouted = {
        w.service for w in advice.withheld if snapshot.services[w.service].routing == "even"
    }
    findings += [
        Finding(
            "warning",
            f"{loss(one.service)}, which costs {advice_text.price(one)}. "
            f"It cannot have {one.traffic_distribution}: {one.reason}.",
            one.fix,
        )
        for one in sorted(advice.unsafe, key=lambda one: one.service)
        # Calls that stay in their zone cost no fee, and few Services can keep them on the node.
        if one.service in services and (one.zone_loss or one.service in unrouted)
    ]
    return Outcome(f"{count(len(services), 'Service')} in the graph", findings)


def check_replicas(setup: Setup, snapshot: Snapshot) -> Outcome:
    snapshot, concerned = within_quotas(snapshot), _concerned(setup, snapshot, callers=True)
    ledger = Ledger(snapshot, setup.policy)
    findings = []
    for scaling in advise_replicas(snapshot, ledger, most=_SCALINGS_LISTED).scalings:
        if concerned.intersection(change.workload for change in scaling.changes):
            message = f"{count(scaling.pods, 'more pod')} would {advice_text.saving(scaling)}."
            fix = f"Scale up, if they can run as several: {advice_text.changes(scaling)}."
            if needs := advice_text.needs(scaling):
                fix += f" It needs {needs}."
            findings.append(Finding("warning", message, fix))
    return Outcome(
        f"{count(len(findings), 'change')} that would keep calls in their zone", findings
    )


def _concerned(setup: Setup, snapshot: Snapshot, *, callers: bool = False) -> set[str]:
    """The targets of the edges that have Kindred's pods at either end."""
    ours = {pod.workload for pod in snapshot.pods.values() if pod.spec.scheduler == setup.scheduler}
    edges = [e for e in snapshot.graph.edges if not ours.isdisjoint((e.source, e.target))]
    return {edge.target for edge in edges} | {edge.source for edge in edges if callers}


def _route(setup: Setup, snapshot: Snapshot, patch: Patch) -> str:
    service = snapshot.services[patch.service]
    by_hand = (
        f"trafficDistribution to {patch.traffic_distribution}, which goes stale as pods change"
    )
    if service.exempt:
        return f"Set {by_hand}:\n{patch.command}"
    steps = ["--manage-routing on"] * (not setup.policy.manage_routing)
    steps += [f"`{label_command([service.key.partition('/')[0]])}`"] * (not service.options)
    return (
        f"Let Kindred keep it safe, with {' and '.join(steps)}. Or set {by_hand}:\n{patch.command}"
    )
