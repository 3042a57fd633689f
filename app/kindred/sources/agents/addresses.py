"""Which pod had an address, and when."""

from collections import deque
from collections.abc import Callable
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.pod import Pod

# Longer than TCP goes on sending to a pod that is gone, which must not seem to be outside.
REMEMBER_SECONDS = 1200.0
MAX_REMEMBERED = 200_000
# For the API server's clock, and the delay of a report.
_SLACK = 2.0


class Holder(Struct, frozen=True, gc=False):
    uid: str
    workload: str
    node: str
    # Unix times. A pod has no address before it has a node.
    since: float
    until: float = inf


# For an address that is a pod's, where it is not certain whose.
UNCERTAIN = Holder("", "", "", 0.0)


class AddressBook:
    """One thread at a time changes it. Any may read it meanwhile."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._holders: dict[str, tuple[Holder, ...]] = {}
        # When each former holder lost which address, oldest first.
        self._released: deque[tuple[float, str]] = deque()
        # It knows no pod that ended before this.
        self.started = clock()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if _facts(old) == _facts(new):
            return
        if old:
            for address in old.addresses:
                self._release(address, old.uid)
        if new:
            for address in new.addresses:
                self._hold(address, Holder(new.uid, new.workload, new.node, new.placed_at))
        oldest, released = self._clock() - REMEMBER_SECONDS, self._released
        while released and (released[0][0] < oldest or len(released) > MAX_REMEMBERED):
            at, address = released.popleft()
            if left := tuple(each for each in self._holders.get(address, ()) if each.until > at):
                self._holders[address] = left
            else:
                self._holders.pop(address, None)

    def resync(self, pods: list[Pod]) -> None:
        """After changes may have been missed."""
        live = {(address, pod.uid) for pod in pods for address in pod.addresses}
        for address, holders in list(self._holders.items()):
            for uid in {each.uid for each in holders if (address, each.uid) not in live}:
                self._release(address, uid)
        for pod in pods:
            self.pod_changed(None, pod)

    def holder(self, address: str, start: float, end: float) -> Holder | None:
        """Between two Unix times. None if it is no pod's."""
        holders = self._holders.get(address)
        if holders is None:
            return None
        found = UNCERTAIN
        for each in holders:
            if each.since <= end + _SLACK and each.until >= start - _SLACK:
                if found is not UNCERTAIN and (found.workload, found.node) != (
                    each.workload,
                    each.node,
                ):
                    return UNCERTAIN
                found = each
        return found

    def is_held(self, address: str) -> bool:
        return any(each.until == inf for each in self._holders.get(address, ()))

    def _hold(self, address: str, holder: Holder) -> None:
        holders = (*(h for h in self._holders.get(address, ()) if h.uid != holder.uid), holder)
        self._holders[address] = holders
        # A pod that is stuck terminating still shows the address that the next one has.
        *outdated, _ = sorted((h for h in holders if h.until == inf), key=lambda h: h.since)
        for each in outdated:
            self._release(address, each.uid)

    def _release(self, address: str, uid: str) -> None:
        now, holders = self._clock(), self._holders.get(address, ())
        if any(each.uid == uid and each.until == inf for each in holders):
            self._holders[address] = tuple(
                replace(each, until=now) if each.uid == uid else each for each in holders
            )
            self._released.append((now, address))


def _facts(pod: Pod | None) -> object:
    return (pod.addresses, pod.workload, pod.node) if pod and pod.addresses else None
