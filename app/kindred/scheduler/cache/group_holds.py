"""The pods that are in groups, and the room that is held for those just released."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from kindred.model.group import GROUP
from kindred.model.pod import Pod
from kindred.placement.ledger import Ledger


class _Place(Protocol):
    node: str
    expires: float


class GroupHolds:
    """It is guarded by the view's lock. The room itself is each pod's provisional place."""

    def __init__(self, ledger: Ledger, places: Mapping[str, _Place]) -> None:
        self._ledger, self._places = ledger, places
        # By UID, as the watch reports them: pods that name a group or wait at its gate.
        self.members: dict[str, Pod] = {}
        # By UID, the place that a released pod was given, until the scheduler comes to it.
        self.promised: dict[str, _Place] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and (new.group or GROUP in new.gates):
            self.members[new.uid] = new
        elif old:
            self.members.pop(old.uid, None)

    def expire(self) -> None:
        self.promised = {uid: p for uid, p in self.promised.items() if self._places.get(uid) is p}

    def narrow(self, pod: Pod, offered: Sequence[str]) -> Sequence[str]:
        """A released pod's own node. For others, the offer without the room that is held.

        That may leave no node, but only for a pod that has none once the group is bound. A pod of
        higher priority would preempt the group anyway, so it is not kept out.
        """
        if not self.promised:
            return offered
        self.expire()
        ledger = self._ledger
        if pod.uid in self.promised and (own := ledger.pods[pod.uid].node) in offered:
            return [own]
        others = (ledger.pods[uid] for uid in self.promised if uid != pod.uid)
        held = {
            other.node
            for other in others
            if other.spec.priority >= pod.spec.priority and not _same_group(pod, other)
        }
        if (known := ledger.pods.get(pod.uid)) and known.node:
            # Its own place from an earlier attempt would count against it.
            held.discard(known.node)
        room = ledger.table.has_room(pod.spec)
        return [node for node in offered if node not in held or room[ledger.table.rows[node]]]

    def reason(self, pod: Pod, node: str) -> str:
        """Why the pod goes to the node, if it was promised and no partner explains it better."""
        place = self.promised.get(pod.uid)
        if place and place.node == node and pod.workload not in self._ledger.edges_of:
            return f"room was held here for its group {group_key(pod)}"
        return ""


def group_key(pod: Pod) -> str:
    """`namespace/name`, or empty."""
    return f"{pod.spec.namespace}/{pod.group.name}" if pod.group else ""


def has_started(pod: Pod) -> bool:
    """Whether the pod shows that its group was released. One with a mistake went alone."""
    return bool(pod.group and not (pod.group.mistake or pod.gated or pod.terminating))


def _same_group(one: Pod, other: Pod) -> bool:
    return group_key(one) == group_key(other)
