"""Whom reserved room is for: a released member of a group, or a moved pod's replacement."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.pod import Pod, PodSpec
from kindred.placement import fit
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.cache.state import AssumedPod, ClusterState

# The scheduler's picture of a node may be this far behind Kindred's.
_LAG_SECONDS = 1.0
# By then the scheduler has put a refused pod back in its queue, and will notice a change to it.
_REQUEUE_SECONDS = 0.5


def group_key(pod: Pod) -> str:
    """`namespace/name`, or empty."""
    return f"{pod.spec.namespace}/{pod.group.name}" if pod.group else ""


class Replacement(Struct):
    """A move under way. It outlasts its room, since the replacement may be filtered again."""

    old: Pod
    node: str
    expires: float
    # The value of the `kindred/move` annotation, if that is how it was asked for.
    request: str = ""
    # The UID of the replacement, once it has come.
    claimant: str = ""
    # When a pod whose room it needs was seen gone.
    vacated_at: float = -math.inf


class Reservations(CacheListener):
    """The room itself is an assumed pod in the state "reserved". The cache's lock guards it."""

    def __init__(self, state: ClusterState, clock: Callable[[], float]) -> None:
        self._state, self._clock = state, clock
        # By UID, until the scheduler comes to the pod.
        self._members: dict[str, AssumedPod] = {}
        self._members_on: dict[str, set[str]] = {}
        # By UID: the pods that were left no node, and when.
        self._refused: dict[str, tuple[Pod, float]] = {}
        # By UID: the `kindred/move` annotations that wait for an answer. They hold no room.
        self.requests: dict[str, str] = {}
        # By workload, which has one at most.
        self.replacements: dict[str, Replacement] = {}

    def add_member(self, pod: Pod, node: str, seconds: float) -> None:
        self._members[pod.uid] = self._reserve(pod, node, seconds)
        self._members_on.setdefault(node, set()).add(pod.uid)

    def move_requested(self, pod: Pod, request: str) -> None:
        """An earlier request keeps its room until this one is taken up."""
        self.requests.pop(pod.uid, None)
        if not request:
            self.drop_requested(pod)
        elif pod.node:
            self.requests[pod.uid] = request

    def drop_requested(self, pod: Pod) -> bool:
        """Frees the room that the pod's annotation holds, and says whether there was any."""
        move = self.replacements.get(pod.workload)
        if held := bool(move and move.request and move.old.uid == pod.uid):
            self.drop_replacement(pod)
        return held

    def add_replacement(self, old: Pod, node: str, seconds: float, request: str = "") -> bool:
        """False if another pod of the workload is being moved."""
        self._expire_replacements()
        self.drop_replacement(old)
        if old.workload in self.replacements:
            return False
        # Like a pod on its way out, it takes room and attracts nobody.
        room = replace(old, uid=old.placeholder_uid, name="", ready=False, terminating=True)
        expires = self._reserve(room, node, seconds).expires
        self.replacements[old.workload] = Replacement(old, node, expires, request)
        return True

    def drop_replacement(self, old: Pod) -> None:
        if (move := self.replacements.get(old.workload)) and move.old.uid == old.uid:
            del self.replacements[old.workload]
            self._state.forget(old.placeholder_uid)

    def expire(self) -> None:
        assumed = self._state.assumed
        self._members = {uid: a for uid, a in self._members.items() if assumed.get(uid) is a}
        self._members_on = {}
        for uid, reserved in self._members.items():
            self._members_on.setdefault(reserved.node, set()).add(uid)
        self._expire_replacements()

    def _expire_replacements(self) -> None:
        state, pods = self._state, self._state.ledger.pods
        for key, move in list(self.replacements.items()):
            done = (new := pods.get(move.claimant)) and new.ready and move.old.uid not in pods
            if done or move.expires <= self._clock() or key not in state.ledger.workloads:
                self.drop_replacement(move.old)

    def pod_bound(self, pod: Pod) -> None:
        self._refused.pop(pod.uid, None)

    def pod_leaving(self, pod: Pod) -> None:
        self._refused.pop(pod.uid, None)
        self.requests.pop(pod.uid, None)
        if (gone := self.replacements.get(pod.workload)) and gone.old.uid == pod.uid:
            for move in self.replacements.values():
                if move.node == pod.node and not self._has_room(move):
                    move.vacated_at = self._clock()

    def open_to(self, pod: Pod, offered: Sequence[str]) -> Sequence[str]:
        """A released member's own node. For other pods, the offer without the groups' room.

        That may leave no node, but only for a pod that has none once the group is bound. A pod of
        higher priority would preempt the group anyway, so it is not kept out.
        """
        self._refused.pop(pod.uid, None)
        if not self._members:
            return offered
        if (own := self._reservation(pod.uid)) and own.node in offered:
            return [own.node]
        if not (held := [node for node in offered if self._is_held_against(pod, node)]):
            return offered
        ledger = self._state.ledger
        free, rows = fit.feasible(ledger, pod.spec, without=[pod]), ledger.table.rows
        closed = {node for node in held if not free[rows[node]]}
        if not (left := [node for node in offered if node not in closed]):
            self._refused[pod.uid] = pod, self._clock()
        return left

    def take_retries(self) -> list[Pod]:
        """The pods that were left no node, for a reason that has since ended. Each comes once."""
        ledger, latest = self._state.ledger, self._clock() - _REQUEUE_SECONDS
        shut_out: dict[tuple[PodSpec, str], bool] = {}

        def is_shut_out(pod: Pod) -> bool:
            if (key := (pod.spec, group_key(pod))) not in shut_out:
                allowed, rows = ledger.table.allowed(pod.spec), ledger.table.rows
                held = (node for node in self._members_on if self._is_held_against(pod, node))
                shut_out[key] = (
                    any(allowed[rows[node]] for node in held)
                    and not fit.feasible(ledger, pod.spec).any()
                )
            return shut_out[key]

        def waits_for_trade(pod: Pod) -> bool:
            move = self.replacements.get(pod.workload)
            return bool(move and move.claimant == pod.uid and self._will_be_offered(move))

        due = [
            pod
            for pod, at in self._refused.values()
            if at <= latest and not (waits_for_trade(pod) or is_shut_out(pod))
        ]
        for pod in due:
            del self._refused[pod.uid]
        return due

    def is_replacement(self, pod: Pod) -> bool:
        """Whether a pending pod is one: the first of its workload to come."""
        if (move := self.replacements.get(pod.workload)) is None:
            return False
        return move.claimant == pod.uid or move.claimant not in self._state.ledger.pods

    def claim(self, pod: Pod, offered: Sequence[str]) -> Sequence[str]:
        """The reserved node alone, if the pod is a replacement and the scheduler offers it.

        None at all until the scheduler has seen the end of a pod that trades places with it. That
        deletion makes it try again, whether or not Kindred is still there.
        """
        if not self.is_replacement(pod):
            return offered
        move = self.replacements[pod.workload]
        move.claimant = pod.uid
        if move.node not in offered and self._will_be_offered(move):
            self._refused[pod.uid] = pod, self._clock()
            return []
        self._state.forget(move.old.placeholder_uid)
        return [move.node] if move.node in offered else offered

    def awaits_eviction(self, key: str, offered: Sequence[str]) -> bool:
        """Whether the other half of a trade has yet to be seen leaving."""
        if (move := self.replacements.get(key)) is None or move.node in offered:
            return False
        return any(not pod.terminating for pod in self._in_the_way(move))

    def reason(self, pod: Pod, node: str) -> str:
        """Why the pod goes to the node, if it was reserved and no partner explains it better."""
        move, own = self.replacements.get(pod.workload), self._members.get(pod.uid)
        if move and (move.claimant, move.node) == (pod.uid, node):
            return f"the rebalancer held this slot for the replacement of {move.old.name}"
        if own and own.node == node and pod.workload not in self._state.ledger.edges_of:
            return f"room was held here for its group {group_key(pod)}"
        return ""

    def _reservation(self, uid: str) -> AssumedPod | None:
        reserved = self._members.get(uid)
        return reserved if self._state.assumed.get(uid) is reserved else None

    def _is_held_against(self, pod: Pod, node: str) -> bool:
        for uid in self._members_on.get(node, ()):
            if (reserved := self._reservation(uid)) and reserved.node == node:
                other = self._state.ledger.pods[uid]
                if other.spec.priority >= pod.spec.priority and group_key(other) != group_key(pod):
                    return True
        return False

    def _reserve(self, pod: Pod, node: str, seconds: float) -> AssumedPod:
        self._state.assume(pod, reserved := AssumedPod(node, self._clock() + seconds, "reserved"))
        return reserved

    def _will_be_offered(self, move: Replacement) -> bool:
        """Whether the scheduler has yet to see a deletion that frees the node."""
        leaving = [pod for pod in self._in_the_way(move) if pod.terminating]
        lately = self._clock() - move.vacated_at < _LAG_SECONDS
        # On a node that has failed, a pod may stay Terminating for good.
        return bool(leaving or lately) and self._has_room(move, without=leaving)

    def _has_room(self, move: Replacement, without: Sequence[Pod] = ()) -> bool:
        ledger = self._state.ledger
        own = [
            ledger.pods[uid]
            for uid in (move.old.placeholder_uid, move.old.uid)
            if uid in ledger.pods
        ]
        return not fit.refusal(ledger, move.old.spec, move.node, without=[*own, *without])

    def _in_the_way(self, move: Replacement) -> list[Pod]:
        moving = (other.old for other in self.replacements.values() if other.old.node == move.node)
        return [pod for old in moving if (pod := self._state.ledger.pods.get(old.uid))]
