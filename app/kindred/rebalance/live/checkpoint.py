"""The service's rules and the rebalancer's journal, kept in a Lease of their own.

The next process takes the journal from there, and `kindred rebalance` the rules.
"""

import logging
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

from msgspec import MsgspecError, Struct, convert, json
from msgspec.structs import replace

from kindred.kube.client import ApiError, Client
from kindred.kube.lease import Lease
from kindred.model.errors import KindredError
from kindred.rebalance.journal import PREFIX
from kindred.rebalance.service_rules import ServiceRules
from kindred.scheduler.replication.cooldowns import Cooldowns

_log = logging.getLogger(__name__)

VERSION = 1
ANNOTATION = "kindred/rebalancer"
RENEW_SECONDS = 20.0

_LABEL = "app.kubernetes.io/component", "kindred-rebalancer"
_API = "/apis/coordination.k8s.io/v1"
# No cooldown can be set to more than a week.
_LONGEST_MARK = 8 * 86400.0
# A Lease that was renewed this much earlier than another was left by an earlier installation.
_ABANDONED = timedelta(seconds=5 * RENEW_SECONDS)


class _Versioned(Struct):
    version: int


class Stored(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    scheduler: str
    # Whether the service moves pods itself.
    moving: bool
    rules: ServiceRules
    # The Unix time at which each of the journal's marks ends.
    marks: dict[str, float] = {}


class Published(NamedTuple):
    lease: str
    stored: Stored


def checkpoint_lease(lease: str, scheduler: str) -> str:
    """`NAMESPACE/NAME`: beside the scheduler's Lease, or where that is by default."""
    return f"{lease or f'kube-system/{scheduler}-scheduler'}-moves"


class Checkpoint:
    """Thread-safe. Only the leader uses it."""

    def __init__(self, client: Client, lease: str, marks: Cooldowns, fixed: Stored) -> None:
        self._client, self.lease, self._marks, self._fixed = client, lease, marks, fixed
        namespace, _, self._name = lease.partition("/")
        self._leases = f"{_API}/namespaces/{namespace}/leases"
        self._lock = threading.Lock()
        # The resource version of our last write.
        self._written = ""

    def load(self) -> None:
        """Takes in what another process stored. Raises ApiError."""
        with self._lock:
            self._read()

    def sync(self, pending: Mapping[str, float] | None = None) -> None:
        """Takes in what another process stored, and stores all. Raises ApiError.

        `pending` are the seconds of marks that hold only if this process writes nothing more.
        """
        with self._lock:
            try:
                self._write(self._written or self._read(), pending or {})
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                self._write(self._read(), pending or {})

    def renew(self) -> float:
        """For a service that may lack the right, which it needs only to move pods."""
        try:
            self.sync()
        except ApiError as error:
            _log.debug("the rules are not published: %s", error, extra={"lease": self.lease})
        return RENEW_SECONDS

    def _read(self) -> str:
        try:
            lease = json.decode(self._client.request("GET", f"{self._leases}/{self._name}"))
        except ApiError as error:
            if error.status == 404:
                return ""
            raise
        if (version := str(lease["metadata"]["resourceVersion"])) == self._written:
            return version
        latest = time.time() + _LONGEST_MARK
        marks = _stored(lease).marks.items()
        self._marks.merge({key: min(end, latest) for key, end in marks if key.startswith(PREFIX)})
        return version

    def _write(self, version: str, pending: Mapping[str, float]) -> None:
        now = datetime.now(UTC)
        marks = {k: end for k, end in self._marks.running().items() if k.startswith(PREFIX)}
        for key, seconds in pending.items():
            marks[key] = max(marks.get(key, 0.0), now.timestamp() + seconds)
        stored = json.encode(replace(self._fixed, marks={k: round(v, 3) for k, v in marks.items()}))
        lease = {
            "metadata": {
                "name": self._name,
                "resourceVersion": version,
                "labels": dict([_LABEL]),
                "annotations": {ANNOTATION: stored.decode()},
            },
            "spec": {"renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")},
        }
        method, path = (
            ("PUT", f"{self._leases}/{self._name}") if version else ("POST", self._leases)
        )
        reply = self._client.request(method, path, lease)
        self._written = json.decode(reply)["metadata"]["resourceVersion"]


def published(client: Client, scheduler: str) -> Published | None:
    """What this scheduler's Kindred last stored, if anything. Raises KindredError."""
    query = urlencode({"labelSelector": "=".join(_LABEL)})
    found: list[tuple[datetime, Published]] = []
    for lease in json.decode(client.request("GET", f"{_API}/leases?{query}"))["items"] or ():
        renewed = convert(lease, Lease).spec.renew_time
        if renewed and (stored := _stored(lease)).scheduler == scheduler:
            found.append((renewed, Published(_key(lease), stored)))
    newest = max((renewed for renewed, _ in found), default=None)
    current = [each for renewed, each in found if newest and newest - renewed < _ABANDONED]
    if len(current) > 1:
        names = " and ".join(each.lease for each in current[:2])
        raise KindredError(f"the Leases {names} both hold rules for the scheduler {scheduler}")
    return current[0] if current else None


def _stored(lease: Any) -> Stored:
    text = lease["metadata"].get("annotations", {}).get(ANNOTATION, "")
    try:
        if (version := json.decode(text, type=_Versioned).version) == VERSION:
            return json.decode(text, type=Stored)
        why = f"it has format {version}, and this Kindred reads format {VERSION}"
    except MsgspecError as error:
        why = str(error)
    raise ApiError(f"cannot read the Lease {_key(lease)}: {why}; delete it to start afresh")


def _key(lease: Any) -> str:
    return f"{lease['metadata']['namespace']}/{lease['metadata']['name']}"
