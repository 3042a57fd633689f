"""Kindred's own cache, controllers and extender, among models of Kubernetes on a virtual clock.

A search is given a fixed number of steps for each of its seconds, so a run repeats on any machine.
Its result shows only once those seconds have passed.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from kindred.kube.events import EventRecorder
from kindred.model.graph import FIELD_MANAGER
from kindred.model.plan import Plan
from kindred.placement.fit import feasible
from kindred.placement.policy import Policy
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from kindred.routing.live.controller import Management, RoutingController
from kindred.sandbox.client import Object, key_of
from kindred.sandbox.observe import placement_of
from kindred.scaledown.controller import DeletionOrderController
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Func, Manager
from kindred.scheduler.extender.decisions import DecisionLog
from kindred.scheduler.extender.extender import Extender, ExtenderArgs
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.planning.target_controller import TargetController
from kindred.simulator.cluster import SimulatedCluster
from kindred.simulator.default_scheduler import DefaultScheduler
from kindred.sources.kubernetes.decode.kinds import decode, decode_document
from testing.life import threads
from testing.life.controllers import SANDBOX, Controllers, Pace
from testing.life.script import QUIET, Figures, Scenario, figures
from testing.life.virtual_time import VirtualLoop

_POD_SECONDS, _RETRY_SECONDS, _POLL_SECONDS, _LEAST_PAUSE = 0.02, 1.0, 0.1, 0.001
_SETTLE_SECONDS, _STUCK_SECONDS = 45.0, 900.0


class Simulated:
    def __init__(
        self,
        scenario: Scenario,
        *,
        kindred: bool,
        seed: int = 0,
        policy: Policy = Policy(manage_routing=True),  # noqa: B008
        pace: Pace = SANDBOX,
        budget: float = 13.0,
        steps_per_second: int = 60_000_000,
        set_up_seconds: float = 0.0,
    ) -> None:
        """Each search takes `set_up_seconds` before its first step."""
        self._scenario, self._kindred, self._random = scenario, kindred, Random(seed)
        self._loop = loop = VirtualLoop()
        self.cache = cache = SchedulerCache(policy, scheduler="kindred", clock=loop.time)
        with cache.read() as self._state:
            self._controllers = Controllers(loop, self._state.index, pace)
        self._nodes: dict[str, Object] = {}
        self._default: DefaultScheduler | None = None
        self._services: dict[str, Object] = {}
        self._seed, self._speed, self._set_up = seed, steps_per_second, set_up_seconds
        self.metrics, self.plans = Metrics(), PlanState(cache)
        self._manager = manager = Manager(self.metrics, clock=loop.time)
        self._tasks: list[asyncio.Task[None]] = []
        if kindred:
            searching = {"strategy": self._search, "budget": budget}
            planning = PlanningController(manager, cache, self.plans, **searching)
            TargetController(manager, cache, self.plans, **searching)
            DeletionOrderController(
                manager, self, cache, ready=lambda: True, target=lambda: self.plans.target.placement
            )
            routing = Management("on" if policy.manage_routing else "off", QUIET)
            RoutingController(manager, self, cache, EventRecorder(self), routing)
            Func(manager, "upkeep", self._upkeep)
            decisions = DecisionLog(cache, self.plans)
            self._extender = Extender(
                cache, self.plans, planning, decisions, self.metrics, synced=lambda: True
            )
        self._head_start = budget + 2

    def __enter__(self) -> Self:
        scenario = self._scenario
        self._state.index.routes.set_server((1, 34))
        for item in (*scenario.others, *scenario.nodes):
            self.create(item)
        for item in scenario.deployments:
            homes = Counter((scenario.running or {}).get(key_of(item), {}))
            self._controllers.create(item, homes.elements())
        self._tasks += map(self._loop.create_task, map(self._run, self._manager.controllers))
        self.sleep(self._head_start)
        self._tasks.append(self._loop.create_task(self._schedule()))
        keys = [key_of(item) for item in scenario.deployments]
        self.wait(self._controllers.pending.empty, "the first pods")
        self.wait(lambda: all(map(self.is_complete, keys)), "the first pods")
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        self._loop.run_until_complete(asyncio.wait(self._tasks))
        self._loop.close()

    def create(self, item: Object) -> None:
        if item["kind"] == "Deployment":
            self._controllers.create(item)
            return
        if item["kind"] == "Node":
            self._nodes[key_of(item)], self._default = item, None
        if item["kind"] == "Service":
            self._services[key_of(item)] = item
        self._state.index.load(item)

    def scale(self, key: str, replicas: int) -> None:
        self._controllers.scale(key, replicas)

    def release(self, key: str) -> None:
        self._controllers.release(key)

    def drain(self, node: str, every: float = _POD_SECONDS) -> set[str]:
        self.create({**self._nodes[node], "spec": {"unschedulable": True}})
        pods = self._controllers.pods.items()
        here = {name: key for name, (key, pod) in pods if pod["spec"].get("nodeName") == node}
        for name in here:
            self._controllers.delete(name)
            self.sleep(every)
        return set(here.values())

    def annotate(self, key: str, annotations: dict[str, str]) -> None:
        self._controllers.annotate_deployment(key, annotations)

    def remove(self, node: str) -> None:
        self._state.index.delete(decode_document(self._nodes.pop(node), "default"))
        self._default = None

    def is_complete(self, key: str) -> bool:
        return self._controllers.is_complete(key)

    def wait(self, done: Callable[[], bool], what: str) -> None:
        deadline = self._loop.time() + _STUCK_SECONDS
        while not done():
            if self._loop.time() > deadline:
                raise TimeoutError(f"stuck waiting for {what}")
            self.sleep(_POLL_SECONDS)

    def checkpoint(self) -> Figures:
        self.sleep(_SETTLE_SECONDS)
        faults = [s for s in self.metrics.errors.collect()[0].samples if s.name.endswith("total")]
        if any(sample.value for sample in faults):
            raise RuntimeError(f"a controller failed: {faults}")
        self.cache.refresh(force=True)
        routings = {key: each.routing for key, each in self._state.ledger.services.items()}
        placement = placement_of(pod for _, pod in self._controllers.pods.values())
        edges, nodes = self._scenario.edges, self._state.index.nodes
        return figures(edges, placement, nodes, routings if self._kindred else None)

    def request(self, method: str, path: str, patch: Any, **_: object) -> bytes:
        """As the API server, for the patches of routing and of the deletion order."""
        if "/services/" in path:
            return self._route(patch)
        name = path.partition("?")[0].rpartition("/")[2]
        added = {step["path"]: step["value"] for step in patch if step["op"] == "add"}
        keys = (path.rpartition("/")[2].replace("~1", "/") for path in added)
        self._controllers.annotate(name, dict(zip(keys, added.values(), strict=True)))
        return b""

    def sleep(self, seconds: float) -> None:
        self._loop.call_later(seconds, self._loop.stop)
        self._loop.run_forever()
        for task in self._tasks:
            if task.done():
                task.result()

    def _route(self, patch: Object) -> bytes:
        service, routed = self._services[key_of(patch)], patch.get("spec", {})
        owned = {"manager": FIELD_MANAGER, "fieldsV1": {"f:spec": {"f:trafficDistribution": {}}}}
        metadata = service["metadata"] | {"managedFields": [owned]}
        reply = msgspec.json.encode(
            service | {"metadata": metadata, "spec": service["spec"] | routed}
        )
        with self.cache.read() as state:
            state.index.put(decode("Service", reply))
        return reply

    def _search(self, task: Task, effort: Effort) -> Plan:
        steps = int(max(effort.seconds - self._set_up, effort.seconds / 2) * self._speed)
        seed = effort.seed + 1000 * self._seed
        plan = search(task, replace(effort, steps=steps, seed=seed, workers=1))
        left = self._set_up + plan.steps / self._speed
        while left > 0 and not effort.stopped():
            threads.sleep(min(left, _POLL_SECONDS))
            left -= _POLL_SECONDS
        return plan

    async def _run(self, controller: Controller) -> None:
        controller.start()
        controller.wake = wake = asyncio.Event()
        with closing(threads.Thread()) as thread:
            while True:
                wake.clear()
                pause = await thread.call(lambda: self._manager.step(controller))
                timer = self._loop.call_later(max(pause, _LEAST_PAUSE), wake.set)
                await wake.wait()
                timer.cancel()

    def _upkeep(self) -> float:
        self.cache.refresh()
        self.cache.expire()
        return 1.0

    async def _schedule(self) -> None:
        pending = self._controllers.pending
        while True:
            pod = await pending.get()
            await asyncio.sleep(_POD_SECONDS)
            if pod["metadata"]["name"] not in self._controllers.pods:
                continue
            node = await self._choose(pod)
            if node and pod["metadata"]["name"] in self._controllers.pods:
                self._controllers.bind(pod, node)
            else:
                self._loop.call_later(_RETRY_SECONDS, pending.put_nowait, pod)

    async def _choose(self, document: Object) -> str:
        ledger, uid = self._state.ledger, document["metadata"]["uid"]
        rows = feasible(ledger, ledger.pods[uid].spec)
        offered = [ledger.table.names[row] for row in rows.nonzero()[0]]
        if not offered:
            return ""
        for filtering in (True, False) if self._kindred else ():
            args = ExtenderArgs(uid, "kindred", msgspec.json.encode(document), offered)
            if decision := (await self._extender.choose(args, filtering=filtering)).decision:
                return decision.node
        if uid not in ledger.pods:
            return ""
        self._default = self._default or DefaultScheduler(SimulatedCluster(ledger), self._random)
        return ledger.table.names[self._default.choose(ledger.pods[uid], rows)]
