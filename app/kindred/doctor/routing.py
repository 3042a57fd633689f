"""Whether the routing in force is safe, and whether the cluster will do what Services ask."""

from collections.abc import Mapping

from kindred.doctor.findings import Finding, Outcome, listed
from kindred.doctor.setup import Setup
from kindred.model.graph import ROUTING_KEY
from kindred.model.snapshot import Snapshot
from kindred.report.wording import count
from kindred.routing.imbalance import imbalances
from kindred.routing.situation import situations


def check_endpoints(setup: Setup, snapshot: Snapshot, skews: Mapping[str, float]) -> Outcome:
    findings = [
        Finding("problem" if each.kind == "overloaded" else "warning", each.message, each.fix)
        for situation in situations(snapshot, skews)
        for each in imbalances(situation, setup.policy.max_endpoint_load)
    ]
    services = snapshot.services.values()
    if setup.manage_routing != "on" and (stale := [each.key for each in services if each.managed]):
        message = f"Kindred set the routing of {listed(stale)}, and no longer keeps it safe."
        fix = "Run it with --manage-routing on, or take the settings back: kindred reset-routing"
        findings.append(Finding("warning", message, fix))
    labels = [each.get(ROUTING_KEY) for each in snapshot.namespaces.values()]
    if setup.manage_routing != "off" and "enabled" not in labels:
        message = "No namespace lets Kindred manage its routing."
        fix = f"kubectl label namespace NAME {ROUTING_KEY}=enabled"
        findings.append(Finding("warning", message, fix))
    local = sum(each.routing != "even" for each in services)
    return Outcome(f"{count(local, 'Service')} with local routing in force", findings)


def check_data_plane(setup: Setup, snapshot: Snapshot) -> Outcome:
    """A caveat is worth a finding once some Service asks for local routing, or is to get it."""
    plane, findings = snapshot.data_plane, []
    routed = [each for each in snapshot.services.values() if each.distribution]
    hits = {each.key: plane.caveats_for(each) for each in routed}
    for caveat in plane.caveats:
        if keys := [key for key, caveats in hits.items() if caveat in caveats]:
            findings.append(Finding("warning", f"{caveat.message}: {listed(keys)}.", caveat.fix))
        elif setup.manage_routing != "off" or (routed and caveat.nearest == "local"):
            findings.append(Finding("warning", f"{caveat.message}.", caveat.fix))
    idle = [k for k, each in snapshot.services.items() if each.overrides and each.routing == "even"]
    if idle:
        message = f"topology-mode: Auto has no effect on {listed(idle)}."
        fix = "Remove the annotation, and use trafficDistribution or --manage-routing instead."
        findings.append(Finding("warning", message, fix))
    return Outcome(f"accepts {' and '.join(plane.distributions) or 'no local routing'}", findings)
