"""Sends each report to every Kindred, so that a standby knows all that the leader does."""

import logging
import ssl
import threading
import time
from collections import deque
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import NamedTuple

import msgspec

from kindred.agent.protocol import PATH, Receiver, Report
from kindred.model.errors import KindredError

_log = logging.getLogger(__name__)

# Kept for a Kindred that is away or new. It counts those that it never gets.
MAX_KEPT, MAX_KEPT_BYTES = 4, 8 << 20
_TIMEOUT = 10.0


class _Kept(NamedTuple):
    sequence: int
    made_at: float
    body: bytes


class Delivery:
    def __init__(self, receivers: Path, token_file: Path) -> None:
        self._folder, self._token_file = receivers, token_file
        self._kept: deque[_Kept] = deque(maxlen=MAX_KEPT)
        self._senders: dict[Receiver, _Sender] = {}
        self._problems: set[str] = set()

    def send(self, report: Report) -> None:
        """Returns at once. What fails is tried again with the next report."""
        kept = self._kept
        kept.append(_Kept(report.sequence, time.monotonic(), msgspec.msgpack.encode(report)))
        while sum(len(each.body) for each in kept) > MAX_KEPT_BYTES:
            kept.popleft()
        self._senders = {
            receiver: self._senders.get(receiver) or _Sender(receiver, self._token_file)
            for receiver in self._receivers()
        }
        for sender in self._senders.values():
            sender.start(list(kept))

    def wait(self, seconds: float) -> None:
        """For what is under way."""
        deadline = time.monotonic() + seconds
        for sender in self._senders.values():
            if sender.thread:
                sender.thread.join(max(deadline - time.monotonic(), 0))

    def _receivers(self) -> list[Receiver]:
        found, problems = [], set()
        for path in self._folder.glob("*.json"):
            try:
                found.append(msgspec.json.decode(path.read_bytes(), type=Receiver))
            except (OSError, ValueError, RecursionError) as error:
                problems.add(f"{path}: {error}")
        if not found:
            problems.add(f"{self._folder} names no Kindred yet")
        for problem in problems - self._problems:
            _log.warning("%s", problem)
        self._problems = problems
        return found


class _Sender:
    """For one Kindred, on a thread of its own, so that one which hangs holds up no other."""

    def __init__(self, receiver: Receiver, token_file: Path) -> None:
        self._receiver, self._token_file = receiver, token_file
        self._delivered = -1
        self._problem: str | None = None
        self.thread: threading.Thread | None = None

    def start(self, kept: list[_Kept]) -> None:
        if not (self.thread and self.thread.is_alive()):
            self.thread = threading.Thread(target=self._send, args=(kept,), daemon=True)
            self.thread.start()

    def _send(self, kept: list[_Kept]) -> None:
        problem = ""
        try:
            # The kubelet replaces it before it expires.
            token = self._token_file.read_text().strip()
            for each in kept:
                if each.sequence > self._delivered:
                    post(self._receiver, token, each.body, age=time.monotonic() - each.made_at)
                    self._delivered = each.sequence
        except (OSError, UnicodeError, KindredError) as error:
            problem = str(error)
        where = {"host": self._receiver.host, "port": self._receiver.port}
        if problem and problem != self._problem:
            _log.warning("cannot report, and will try again: %s", problem, extra=where)
        elif problem != self._problem:
            _log.info("reporting", extra=where)
        self._problem = problem


def post(receiver: Receiver, token: str, body: bytes, *, age: float = 0.0) -> None:
    """Nothing is sent unless the other end has the receiver's key. Raises KindredError.

    `age` says how long ago the report was made, so that no two clocks need agree.
    """
    if not (token and token.isascii() and token.isprintable()):
        raise KindredError("the token file must hold one token")
    headers = {"Authorization": f"Bearer {token}", "Age": str(int(age))}
    try:
        # No authority is trusted, and the one certificate needs no name.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.check_hostname, trust.minimum_version = False, ssl.TLSVersion.TLSv1_3
        trust.load_verify_locations(cadata=receiver.certificate)
        link = HTTPSConnection(receiver.host, receiver.port, timeout=_TIMEOUT, context=trust)
        with closing(link):
            link.request("POST", PATH, body, headers)
            reply = link.getresponse()
            reply.close()
    except (OSError, HTTPException, ValueError, TypeError) as error:
        raise KindredError(str(error) or type(error).__name__) from None
    if reply.status != 204:
        raise KindredError(f"{reply.status} {reply.reason}")
