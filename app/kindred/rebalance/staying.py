"""Which running pods stay where they are, in a plan and in a round of moves alike."""

from collections import defaultdict

from frozendict import frozendict
from msgspec import Struct
from msgspec.structs import replace

from kindred.model.plan import Placement
from kindred.model.pod import PeerRule, Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement.figures import crossings
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.placement.peer_index import tells_replicas_apart
from kindred.placement.policy import Policy

PINNED = "annotation kindred/pin"
NEEDED = "a required pod affinity selects it"


class Staying(Struct, frozen=True, kw_only=True):
    workload: str
    reason: str
    pods: list[str]
    # The share of all traffic that is this workload's, and leaves its node.
    leaves_node: float


def pod_refusal(ledger: Ledger, pod: Pod) -> str:
    """Why this pod must stay, though its workload's others may move."""
    if pod.immovable:
        return pod.immovable
    # Placement counts replicas, and cannot follow a rule that tells them apart.
    if any(map(_tells_replicas_apart, pod.spec.peer_rules)):
        return "it has a required pod rule about single replicas"
    if pod.own_labels and any(map(_tells_replicas_apart, ledger.peers.selecting(labelled(pod)))):
        return "a required pod rule singles it out"
    spec = ledger.workloads[pod.workload].spec
    if pod.spec is spec or replace(pod.spec, labels=spec.labels) == spec:
        return ""
    return "its volume or size is its own"


def labelled(pod: Pod) -> PodSpec:
    """Its spec as selectors see it."""
    if not pod.own_labels:
        return pod.spec
    return replace(pod.spec, labels=frozendict({**pod.spec.labels, **pod.own_labels}))


def is_required_affinity(rule: PeerRule) -> bool:
    return rule.kind == "affinity" and not rule.weight


def marked_for_plan(snapshot: Snapshot, policy: Policy) -> Snapshot:
    """With `immovable` set on each running pod that no plan may move."""
    running = [p for p in snapshot.pods.values() if p.node and _is_replica(snapshot, p)]
    if not running:
        return snapshot
    ledger, reasons = Ledger(snapshot, policy), {}
    free: defaultdict[PodSpec, list[Pod]] = defaultdict(list)
    for pod in running:
        if why := PINNED if snapshot.workloads[pod.workload].pinned else pod_refusal(ledger, pod):
            reasons[pod.uid] = why
        else:
            free[pod.spec].append(pod)
    # A search keeps the affinity of the pods that it places, but not of those that stay.
    moving = {pod.uid for pods in free.values() for pod in pods}
    fixed = [*{p.spec for p in snapshot.pods.values() if p.node and p.uid not in moving}]
    for spec in fixed:
        for rule in filter(is_required_affinity, spec.peer_rules):
            for needed in [one for one in ledger.peers.selected_by(rule) if one in free]:
                reasons |= {pod.uid: NEEDED for pod in free.pop(needed)}
                fixed.append(needed)
    pods = {uid: replace(snapshot.pods[uid], immovable=why) for uid, why in reasons.items()}
    return replace(snapshot, pods={**snapshot.pods, **pods})


def unmarked(snapshot: Snapshot) -> Snapshot:
    """As if nothing kept a replica in place, to show what that costs."""
    pods = {u: replace(p, immovable="") for u, p in snapshot.pods.items() if p.immovable}
    workloads = {k: replace(w, pinned=False) for k, w in snapshot.workloads.items()}
    return replace(snapshot, pods={**snapshot.pods, **pods}, workloads=workloads)


def staying(snapshot: Snapshot, policy: Policy, placement: Placement) -> list[Staying]:
    """The marked replicas by workload and reason, those with most traffic at stake first."""
    names: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in snapshot.pods.values():
        if pod.immovable and pod.node and _is_replica(snapshot, pod):
            names[pod.workload, pod.immovable].append(pod.name)
    leaves: defaultdict[str, float] = defaultdict(float)
    for crossing in crossings(snapshot, policy, placement) if names else ():
        leaves[crossing.source] += crossing.leaves_node
        leaves[crossing.target] += crossing.leaves_node
    found = [
        Staying(workload=key, reason=why, pods=sorted(pods), leaves_node=round(leaves[key], 6))
        for (key, why), pods in sorted(names.items())
    ]
    return sorted(found, key=lambda one: -one.leaves_node)


def _is_replica(snapshot: Snapshot, pod: Pod) -> bool:
    workload = snapshot.workloads[pod.workload]
    return workload.kind not in NODE_BOUND_KINDS and is_current(pod, workload)


def _tells_replicas_apart(rule: PeerRule) -> bool:
    return not rule.weight and tells_replicas_apart(rule)
