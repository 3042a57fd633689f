"""One pod's process: `pod WORKLOAD TARGETS`. It answers a call after making its own, one by one.

TARGETS is JSON: for each workload, its Service's address and the calls to make for each one got.
A GET gives metrics as Istio's. After SIGTERM it finishes the calls that it has accepted.
"""

import json
import random
import signal
import socket
import sys
import threading
from collections import Counter
from collections.abc import Mapping

from testing.wire.calls import PORT, REPLY, REQUEST, call, message

_THREADS = 8
_METRICS = {
    "istio_requests_total": 1,
    "istio_request_bytes_sum": len(REQUEST),
    "istio_response_bytes_sum": len(REPLY),
}


class Pod:
    def __init__(self, workload: str, targets: Mapping[str, tuple[str, float]]) -> None:
        self._workload, self._targets = workload, targets
        self._lock = threading.Lock()
        # Fractions of a call carry over. A random start keeps short runs unbiased.
        self._owed = {target: random.random() for target in targets}
        self._made: Counter[str] = Counter()
        self._served = 0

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
                    connection.sendall(self._work() if asked == REQUEST else self._metrics())
                except OSError as error:
                    # With no reply, the call fails all the way up to the client.
                    print(f"{self._workload}: {error!r}", file=sys.stderr, flush=True)

    def _work(self) -> bytes:
        for target, (address, calls) in self._targets.items():
            with self._lock:
                due, self._owed[target] = divmod(self._owed[target] + calls, 1)
                self._made[target] += int(due)
            for _ in range(int(due)):
                call(address, 80)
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
