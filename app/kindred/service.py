"""The parts of a running Kindred, put together."""

import gc
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Self

from kindred.kube.client import Client
from kindred.kube.events import Events
from kindred.kube.lease import Leadership, pod_hostname
from kindred.placement.policy import Policy
from kindred.planner.task import Strategy
from kindred.rebalance.adoption import adopting
from kindred.rebalance.live.controller import Rebalancing, Schedule
from kindred.scheduler.cache.state import View
from kindred.scheduler.debug.explain import Explanations
from kindred.scheduler.debug.state import Insight
from kindred.scheduler.extender.binder import Binder
from kindred.scheduler.extender.decisions import History
from kindred.scheduler.extender.extender import Chooser
from kindred.scheduler.extender.preemption import Preempting
from kindred.scheduler.groups.controller import Gatekeeper
from kindred.scheduler.heap import Heap
from kindred.scheduler.housekeeping import Notices
from kindred.scheduler.measuring import Measuring
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.controller import Planning
from kindred.scheduler.planning.memo import PlanMemo
from kindred.scheduler.replication.cooldowns import Cooldowns
from kindred.scheduler.replication.status import Replica
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.kubernetes.watch import Watcher
from kindred.sources.prometheus.collector import Collector
from kindred.store.interface import Store

_log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 0.25
_STOP_SECONDS = 2.0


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
        config_maps: bool = False,
        rebalance: Schedule | None = None,
        lease: str = "",
        store: Store | None = None,
    ) -> None:
        self._client = client
        self.metrics = metrics = Metrics()
        self.view = view = View(policy, scheduler=scheduler, traffic=traffic)
        self._watcher = watcher = Watcher(client, view.cluster, view.lock, config_maps=config_maps)
        memo = PlanMemo(strategy)
        self.planning = Planning(
            view,
            metrics,
            strategy=adopting(memo),
            budget=budget,
            warm_up=_warm_up,
            saved=lambda: memo.saved_seconds,
        )
        self.measuring = measuring = Measuring(view, metrics, collector)
        self._events = Events(client, metrics)
        self._notices = Notices(view, self._events)
        history = History()
        self.chooser = Chooser(view, self.planning, history, metrics, synced=lambda: watcher.synced)
        self.preempting = Preempting(view, metrics, synced=lambda: watcher.synced)
        self.binder = Binder(client, view, history, self._events)
        self.explanations = Explanations(view, history, measuring)
        self.insight = Insight(view, self.planning, measuring, problems=lambda: watcher.problems)
        metrics.on_scrape(self.insight.gauges)
        metrics.on_scrape(measuring.gauges)
        self.leadership = Leadership(
            client, lease, hostname=pod_hostname(), bound_at=lambda: self.binder.bound_at
        )
        self.cooldowns = Cooldowns()
        self.replica = Replica(
            client,
            view,
            leadership=self.leadership,
            store=store,
            history=history,
            memo=memo,
            cooldowns=self.cooldowns,
            collector=collector,
        )
        self.planning.active = self.replica.should_plan
        self.measuring.before_poll = self.replica.before_poll
        metrics.on_scrape(self.replica.gauges)
        self.rebalancing = Rebalancing(
            client,
            view,
            self._events,
            metrics,
            rebalance or Schedule(),
            leadership=self.leadership,
            cooldowns=self.cooldowns,
        )
        self._gatekeeper = Gatekeeper(
            client, view, self._events, metrics, strategy=strategy, leadership=self.leadership
        )
        metrics.on_scrape(self._gatekeeper.gauges)
        self._stopped = threading.Event()
        loops: dict[str, Callable[[], None]] = {
            "planning": partial(self.planning.run, lambda: watcher.synced),
            "measuring": partial(measuring.run, lambda: watcher.synced),
            "events": self._events.run,
            "rebalancing": partial(
                self.rebalancing.run, lambda: self.not_ready() or watcher.problems
            ),
            "upkeep": self._keep_up,
            "groups": partial(self._gatekeeper.run, self._is_current),
            "leadership": self.leadership.run,
            "sharing": self.replica.sharing.run,
        }
        self._threads = [
            threading.Thread(target=loop, name=name, daemon=True) for name, loop in loops.items()
        ]

    def __enter__(self) -> Self:
        self._watcher.start()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self.rebalancing.stop()
        self.planning.stop()
        self._gatekeeper.stop()
        self.measuring.stop()
        self._events.stop()
        self.leadership.stop()
        self.replica.sharing.stop()
        self._watcher.stop()
        self.binder.close()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)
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

    def _is_current(self) -> bool:
        return not (self.not_ready() or self._watcher.problems.keys() & {"Node", "Pod"})

    def _keep_up(self) -> None:
        view, heap, ready = self.view, Heap(), False
        while not self._stopped.wait(_UPKEEP_SECONDS):
            heap.keep_small()
            if not self._watcher.synced:
                continue
            if not ready and (ready := not self.not_ready()):
                # The first listing and the compiler's output are here to stay.
                gc.freeze()
                _log.info(
                    "ready",
                    extra={"nodes": len(view.cluster.nodes), "pods": len(view.cluster.pods)},
                )
            try:
                with view.lock:
                    self.metrics.expired.inc(view.expire())
                    view.cluster.expire()
                    view.refresh_graph()
                    view.refresh_quotas()
                    self._notices.report()
                    self.rebalancing.keep_slots()
            except Exception:
                _log.exception("upkeep failed")
                self.metrics.errors.labels("upkeep").inc()


def _warm_up() -> None:
    # Importing the compiler takes long, and the port should answer before that.
    from kindred.planner.search import warm_up

    warm_up()
