"""What the evictor acts on: a real cluster, or a dry run on a copy of one."""

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from msgspec.structs import replace

from kindred.model.errors import KindredError
from kindred.model.pod import Pod, PodSpec
from kindred.placement.ledger import Ledger


class Refused(KindredError):
    """Nothing was changed."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        # Whether it may be allowed in a moment, as when a budget's count is behind.
        self.passing = passing


class EvictionClient(Protocol):
    def now(self) -> float:
        """Unix time."""

    def pause(self, seconds: float) -> None: ...

    def reading(self) -> AbstractContextManager[Ledger]:
        """The cluster as it is now. It does not change until the block ends."""

    def hold(self, pod: Pod, node: str, seconds: float) -> None:
        """Asks for a slot for the pod's replacement, which expires by itself. Raises Refused."""

    def is_held(self, pod: Pod) -> bool:
        """Raises Refused if it will not be."""

    def release(self, pod: Pod) -> None: ...

    def admit(self, pod: Pod, *, surge: bool) -> PodSpec:
        """The spec with which the API server would create its replacement. Raises Refused."""

    def evict(self, pod: Pod, *, only_ask: bool = False) -> None:
        """Raises Refused. With no answer it returns, since the pod may be on its way out."""

    def surge(self, pod: Pod) -> None:
        """Has the pod's controller start its replacement first. Raises as `evict`."""

    def undo_surge(self, pod: Pod) -> None: ...


class DryRunClient:
    """For a dry run: pods move in a ledger of its own, so earlier moves take and free room."""

    def __init__(self, ledger: Ledger, now: float) -> None:
        self.ledger, self._now = ledger, now
        self.slots: dict[str, str] = {}

    def now(self) -> float:
        return self._now

    def pause(self, seconds: float) -> None:
        self._now += seconds

    def reading(self) -> AbstractContextManager[Ledger]:
        return nullcontext(self.ledger)

    def hold(self, pod: Pod, node: str, seconds: float) -> None:
        self.slots[pod.uid] = node

    def is_held(self, pod: Pod) -> bool:
        return pod.uid in self.slots

    def release(self, pod: Pod) -> None:
        self.slots.pop(pod.uid, None)

    def admit(self, pod: Pod, *, surge: bool) -> PodSpec:
        """A dry run lacks the right to ask."""
        return pod.spec

    def evict(self, pod: Pod, *, only_ask: bool = False) -> None:
        if not only_ask:
            self.ledger.remove_pod(pod.uid)
            self.ledger.put_pod(replace(pod, uid=f"{pod.uid}+", node=self.slots[pod.uid]))

    def surge(self, pod: Pod) -> None:
        self.evict(pod)

    def undo_surge(self, pod: Pod) -> None:
        """In a dry run a replacement is always Ready."""
