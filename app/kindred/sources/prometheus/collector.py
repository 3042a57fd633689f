"""Polls every source of measurements, and remembers the last good data until it expires."""

import time
from collections.abc import Callable, Mapping, Sequence

from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.errors import KindredError
from kindred.model.load import Load, NodeLoad
from kindred.model.resources import CLASSES, ResourceClass
from kindred.model.snapshot import Snapshot
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus import cluster_labels, clusters, nodes, usage
from kindred.sources.prometheus.client import Client, Query, Reply
from kindred.sources.prometheus.history import DAY, STEP, History, read_rates, recall
from kindred.sources.prometheus.learned import Learned
from kindred.sources.prometheus.measurements import Measurements, Status
from kindred.sources.prometheus.meshes import Mesh, known_meshes
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.promql import LOOKBACK, Scope
from kindred.sources.prometheus.scrape import Scraper
from kindred.sources.prometheus.traffic import Weighing, measured_graph

INTERVAL = 15.0
_EXPORTERS = "node-exporter"
# In polling intervals: the smoothing window, and the time until a new pod shows fully in it.
_WINDOW, _LAG = 4, 6
_MIN_NODE_EXPIRY = 180.0
# Traffic and a workload's use describe the application, which changes slowly.
_LEARNED_EXPIRY = DAY
_FIRST_RATE_WAIT = 1.0
# The reply that shows the clusters' labels is large, and they seldom change.
_LABELS_KEPT = 300.0


class Collector:
    """Not thread-safe: one loop polls. `learned` may be read, or replaced between polls."""

    def __init__(
        self,
        client: Client | None,
        *,
        exporter_port: int | None = None,
        scope: Scope | None = None,
        meshes: Sequence[Mesh] = (),
        weighing: Weighing = "blend",
        interval: float = INTERVAL,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """With `exporter_port`, node load comes from the exporters. No `meshes` means all."""
        self.client, self.interval = client, interval
        # As given, and as narrowed to this cluster. None while it is unclear which one that is.
        self._given = scope or Scope()
        self.scope: Scope | None = self._given
        self.learned = Learned()
        self._own_queries = meshes
        self._meshes = meshes or known_meshes(self._given)
        self._weighing, self._clock = weighing, clock
        window = _WINDOW * interval
        self._scraper = (
            Scraper(exporter_port, window=window, clock=clock) if exporter_port else None
        )
        self._figures: dict[str, nodes.Figures] = {}
        self._unames: Reply | None = None
        self._labels, self._labels_due = cluster_labels.Found(), 0.0
        self._statuses: dict[str, Status] = {}

    def once(self, snapshot: Snapshot, names: Names) -> Measurements:
        """For a command that polls only once. A rate needs two scrapes of an exporter."""
        if self._scraper and self._scraper.poll(snapshot.nodes.values())[0]:
            time.sleep(_FIRST_RATE_WAIT)
        return self.poll(snapshot, names)

    def poll(self, snapshot: Snapshot, names: Names) -> Measurements:
        """Blocks for up to seven timeouts. A source that fails shows in the statuses."""
        now = self._clock()
        self._statuses = {k: s for k, s in self._statuses.items() if not k.endswith(" history")}
        self._find_cluster(snapshot, now)
        replies = self._ask(self._queries(), now)
        if self._scraper:
            self._scrape(self._scraper, snapshot, now)
        else:
            self._read_nodes(replies, snapshot)
        loads, scraped_at = self._node_loads(snapshot)
        owners = Owners(snapshot, names)
        self._learn_traffic(replies, owners, now)
        self._learn_usage(replies, owners, snapshot, loads, now)
        traffic = self.learned.traffic
        histories = [(mesh, traffic[mesh.key]) for mesh in self._meshes if mesh.key in traffic]
        return Measurements(
            load=Load(frozendict(loads), frozendict(self.learned.usage)),
            graph=measured_graph(histories, snapshot.workloads, names, self._weighing),
            statuses=tuple(self._statuses.values()),
            scraped_at=frozendict(scraped_at),
            skews=usage.read_skews(
                replies.get(usage.query_name("cpu")), owners, ready_by=now - _LAG * self.interval
            ),
        )

    def _find_cluster(self, snapshot: Snapshot, now: float) -> None:
        """Without a whole reply, the last finding stands."""
        finder = nodes.NodeFinder(snapshot.nodes.values(), self._unames)
        if now >= self._labels_due:
            reply = self._ask_one(cluster_labels.QUERY, cluster_labels.query(self._given), now)
            if reply and not reply.partial:
                self._labels = cluster_labels.read(reply, finder)
                known = any(finder.find(one.labels) for one in reply.series)
                self._labels_due = now + _LABELS_KEPT * known
                del self._statuses[cluster_labels.QUERY]  # It would only grow old.
        reply = self._ask_one(clusters.QUERY, clusters.query(self._given, self._labels), now)
        if not reply or (reply.partial and self.scope != self._given):
            return
        status = self._statuses[clusters.QUERY]
        try:
            self.scope, guess = clusters.narrowed(self._given, reply, finder, self._labels)
        except KindredError as error:
            self.scope, self._statuses = None, {clusters.QUERY: replace(status, error=str(error))}
            return
        self._statuses[clusters.QUERY] = replace(status, warning=status.warning or guess)
        self._meshes = self._own_queries or known_meshes(self.scope)

    def _queries(self) -> dict[str, Query]:
        meshes = self._meshes if self.scope else self._own_queries
        queries = {mesh.key: Query(mesh.expression(LOOKBACK)) for mesh in meshes}
        if not self.scope:
            return queries
        window = _WINDOW * self.interval
        of_nodes = {} if self._scraper else nodes.queries(self.scope, window)
        return of_nodes | queries | usage.queries(self.scope, window)

    def _ask_one(self, name: str, query: Query, now: float) -> Reply | None:
        return self._ask({name: query}, now).get(name)

    def _ask(self, queries: Mapping[str, Query], now: float) -> dict[str, Reply]:
        if not self.client:
            return {}
        replies, source = {}, self.client.address
        for name, reply in self.client.ask(queries, now=now, max_age=self.interval / 2).items():
            if isinstance(reply, KindredError):
                last = self._statuses.get(name, Status(name, source))
                self._statuses[name] = replace(last, error=str(reply), warning="")
            else:
                replies[name] = reply
                self._statuses[name] = Status(
                    name, source, now, warning=reply.warning, series=len(reply.series)
                )
        return replies

    def _note_unmatched(self, name: str, count: int) -> None:
        status = replace(self._statuses[name], unmatched=count)
        # A mesh that names nothing may just be one that is not meant for this. These two are.
        if count and count == status.series and name.startswith(("own query", "node cpu")):
            status = replace(status, warning="no series names a known node or workload")
        self._statuses[name] = status

    def _scrape(self, scraper: Scraper, snapshot: Snapshot, now: float) -> None:
        figures, failures = scraper.poll(snapshot.nodes.values())
        self._keep(figures)
        problem = ""
        if failures:
            first = min(failures)
            problem = f"{len(failures)} of {len(snapshot.nodes)} failed; {first}: {failures[first]}"
        status = Status(nodes.SCRAPES, _EXPORTERS, now, warning=problem, series=len(figures))
        if failures and not figures:
            last = self._statuses.get(nodes.SCRAPES, Status(nodes.SCRAPES, _EXPORTERS))
            status = replace(last, error=problem, warning="")
        self._statuses[nodes.SCRAPES] = status

    def _read_nodes(self, replies: Mapping[str, Reply], snapshot: Snapshot) -> None:
        self._unames = replies.get(nodes.NAMES, self._unames)
        if nodes.SCRAPES not in replies:
            return
        finder = nodes.NodeFinder(snapshot.nodes.values(), self._unames)
        for name, reply in replies.items():
            if name.startswith("node ") and name not in (nodes.SCRAPES, nodes.NAMES):
                figures, unmatched = nodes.read_figures(reply, replies[nodes.SCRAPES], finder)
                self._keep(figures)
                self._note_unmatched(name, unmatched)

    def _keep(self, figures: Mapping[str, nodes.Figures]) -> None:
        for node, new in figures.items():
            self._figures.setdefault(node, {}).update(new)

    def _node_loads(self, snapshot: Snapshot) -> tuple[dict[str, NodeLoad], dict[str, float]]:
        oldest = self._clock() - max(_MIN_NODE_EXPIRY, 3 * self.interval)
        self._figures = {
            node: {name: figure for name, figure in figures.items() if figure.at >= oldest}
            for node, figures in self._figures.items()
            if node in snapshot.nodes
        }
        lag, source = _LAG * self.interval, _EXPORTERS if self._scraper else "prometheus"
        loads = {
            node: load
            for node, figures in self._figures.items()
            if (load := nodes.node_load(figures, lag=lag, source=source))
        }
        return loads, {node: load.sampled_at + lag for node, load in loads.items()}

    def _learn_traffic(self, replies: Mapping[str, Reply], owners: Owners, now: float) -> None:
        traffic = {k: h for k, h in self.learned.traffic.items() if now - h.at < _LEARNED_EXPIRY}
        answered = [mesh for mesh in self._meshes if mesh.key in replies]
        new = {f"{mesh.key} history": mesh for mesh in answered if mesh.key not in traffic}
        past = self._ask({k: Query(m.expression(STEP), DAY, STEP) for k, m in new.items()}, now)
        for name, reply in past.items():
            if reply.partial:
                continue  # Its gaps would count as quiet hours.
            traffic[new[name].key] = recall(read_rates(new[name], reply, owners)[0], now)
            del self._statuses[name]
        for mesh in answered:
            reply = replies[mesh.key]
            rates, unmatched = read_rates(mesh, reply, owners)
            self._note_unmatched(mesh.key, unmatched)
            if reply.warning and not reply.series:
                continue  # Nothing usable came, which is not to say that there is no traffic.
            latest = rates[max(rates)] if rates else {}
            traffic[mesh.key] = traffic.get(mesh.key, History()).after(
                latest, now, partial=reply.partial
            )
        self.learned = replace(self.learned, traffic=traffic)

    def _learn_usage(
        self,
        replies: Mapping[str, Reply],
        owners: Owners,
        snapshot: Snapshot,
        loads: Mapping[str, NodeLoad],
        now: float,
    ) -> None:
        samples: dict[str, dict[ResourceClass, float]] = {}
        for kind in CLASSES:
            if reply := replies.get(usage.query_name(kind)):
                means, unmatched = usage.read_use(reply, owners)
                self._note_unmatched(usage.query_name(kind), unmatched)
                for key, mean in means.items():
                    samples.setdefault(key, {})[kind] = mean
        node = usage.typical_node(snapshot.nodes.values(), loads.values())
        known = {
            key: use
            for key, use in self.learned.usage.items()
            if key in snapshot.workloads and now - use.sampled_at < _LEARNED_EXPIRY
        }
        known |= {key: usage.learn(known.get(key), new, now, node) for key, new in samples.items()}
        self.learned = replace(self.learned, usage=known)
