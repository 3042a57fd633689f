"""How many of the replicas that do not exist yet a namespace's ResourceQuotas will admit."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.pod import Pod, PodSpec
from kindred.model.quota import Quota
from kindred.model.resources import PODS
from kindred.model.selectors import matches
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload, is_current

# A quota with any other scope is taken to bar nothing.
_SCOPES = ("BestEffort", "NotBestEffort", "Terminating", "NotTerminating", "PriorityClass")

# A quota's name, and one of its resources.
_Line = tuple[str, str]


class QuotaCap(NamedTuple):
    """Of a workload that asks for more replicas than it will get."""

    replicas: int
    why: str


def quota_caps(
    quotas: Mapping[str, Sequence[Quota]], workloads: Mapping[str, Workload], pods: Iterable[Pod]
) -> dict[str, QuotaCap]:
    """By workload. Pods on their way out count as gone, since their share will come free."""
    if not quotas:
        return {}
    existing: dict[str, Counter[PodSpec]] = {}
    for pod in pods:
        if pod.spec.namespace in quotas and is_current(pod, workloads.get(pod.workload)):
            existing.setdefault(pod.workload, Counter())[pod.spec] += 1
    by_namespace: dict[str, list[Workload]] = {}
    for workload in workloads.values():
        if workload.namespace in quotas:
            by_namespace.setdefault(workload.namespace, []).append(workload)
    found: dict[str, QuotaCap] = {}
    for namespace, sharing in by_namespace.items():
        found |= _share(quotas[namespace], sorted(sharing, key=lambda one: one.key), existing)
    return found


def capped(workload: Workload, cap: QuotaCap | None) -> Workload:
    if cap is None or cap.replicas >= workload.replicas:
        return workload
    over = workload.desired - cap.replicas
    return replace(workload, replicas=cap.replicas, over_quota=over, over_quota_why=cap.why)


def within_quotas(snapshot: Snapshot) -> Snapshot:
    """With each workload asking only for the replicas that it can get."""
    if not (found := quota_caps(snapshot.quotas, snapshot.workloads, snapshot.pods.values())):
        return snapshot
    workloads = {key: capped(one, found.get(key)) for key, one in snapshot.workloads.items()}
    return replace(snapshot, workloads=workloads)


def _share(
    quotas: Sequence[Quota], workloads: list[Workload], existing: Mapping[str, Counter[PodSpec]]
) -> dict[str, QuotaCap]:
    have = {one.key: existing.get(one.key, Counter()).total() for one in workloads}
    growing = [one for one in workloads if one.replicas > have[one.key]]
    if not growing:
        return {}
    left = {(quota.name, name): hard for quota in quotas for name, hard in quota.hard.items()}
    for workload in workloads:
        for spec, count in existing.get(workload.key, {}).items():
            for line, amount in _charges(quotas, spec).items():
                left[line] -= count * amount
    charges = {one.key: _charges(quotas, one.spec) for one in growing}
    found: dict[str, QuotaCap] = {}
    for workload in growing:
        for quota, name in charges[workload.key]:
            if name in workload.spec.charge.unset:
                why = f"ResourceQuota {quota} requires {name} of every container"
                found[workload.key] = QuotaCap(have[workload.key], why)
    # Controllers race for what is left, each creating pods in batches that double.
    batch = 1
    while growing := [w for w in growing if w.key not in found and w.replicas > have[w.key]]:
        for workload in growing:
            key = workload.key
            count = min(batch, workload.replicas - have[key])
            short = None
            for line, amount in charges[key].items():
                if amount and (room := max(left[line], 0) // amount) < count:
                    count, short = room, line
            have[key] += count
            for line, amount in charges[key].items():
                left[line] -= count * amount
            if short:
                found[key] = QuotaCap(
                    have[key], "ResourceQuota {} has too little {}".format(*short)
                )
        batch *= 2
    return found


def usage(spec: PodSpec) -> dict[str, int]:
    """What one such pod counts for in a quota."""
    return {
        PODS: 1,
        **{f"requests.{name}": amount for name, amount in spec.requests.items()},
        **{f"limits.{name}": amount for name, amount in spec.charge.limits.items()},
    }


def _charges(quotas: Sequence[Quota], spec: PodSpec) -> dict[_Line, int]:
    charge = spec.charge
    scopes = {
        "BestEffort" if spec.qos == "BestEffort" else "NotBestEffort": "",
        "Terminating" if charge.has_deadline else "NotTerminating": "",
    }
    if charge.priority_class:
        scopes["PriorityClass"] = charge.priority_class
    amounts = usage(spec)
    return {
        (quota.name, name): amounts.get(name, 0)
        for quota in quotas
        if all(each.key in _SCOPES for each in quota.scopes) and matches(quota.scopes, scopes)
        for name in quota.hard
    }
