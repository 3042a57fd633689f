"""The service's parts on a clock that tests move, fed by hand in place of a watch."""

import asyncio

import msgspec

from kindred.placement.policy import Policy
from kindred.planner.strategies import STRATEGIES
from kindred.sandbox import objects
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Manager
from kindred.scheduler.extender.decisions import DecisionLog
from kindred.scheduler.extender.extender import Extender, ExtenderArgs
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.state import PlanState
from kindred.sources.kubernetes.decode.kinds import decode_document

NODES = ["n1", "n2", "n3"]


def pod(name, node="", **fields):
    """A replica of the workload that its name starts with."""
    app = name.partition("-")[0]
    made = objects.pod(name, labels={"app": app}, spec={"nodeName": node}, **fields)
    made["metadata"]["uid"] = name
    return made


class Rig:
    def __init__(self, budget=13.0):
        self.now, self.synced = 100.0, True
        self.cache = SchedulerCache(Policy(), scheduler="kindred", clock=lambda: self.now)
        with self.cache.read() as self.state:
            self.plans, self.metrics, self.leading = PlanState(self.cache), Metrics(), True
        self.manager = Manager(self.metrics, leading=lambda: self.leading, clock=self.cache.clock)
        self.decisions, self.active = DecisionLog(self.cache, self.plans), lambda: True
        # Each round's effort, and something for a test to do in the middle of the next one.
        self.rounds, self.meanwhile = [], None
        self.planning = PlanningController(
            self.manager,
            self.cache,
            self.plans,
            active=lambda: self.active(),
            strategy=self._search,
            budget=budget,
        )
        self.planning.start()
        self.extender = Extender(
            self.cache,
            self.plans,
            self.planning,
            self.decisions,
            self.metrics,
            synced=lambda: self.synced,
        )
        self.load(*map(objects.node, NODES))

    @property
    def ledger(self):
        return self.state.ledger

    def _search(self, task, effort):
        self.rounds.append(effort)
        action, self.meanwhile = self.meanwhile, None
        if action:
            action(effort)
        if not effort.stop():
            self.now += effort.seconds
        # The real search gives a whole plan even when it is stopped.
        return STRATEGIES["greedy"](task, msgspec.structs.replace(effort, stop=None))

    def load(self, *documents):
        for document in documents:
            self.state.index.load(document)

    def delete(self, document):
        self.state.index.delete(decode_document(document, "default"))

    def plan_once(self):
        """Whether a round of planning was due."""
        return self.manager.step(self.planning) == 0

    def run(self, seconds):
        """Lets the planning loop run for that long."""
        end = self.now + seconds
        while self.now < end:
            if not self.plan_once():
                self.now += 0.01

    def assume(self, uid, node):
        self.cache.assume(self.state.index.pods[uid], node)

    def placement(self, app):
        return self.ledger.placement_of(f"default/{app}")

    def choose(self, document, offered=NODES, *, filtering=True, each_poll=lambda: None):
        """One request. The planning loop runs whenever the request sleeps."""
        uid, scheduler = document["metadata"]["uid"], document["spec"]["schedulerName"]
        ask = ExtenderArgs(uid, scheduler, msgspec.json.encode(document), offered)

        async def both():
            request = asyncio.ensure_future(self.extender.choose(ask, filtering=filtering))
            while not (await asyncio.wait([request], timeout=0.005))[0]:
                each_poll()
                self.run(0.05)
            return request.result()

        return asyncio.run(both())

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"kindred_{name}", labels)
