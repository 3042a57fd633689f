"""What happens to the cluster: rollouts, scaling, lost nodes and zones, deletions and neighbours.

A change is repeated until the API server takes it. A slow machine gets through fewer of them.
Names are never used twice, so that anything kept by name shows as a leak.
"""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx

from kindred.sandbox import objects
from kindred.sandbox.client import ApiError, Client, key_of
from testing.exporters.series import Flow, istio, node_series
from testing.exporters.servers import Exporter
from testing.soak.agents import Agents
from testing.soak.neighbours import Neighbours
from testing.soak.trap import Trap

NAMESPACE = "shop"
_WORKLOADS, _FEWEST_NODES, _MOST_NODES = 10, 5, 9
_PATIENCE = 300
# In millicores. The cluster is full now and then, as when a zone is lost.
NODE_CPU = 4000


class Change(NamedTuple):
    # A node's name or a workload's key.
    subject: str
    what: str
    # Unix times.
    start: float
    end: float


class Churn:
    def __init__(
        self, api: Client, exporter: Exporter, agents: Agents, trap: Trap, seed: int
    ) -> None:
        self._api, self._exporter, self.agents, self.trap = api, exporter, agents, trap
        self._draw, self._serial = random.Random(seed), itertools.count()
        self._nodes: list[str] = []
        self._lost_nodes: set[str] = set()
        # Each workload, and the one whose measured calls go to it.
        self._callers: dict[str, str] = {}
        self.done: Counter[str] = Counter()
        # The workloads that name no scheduler, and so depend on the webhook.
        self.unnamed: set[str] = set()
        self.changes: list[Change] = []
        self._lost_zone = ""
        self._neighbours = Neighbours(api, self._draw, _insist)
        opted_in = {f"kindred/{key}": "enabled" for key in ("rebalance", "routing", "schedule")}
        api.create(objects.namespace(NAMESPACE, labels=opted_in))
        # It never fits, so there is always a Pending pod that the checks must excuse.
        api.create(objects.deployment(f"{NAMESPACE}/giant", cpu="64"))
        for zone in "abcabc":
            self._add_node(zone)
        for _ in range(_WORKLOADS):
            self._add_workload()
        self._export()

    def run(self, seconds: float, *, per_second: float) -> None:
        """Changes that an outage delayed follow it in a burst, until the time is up."""
        weights = {
            self._rollout: 4,
            self._scaling: 6,
            self._traffic: 4,
            self._mid_bind: 3,
            self._deletion: 2,
            self._new_workload: 1,
            self._node: 2,
            self._cordon: 1,
            self._zone: 0.5,
            self._neighbours.over_quota: 1,
            self._neighbours.group: 1,
            self._neighbours.hostile_tenant: 1,
        }
        # However short the run is, it has one of each.
        unused = self._draw.sample(list(weights), len(weights))
        start = time.monotonic()
        for index in range(round(seconds * per_second)):
            if not unused and time.monotonic() > start + seconds:
                break
            time.sleep(max(start + index / per_second - time.monotonic(), 0))
            [change] = self._draw.choices(list(weights), list(weights.values()))
            change = unused.pop() if unused else change
            change()
            self.done[change.__name__.strip("_").replace("_", " ")] += 1
        self.trap.armed = False

    def collect_orphans(self) -> None:
        """Deletes the pods that a cluster's pod collector would.

        Those are on nodes that are gone, or have no node and were left half deleted by an API
        server that was killed. The scheduler skips those, and no kubelet ends them.
        """
        for pod in _insist(self._api.list, "Pod"):
            node = pod["spec"].get("nodeName")
            if node in self._lost_nodes if node else "deletionTimestamp" in pod["metadata"]:
                _insist(self._api.delete, "Pod", key_of(pod), grace=0)

    def _rollout(self) -> None:
        template = {"metadata": {"annotations": {"revision": str(next(self._serial))}}}
        self._patch("was rolled out", {"template": template})

    def _scaling(self) -> None:
        self._patch("was scaled", {"replicas": self._draw.randint(0, 8)})

    def _traffic(self) -> None:
        """It replaces no pod, so it gives the rebalancer work."""
        caller, called = self._draw.sample(list(self._callers), 2)
        calls = {"kindred/depends-on": f"{called}={self._draw.randint(1, 20)}"}
        patch = {"metadata": {"annotations": calls}}
        _insist(self._api.patch, "Deployment", f"{NAMESPACE}/{caller}", patch)

    def _mid_bind(self) -> None:
        self.trap.armed = True
        self._rollout()

    def _deletion(self) -> None:
        name = self._workload()
        with self._noting(f"{NAMESPACE}/{name}", "had pods deleted"):
            for pod in _insist(self._api.list, "Pod", NAMESPACE, labels=f"app={name}")[:2]:
                _insist(self._api.delete, "Pod", key_of(pod))

    def _new_workload(self) -> None:
        del self._callers[name := self._workload()]
        for kind in ("Deployment", "Service", "PodDisruptionBudget"):
            _insist(self._api.delete, kind, f"{NAMESPACE}/{name}")
        self._add_workload()
        # Or the measured calls would die out in a long run.
        for called in [called for called, caller in self._callers.items() if caller == name]:
            self._callers[called] = self._draw.choice([w for w in self._callers if w != called])
        self._export()

    def _node(self) -> None:
        if len(self._nodes) > self._draw.randint(_FEWEST_NODES, _MOST_NODES - 1):
            self._remove_nodes([self._draw.choice(self._nodes)])
        else:
            self._add_node(self._draw.choice([z for z in "abc" if z != self._lost_zone]))
        self._export()

    def _zone(self) -> None:
        """A zone loses all its nodes, or the lost one gets new ones."""
        if zone := self._lost_zone:
            self._lost_zone = ""
            for _ in range(2):
                self._add_node(zone)
        elif len(zones := sorted({name[0] for name in self._nodes})) > 1:
            self._lost_zone = zone = self._draw.choice(zones)
            self._remove_nodes([name for name in self._nodes if name[0] == zone])
        self._export()

    def _cordon(self) -> None:
        """One node is closed, and the one before it opens."""
        closed = self._draw.choice(self._nodes)
        with self._noting(closed, "cordoned"):
            for name in self._nodes:
                _insist(self._api.patch, "Node", name, {"spec": {"unschedulable": name == closed}})

    def _workload(self) -> str:
        return self._draw.choice(list(self._callers))

    @contextmanager
    def _noting(self, subject: str, what: str) -> Iterator[None]:
        start = time.time()
        yield
        self.changes.append(Change(subject, what, start, time.time()))

    def _patch(self, what: str, spec: dict[str, Any]) -> None:
        with self._noting(key := f"{NAMESPACE}/{self._workload()}", what):
            _insist(self._api.patch, "Deployment", key, {"spec": spec})

    def _add_node(self, zone: str) -> None:
        self._nodes.append(name := f"{zone}{next(self._serial)}")
        _insist(self._api.create, objects.node(name, zone=zone, cpu=f"{NODE_CPU}m"))

    def _remove_nodes(self, names: list[str]) -> None:
        for name in names:
            self._nodes.remove(name)
            self._lost_nodes.add(name)
            with self._noting(name, "lost"):
                _insist(self._api.delete, "Node", name)
        self.collect_orphans()

    def _add_workload(self) -> None:
        draw, name = self._draw, f"w{next(self._serial)}"
        called = f"{self._workload()}={draw.randint(1, 20)}" if self._callers else ""
        self._callers[name] = self._workload() if self._callers else ""
        item = objects.deployment(
            f"{NAMESPACE}/{name}",
            replicas=draw.randint(2, 6),
            cpu=f"{draw.randint(1, 5)}00m",
            annotations={"kindred/depends-on": called} if called else {},
            scheduler=(scheduler := draw.choice(("kindred", ""))),
        )
        if not scheduler:
            self.unnamed.add(key_of(item))
        item["spec"]["revisionHistoryLimit"] = 1
        item["metadata"]["annotations"] = {"kindred/surge": draw.choice(("true", "false"))}
        # The others have only Kindred's own care.
        if draw.random() < 0.3:
            spec = {"maxUnavailable": 1, "selector": item["spec"]["selector"]}
            budget = {"kind": "PodDisruptionBudget", "metadata": item["metadata"], "spec": spec}
            _insist(self._api.create, budget)
        _insist(self._api.create, item)
        _insist(self._api.create, objects.service(f"{NAMESPACE}/{name}"))

    def _export(self) -> None:
        """Prometheus has every measured call, and the agents those to every other workload."""
        calls = [(a, b) for b, a in self._callers.items() if a in self._callers]
        self.agents.calls = [
            (f"{NAMESPACE}/{a}", f"{NAMESPACE}/{b}") for a, b in calls if int(b[1:]) % 2
        ]
        series = [one for call in calls for one in istio(Flow(*call, 50, 1e5, 1e6))]
        series += [one for name in self._nodes for one in node_series({"node": name})]
        self._exporter.show(series)


def _insist(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return call(*arguments, **options)
        except (ApiError, httpx.TransportError) as error:
            # An earlier try got through, or a controller was faster.
            if isinstance(error, ApiError) and error.status in (404, 409) and _is_final(error):
                return None
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)


def _is_final(error: ApiError) -> bool:
    return '"AlreadyExists"' in str(error) or '"NotFound"' in str(error)
