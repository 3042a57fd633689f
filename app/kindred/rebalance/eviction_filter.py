"""Which pods may be moved at all."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from frozendict import frozendict
from msgspec import Struct
from msgspec.structs import replace

from kindred.model.pod import Pod, PodSpec
from kindred.model.selectors import Selector, matches
from kindred.model.snapshot import Snapshot, as_running
from kindred.model.workload import is_current
from kindred.placement import node_only
from kindred.placement.ledger import Ledger
from kindred.rebalance.staying import NEEDED, PINNED, is_required_affinity, labelled, pod_refusal

OPT_IN = "kindred/rebalance"
SURGE = "kindred/surge"
OTHER_SCHEDULER = "another scheduler"
NOT_OPTED_IN = f"its namespace lacks the label {OPT_IN}=enabled"

# Their pods are replaced at once, and lose no work.
_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "Rollout", "ReplicationController")
_SYSTEM_CRITICAL = 2_000_000_000


class Budget(Struct, frozen=True):
    """A PodDisruptionBudget."""

    name: str
    selector: Selector
    allowed: int


class EvictionFilter(Struct, frozen=True, kw_only=True):
    """What a round knows beside the ledger."""

    scheduler: str
    # By namespace.
    budgets: Mapping[str, Sequence[Budget]] = frozendict()
    # Deployments that opted in to a surge, with why it cannot be done, or the empty string.
    surges: Mapping[str, str] = frozendict()
    cooling: Collection[str] = ()

    def refusal(self, ledger: Ledger, key: str) -> str:
        """Why none of the workload's pods may move now, or the empty string."""
        workload, pods = ledger.workloads.get(key), list(ledger.members.get(key, {}).values())
        if workload is None:
            return "it is gone"
        spec = workload.spec
        if spec.scheduler != self.scheduler:
            return OTHER_SCHEDULER
        if not opted_in(ledger.peers.namespaces.get(workload.namespace, {})):
            return NOT_OPTED_IN
        if workload.kind not in _KINDS:
            return "no owner" if workload.kind == "Pod" else f"owned by a {workload.kind}"
        if workload.pinned:
            return PINNED
        if spec.priority >= _SYSTEM_CRITICAL:
            return "system-critical priority"
        if key in self.cooling:
            return "moved recently"
        live = [pod for pod in pods if not pod.terminating]
        if not all(is_current(pod, workload) for pod in live):
            return "a rollout is unfinished"
        # Its replacement would lack a label that was added later, or be of another revision.
        if any(pod.spec.labels != spec.labels for pod in live):
            return "a rollout is unfinished, or its pods' labels differ"
        if len(live) != workload.desired or not all(pod.node and pod.ready for pod in live):
            return "not all its replicas are ready"
        # Such a pod stays Ready until it is collected.
        if not all(ledger.table.nodes[ledger.table.rows[pod.node]] for pod in live):
            return "one of its replicas is on a node that is gone"
        if any(map(is_required_affinity, ledger.peers.selecting(spec))):
            return NEEDED
        if workload.replicas == 1:
            return self.surges.get(key, f"an only replica without the annotation {SURGE}")
        return ""

    def pod_refusal(self, ledger: Ledger, pod: Pod) -> str:
        """Why this pod must stay, though its workload's others may move."""
        budgets = self.budgets_of(labelled(pod))
        if len(budgets) > 1:
            return "several disruption budgets select it"
        if budgets and budgets[0].allowed < 1:
            return "its disruption budget allows none"
        if _agent_is_restarting(ledger, pod):
            return "a DaemonSet's pod that it needs on its node is being replaced"
        return pod_refusal(ledger, pod)

    def budgets_of(self, spec: PodSpec) -> list[Budget]:
        found = self.budgets.get(spec.namespace, ())
        return [budget for budget in found if matches(budget.selector, spec.labels)]

    def may_trade(self, ledger: Ledger, keys: Sequence[str]) -> bool:
        """Whether one pod of each may be evicted at once, with no room until the others have left.

        Their replacements wait meanwhile. They must not preempt, or lose the room to other pods.
        """
        workloads = [ledger.workloads[key] for key in keys]
        specs = [workload.spec for workload in workloads]
        used = Counter((s.namespace, budget) for s in specs for budget in self.budgets_of(s))
        highest = max(spec.priority for spec in specs)
        return (
            len(set(keys)) == len(keys)
            and ledger.node_only.keys().isdisjoint(keys)
            and all(workload.replicas > 1 for workload in workloads)
            and all(count <= budget.allowed for (_, budget), count in used.items())
            and all(rule.weight for spec in specs for rule in spec.peer_rules)
            and all(spec.priority >= highest for spec in ledger.peers.places)
        )


def _agent_is_restarting(ledger: Ledger, pod: Pod) -> bool:
    """Its endpoint comes back by itself, and the next node's is about to go."""
    link = node_only.lacking(ledger, pod)
    return link is not None and any(
        each.terminating and each.node == pod.node
        for key in link.targets
        if not ledger.is_tenant(key)
        for each in ledger.members.get(key, {}).values()
    )


def opted_in(labels: Mapping[str, str]) -> bool:
    return labels.get(OPT_IN) == "enabled"


def anyone_pending(ledger: Ledger) -> bool:
    return any(not (pod.node or pod.gated or pod.terminating) for pod in ledger.pods.values())


def marked(snapshot: Snapshot, ledger: Ledger, eviction_filter: EvictionFilter) -> Snapshot:
    """The running pods alone, with `immovable` set on each that the evictor would refuse."""
    pods, workloads = {}, {}
    for key, workload in as_running(snapshot).workloads.items():
        refusal, members = eviction_filter.refusal(ledger, key), ledger.members.get(key, {})
        # Or the search would move running pods to make room for missing ones.
        running = sum(bool(pod.node) and is_current(pod, workload) for pod in members.values())
        workloads[key] = replace(workload, replicas=running)
        for pod in members.values():
            if pod.node:
                why = refusal or eviction_filter.pod_refusal(ledger, pod)
                pods[pod.uid] = replace(pod, immovable=why) if why else pod
    return replace(snapshot, pods=pods, workloads=workloads)
