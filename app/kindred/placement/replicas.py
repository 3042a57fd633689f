"""Where a workload's pods really are, and why the others are not running.

The ledger looks ahead: it counts assumed pods, and not those that a rollout will replace. Whatever
shows the present to a person reads this instead.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement.quotas import within_quotas

# A younger pod may just be in its scheduler's queue, which a burst makes long.
PATIENCE_SECONDS = 30
_OTHERS_PATIENCE_SECONDS = 5

Cause: TypeAlias = Literal[
    "queued", "unseen", "gated", "claim", "unschedulable", "refused", "not_created", "not_started"
]
# Whose words a message is in.
Source: TypeAlias = Literal["scheduler", "controller", "kubelet", "kindred"]


class Why(NamedTuple):
    cause: Cause
    message: str
    source: Source = "kindred"


class Pending(Struct, frozen=True, kw_only=True):
    """Replicas of one workload that do not run, for one cause."""

    workload: str
    cause: Cause
    # Zero for a rollout that cannot create the pod with which it would begin.
    replicas: int
    message: str
    source: Source
    # The pod that has waited longest, of which the message speaks, if any exists.
    pod: str = ""

    @property
    def without_node(self) -> int:
        return 0 if self.cause == "not_started" else self.replicas


class WorkloadStatus(Struct, frozen=True, eq=False):
    """Compared by identity: a new one is made whenever the workload or one of its pods changes."""

    workload: Workload
    pods: Sequence[Pod]
    # By node: the pods that hold room, whatever their revision or state.
    placed: Mapping[str, int]
    # By node: those that take calls. Until any pod is Ready, those that will.
    serving: Mapping[str, int]
    # Whether `pending` has nothing to say of it.
    settled: bool


def status_of(workload: Workload, pods: Iterable[Pod]) -> WorkloadStatus:
    pods = tuple(pods)
    live = [pod for pod in pods if not pod.terminating]
    placed = Counter(pod.node for pod in pods if pod.node)
    bound = [pod for pod in live if pod.node]
    serving = [pod for pod in bound if pod.ready] or bound
    whole = workload.desired <= len(bound) == len(live)
    return WorkloadStatus(
        workload,
        pods,
        placed,
        placed if len(serving) == len(pods) else Counter(pod.node for pod in serving),
        whole and not workload.failure and not any(pod.verdict for pod in bound),
    )


def statuses_of(snapshot: Snapshot) -> dict[str, WorkloadStatus]:
    pods: dict[str, list[Pod]] = {}
    for pod in snapshot.pods.values():
        pods.setdefault(pod.workload, []).append(pod)
    workloads = within_quotas(snapshot).workloads
    return {key: status_of(workload, pods.get(key, ())) for key, workload in workloads.items()}


def why_pending(pod: Pod, scheduler: str, now: float) -> Why | None:
    """None for a pod that runs, starts or ends. `scheduler` is Kindred's, and `now` Unix time."""
    if pod.terminating:
        return None
    if pod.node:
        return Why("not_started", pod.verdict, "kubelet") if pod.verdict else None
    if pod.gates:
        return Why("gated", f"gated by {', '.join(pod.gates)}")
    if pod.verdict:
        return Why("claim" if pod.spec.blocked else "unschedulable", pod.verdict, "scheduler")
    if pod.spec.blocked:
        return Why("claim", pod.spec.blocked)
    if pod.nominated_node:
        return Why("unschedulable", f"nominated to {pod.nominated_node}, and not bound yet")
    name = pod.scheduler
    patience = PATIENCE_SECONDS if name == scheduler else _OTHERS_PATIENCE_SECONDS
    return Why(
        "queued" if now - pod.pending_since < patience else "unseen",
        f"no scheduler called {name} has placed or refused it"
        + f"; Kindred's is called {scheduler}" * (name != scheduler),
    )


def pending(statuses: Iterable[WorkloadStatus], scheduler: str, now: float) -> list[Pending]:
    """By workload, whatever its scheduler."""
    found = (each for one in statuses if not one.settled for each in _pending(one, scheduler, now))
    return sorted(found, key=lambda each: (each.workload, each.cause))


def _pending(status: WorkloadStatus, scheduler: str, now: float) -> Iterator[Pending]:
    workload, live = status.workload, [pod for pod in status.pods if not pod.terminating]
    first: dict[Cause, tuple[Why, str]] = {}
    counts: Counter[Cause] = Counter()
    for pod in sorted(live, key=lambda pod: (pod.pending_since, pod.name)):
        if why := why_pending(pod, scheduler, now):
            first.setdefault(why.cause, (why, pod.key))
            counts[why.cause] += 1
    # Nothing would create a pod that has no owner.
    absent = max(workload.desired - len(live), 0) * (workload.kind != "Pod")
    if workload.failure:
        first["refused"] = Why("refused", workload.failure, "controller"), ""
        counts["refused"] = absent
    elif barred := min(workload.over_quota, absent):
        first["refused"], counts["refused"] = (Why("refused", workload.over_quota_why), ""), barred
    if rest := absent - counts["refused"]:
        first["not_created"], counts["not_created"] = (_why_absent(workload, status.pods), ""), rest
    for cause, (why, key) in first.items():
        yield Pending(workload=workload.key, replicas=counts[cause], pod=key, **why._asdict())


def _why_absent(workload: Workload, pods: Sequence[Pod]) -> Why:
    late = [pod.name for pod in pods if pod.terminating or not pod.ready]
    if workload.kind == "StatefulSet" and late:
        return Why("not_created", f"not created by the StatefulSet, while {min(late)} is not Ready")
    return Why("not_created", f"not created by the {workload.kind} yet; its Events may say why")
