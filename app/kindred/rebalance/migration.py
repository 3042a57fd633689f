"""One batch of moves, from holding its slots until its replacements are available."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from kindred.model.pod import Pod
from kindred.model.workload import Workload, is_available
from kindred.placement.ledger import Ledger
from kindred.rebalance.checks import available, check, choose_pods
from kindred.rebalance.client import EvictionClient, Refused
from kindred.rebalance.eviction_filter import EvictionFilter
from kindred.rebalance.moves import Batch, Move, Step

# How long a refusal that may pass is tried again, and how often.
_RETRY_TIMEOUT, _RETRY_SECONDS = 5.0, 0.25
_HOLD_TIMEOUT = 10.0
# After a trade, a replacement that is Pending for this long with its room free was forgotten.
_FORGOTTEN_SECONDS = 15.0

Result: TypeAlias = Literal["started", "moved", "skipped", "elsewhere", "not_ready"]


class MigrationEvent(NamedTuple):
    result: Result
    move: Move
    step: Step
    # The name of the pod, once it is chosen.
    pod: str = ""
    why: str = ""

    @property
    def failed(self) -> bool:
        return self.result in ("elsewhere", "not_ready")


class NotHeld(Refused):
    """No Kindred would steer the replacement, so no other move can be made either."""


class Migration:
    def __init__(
        self,
        client: EvictionClient,
        eviction_filter: EvictionFilter,
        step: Step,
        batch: Batch,
        *,
        timeout: float,
        permit: Callable[[Batch], None],
    ) -> None:
        """`permit` is asked last before anything is disrupted, and raises Refused."""
        self._client, self._eviction_filter, self._timeout, self._permit = (
            client,
            eviction_filter,
            timeout,
            permit,
        )
        self.step, self.batch = step, batch
        self._pods: list[Pod] = []
        self._siblings: set[str] = set()
        # As they were when their pods were chosen.
        self._workloads: dict[str, Workload] = {}
        self._surging = False
        self._started = 0
        # Whether each replacement exists and is on its target, so that only its start is left.
        self.scheduled = False

    def run(self) -> Generator[MigrationEvent | None, None, None]:
        """Yields None whenever it waits. Closing it midway leaves the rest to the controllers."""
        try:
            yield from self._start()
        except Refused as refusal:
            for move in self.batch[self._started :]:
                yield MigrationEvent("skipped", move, self.step, why=str(refusal))
            if isinstance(refusal, NotHeld):
                raise
        finally:
            # Half a trade has no room, so its replacement had best go back where it was.
            for pod in self._pods if self._started < len(self.batch) else ():
                self._client.release(pod)
        if self._started:
            yield from self._await_replacements()

    def _start(self) -> Iterator[MigrationEvent | None]:
        client = self._client
        yield from self._retry(self._choose)
        for move, pod in zip(self.batch, self._pods, strict=True):
            client.hold(pod, move.target, _HOLD_TIMEOUT + 2 * _RETRY_TIMEOUT + self._timeout)
        deadline = client.now() + _HOLD_TIMEOUT
        while not all(map(client.is_held, self._pods)):
            if client.now() > deadline:
                raise NotHeld("no running Kindred confirmed that it holds the slot")
            yield None
        for index, pod in enumerate(self._pods):
            # Defaults and webhooks may have changed since the pod was made.
            self._pods[index] = replace(pod, spec=client.admit(pod, surge=self._surging))
            if len(self.batch) > 1:
                yield from self._retry(partial(client.evict, pod, only_ask=True))
        try:
            yield from self._retry(self._disrupt)
        except Refused:
            yield from self._announce()
            raise
        yield from self._announce()

    def _choose(self) -> None:
        with self._client.reading() as ledger:
            self._pods = choose_pods(ledger, self._eviction_filter, self.batch, self._client.now())
            self._workloads = {m.workload: ledger.workloads[m.workload] for m in self.batch}
            self._surging = self._workloads[self.batch[0].workload].desired == 1

    def _disrupt(self) -> None:
        with self._client.reading() as ledger:
            check(ledger, self._eviction_filter, self.batch, self._pods, self._client.now())
            if any(ledger.workloads[k].desired != w.desired for k, w in self._workloads.items()):
                raise Refused("its workload was scaled meanwhile")
            self._siblings = {uid for move in self.batch for uid in ledger.members[move.workload]}
        self._permit(self.batch)
        for pod in self._pods:
            try:
                (self._client.surge if self._surging else self._client.evict)(pod)
            except Refused as refusal:
                refusal.passing &= not self._started
                raise
            self._started += 1

    def _announce(self) -> Iterator[MigrationEvent]:
        for move, pod in zip(self.batch[: self._started], self._pods, strict=False):
            yield MigrationEvent("started", move, self.step, pod.name)

    def _retry(self, attempt: Callable[[], None]) -> Iterator[None]:
        client = self._client
        deadline = client.now() + _RETRY_TIMEOUT
        while True:
            try:
                return attempt()
            except Refused as refusal:
                if not refusal.passing or client.now() > deadline:
                    raise
            again = client.now() + _RETRY_SECONDS
            while client.now() < again:
                yield None

    def _await_replacements(self) -> Iterator[MigrationEvent | None]:
        client = self._client
        movers = list(zip(self.batch[: self._started], self._pods, strict=False))
        wait = max(workload.min_ready_seconds for workload in self._workloads.values())
        deadline, forgotten_at = client.now() + self._timeout + wait, 0.0
        while True:
            with client.reading() as ledger:
                gone = not any(pod.uid in ledger.pods for _, pod in movers)
                new = [
                    [
                        pod
                        for uid, pod in ledger.members.get(move.workload, {}).items()
                        if uid not in self._siblings and not pod.terminating
                    ]
                    for move, _ in movers
                ]
                due = [not self._shrank(ledger, move.workload) for move, _ in movers]
                landed = [[p.node for p in pods if self._is_available(ledger, p)] for pods in new]
            there = zip(movers, new, strict=True)
            arrived = [any(pod.node == move.target for pod in pods) for (move, _), pods in there]
            self.scheduled = all(compress(arrived, due))
            if (gone and all(compress(landed, due))) or client.now() > deadline:
                break
            if gone and len(self.batch) > 1:
                forgotten_at = forgotten_at or client.now() + _FORGOTTEN_SECONDS
                if client.now() > forgotten_at:
                    forgotten_at = float("inf")
                    self._replace_waiting([pod for pods in new for pod in pods if not pod.node])
            yield None
        for (move, pod), nodes, is_due in zip(movers, landed, due, strict=True):
            yield self._outcome(move, pod, nodes, due=is_due)

    def _is_available(self, ledger: Ledger, pod: Pod) -> bool:
        workload = ledger.workloads.get(pod.workload)
        return workload is not None and is_available(pod, workload, self._client.now())

    def _shrank(self, ledger: Ledger, key: str) -> bool:
        """Whether the workload is gone, or was scaled down so that it needs no replacement."""
        if (workload := ledger.workloads.get(key)) is None:
            return True
        fell = workload.desired < self._workloads[key].desired
        return fell and available(ledger, key, self._client.now()) >= workload.desired

    def _replace_waiting(self, pods: list[Pod]) -> None:
        """The scheduler may not look at a pod that was turned away for five minutes."""
        for pod in self._pods if pods else ():
            self._client.release(pod)
        for pod in pods:
            with suppress(Refused):
                self._client.evict(pod)

    def _outcome(self, move: Move, pod: Pod, ready_on: list[str], *, due: bool) -> MigrationEvent:
        self._client.release(pod)
        if move.target in ready_on:
            return MigrationEvent("moved", move, self.step, pod.name)
        if not due:
            why = "its workload was scaled down or deleted meanwhile"
            return MigrationEvent("skipped", move, self.step, pod.name, why)
        if ready_on:
            why = f"its replacement landed on {ready_on[0]}"
            return MigrationEvent("elsewhere", move, self.step, pod.name, why)
        if self._surging:
            self._client.undo_surge(pod)
        why = f"no replacement was available within {self._timeout:g} s"
        return MigrationEvent("not_ready", move, self.step, pod.name, why)
