"""The evictor's client for a real cluster."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from msgspec import field, json

from kindred.kube.client import ApiError, Client
from kindred.model.pod import Pod, PodSpec
from kindred.model.selectors import NOTHING
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.rebalance.client import Refused
from kindred.rebalance.eviction_filter import Budget, EvictionFilter, opted_in
from kindred.rebalance.live.slots import SLOT_HELD, SLOT_REFUSED, answer_text
from kindred.rebalance.live.surge import MERGE, Surges
from kindred.scheduler.cache.cache import SchedulerCache, move_request
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.pods import MOVE
from kindred.sources.kubernetes.decode.specs import label_selector
from kindred.sources.kubernetes.replacement import admit_replacement

_log = logging.getLogger(__name__)

_ASK_EVERY = 0.2
# Less than a migration waits for its slot, so that the refusal names the cause.
_OBSTACLE_SECONDS = 8.0


class _BudgetSpec(wire.Wire):
    selector: wire.LabelSelector | None = None


class _BudgetStatus(wire.Wire):
    disruptions_allowed: int = 0


class _Budget(wire.Object):
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


class _Budgets(wire.Wire):
    items: list[_Budget] | None = None


class ServiceClient:
    """For one round of the service, which holds slots in its own memory."""

    def __init__(
        self, client: Client, cache: SchedulerCache, obstacle: Callable[[Pod], str] = lambda _: ""
    ) -> None:
        """`obstacle` says why a pod whose slot is held must not be moved yet."""
        self._client, self._cache, self._surges = client, cache, Surges(client)
        self._obstacle = obstacle
        self._held_at: dict[str, float] = {}

    def eviction_filter(self, snapshot: Snapshot, *, cooling: Collection[str]) -> EvictionFilter:
        """Reads what is not watched. Raises ApiError: without the budgets nothing may move."""
        scheduler = self._cache.scheduler
        ours = [
            workload
            for workload in snapshot.workloads.values()
            if workload.spec.scheduler == scheduler
            and opted_in(snapshot.namespaces.get(workload.namespace, {}))
        ]
        singles = {w.key: w for w in ours if w.replicas == 1 and w.kind == "Deployment"}
        surges: dict[str, str] = {}
        for namespace in {workload.namespace for workload in singles.values()}:
            surges |= self._surges.opted_in(namespace)
        return EvictionFilter(
            scheduler=scheduler,
            budgets={name: self._budgets(name) for name in {w.namespace for w in ours}},
            surges={key: why for key, why in surges.items() if key in singles},
            cooling=cooling,
        )

    def now(self) -> float:
        return time.time()

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    @contextmanager
    def reading(self) -> Iterator[Ledger]:
        with self._cache.read() as state:
            yield state.ledger

    def hold(self, pod: Pod, node: str, seconds: float) -> None:
        if not self._cache.reserve_replacement(pod, node, seconds):
            raise Refused("another of its pods is being moved")
        self._held_at[pod.uid] = self.now()

    def is_held(self, pod: Pod) -> bool:
        why = self._obstacle(pod)
        if why and self.now() > self._held_at[pod.uid] + _OBSTACLE_SECONDS:
            raise Refused(why)
        return not why

    def release(self, pod: Pod) -> None:
        self._cache.unreserve([pod])

    def admit(self, pod: Pod, *, surge: bool) -> PodSpec:
        try:
            return admit_replacement(self._client, pod, surge=surge)
        except ApiError as error:
            raise Refused(f"its replacement might not start: {error}") from None

    def evict(self, pod: Pod, *, only_ask: bool = False) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.spec.namespace, "name": pod.name},
            # A StatefulSet's next pod has the same name.
            "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] * only_ask},
        }
        with _refusals(passing=429, certain=only_ask):
            self._client.request("POST", f"{_path(pod)}/eviction", eviction)

    def surge(self, pod: Pod) -> None:
        with _refusals(passing=409):
            self._surges.start(pod)

    def undo_surge(self, pod: Pod) -> None:
        try:
            self._surges.undo(pod)
        except ApiError as error:
            _log.warning("could not undo the rollout of %s: %s", pod.workload, error)

    def _budgets(self, namespace: str) -> list[Budget]:
        path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
        return [
            Budget(
                item.metadata.name,
                label_selector(item.spec.selector) if item.spec.selector else NOTHING,
                item.status.disruptions_allowed,
            )
            for item in json.decode(self._client.request("GET", path), type=_Budgets).items or ()
        ]


class CommandClient(ServiceClient):
    """For a command beside the service. It asks for a slot by annotating the pod that will leave.

    The annotation goes with that pod, and expires if the pod stays.
    """

    def __init__(self, client: Client, cache: SchedulerCache) -> None:
        super().__init__(client, cache)
        self._requests: dict[str, str] = {}
        self._asked_at: dict[str, float] = {}
        self._confirmed: set[str] = set()

    def hold(self, pod: Pod, node: str, seconds: float) -> None:
        self._requests[pod.uid] = move_request(node, self.now() + seconds)
        with _refusals(certain=True):
            self._annotate(pod, self._requests[pod.uid])

    def is_held(self, pod: Pod) -> bool:
        request = self._requests[pod.uid]
        if request not in self._confirmed and self.now() > self._asked_at.get(pod.uid, 0):
            self._asked_at[pod.uid] = self.now() + _ASK_EVERY
            query = urlencode({"fieldSelector": f"involvedObject.uid={pod.uid}"})
            with _refusals(certain=True):
                path = f"/api/v1/namespaces/{pod.spec.namespace}/events?{query}"
                reply = self._client.request("GET", path)
            ending = answer_text("", request)
            for event in json.decode(reply)["items"] or ():
                if (message := event.get("message", "")).endswith(ending):
                    if event.get("reason") == SLOT_REFUSED:
                        raise Refused(message.removesuffix(ending))
                    if event.get("reason") == SLOT_HELD:
                        self._confirmed.add(request)
        return request in self._confirmed

    def release(self, pod: Pod) -> None:
        with self.reading() as ledger:
            there = pod.uid in ledger.pods
        if self._requests.pop(pod.uid, None) and there:
            try:
                self._annotate(pod, None)
            except ApiError as error:
                _log.debug("the annotation on %s is left to expire: %s", pod.key, error)

    def _annotate(self, pod: Pod, value: str | None) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {MOVE: value}}}
        self._client.request("PATCH", _path(pod), patch, content_type=MERGE)


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.spec.namespace}/pods/{pod.name}"


@contextmanager
def _refusals(*, passing: int | None = None, certain: bool = False) -> Iterator[None]:
    """A write that got no answer may have been made. Unless `certain`, it is taken as made."""
    try:
        yield
    except ApiError as error:
        if certain or error.status not in (0, 502, 504):
            raise Refused(str(error), passing=error.status == passing) from None
        _log.warning("a move may or may not have started: %s", error)
