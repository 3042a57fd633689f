"""Whether Kindred and its kube-scheduler are at work."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches

import httpx
from msgspec import json
from prometheus_client.parser import text_string_to_metric_families

from kindred.doctor.findings import Finding, Outcome, listed
from kindred.doctor.setup import Setup
from kindred.kube.client import ApiError
from kindred.kube.lease import Lease, LeaseSpec, lease_path, pod_hostname
from kindred.model.snapshot import Snapshot
from kindred.placement.replicas import PATIENCE_SECONDS, pending, statuses_of
from kindred.report.wording import count
from kindred.scheduler.extender.bypass import likely_cause

# The Lease's time is from another machine's clock.
_SKEW_SECONDS = 30
_SHOWN_LENGTH = 300
_LOG = "kubectl -n NAMESPACE logs deploy/kindred -c"
# By cause: what the replicas are, and the fix.
_PENDING = {
    "unschedulable": (
        "that the scheduler cannot place",
        "Change what the message names, or add a node that fits. For each node: kindred explain {}",
    ),
    "claim": (
        "waiting for a claim",
        "Create the claim, or see why it is not bound, with kubectl describe. No node would help.",
    ),
    "gated": (
        "held before scheduling",
        "Its Events say what a group waits for; `kindred release` opens Kindred's own gate.",
    ),
    "refused": (
        "that cannot be created",
        "Raise the namespace's ResourceQuota, or change the template as the message says.",
    ),
    "not_started": ("that the kubelet does not run", "Read the Events and the log of {}."),
}


def check_service(setup: Setup) -> Outcome:
    if not setup.address:
        return Outcome("its only port asks for a client certificate", skipped=True)
    host, port = setup.address
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        with httpx.Client(base_url=f"http://{address}", timeout=5, trust_env=False) as http:
            ready, metrics = http.get("/readyz"), http.get("/metrics")
        samples = [
            sample
            for family in text_string_to_metric_families(metrics.text)
            for sample in family.samples
            if sample.name.startswith("kindred_")
        ]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError):
        samples = []
    if not samples:
        # Not a problem, since this may be run before an installation, or from outside the pod.
        fix = (
            "Start `kindred serve`, or give its --listen. For the chart, run this in its pod:\n"
            "kubectl -n NAMESPACE exec deploy/kindred -c kindred -- kindred doctor"
        )
        return Outcome(address, [Finding("warning", f"No Kindred answers at {address}.", fix)])
    totals: defaultdict[str, float] = defaultdict(float)
    for one in samples:
        totals[one.name] += one.value
    findings = list(_bypassed(totals))
    read_log = f"Its log has the cause: {_LOG} kindred"
    if not ready.is_success:
        cause = "; ".join(ready.text[:_SHOWN_LENGTH].splitlines())
        fix = f"A first start takes up to a minute. {read_log}"
        findings.append(Finding("problem", f"Kindred is not ready: {cause}.", fix))
    elif totals["kindred_watch_problems"]:
        message = "Kindred cannot watch the cluster, so its view is going stale."
        findings.append(Finding("problem", message, read_log))
    if parts := [
        one.labels["part"] for one in samples if one.name == "kindred_errors_total" and one.value
    ]:
        findings.append(
            Finding("warning", f"Kindred survived faults in {listed(parts)}.", read_log)
        )
    return Outcome(f"Kindred answers at {address}", findings)


def check_lease(setup: Setup, now: float) -> Outcome:
    """Raises ApiError."""
    if not setup.lease:
        return Outcome("no --lease is set", skipped=True)
    try:
        lease = json.decode(setup.client.request("GET", lease_path(setup.lease)), type=Lease).spec
    except ApiError as error:
        if error.status != 404:
            raise
        lease = LeaseSpec()
    silence = now - lease.renew_time.timestamp() if lease.renew_time else float("inf")
    if lease.holder_identity and silence < lease.lease_duration_seconds + _SKEW_SECONDS:
        return Outcome(f"{lease.holder_identity} holds {setup.lease}")
    finding = Finding(
        "problem",
        f"No kube-scheduler holds the Lease {setup.lease}, so Kindred's pods would stay Pending.",
        f"See that --lease matches its leaderElection, and read its log: {_LOG} kube-scheduler",
    )
    return Outcome(setup.lease, [finding])


def check_pending(setup: Setup, snapshot: Snapshot, now: float) -> Outcome:
    """Of Kindred's workloads, and of those whose schedulerName is nearly Kindred's."""
    ours, statuses = setup.scheduler, statuses_of(snapshot)
    unseen: dict[str, list[str]] = {}
    findings, stuck = [], 0
    for one in pending(statuses.values(), ours, now):
        status = statuses[one.workload]
        pod = next((pod for pod in status.pods if pod.key == one.pod), None)
        name = pod.scheduler if pod else status.workload.spec.scheduler
        young = pod and not pod.node and now - pod.pending_since < PATIENCE_SECONDS
        if young or not _resembles(name, ours):
            continue
        stuck += one.without_node * bool(pod)
        if one.cause == "unseen":
            unseen.setdefault(name, []).append(one.pod)
        elif one.cause in _PENDING:
            state, fix = _PENDING[one.cause]
            what = count(one.replicas, "pod") if one.replicas else "a rollout with a pod"
            message = f"{one.workload} has {what} {state}: {one.message[:_SHOWN_LENGTH]}"
            findings.append(Finding("warning", message, fix.format(one.pod)))
    problems = [
        Finding(
            "problem",
            f"No scheduler called {name} has placed or refused {listed(pods)}.",
            "Start the kube-scheduler with this profile, or see whether a volume is still being "
            f"provisioned. Its log: {_LOG} kube-scheduler"
            if name == ours
            else f"Kindred's is called {ours}. Correct schedulerName in the pod template.",
        )
        for name, pods in sorted(unseen.items())
    ]
    summary = f"{count(stuck, 'pod')} Pending for over {PATIENCE_SECONDS} s"
    return Outcome(summary, problems + findings)


def _resembles(name: str, ours: str) -> bool:
    return ours in name.lower() or bool(get_close_matches(name.lower(), [ours], cutoff=0.7))


def _bypassed(totals: Mapping[str, float]) -> Iterator[Finding]:
    if not (unasked := int(totals["kindred_pods_unasked"])):
        return
    message = f"The scheduler has bound {count(unasked, 'pod')} without asking Kindred"
    cause = likely_cause(ever_asked=bool(totals["kindred_requests_total"]))
    fix = f"{cause} Its log has each failed call: {_LOG} kube-scheduler"
    if totals["kindred_leader"] and totals["kindred_pods_bypassed_total"]:
        yield Finding("problem", f"{message}, so without regard to traffic.", fix)
    elif not (totals["kindred_leader"] or totals["kindred_requests_total"] or pod_hostname()):
        # Outside a pod, a Kindred learns that it leads only by being asked.
        yield Finding("warning", f"{message}. That is right only if this is a standby.", fix)
