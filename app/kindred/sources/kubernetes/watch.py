"""Keeps a Cluster equal to the API server."""

import logging
import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from urllib.parse import urlencode

from msgspec import DecodeError, Raw, field, json

from kindred.kube.client import ApiError, Client
from kindred.kube.transport import Connection
from kindred.model.errors import InputError
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.kinds import KINDS, Item, Kind, decode
from kindred.sources.kubernetes.decode.wire import Wire

log = logging.getLogger(__name__)

PAGE_SIZE = 500
# Each watch is asked to end after this long or up to half more. One that outlasts twice this in
# silence is dead.
WATCH_SECONDS = 30
MAX_BACKOFF_SECONDS = 5.0
UNAVAILABLE_RETRY_SECONDS = 60.0
# Objects applied each time the lock is taken, so that a request never waits long for it.
_BATCH = 32
_REQUIRED = ("Node", "Pod")
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class _Position(Wire):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")
    namespace: str = ""
    name: str = ""


class _Reply(Wire):
    """A list, an object or a Status."""

    metadata: _Position = field(default_factory=_Position)
    items: list[Raw] | None = None
    code: int = 0
    message: str = ""


class _Event(Wire):
    type: str
    object: Raw


_REPLY, _EVENT = json.Decoder(_Reply), json.Decoder(_Event)


def watched_kinds(*, config_maps: bool = False) -> list[Kind]:
    """What Kindred lists and watches. Argo Rollouts are known through their ReplicaSets."""
    left_out = ("Rollout",) if config_maps else ("Rollout", "ConfigMap")
    return [kind for kind in KINDS.values() if kind.name not in left_out]


def read_cluster(client: Client, cluster: Cluster, *, config_maps: bool = False) -> list[str]:
    """List everything once, read-only. Returns warnings about kinds that could not be read.

    Raises ApiError if nodes or pods cannot be.
    """
    warnings = []
    for kind in watched_kinds(config_maps=config_maps):
        try:
            for items, _ in _pages(client, kind):
                for item in items:
                    cluster.put(item)
        except ApiError as error:
            if not _can_do_without(kind, error):
                raise
            warnings.append(f"going on without {kind.plural}: {error}")
    return warnings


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
        self._versions: dict[str, str] = {}
        self._connections: dict[str, Connection] = {}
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
        for connection in list(self._connections.values()):
            connection.interrupt()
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
        failures, warned = 0, False
        while not self._stopped.is_set():
            started, pause = time.monotonic(), 0.0
            try:
                if kind.name not in self._versions:
                    self._list(kind)
                self._watch(kind)
            except ApiError as error:
                # The history that we need is gone (410), or the server has none so new (504).
                if error.status in (403, 404, 410, 504):
                    self._versions.pop(kind.name, None)
                if _can_do_without(kind, error):
                    if not warned:
                        log.warning("Going on without %s: %s", kind.plural, error)
                    warned, pause = True, UNAVAILABLE_RETRY_SECONDS
                    self._problems.pop(kind.name, None)
                    self._mark_listed(kind)
                elif error.status != 410:
                    self._report(kind, str(error))
            except DecodeError:
                self._versions.pop(kind.name, None)
                self._report(kind, "the answer is not that of a Kubernetes API server")
            except Exception:
                log.exception("Listing %s again after a fault", kind.plural)
                self._versions.pop(kind.name, None)
                self._problems[kind.name] = "an internal fault; see the log"
            # However it ended, a watch that ends at once must not be retried at once.
            failures = (
                0 if time.monotonic() - started > MAX_BACKOFF_SECONDS else min(failures + 1, 10)
            )
            backoff = min(0.05 * 2**failures, MAX_BACKOFF_SECONDS) if failures else 0.0
            self._stopped.wait(pause or backoff * random.uniform(0.5, 1))

    def _list(self, kind: Kind) -> None:
        keys: set[str] = set()
        version = ""
        for items, listed_at in _pages(self._client, kind):
            if self._stopped.is_set():
                return
            version = listed_at
            keys.update(item.key for item in items)
            self._apply(items)
        with self._lock:
            self._cluster.retain(kind.name, keys)
        self._versions[kind.name] = version
        self._mark_listed(kind)

    def _watch(self, kind: Kind) -> None:
        if self._stopped.is_set():
            return

        def opened(connection: Connection) -> None:
            self._connections[kind.name] = connection
            if self._stopped.is_set():
                connection.interrupt()

        path = _path(
            kind,
            watch="true",
            allowWatchBookmarks="true",
            resourceVersion=self._versions[kind.name],
            timeoutSeconds=random.randint(WATCH_SECONDS, WATCH_SECONDS * 3 // 2),
        )
        pending = b""
        for piece in self._client.stream(path, timeout=2 * WATCH_SECONDS, opened=opened):
            if self._problems.pop(kind.name, None) and not self._problems:
                log.info("Following the cluster again")
            lines, _, pending = (pending + piece).rpartition(b"\n")
            if lines:
                self._handle(kind, _EVENT.decode_lines(lines))
        with self._lock:
            self._cluster.expire()

    def _handle(self, kind: Kind, events: list[_Event]) -> None:
        items, last, failure = [], None, None
        for event in events:
            if event.type == "ERROR":
                failure = _REPLY.decode(event.object)
                break
            last = event.object
            if event.type != "BOOKMARK":
                for item in _decoded(kind, [last]):
                    items.append(
                        Item(item.kind, item.key, None) if event.type == "DELETED" else item
                    )
        self._apply(items)
        if last is not None:
            self._versions[kind.name] = _REPLY.decode(last).metadata.resource_version
        if failure:
            raise ApiError(f"the watch failed: {failure.message}", status=failure.code)

    def _apply(self, items: list[Item]) -> None:
        for start in range(0, len(items), _BATCH):
            with self._lock:
                for item in items[start : start + _BATCH]:
                    self._cluster.put(item)

    def _mark_listed(self, kind: Kind) -> None:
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


def _can_do_without(kind: Kind, error: ApiError) -> bool:
    return error.status in (403, 404) and kind.name not in _REQUIRED


def _path(kind: Kind, **query: object) -> str:
    if kind.name == "Pod":
        query["fieldSelector"] = _UNFINISHED
    return f"{kind.path}?{urlencode(query)}"


def _pages(client: Client, kind: Kind) -> Iterator[tuple[list[Item], str]]:
    """Each page's objects, and the version from which to watch."""
    query: dict[str, object] = {"limit": PAGE_SIZE}
    while True:
        try:
            page = _REPLY.decode(_get_when_allowed(client, _path(kind, **query)))
        except DecodeError:
            raise ApiError("the answer is not that of a Kubernetes API server") from None
        yield list(_decoded(kind, page.items or ())), page.metadata.resource_version
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


def _get_when_allowed(client: Client, path: str) -> bytes:
    for pause in (0.5, 1, 2):
        try:
            return client.request("GET", path, timeout=60)
        except ApiError as error:
            if error.status != 429:
                raise
        time.sleep(pause)
    return client.request("GET", path, timeout=60)


def _decoded(kind: Kind, objects: Iterable[Raw]) -> Iterator[Item]:
    for raw in objects:
        try:
            yield decode(kind.name, raw)
        except InputError as error:
            meta = _REPLY.decode(raw).metadata
            log.warning("Skipping %s %s/%s: %s", kind.name, meta.namespace, meta.name, error)
