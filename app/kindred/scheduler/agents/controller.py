"""Takes the agents' reports in, beside the request path, and keeps what they add up to."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import Literal, NamedTuple

import msgspec

from kindred.agent.protocol import Report
from kindred.model.plan import Placement
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.scheduler.agents.metrics import AgentMetrics
from kindred.scheduler.agents.tokens import Refused
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.controller import Controller, Manager
from kindred.sources.agents import figures
from kindred.sources.agents.addresses import AddressBook
from kindred.sources.agents.attribution import Surroundings, attribute
from kindred.sources.agents.health import AgentState, problems
from kindred.sources.agents.window import Rates, Window

_log = logging.getLogger(__name__)

# A new pod makes calls before the watch shows its address, so a report waits for that.
SETTLE_SECONDS = 5.0
MAX_QUEUED_BYTES = 32 << 20
# The kubelet takes up to 90 s to show an agent a new Kindred, and then come its reports.
_START_SECONDS = 180.0
_decode = msgspec.msgpack.Decoder(Report).decode


class _Header(msgspec.Struct):
    version: Literal[1]
    interval: float


class _Queued(NamedTuple):
    node: str
    body: bytes
    # Unix times.
    made_at: float
    due: float


class AgentsController(Controller, CacheListener):
    name = "agents"
    retry_seconds = 0.1

    def __init__(
        self,
        manager: Manager,
        cache: SchedulerCache,
        *,
        current: Callable[[], bool],
        now: Callable[[], float] = time.time,
    ) -> None:
        """While the view of pods is not `current`, agents are told to keep their reports."""
        super().__init__(manager)
        self._cache, self._current, self._now = cache, current, now
        self.book, self.counters = AddressBook(now), AgentMetrics(manager.metrics)
        self._queue_lock, self._queue, self._queued_bytes = threading.Lock(), deque[_Queued](), 0
        # Around the window and the agents' states, which the measuring thread reads.
        self._lock, self._window = threading.Lock(), Window()
        self._agents: dict[str, AgentState] = {}
        self._node_at: dict[str, str] = {}
        self._alike: dict[str, str] = {}
        self._summarised = Rates()
        # Replaced whole, so it may be read by any thread.
        self.traffic = MeasuredTraffic()
        # Why the agents cannot learn of this Kindred, or empty.
        self.unlisted: Callable[[], str] = lambda: ""
        cache.subscribe(self)
        manager.metrics.on_scrape(lambda: self.counters.gauges(self.traffic))

    @property
    def starting(self) -> bool:
        """Whether it is too early to conclude anything from silence."""
        return not self.traffic.window_seconds and self._now() < self.book.started + _START_SECONDS

    def accept(self, node: str, body: bytes, age: float) -> None:
        """From any thread. Raises Refused."""
        try:
            interval = msgspec.msgpack.decode(body, type=_Header).interval
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            raise Refused(HTTPStatus.BAD_REQUEST, "expected a report of version 1") from None
        if not self._current():
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "the view of pods is not current")
        made_at = self._now() - age
        with self._queue_lock:
            if self._queued_bytes + len(body) > MAX_QUEUED_BYTES:
                raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, "too many reports are waiting")
            self._queue.append(
                _Queued(node, body, made_at, made_at + min(SETTLE_SECONDS, interval))
            )
            self._queued_bytes += len(body)

    def reconcile(self) -> float:
        with self._queue_lock:
            if not self._queue or self._queue[0].due > self._now():
                return 0.1
            queued = self._queue.popleft()
            self._queued_bytes -= len(queued.body)
        try:
            report = _decode(queued.body)
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            self.counters.reports.labels("invalid").inc()
        else:
            self._add(queued.node, report, queued.made_at)
        return 0.0

    def rates(self) -> Rates:
        with self._lock:
            window = self._window
            return window.rates(self._now(), delay=min(SETTLE_SECONDS, window.step))

    def summarise(self, rates: Rates, snapshot: Snapshot, running: Placement) -> None:
        """For the measuring thread. The snapshot has the graph that is in use."""
        now, nodes = self._now(), snapshot.nodes
        with self._lock:
            self._agents = {name: one for name, one in self._agents.items() if name in nodes}
            agents = {name: one for name, one in self._agents.items() if one.silent_at > now}
            self._node_at = {a: name for name, one in self._agents.items() for a in one.addresses}
            self._node_at |= {a: name for name, node in nodes.items() for a in node.addresses}
        last = {(node.region, node.zone): name for name, node in nodes.items()}
        self._alike = {name: last[node.region, node.zone] for name, node in nodes.items()}
        edges = self.traffic.edges
        # The model visits every edge, and polls are more frequent than reports.
        if rates != self._summarised:
            edges = tuple(figures.edge_flows(rates, snapshot, running, self._cache.policy.prices))
            self._summarised = rates
        expected = {name for counts in running.values() for name in counts}
        found = tuple(problems(agents, expected, now, unlisted=self.unlisted()))
        if not self.starting:
            known = {each.reason for each in self.traffic.problems}
            for problem in (each for each in found if each.reason not in known):
                _log.warning("cannot measure everything", extra={"problem": problem.message})
        self.traffic = MeasuredTraffic(
            window_seconds=rates.seconds,
            total=figures.total_of(edges),
            edges=edges,
            namespaces=tuple(figures.namespace_flows(edges)),
            nodes=len(expected),
            nodes_measured=len(expected & agents.keys()),
            problems=found,
        )

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        # The placeholder for a replacement is a copy of the old pod, with no name.
        if (pod := new or old) and pod.name:
            self.book.pod_changed(old, new)

    def resynced(self) -> None:
        with self._cache.read() as state:
            self.book.resync(list(state.index.pods.values()))

    def _add(self, node: str, report: Report, made_at: float) -> None:
        counters, agent = self.counters, self._agents.get(node) or AgentState()
        if agent.run == report.run:
            if report.sequence <= agent.sequence:
                counters.reports.labels("repeated").inc()
                return
            counters.dropped.labels("reports").inc(report.sequence - agent.sequence - 1)
        found = attribute(report, node, made_at, self._surroundings())
        with self._lock:
            window, dropped = self._window, self._window.dropped_bytes
            window.add(node, found.tallies, made_at - report.seconds, made_at, report.interval)
            agent.update(report, found.uncounted, made_at)
            self._agents[node] = agent
            self._node_at.update(dict.fromkeys(report.addresses, node))
        counters.add(report, found)
        counters.dropped.labels("bytes").inc(window.dropped_bytes - dropped)

    def _surroundings(self) -> Surroundings:
        with self._cache.read() as state:
            # The nodes are only looked up by name, which is safe outside the lock.
            nodes, partners = state.index.nodes, state.index.partners
        return Surroundings(
            self.book, nodes, self._node_at, self._alike, partners, self._cache.policy.prices
        )
