"""One round of rebalancing, the same for the service and the command."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kindred.kube.events import Event
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.excerpt import Excerpt
from kindred.placement.ledger import NODE_BOUND_KINDS, Ledger
from kindred.rebalance.client import DryRunClient, EvictionClient
from kindred.rebalance.eviction_filter import (
    NOT_OPTED_IN,
    OTHER_SCHEDULER,
    anyone_pending,
    marked,
    opted_in,
)
from kindred.rebalance.evictor import Evictor
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import Limits
from kindred.rebalance.live.client import ServiceClient
from kindred.rebalance.migration import MigrationEvent
from kindred.rebalance.moves import Step
from kindred.rebalance.parts import WHOLE_PODS, Parts
from kindred.rebalance.proposal import propose, with_local_gain
from kindred.rebalance.staying import Staying, staying
from kindred.rebalance.trend import Trend, assume_load
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.replication.cooldowns import Cooldowns

_NOT_ITS_TURN = "it is not its turn"


class _Part(NamedTuple):
    keys: set[str]
    rest: Ledger
    # The pods of Kindred's in the whole cluster, and those of them that have not opted in.
    ours: int
    opted_out: int


class Round:
    """Reads the cluster when it is made; with `parts`, one of a large cluster. Raises ApiError."""

    def __init__(
        self,
        cache: SchedulerCache,
        buffer: SnapshotBuffer,
        client: ServiceClient,
        limits: Limits,
        journal: Journal,
        trend: Trend,
        parts: Parts | None = None,
    ) -> None:
        self._client, self._limits, self._journal = client, limits, journal
        cache.refresh_graph(force=True)
        with cache.read() as state:
            graph, large = state.graph, len(state.ledger.pods) > WHOLE_PODS
        if parts and large:
            snapshot, part = _next_part(cache, client, parts)
        else:
            snapshot, part = _whole(cache, buffer), None
        self._snapshot, self._policy = snapshot, cache.policy
        self._rest = rest = part.rest if part else None
        self._ledger = ledger = Ledger(snapshot, self._policy, rest)
        self._eviction_filter = client.eviction_filter(snapshot, cooling=journal.cooling())
        trend.add(graph if part else snapshot.graph, snapshot.load)
        self._marked = marked(snapshot, ledger, self._eviction_filter)
        if part:
            # The excerpt lacks some of the traffic of the part's partners.
            in_turn = {
                uid: pod if pod.workload in part.keys else replace(pod, immovable=_NOT_ITS_TURN)
                for uid, pod in self._marked.pods.items()
            }
            self._marked = replace(self._marked, pods=in_turn)
        rolling = any(workload.outdated for workload in snapshot.workloads.values())
        # With the old pods of a rollout, which still take calls.
        self._running = Ledger(self._marked, self._policy, rest) if rolling else ledger
        self._problem = trend.cautious(self._marked, self._running, relieved=journal.relieved())
        ignored = OTHER_SCHEDULER, _NOT_ITS_TURN
        pods = [pod for pod in self._problem.pods.values() if pod.immovable not in ignored]
        # How many of Kindred's pods stay for each reason.
        self.staying = Counter(pod.immovable for pod in pods if pod.immovable)
        self.movable = len(pods) - self.staying.total()
        if part:
            assume_load(part.rest, self._problem.load)
            self.staying += Counter({NOT_OPTED_IN: part.opted_out})
        self.hourly = limits.hourly(part.ours if part else len(pods))
        self._most = self.hourly - journal.moves_this_hour()
        # A part cannot tell which pods could take the room that a trade frees.
        self._trading = not (part or anyone_pending(ledger))
        self.notices = snapshot.graph.notices
        self.steps: list[Step] = []
        self.halted, self._under_way = "", False

    def propose(
        self,
        *,
        last: "Round | None" = None,
        target: Placement | None = None,
        under_way: bool = False,
        stop: Callable[[], bool],
    ) -> None:
        """Finds the steps. The search is spared if the `last` round had the same input."""
        self._under_way = under_way and not self._rest
        if last and last._input == self._input:
            self.steps = last.steps
            return
        steps = propose(
            self._problem,
            self._policy,
            self._eviction_filter,
            self._limits,
            most=self._most,
            trading=self._trading,
            under_way=self._under_way,
            target=target,
            rest=self._rest,
            stop=stop,
        )
        self.steps = list(with_local_gain(steps, self._snapshot, self._running))

    def named_staying(self) -> list[Staying]:
        found = staying(self._marked, self._policy, self._running.placement())
        return [one for one in found if one.reason != OTHER_SCHEDULER]

    def dry_run(self) -> list[MigrationEvent]:
        client = DryRunClient(Ledger(self._snapshot, self._policy, self._rest), self._client.now())
        journal = Journal(Cooldowns(clock=client.now), cooldown=self._limits.cooldown)
        return list(self._run(client, journal))

    def carry_out(self, **hooks: Callable[[], bool]) -> Iterator[MigrationEvent]:
        """`hooks` are the evictor's `leads` and `stop`."""
        return self._run(self._client, self._journal, **hooks)

    def event(self, progress: MigrationEvent, *, dry: bool = False) -> Event | None:
        """On the workload, which outlasts the pod."""
        move, pod = progress.move, progress.pod or "a pod"
        subject = self._snapshot.workloads[move.workload]
        if progress.result == "started":
            reason, verb = ("WouldRebalance", "Would move") if dry else ("Rebalanced", "Moving")
            return Event(subject, reason, f"{verb} {pod} {progress.step.describe(move)}")
        if dry or progress.result == "moved":
            return None
        text = f"move {pod} from {move.source} to {move.target}: {progress.why}"
        if progress.failed:
            return Event(subject, "RebalanceFailed", f"Failed to {text}", "Warning")
        return Event(subject, "RebalanceSkipped", f"Did not {text}")

    @property
    def _input(self) -> object:
        others = self._rest and (self._rest.table.requested.tobytes(), self._rest.total_weight)
        eviction_filter = replace(self._eviction_filter, cooling=())
        return self._problem, others, eviction_filter, self._most, self._trading, self._under_way

    def _run(
        self, client: EvictionClient, journal: Journal, **hooks: Callable[[], bool]
    ) -> Iterator[MigrationEvent]:
        evictor = Evictor(
            client, self._eviction_filter, self._limits, journal, hourly=self.hourly, **hooks
        )
        yield from evictor.run(self.steps, self._ledger.placement())
        self.halted = evictor.halted


def _whole(cache: SchedulerCache, buffer: SnapshotBuffer) -> Snapshot:
    snapshot = cache.snapshot(buffer)
    # The next round updates the buffer, and then compares its input with this one's.
    kept = {name: dict(getattr(snapshot, name)) for name in ("nodes", "namespaces", "quotas")}
    return replace(snapshot, **kept)


def _next_part(
    cache: SchedulerCache, client: ServiceClient, parts: Parts
) -> tuple[Snapshot, _Part]:
    with cache.read() as state:
        workloads, namespaces = list(state.ledger.workloads.values()), state.index.namespaces.copy()
    ours = [each for each in workloads if each.spec.scheduler == cache.scheduler]
    open_to_moves = {name for name, labels in namespaces.items() if opted_in(labels)}
    candidates = [
        each.key
        for each in ours
        if each.namespace in open_to_moves and each.kind not in NODE_BOUND_KINDS
    ]
    keys = parts.next(client.reading, sorted(candidates))
    with cache.read() as state:
        excerpt = Excerpt(state.ledger, keys)
    snapshot, rest = excerpt.split()
    opted_out = sum(each.replicas for each in ours if each.namespace not in open_to_moves)
    return snapshot, _Part(keys, rest, sum(each.replicas for each in ours), opted_out)
