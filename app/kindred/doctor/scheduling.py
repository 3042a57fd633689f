"""Whether Kindred and its kube-scheduler are at work."""

from collections.abc import Iterator
from datetime import datetime

import httpx
from msgspec import field, json
from prometheus_client.parser import text_string_to_metric_families

from kindred.doctor.findings import Finding, Outcome, listed
from kindred.doctor.setup import Setup
from kindred.kube.client import ApiError, Client
from kindred.kube.lease import Lease, LeaseSpec, lease_path
from kindred.kube.watch import pages
from kindred.model.snapshot import Snapshot
from kindred.placement.claims import left_out
from kindred.report.wording import count
from kindred.sources.kubernetes.decode.wire import Wire

# A pod that is younger may just be in the scheduler's queue.
PATIENCE_SECONDS = 30
# The Lease's time is from another machine's clock.
_SKEW_SECONDS = 30
_SHOWN_LENGTH = 300
_LEFT_OUT_FIXES = {
    "OverQuota": "Raise the namespace's ResourceQuota, or ask for less.",
    "Gated": "Its Events say what a group waits for; `kindred release` opens Kindred's own gate.",
}
_LOG = "kubectl -n NAMESPACE logs deploy/kindred -c"


class _Metadata(Wire):
    uid: str = ""
    creation_timestamp: datetime | None = None


class _Condition(Wire):
    type: str
    message: str = ""


class _Status(Wire):
    conditions: tuple[_Condition, ...] = ()


class _Pod(Wire):
    metadata: _Metadata
    status: _Status = field(default_factory=_Status)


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
    findings = []
    read_log = f"Its log has the cause: {_LOG} kindred"
    if not ready.is_success:
        cause = "; ".join(ready.text[:_SHOWN_LENGTH].splitlines())
        fix = f"A first start takes up to a minute. {read_log}"
        findings.append(Finding("problem", f"Kindred is not ready: {cause}.", fix))
    elif any(one.value for one in samples if one.name == "kindred_watch_problems"):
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
    """Raises ApiError."""
    ours = setup.scheduler
    unseen: dict[str, list[str]] = {}
    refused: dict[str, list[str]] = {}
    why: dict[str, str] = {}
    for item in _unbound(setup.client):
        pod, created = snapshot.pods.get(item.metadata.uid), item.metadata.creation_timestamp
        if not pod or pod.gated or pod.terminating or ours not in pod.spec.scheduler.lower():
            continue
        if created and now - created.timestamp() < PATIENCE_SECONDS:
            continue
        verdict = next((c.message for c in item.status.conditions if c.type == "PodScheduled"), "")
        if not verdict:
            unseen.setdefault(pod.spec.scheduler, []).append(pod.key)
        elif pod.spec.scheduler == ours:
            refused.setdefault(pod.workload, []).append(pod.key)
            why[pod.workload] = verdict[:_SHOWN_LENGTH]
    findings = [
        Finding(
            "problem",
            f"No scheduler called {name} has looked at {listed(pods)}.",
            f"Start the kube-scheduler with this profile, or read its log: {_LOG} kube-scheduler"
            if name == ours
            else f"Kindred's is called {ours}. Correct schedulerName in the pod template.",
        )
        for name, pods in sorted(unseen.items())
    ]
    findings += [
        Finding(
            "warning",
            f"{key} has {count(len(pods), 'pod')} that the scheduler cannot place: {why[key]}",
            f"Add a node that fits, or ask for less. For each node: kindred explain {min(pods)}",
        )
        for key, pods in sorted(refused.items())
    ]
    findings += [
        Finding("warning", f"{notice.workload}: {notice.message}", _LEFT_OUT_FIXES[notice.reason])
        for notice in left_out(snapshot)
        if snapshot.workloads[notice.workload].spec.scheduler == ours
    ]
    stuck = sum(map(len, (*unseen.values(), *refused.values())))
    return Outcome(f"{count(stuck, 'pod')} Pending for over {PATIENCE_SECONDS} s", findings)


def _unbound(client: Client) -> Iterator[_Pod]:
    pending = "spec.nodeName=,status.phase=Pending"
    for page in pages(client, "/api/v1/pods", fields=pending, type=_Pod):
        yield from page.items
