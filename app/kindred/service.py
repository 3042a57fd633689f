"""The parts of a running Kindred, put together."""

from typing import Self

from kindred.kube.client import Client
from kindred.kube.events import EventRecorder
from kindred.kube.heartbeat import Heartbeat
from kindred.kube.lease import Leadership, pod_hostname
from kindred.model.claiming import Claiming
from kindred.placement.policy import Policy
from kindred.planner.task import Strategy
from kindred.rebalance.adoption import adopting
from kindred.rebalance.live.controller import RebalanceController, Schedule
from kindred.routing.live.controller import Management, RoutingController
from kindred.scaledown.controller import DeletionOrderController
from kindred.scheduler.agents.setup import AgentSettings
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Func, Manager
from kindred.scheduler.debug.account import Account
from kindred.scheduler.debug.explain import Explainer
from kindred.scheduler.debug.state import DebugState
from kindred.scheduler.extender.binder import Binder
from kindred.scheduler.extender.bypass import BypassDetector
from kindred.scheduler.extender.decisions import DecisionLog
from kindred.scheduler.extender.extender import Extender
from kindred.scheduler.extender.history import HistoryController
from kindred.scheduler.extender.preemption import Preemptor
from kindred.scheduler.extender.retries import RetryController
from kindred.scheduler.groups.controller import PodGroupController
from kindred.scheduler.housekeeping import Housekeeping
from kindred.scheduler.measuring import MeasuringController
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.distance import Distance
from kindred.scheduler.planning.memo import PlanMemo
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.planning.target_controller import TargetController
from kindred.scheduler.replication.cooldowns import Cooldowns
from kindred.scheduler.replication.status import Replication
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.prometheus.collector import Collector
from kindred.store.interface import Store


class Service:
    """Its threads run from `__enter__` to `__exit__`, which also closes the client."""

    def __init__(
        self,
        client: Client,
        policy: Policy,
        *,
        scheduler: str,
        strategy: Strategy,
        budget: float,
        traffic: TrafficFile | None = None,
        collector: Collector | None = None,
        agents: AgentSettings | None = None,
        config_maps: bool = False,
        claiming: Claiming | None = None,
        rebalance: Schedule | None = None,
        routing: Management | None = None,
        deletion_order: bool = True,
        lease: str = "",
        store: Store | None = None,
    ) -> None:
        self._client = client
        self.metrics = metrics = Metrics()
        self.cache = cache = SchedulerCache(
            policy, scheduler=scheduler, traffic=traffic, claiming=claiming
        )
        self.plans = plans = PlanState(cache)
        self._watcher = watcher = cache.watcher(client, config_maps=config_maps)
        events = EventRecorder(client, count=lambda result: metrics.events.labels(result).inc())
        decisions, memo, cooldowns = DecisionLog(cache, plans), PlanMemo(strategy), Cooldowns()
        self.binder = binder = Binder(client, cache, decisions, events)
        self.leadership = leadership = Leadership(
            client, lease, hostname=pod_hostname(), bound_at=lambda: binder.bound_at
        )

        def synced() -> bool:
            return watcher.synced

        self._manager = manager = Manager(metrics, leading=lambda: leadership.leading)
        Func(manager, "events", events.send_next, shutdown=events.flush)
        Func(manager, "leadership", leadership.poll)
        self.routing = RoutingController(
            manager,
            client,
            cache,
            events,
            routing or Management(),
            ready=synced,
            measured=lambda: self.measuring.polled,
            current=lambda: not watcher.problems,
            skews=lambda: self.measuring.latest.skews,
        )
        Housekeeping(manager, cache, events, synced=synced, started_up=lambda: not self.not_ready())
        self.replication = replication = Replication(
            manager,
            client,
            cache,
            plans,
            leadership=leadership,
            store=store,
            decisions=decisions,
            memo=memo,
            cooldowns=cooldowns,
            collector=collector,
        )
        self.distance = Distance(cache, plans.target)
        self.planning = planning = PlanningController(
            manager,
            cache,
            plans,
            synced=synced,
            active=replication.should_plan,
            strategy=adopting(memo),
            budget=budget,
            warm_up=_warm_up,
            saved=lambda: memo.saved_seconds,
        )
        # On a standby too, so that the target and the sizes that it keeps outlast a failover.
        TargetController(
            manager,
            cache,
            plans,
            ready=lambda: not self.not_ready(),
            strategy=strategy,
            budget=budget,
        )
        self.measuring = measuring = MeasuringController(
            manager,
            cache,
            plans,
            collector,
            synced=synced,
            before_poll=replication.before_poll,
            agents=agents.add_to(manager, client, cache, watcher) if agents else None,
        )
        self.rebalancing = RebalanceController(
            manager,
            client,
            cache,
            events,
            rebalance or Schedule(),
            leadership=leadership,
            cooldowns=cooldowns,
            ready=lambda: not (self.not_ready() or watcher.problems),
            obstacle=self.routing.obstacle,
            target=lambda: plans.target.placement,
        )
        if deletion_order:
            DeletionOrderController(
                manager, client, cache, ready=synced, target=lambda: plans.target.placement
            )
        groups = PodGroupController(
            manager,
            client,
            cache,
            events,
            strategy=strategy,
            leadership=leadership,
            ready=lambda: not (self.not_ready() or watcher.problems.keys() & {"Node", "Pod"}),
        )

        self.extender = Extender(cache, plans, planning, decisions, metrics, synced=synced)
        RetryController(manager, client, cache, ready=synced)
        self.preemptor = Preemptor(cache, metrics, synced=synced)
        HistoryController(manager, client, cache, decisions, ready=synced)
        self.bypass = bypass = BypassDetector(cache, synced=synced, leading=manager.leading)
        metrics.on_scrape(bypass.gauges)
        self.account, self.heartbeat, self.synced = Account(cache), Heartbeat(client), synced
        self.explainer = Explainer(self.account, plans, decisions, measuring, bypass.pods)
        self.debug = DebugState(
            self.account, plans, planning, measuring, problems=lambda: watcher.problems
        )
        for part in (self.distance, self.debug, self.routing, measuring, replication, groups):
            metrics.on_scrape(part.gauges)

    def __enter__(self) -> Self:
        self._watcher.start()
        self._manager.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.binder.close()
        self._manager.stop()
        self._watcher.stop()
        self._client.close()

    @property
    def watch_problems(self) -> dict[str, str]:
        return self._watcher.problems

    def not_ready(self) -> list[str]:
        """What the service is still waiting for."""
        missing = []
        if not self._watcher.synced:
            causes = sorted(set(self._watcher.problems.values()))
            missing.append("; ".join(["the watch has not synced", *causes]))
        if not self.planning.compiled.is_set():
            missing.append("the planner is being compiled")
        return missing


def _warm_up() -> None:
    # Importing the compiler takes long, and the port should answer before that.
    from kindred.planner.search import warm_up

    warm_up()
