"""Whether this Kindred is the one beside the kube-scheduler that holds the Lease."""

import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from kindred.formats.text_file import quoted
from kindred.kube.client import ApiError, Client
from kindred.model.errors import InputError

_log = logging.getLogger(__name__)

_NAME = re.compile(r"([a-z0-9][a-z0-9-]{0,62})/([a-z0-9][a-z0-9.-]{0,252})")
# Of the Lease's duration. kube-scheduler gives up at the same share, before others may take over.
_TRUSTED = 2 / 3
_POLL_SECONDS = 1.0
_POLLS_PER_LEASE = 8
_TIMEOUT_SECONDS = 3.0


class Term(NamedTuple):
    """One unbroken hold on a Lease. A Lease that is made anew has another UID."""

    uid: str = ""
    transitions: int = 0
    holder: str = ""


class LeaseSpec(Struct, rename="camel"):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    acquire_time: datetime | None = None
    renew_time: datetime | None = None


class _Metadata(Struct):
    uid: str


class Lease(Struct):
    metadata: _Metadata
    spec: LeaseSpec = msgspec.field(default_factory=LeaseSpec)


def lease_path(lease: str) -> str:
    """Raises InputError."""
    if not (name := _NAME.fullmatch(lease)):
        raise InputError(
            "--lease: expected NAMESPACE/NAME, such as kube-system/kindred-scheduler, "
            f"not {quoted(lease)}"
        )
    return f"/apis/coordination.k8s.io/v1/namespaces/{name[1]}/leases/{name[2]}"


def pod_hostname() -> str:
    """Empty outside a pod, where several schedulers may share one host name."""
    return socket.gethostname() if os.environ.get("KUBERNETES_SERVICE_HOST") else ""


class Leadership:
    """It only reads the Lease. Without one, this Kindred always leads.

    With a `hostname`, the holder's name tells whose scheduler it is. Without, being asked does:
    only the scheduler that leads asks. The Lease's times are from the holder's clock, which is
    this machine's whenever they matter.
    """

    def __init__(
        self,
        client: Client,
        lease: str = "",
        *,
        hostname: str = "",
        bound_at: Callable[[], float] = lambda: 0.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._client, self._path = client, lease and lease_path(lease)
        self._hostname, self._bound_at, self._clock = hostname, bound_at, clock
        self.lease, self.holder, self.problem = lease, "", ""
        # The identity of the scheduler beside us, once it is known.
        self._ours = ""
        # A term and its end, in one attribute so that any thread may read it.
        self._held = (Term(), 0.0 if lease else float("inf"))
        self._anyones_until = 0.0
        self._pause = _POLL_SECONDS
        self._lock = threading.Lock()
        self._led: bool | None = None

    @property
    def term(self) -> Term | None:
        """None unless it leads. It runs out by itself, so a frozen process wakes up deposed."""
        term, until = self._held
        return term if self._clock() < until else None

    @property
    def leading(self) -> bool:
        """From memory."""
        return self.term is not None

    @property
    def held(self) -> bool:
        """Whether any scheduler is known to be renewing the Lease. From memory."""
        return not self.problem and self._clock() < self._anyones_until

    def confirm(self) -> Term | None:
        """Asks the API server now, as before an eviction. None unless it says that we lead."""
        if not self._path:
            return self.term
        with self._lock:
            bound_at = self._bound_at()
            try:
                reply = self._client.request("GET", self._path, timeout=_TIMEOUT_SECONDS)
                self._note(msgspec.json.decode(reply, type=Lease), bound_at)
            except (ApiError, msgspec.MsgspecError) as error:
                if isinstance(error, ApiError) and error.status == 404:
                    self._held, self.holder = (Term(), 0.0), ""
                if not self.problem:
                    _log.warning("cannot read the Lease: %s", error, extra={"lease": self.lease})
                self.problem = str(error)
                return None
            self.problem = ""
            return self.term

    def poll(self) -> float:
        """Reads the Lease, and returns the seconds until it should be read again."""
        self.confirm()
        if self._path and (leading := self.leading) != self._led:
            _log.info("leading" if leading else "standing by", extra={"holder": self.holder})
            self._led = leading
        return self._pause

    def _note(self, lease: Lease, bound_at: float) -> None:
        spec = lease.spec
        self.holder = holder = spec.holder_identity
        if self._hostname:
            if holder.rpartition("_")[0] == self._hostname:
                self._ours = holder
        elif holder and spec.acquire_time and bound_at > spec.acquire_time.timestamp():
            self._ours = holder
        until = 0.0
        if holder and spec.renew_time:
            until = spec.renew_time.timestamp() + _TRUSTED * spec.lease_duration_seconds
        self._anyones_until, until = until, until if holder == self._ours else 0.0
        self._held = (Term(lease.metadata.uid, spec.lease_transitions, holder), until)
        self._pause = min(_POLL_SECONDS, max(spec.lease_duration_seconds, 1) / _POLLS_PER_LEASE)
