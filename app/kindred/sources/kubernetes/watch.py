"""Keeps a Cluster equal to the API server."""

import logging
import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress

from msgspec import MsgspecError, Raw, Struct, json

from kindred.gil import give_way
from kindred.kube.client import ApiError, Client
from kindred.kube.watch import ListWatch
from kindred.model.errors import InputError
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode import slices
from kindred.sources.kubernetes.decode.kinds import DEVICES, KINDS, Item, Kind, decode
from kindred.sources.kubernetes.decode.proxies import CILIUM_CONFIG, has_topology, parse_version

log = logging.getLogger(__name__)

MAX_BACKOFF_SECONDS = 5.0
UNAVAILABLE_RETRY_SECONDS = 60.0
# Objects applied each time the lock is taken, so that a request never waits long for it.
_BATCH = 8
_REQUIRED = ("Node", "Pod")
# In a cluster they are known through the objects that their controllers make of them.
_FILES_ONLY = ("Rollout", "Endpoints", "ScaledObject", "ScaledJob")
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class _Name(Struct, frozen=True):
    namespace: str = ""
    name: str = ""


class _ServerVersion(Struct, rename="camel"):
    git_version: str


class _Named(Struct):
    metadata: _Name = _Name()


def watched_kinds(*, config_maps: bool = False) -> list[Kind]:
    """What Kindred lists and watches."""
    left_out = _FILES_ONLY if config_maps else (*_FILES_ONLY, "ConfigMap")
    return [kind for kind in KINDS.values() if kind.name not in left_out]


def read_cluster(client: Client, cluster: Cluster, *, config_maps: bool = False) -> list[str]:
    """List everything once, read-only. Returns warnings about kinds that could not be read.

    Raises ApiError if nodes or pods cannot be.
    """
    warnings = []
    for kind in watched_kinds(config_maps=config_maps):
        try:
            read_kind(client, cluster, kind)
        except ApiError as error:
            if not _can_do_without(kind, error):
                raise
            if not _too_old_for(kind, error):
                warnings.append(f"going on without {kind.plural}: {error}")
    _read_data_plane(client, cluster, nullcontext())
    return warnings


def read_kind(client: Client, cluster: Cluster, kind: Kind) -> None:
    """Raises ApiError."""
    for page in _list_watch(client, kind).list_pages():
        cluster.put_all(_decoded(kind, page))
    cluster.mark_listed(kind.name)


class Watcher:
    """One thread per kind. Each holds `lock` briefly, while it changes `cluster`."""

    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        lock: AbstractContextManager[object],
        *,
        config_maps: bool = False,
    ) -> None:
        self._client, self._cluster, self._lock = client, cluster, lock
        kinds = watched_kinds(config_maps=config_maps)
        self._unlisted = {kind.name for kind in kinds}
        self._synced, self._stopped = threading.Event(), threading.Event()
        self._problems: dict[str, str] = {}
        self._sources = {kind.name: _list_watch(client, kind) for kind in kinds}
        self._threads = [
            threading.Thread(
                target=self._follow, args=(kind,), name=f"watch-{kind.plural}", daemon=True
            )
            for kind in kinds
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for source in self._sources.values():
            source.stop()
        deadline = time.monotonic() + 2
        for thread in self._threads:
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))

    @property
    def synced(self) -> bool:
        """Every kind has been listed once. It stays true through later outages."""
        return self._synced.is_set()

    def wait_synced(self, timeout: float | None = None) -> bool:
        return self._synced.wait(timeout)

    @property
    def problems(self) -> dict[str, str]:
        """For each kind that cannot be followed right now, why. Not those it can do without."""
        return self._problems.copy()

    def _follow(self, kind: Kind) -> None:
        source, failures, warned = self._sources[kind.name], 0, False
        while not self._stopped.is_set():
            started, pause = time.monotonic(), 0.0
            try:
                if not source.version:
                    self._list(kind, source)
                self._watch(kind, source)
            except ApiError as error:
                pause = min(error.retry_after, UNAVAILABLE_RETRY_SECONDS)
                if _can_do_without(kind, error):
                    if not (warned or _too_old_for(kind, error)):
                        log.warning("Going on without %s: %s", kind.plural, error)
                    warned, pause = True, UNAVAILABLE_RETRY_SECONDS
                    self._problems.pop(kind.name, None)
                    self._mark_listed(kind)
                elif error.status != 410:
                    self._report(kind, str(error))
            except Exception:
                log.exception("Listing %s again after a fault", kind.plural)
                source.version = ""
                self._problems[kind.name] = "an internal fault; see the log"
            # However it ended, a watch that ends at once must not be retried at once.
            failures = (
                0 if time.monotonic() - started > MAX_BACKOFF_SECONDS else min(failures + 1, 10)
            )
            backoff = min(0.05 * 2**failures, MAX_BACKOFF_SECONDS) if failures else 0.0
            self._stopped.wait(max(pause, backoff * random.uniform(0.5, 1)))

    def _list(self, kind: Kind, source: ListWatch) -> None:
        keys: set[str] = set()
        for page in source.list_pages():
            items = list(_decoded(kind, page))
            keys.update(item.key for item in items)
            self._apply(items)
        with self._lock:
            self._cluster.retain(kind.name, keys)
        self._mark_listed(kind)

    def _watch(self, kind: Kind, source: ListWatch) -> None:
        for events in source.watch():
            if self._problems.pop(kind.name, None) and not self._problems:
                log.info("Following the cluster again")
            items = [
                Item(item.kind, item.key, None) if event.type == "DELETED" else item
                for event in events
                for item in _decoded(kind, [event.object])
            ]
            self._apply(items)
        with self._lock:
            self._cluster.expire()
        self._follow_data_plane(kind)

    def _follow_data_plane(self, kind: Kind) -> None:
        """What cannot be watched is read beside the kind that shows whether Cilium is there."""
        if kind.name == "DaemonSet" and not self._stopped.is_set():
            _read_data_plane(self._client, self._cluster, self._lock)

    def _apply(self, items: list[Item]) -> None:
        for start in range(0, len(items), _BATCH):
            with self._lock:
                self._cluster.put_all(items[start : start + _BATCH])

    def _mark_listed(self, kind: Kind) -> None:
        self._follow_data_plane(kind)
        self._unlisted.discard(kind.name)
        if not self._unlisted:
            self._synced.set()

    def _report(self, kind: Kind, problem: str) -> None:
        if self._stopped.is_set():
            return
        # An outage is one line, not one for each kind and attempt.
        if problem not in self.problems.values():
            log.warning("Cannot follow %s, and will keep trying: %s", kind.plural, problem)
        self._problems[kind.name] = problem


def _read_data_plane(
    client: Client, cluster: Cluster, lock: AbstractContextManager[object]
) -> None:
    """What cannot be read stays as it was."""
    with suppress(ApiError, MsgspecError):
        server = json.decode(client.request("GET", "/version"), type=_ServerVersion)
        with lock:
            cluster.routes.set_server(parse_version(server.git_version))
    with lock:
        namespace = cluster.routes.cilium_namespace
    if namespace:
        with suppress(ApiError, MsgspecError):
            path = f"/api/v1/namespaces/{namespace}/configmaps/{CILIUM_CONFIG}"
            enabled = has_topology(json.decode(client.request("GET", path)))
            with lock:
                cluster.routes.set_cilium_topology(namespace, enabled)


def _can_do_without(kind: Kind, error: ApiError) -> bool:
    return error.status in (403, 404) and kind.name not in _REQUIRED


def _too_old_for(kind: Kind, error: ApiError) -> bool:
    return error.status == 404 and kind.api_version == DEVICES


def _list_watch(client: Client, kind: Kind) -> ListWatch:
    return ListWatch(
        client,
        kind.path,
        fields=_UNFINISHED if kind.name == "Pod" else "",
        labels=slices.SELECTOR if kind.name == "EndpointSlice" else "",
    )


def _decoded(kind: Kind, objects: Iterable[Raw]) -> Iterator[Item]:
    for raw in objects:
        give_way()
        try:
            yield decode(kind.name, raw)
        except InputError as error:
            meta = json.decode(raw, type=_Named).metadata
            log.warning("Skipping %s %s/%s: %s", kind.name, meta.namespace, meta.name, error)
