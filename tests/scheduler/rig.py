"""The service's parts on a clock that tests move, fed by hand in place of a watch."""

import asyncio

import msgspec

from kindred.placement.policy import Policy
from kindred.planner.strategies import STRATEGIES
from kindred.sandbox import objects
from kindred.scheduler.cache.state import View
from kindred.scheduler.extender.decisions import History
from kindred.scheduler.extender.extender import Ask, Chooser
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.controller import Planning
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
        self.view = View(Policy(), scheduler="kindred", clock=lambda: self.now)
        self.metrics, self.history = Metrics(), History()
        # Each round's effort, and something for a test to do in the middle of the next one.
        self.rounds, self.meanwhile = [], None
        self.planning = Planning(self.view, self.metrics, strategy=self._search, budget=budget)
        self.planning.compiled.set()
        self.chooser = Chooser(
            self.view, self.planning, self.history, self.metrics, synced=lambda: self.synced
        )
        self.load(*map(objects.node, NODES))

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
            self.view.cluster.load(document)

    def delete(self, document):
        self.view.cluster.delete(decode_document(document, "default"))

    def run(self, seconds):
        """Lets the planning loop run for that long."""
        end = self.now + seconds
        while self.now < end:
            if not self.planning.step():
                self.now += 0.01

    def hold(self, uid, node):
        self.view.hold(self.view.cluster.pods[uid], node)

    def placement(self, app):
        return self.view.ledger.placement_of(f"default/{app}")

    def choose(self, document, offered=NODES, *, filtering=True, each_poll=lambda: None):
        """One request. The planning loop runs whenever the request sleeps."""
        uid, scheduler = document["metadata"]["uid"], document["spec"]["schedulerName"]
        ask = Ask(uid, scheduler, msgspec.json.encode(document), offered)

        async def both():
            request = asyncio.ensure_future(self.chooser.choose(ask, filtering=filtering))
            while not (await asyncio.wait([request], timeout=0.005))[0]:
                each_poll()
                self.run(0.05)
            return request.result()

        return asyncio.run(both())

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"kindred_{name}", labels)
