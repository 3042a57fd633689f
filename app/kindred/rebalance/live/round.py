"""One round of rebalancing, the same for the service and the command."""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from kindred.kube.events import Event
from kindred.model.plan import Placement
from kindred.placement.ledger import Ledger
from kindred.rebalance.client import DryRunClient, EvictionClient
from kindred.rebalance.eviction_filter import OTHER_SCHEDULER, anyone_pending, marked
from kindred.rebalance.evictor import Evictor
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import Limits
from kindred.rebalance.live.client import ServiceClient
from kindred.rebalance.migration import MigrationEvent
from kindred.rebalance.moves import Step
from kindred.rebalance.proposal import propose, with_local_gain
from kindred.rebalance.staying import Staying, staying
from kindred.rebalance.trend import Trend
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.replication.cooldowns import Cooldowns


class Round:
    """Reads the cluster when it is made. Raises ApiError."""

    def __init__(
        self,
        cache: SchedulerCache,
        buffer: SnapshotBuffer,
        client: ServiceClient,
        limits: Limits,
        journal: Journal,
        trend: Trend,
    ) -> None:
        self._client, self._limits, self._journal = client, limits, journal
        cache.refresh_graph(force=True)
        snapshot = cache.snapshot(buffer)
        # The next round updates the buffer, and then compares its input with this one's.
        kept = {name: dict(getattr(snapshot, name)) for name in ("nodes", "namespaces", "quotas")}
        self._snapshot = snapshot = replace(snapshot, **kept)
        self._policy = cache.policy
        self._ledger = ledger = Ledger(snapshot, self._policy)
        self._eviction_filter = client.eviction_filter(snapshot, cooling=journal.cooling())
        trend.add(snapshot.graph, snapshot.load)
        self._marked = marked(snapshot, ledger, self._eviction_filter)
        rolling = any(workload.outdated for workload in snapshot.workloads.values())
        # With the old pods of a rollout, which still take calls.
        self._running = Ledger(self._marked, self._policy) if rolling else ledger
        self._problem = trend.cautious(self._marked, self._running, relieved=journal.relieved())
        pods = [pod for pod in self._problem.pods.values() if pod.immovable != OTHER_SCHEDULER]
        # How many of Kindred's pods stay for each reason.
        self.staying = Counter(pod.immovable for pod in pods if pod.immovable)
        self.movable = len(pods) - self.staying.total()
        self.hourly = limits.hourly(len(pods))
        self._most = self.hourly - journal.moves_this_hour()
        self._trading = not anyone_pending(ledger)
        self.notices = snapshot.graph.notices
        self.steps: list[Step] = []
        self.halted = ""

    def propose(
        self,
        *,
        last: "Round | None" = None,
        target: Placement | None = None,
        stop: Callable[[], bool],
    ) -> None:
        """Finds the steps. The search is spared if the `last` round had the same input."""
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
            target=target,
            stop=stop,
        )
        self.steps = list(with_local_gain(steps, self._snapshot, self._running))

    def named_staying(self) -> list[Staying]:
        found = staying(self._marked, self._policy, self._running.placement())
        return [one for one in found if one.reason != OTHER_SCHEDULER]

    def dry_run(self) -> list[MigrationEvent]:
        client = DryRunClient(Ledger(self._snapshot, self._policy), self._client.now())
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
        return self._problem, replace(self._eviction_filter, cooling=()), self._most, self._trading

    def _run(
        self, client: EvictionClient, journal: Journal, **hooks: Callable[[], bool]
    ) -> Iterator[MigrationEvent]:
        evictor = Evictor(
            client, self._eviction_filter, self._limits, journal, hourly=self.hourly, **hooks
        )
        yield from evictor.run(self.steps, self._ledger.placement())
        self.halted = evictor.halted
