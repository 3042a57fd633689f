"""Whether the workloads' labels do what their authors meant."""

import json
import shlex
from collections import Counter

from kindred.doctor.findings import Finding, Outcome
from kindred.doctor.setup import Setup
from kindred.model.graph import Graph
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload, is_current
from kindred.placement.ledger import NODE_BOUND_KINDS
from kindred.report.wording import count
from kindred.sources.kubernetes.locating import zone_problems

_FIXES = {
    "UnknownDependency": "Name a workload, a Service or an app label's value; write NAMESPACE/NAME "
    "for one in another namespace. Remove the dependency if it is gone.",
    "BadWeight": "Write a plain number, such as 10 or 0.5.",
    "BadSetting": "Correct the value, or remove it.",
}
# These are no mistakes in a label.
_ADVICE = {
    "AddressBook": "Declare the dependencies, or measure the traffic.",
    "OverLimit": "Narrow the name, or split the namespace. docs/limits.md has the limits.",
}
_TEMPLATED_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Rollout")


def check_labels(snapshot: Snapshot, declared: Graph) -> Outcome:
    """`declared` is the graph without the traffic file and the measurements."""
    graph, in_labels = snapshot.graph, set(declared.notices)
    findings = [
        Finding("problem", f"{notice.workload}: {notice.message}", _FIXES[notice.reason])
        if notice in in_labels
        # A traffic file may well name what is outside the cluster.
        else Finding("warning", notice.message, "Correct or remove the line in the traffic file.")
        for notice in graph.notices
        if notice.reason not in _ADVICE
    ]
    findings += [
        Finding("warning", f"{notice.workload}: {notice.message}", _ADVICE[notice.reason])
        for notice in graph.notices
        if notice.reason in _ADVICE
    ]
    groups = {(p.workload, p.group.mistake) for p in snapshot.pods.values() if p.group}
    findings += [
        Finding("problem", f"{key}: {mistake}", _FIXES["BadSetting"])
        for key, mistake in sorted(groups)
        if mistake
    ]
    findings += [
        Finding("warning", *each) for each in zone_problems(graph, snapshot.nodes.values())
    ]
    if not graph.edges and not findings:
        findings.append(
            Finding(
                "warning",
                "Kindred knows of no traffic, so it has nothing to put together.",
                "Give workloads a kindred/depends-on label, or set --prometheus-url or --traffic.",
            )
        )
    summary = (
        f"{count(len(graph.edges), 'edge')} among {count(len(snapshot.workloads), 'workload')}"
    )
    return Outcome(summary, findings)


def check_opt_in(setup: Setup, snapshot: Snapshot, declared: Graph) -> Outcome:
    labelled = {edge.source for edge in declared.edges if edge.origin == "declared"}
    labelled |= {notice.workload for notice in declared.notices if notice.reason in _FIXES}
    labelled |= {key for key, w in snapshot.workloads.items() if w.max_share or w.resource_class}
    # An admission policy changes the pods, and not their template.
    by_pods: dict[str, Counter[str]] = {}
    for pod in snapshot.pods.values():
        if is_current(pod, snapshot.workloads[pod.workload]):
            by_pods.setdefault(pod.workload, Counter())[pod.spec.scheduler] += 1
    findings, ours = [], 0
    for key, workload in sorted(snapshot.workloads.items()):
        schedulers = by_pods.get(key) or Counter([workload.spec.scheduler])
        if setup.scheduler in schedulers or workload.claimed:
            ours += 1
        elif key in labelled and workload.kind not in NODE_BOUND_KINDS:
            other = schedulers.most_common(1)[0][0]
            message = f"{key} has Kindred's labels, but its pods use the scheduler {other}."
            findings.append(Finding("problem", message, _hand_over(workload, setup.scheduler)))
    if not ours and not findings:
        fix = f"Set schedulerName: {setup.scheduler} in a workload's pod template."
        findings.append(Finding("warning", "No workload uses Kindred yet.", fix))
    return Outcome(f"{count(ours, 'workload')} with schedulerName {setup.scheduler}", findings)


def _hand_over(workload: Workload, scheduler: str) -> str:
    if workload.kind not in _TEMPLATED_KINDS:
        return f"Set schedulerName: {scheduler} in its pod spec, and create its pods again."
    patch = {"spec": {"template": {"spec": {"schedulerName": scheduler}}}}
    command = ["kubectl", "-n", workload.namespace, "patch"]
    command += [f"{workload.kind.lower()}/{workload.name}", "--type", "merge", "-p"]
    command.append(json.dumps(patch, separators=(",", ":")))
    return f"Set schedulerName in its template, which replaces its pods:\n{shlex.join(command)}"
