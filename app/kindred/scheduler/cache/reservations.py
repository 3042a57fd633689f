"""Slots that are held for the replacements of pods that are being moved."""

import math
import re
import time
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.pod import Pod
from kindred.placement.ledger import Ledger

# The value of the annotation with which `kindred rebalance` asks: version, node and Unix expiry.
_REQUEST = re.compile(r"v1 ([a-z0-9][-a-z0-9.]{0,252}) ([0-9]{1,11}(?:\.[0-9]{1,6})?)")
_LONGEST_SECONDS = 4000.0
# The scheduler's picture of a node may be this far behind Kindred's.
_LAG_SECONDS = 1.0


def slot_id(pod: Pod) -> str:
    return f"slot/{pod.uid}"


def request_for(node: str, expires: float) -> str:
    return f"v1 {node} {expires:.3f}"


class Slot(Struct):
    # The pod that is leaving.
    mover: Pod
    node: str
    expires: float
    # The annotation's value, if that is how it was asked for.
    request: str = ""
    announced: bool = False
    # The UID of the replacement, once it has come.
    claimant: str = ""
    left: bool = False
    # When a pod whose room it needs was seen gone.
    vacated_at: float = -math.inf


class Slots:
    """At most one for each workload. It is guarded by the view's lock."""

    def __init__(self, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._ledger, self._clock = ledger, clock
        self.held: dict[str, Slot] = {}

    def hold(self, mover: Pod, node: str, seconds: float, *, request: str = "") -> bool:
        """False if another pod of the workload is being moved."""
        self.expire()
        if slot := self.held.get(mover.workload):
            if slot.mover.uid != mover.uid:
                return False
            self.release(mover)
        self.held[mover.workload] = Slot(mover, node, self._clock() + seconds, request)
        # Like a pod on its way out, it takes room and attracts nobody.
        room = replace(mover, uid=slot_id(mover), name="", node=node, ready=False, terminating=True)
        self._ledger.put_pod(replace(room, placed_at=time.time()))
        return True

    def requested(self, mover: Pod, request: str) -> None:
        """The pod's annotation changed. One that is stale or garbled holds nothing."""
        if (slot := self.held.get(mover.workload)) and slot.request:
            self.release(mover)
        if (match := _REQUEST.fullmatch(request)) and (left := float(match[2]) - time.time()) > 0:
            self.hold(mover, match[1], min(left, _LONGEST_SECONDS), request=request)

    def release(self, mover: Pod) -> None:
        if (slot := self.held.get(mover.workload)) and slot.mover.uid == mover.uid:
            del self.held[mover.workload]
            self._ledger.remove_pod(slot_id(mover))

    def pod_gone(self, pod: Pod) -> None:
        """Call it while the ledger still has the pod."""
        if (slot := self.held.get(pod.workload)) and slot.mover.uid == pod.uid:
            slot.left = True
            for other in self.held.values():
                if other.node == slot.mover.node and not self._has_room(other):
                    other.vacated_at = self._clock()

    def expire(self) -> None:
        for key, slot in list(self.held.items()):
            claimant = self._ledger.pods.get(slot.claimant)
            done = claimant and claimant.ready and slot.left
            if done or slot.expires <= self._clock() or key not in self._ledger.workloads:
                self.release(slot.mover)

    def is_for(self, pod: Pod) -> bool:
        """Whether a pending pod is the replacement: the first of its workload to come."""
        if (slot := self.held.get(pod.workload)) is None:
            return False
        return slot.claimant == pod.uid or slot.claimant not in self._ledger.pods

    def narrow(self, pod: Pod, offered: Sequence[str]) -> Sequence[str]:
        """The slot's node alone, if the pod is the replacement and the scheduler offers it.

        None at all until the scheduler has seen the end of a pod that trades places with it. That
        deletion makes it try again, whether or not Kindred is still there.
        """
        if not self.is_for(pod):
            return offered
        slot = self.held[pod.workload]
        slot.claimant = pod.uid
        if slot.node not in offered and self._will_be_offered(slot, pod):
            return []
        self._ledger.remove_pod(slot_id(slot.mover))
        return [slot.node] if slot.node in offered else offered

    def reason(self, pod: Pod, node: str) -> str:
        """Why the pod goes to the node, if a slot is the cause."""
        slot = self.held.get(pod.workload)
        if slot and (slot.claimant, slot.node) == (pod.uid, node):
            return f"the rebalancer held this slot for the replacement of {slot.mover.name}"
        return ""

    def awaits_eviction(self, key: str, offered: Sequence[str]) -> bool:
        """Whether the other half of a trade has yet to be seen leaving."""
        if (slot := self.held.get(key)) is None or slot.node in offered:
            return False
        return any(not pod.terminating for pod in self._in_the_way(slot))

    def _will_be_offered(self, slot: Slot, pod: Pod) -> bool:
        """Whether the scheduler has yet to see a deletion that frees the slot."""
        table = self._ledger.table
        # On a node that has failed, a pod may stay Terminating for good.
        if (row := table.rows.get(slot.node)) is None or not table.allowed(pod.spec)[row]:
            return False
        if any(other.terminating for other in self._in_the_way(slot)):
            return True
        lately = self._clock() - slot.vacated_at < _LAG_SECONDS
        return lately and self._has_room(slot)

    def _has_room(self, slot: Slot) -> bool:
        """A slot counts as a pod on its node until it is given up."""
        table, held = self._ledger.table, slot_id(slot.mover) in self._ledger.pods
        return held and table.fits(table.rows[slot.node], slot.mover.spec, 0)

    def _in_the_way(self, slot: Slot) -> list[Pod]:
        movers = (other.mover for other in self.held.values() if other.mover.node == slot.node)
        return [pod for mover in movers if (pod := self._ledger.pods.get(mover.uid))]
