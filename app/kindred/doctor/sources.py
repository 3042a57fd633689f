"""Whether Prometheus, the node exporters and Redis give what Kindred needs."""

from contextlib import suppress

from kindred.doctor.findings import Finding, Outcome, listed
from kindred.doctor.setup import Setup
from kindred.model.snapshot import Snapshot
from kindred.report.wording import count
from kindred.sources.prometheus.measurements import Measurements, Status
from kindred.store.interface import StoreError, Unusable

# The first whose words are in the error.
_PROMETHEUS_FIXES = (
    (("several clusters",), "Set --prometheus-match to the label and value of this cluster."),
    (
        ("HTTP 401", "HTTP 403"),
        "Give a valid --prometheus-token-file, or --prometheus-tenant. "
        "If it needs signed requests, as Amazon's does, give the URL of a proxy that signs them.",
    ),
    (("certificate",), "Give the authority that signed it as --prometheus-ca-file."),
    (("no reply within",), "See that no NetworkPolicy drops it, or raise --prometheus-timeout."),
    (("HTTP 400", "HTTP 422"), "Correct --requests-query or --bytes-query, or Prometheus' limits."),
)
_ADDRESS_FIX = (
    "Correct --prometheus-url: it is the address before /api/v1, as seen from Kindred's pod. "
    "See that Prometheus is up, and that no NetworkPolicy is in the way."
)
_REDIS_FIXES = (
    (("password", "Authentication", "credentials"), "Give the right --redis-password, or user."),
    (
        ("permission",),
        "Allow Kindred's user:\n~kindred:* +eval +get +set +del +strlen +pttl +select",
    ),
    (("certificate",), "Name the authority that signed it in the URL, as ?ssl_ca_certs=FILE."),
)
_REDIS_FIX = "Correct --redis-url, and see that Redis is up and no NetworkPolicy is in the way."


def check_prometheus(setup: Setup, measured: Measurements) -> Outcome:
    if not setup.collector or not (client := setup.collector.client):
        return Outcome("no --prometheus-url is set", skipped=True)
    statuses = _of_prometheus(setup, measured)
    findings = [
        Finding(
            "problem",
            f"Prometheus at {client.address}: {error}",
            _fix(error, _PROMETHEUS_FIXES, _ADDRESS_FIX),
        )
        for error in dict.fromkeys(status.error for status in statuses if status.error)
    ]
    findings += [
        Finding(
            "warning",
            f"The query for {status.query}: {status.warning}",
            "See that the series are complete, and that --prometheus-match selects this cluster.",
        )
        for status in statuses
        if status.warning
    ]
    if findings:
        return Outcome(client.address, findings)
    edges, uses = len(measured.graph.edges), len(measured.load.workloads)
    return Outcome(
        f"{client.address} has {count(edges, 'edge')} and the use of {count(uses, 'workload')}"
    )


def check_node_metrics(setup: Setup, snapshot: Snapshot, measured: Measurements) -> Outcome:
    if not setup.collector:
        return Outcome("no --prometheus-url or --node-exporter-port is set", skipped=True)
    asked = _of_prometheus(setup, measured)
    scrapes = [status for status in measured.statuses if status not in asked]
    if not scrapes and all(status.error for status in asked):
        return Outcome("Prometheus does not answer", skipped=True)
    missing = snapshot.nodes.keys() - measured.load.nodes.keys()
    summary = f"{len(snapshot.nodes) - len(missing):,} of {count(len(snapshot.nodes), 'node')}"
    if not missing:
        return Outcome(f"{summary} measured")
    fix = "Run node-exporter there; its DaemonSet must tolerate their taints. " + (
        "Let Kindred reach --node-exporter-port on each node's InternalIP."
        if scrapes
        else "Its series need a `node` label, or the node's name or InternalIP as `instance`."
    )
    cause = "".join(f" ({status.error or status.warning})" for status in scrapes).replace(" ()", "")
    finding = Finding(
        "warning" if measured.load.nodes else "problem",
        f"No load is measured on {listed(missing)}{cause}, so Kindred can only estimate it.",
        fix,
    )
    return Outcome(f"{summary} measured", [finding])


def check_redis(setup: Setup) -> Outcome:
    if not setup.store:
        return Outcome("no --redis-url is set", skipped=True)
    try:
        with suppress(Unusable):
            setup.store.digest("kindred:doctor")
    except StoreError as error:
        message = f"{str(error).rstrip('.')}. Pods are still placed, but a standby takes over cold."
        fix = _fix(str(error), _REDIS_FIXES, _REDIS_FIX)
        return Outcome(setup.store.address, [Finding("problem", message, fix)])
    return Outcome(f"{setup.store.address} answers")


def _of_prometheus(setup: Setup, measured: Measurements) -> list[Status]:
    client = setup.collector and setup.collector.client
    return [status for status in measured.statuses if client and status.source == client.address]


def _fix(error: str, fixes: tuple[tuple[tuple[str, ...], str], ...], otherwise: str) -> str:
    return next((fix for words, fix in fixes if any(word in error for word in words)), otherwise)
