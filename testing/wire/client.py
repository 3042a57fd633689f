"""Calls an application's entry pods in turn, as an ingress would, however slowly they answer."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from kindred.model.errors import KindredError
from testing.wire.app import App
from testing.wire.calls import PORT, call
from testing.wire.network import Bytes, forwarded
from testing.wire.rig import Rig

# In seconds: for the last packets of closed connections, for a request, and for a steady load.
_LAST_PACKETS, _TIMEOUT, _LONGEST_LOAD = 0.1, 280, 600


class Sample(NamedTuple):
    per_second: Bytes
    # In seconds.
    latencies: list[float]


class Client:
    def __init__(self, rig: Rig, app: App) -> None:
        self.sent = 0
        self.failures: list[str] = []
        self._rig, self._app = rig, app

    def measure(self, seconds: float) -> Sample:
        """The counters are read with no call under way, so a stall moves no bytes in or out."""
        known, before = len(self.failures), self._counters()
        latencies = self._send(seconds)
        if new := self.failures[known:]:
            raise KindredError(f"{len(new)} requests failed during a measurement: {new[0]}")
        scale = self._app.rate / len(latencies)
        rates = ((b - a) * scale for a, b in zip(before, self._counters(), strict=True))
        return Sample(Bytes(*rates), latencies)

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Keeps up the load in the background."""
        stop = threading.Event()

        def keep_on() -> None:
            deadline = time.monotonic() + _LONGEST_LOAD
            while not stop.is_set():
                if time.monotonic() > deadline:
                    raise KindredError(f"the load ended after {_LONGEST_LOAD} s")
                self._send(1)

        with ThreadPoolExecutor(1) as pool:
            load = pool.submit(keep_on)
            try:
                yield
            finally:
                stop.set()
            load.result()

    def _counters(self) -> Bytes:
        time.sleep(_LAST_PACKETS)
        return forwarded()

    def _send(self, seconds: float) -> list[float]:
        entries = [pod["status"]["podIP"] for pod in self._rig.serving(self._app.entry)]
        start, rate, requests = time.monotonic(), self._app.rate, []
        with ThreadPoolExecutor(256) as pool:
            for number in range(round(seconds * rate)):
                time.sleep(max(start + number / rate - time.monotonic(), 0))
                requests.append(pool.submit(self._request, entries[self.sent % len(entries)]))
                self.sent += 1
        return [request.result() for request in requests]

    def _request(self, address: str) -> float:
        start = time.monotonic()
        try:
            call(address, PORT, timeout=_TIMEOUT)
        except OSError as error:
            self.failures.append(repr(error))
        return time.monotonic() - start
