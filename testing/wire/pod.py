"""One pod's process: `pod WORKLOAD TARGETS`. It answers a call after making its own, one by one.

TARGETS is JSON: for each workload, its Service's address, the calls to make for each one got, and
whether to keep one connection alive for them. A GET gives metrics as Istio's.
After SIGTERM it finishes the calls that it has accepted.
"""

import json
import random
import signal
import socket
import sys
import threading
from collections import Counter
from collections.abc import Mapping

from testing.wire.calls import KEPT_REQUEST, PORT, REPLY, REQUEST, KeptAlive, call, message

_THREADS = 8
_METRICS = {
    "istio_requests_total": 1,
    "istio_request_bytes_sum": len(REQUEST),
    "istio_response_bytes_sum": len(REPLY),
}


class Pod:
    def __init__(self, workload: str, targets: Mapping[str, tuple[str, float, bool]]) -> None:
        self._workload, self._targets = workload, targets
        self._lock = threading.Lock()
        # Fractions of a call carry over. A random start keeps short runs unbiased.
        self._owed = {target: random.random() for target in targets}
        self._made: Counter[str] = Counter()
        self._served = 0
        self._kept = {key: KeptAlive(at, 80) for key, (at, _, kept) in targets.items() if kept}

    def serve(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return
            with connection:
                try:
                    # A request fits in one packet.
                    asked = connection.recv(65536)
                    if asked == KEPT_REQUEST:
                        kept = connection.dup()
                        threading.Thread(target=self._keep, args=(kept,), daemon=True).start()
                        continue
                    connection.sendall(self._work() if asked == REQUEST else self._metrics())
                except OSError as error:
                    # With no reply, the call fails all the way up to the client.
                    print(f"{self._workload}: {error!r}", file=sys.stderr, flush=True)

    def _keep(self, connection: socket.socket) -> None:
        with connection:
            connection.sendall(self._work())
            while connection.recv(65536):
                connection.sendall(self._work())

    def _work(self) -> bytes:
        for target, (address, calls, kept) in self._targets.items():
            with self._lock:
                due, self._owed[target] = divmod(self._owed[target] + calls, 1)
                self._made[target] += int(due)
            for _ in range(int(due)):
                self._kept[target].call() if kept else call(address, 80)
        with self._lock:
            self._served += 1
        return REPLY

    def _metrics(self) -> bytes:
        with self._lock:
            lines = [
                f'{metric}{{reporter="source",{_labels("source", self._workload)},'
                f"{_labels('destination', target)}}} {count * size}\n"
                for target, count in self._made.items()
                for metric, size in _METRICS.items()
            ]
        lines.append(f"served_total {self._served}\n")
        return message("HTTP/1.1 200 OK", "".join(lines).encode())


def _labels(side: str, workload: str) -> str:
    namespace, _, name = workload.partition("/")
    return f'{side}_workload="{name}",{side}_workload_namespace="{namespace}"'


def main() -> None:
    pod = Pod(sys.argv[1], json.loads(sys.argv[2]))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    listener = socket.create_server(("", PORT), backlog=1024)
    for _ in range(_THREADS):
        threading.Thread(target=pod.serve, args=(listener,)).start()
    print("ready", flush=True)
    signal.sigwait({signal.SIGTERM})
    listener.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    main()
