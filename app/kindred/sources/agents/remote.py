"""The traffic that a running Kindred knows, for a command on another machine."""

import time
from typing import Annotated, Literal

import httpx
import msgspec
from msgspec.structs import replace

from kindred.model.errors import InputError, KindredError
from kindred.model.graph import Edge, Graph
from kindred.model.outside import is_outside
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.sources.graph import measured_graph
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.measurements import Measurements
from kindred.sources.prometheus.reading import Reading


class TrafficDocument(msgspec.Struct, frozen=True):
    """`/debug/traffic`."""

    version: Literal[1]
    # None without agents.
    measured: MeasuredTraffic | None
    # The measured edges of the graph, from agents and from Prometheus.
    learned: Annotated[tuple[Edge, ...], msgspec.Meta(max_length=200_000)]
    # Of Prometheus.
    problems: list[str]


def fetch_traffic(url: str) -> TrafficDocument:
    """It sends no credentials. Raises InputError for the URL, and KindredError for the reply."""
    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        base = httpx.URL()
    valid = base.scheme in ("http", "https") and base.host and (base.port or 0) <= 65535
    if not valid or base.userinfo:
        raise InputError("--kindred-url: expected http://HOST:PORT, with no password")
    shown, address = (
        base.netloc.decode(),
        base.copy_with(path=f"{base.path.rstrip('/')}/debug/traffic"),
    )
    forward = "use `kubectl -n NAMESPACE port-forward deploy/kindred 8888`"
    try:
        loopback = base.host in ("localhost", "127.0.0.1", "::1")
        reply = httpx.get(address, timeout=30, trust_env=not loopback)
    except httpx.HTTPError as error:
        raise KindredError(f"no answer from Kindred at {shown}: {error}; {forward}") from None
    if reply.status_code in (401, 403):
        raise KindredError(f"{shown} asks for credentials; {forward}")
    try:
        return msgspec.json.decode(reply.content, type=TrafficDocument)
    except (ValueError, RecursionError):
        raise KindredError(
            f"{shown} answered {reply.status_code}, with no traffic of a Kindred of this version"
        ) from None


class RemoteReading(Reading):
    """The running Kindred's edges, laid over what the collector reads."""

    def __init__(self, url: str, collector: Collector | None, *, with_needs: bool = False) -> None:
        super().__init__(collector or Collector(None), with_needs=with_needs)
        self.document = fetch_traffic(url)

    def take(self, snapshot: Snapshot, names: Names) -> Measurements:
        measured, document, edges = super().take(snapshot, names), self.document, []
        for edge in document.learned:
            if all(
                end in snapshot.workloads or is_outside(end) for end in (edge.source, edge.target)
            ):
                # The Services may differ here, in files or by a change since.
                plain = replace(edge, service="", node_only=False)
                service = snapshot.services.get(edge.service)
                known = service if service and edge.target in service.workloads else None
                edges.append(names.routed(plain, known) if edge.service else edge)
        notes = [each.message for each in document.measured.problems] if document.measured else []
        if not document.learned:
            yet = "yet" if document.measured else "without agents or Prometheus"
            notes.append(f"it knows no traffic {yet}")
        elif left_out := len(document.learned) - len(edges):
            notes.append(f"{left_out:,} of its edges name workloads that are not here")
        self.warnings += [f"the running Kindred: {note}" for note in (*notes, *document.problems)]
        graph = measured_graph(prometheus=measured.graph, agents=Graph(tuple(edges)))
        self.measured, self.at = replace(measured, graph=graph), time.time()
        return self.measured


def measured_traffic(reading: Reading | None) -> MeasuredTraffic | None:
    """What the running Kindred's agents have measured, if the reading asked one that has any."""
    found = reading.document.measured if isinstance(reading, RemoteReading) else None
    return found if found and found.window_seconds else None
