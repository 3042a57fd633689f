"""Whether labelling a namespace has had its effect."""

from collections import Counter

from kindred.doctor.findings import Finding, Outcome, listed
from kindred.doctor.setup import Setup
from kindred.model.claiming import Claiming
from kindred.model.snapshot import Snapshot
from kindred.report.wording import count


def check_namespaces(setup: Setup, snapshot: Snapshot) -> Outcome:
    claiming = setup.claiming or Claiming(setup.scheduler, setup.lease.partition("/")[0])
    labelled = {
        name for name, labels in snapshot.namespaces.items() if claiming.covers(name, labels)
    }
    summary = f"{count(len(labelled), 'namespace')} labelled kindred/schedule=enabled"
    if labelled and not setup.claiming:
        message = f"Nothing gives the pods of {listed(labelled)} to Kindred, despite the label."
        return Outcome(summary, [Finding("warning", message, "Set the chart's webhook.enabled.")])
    missed = Counter(
        pod.workload.partition("/")[0]
        for pod in snapshot.pods.values()
        if pod.placed_by and not pod.terminating
    )
    findings = [
        Finding(
            "warning",
            f"{name} is labelled, but the default scheduler has {count(pods, 'pod')} there.",
            "Pods that are older than the label come to Kindred with their next rollout. If these "
            "are newer, Kindred was down, or the API server cannot reach its pods on port 10250.",
        )
        for name, pods in sorted(missed.items())
    ]
    return Outcome(summary, findings)
