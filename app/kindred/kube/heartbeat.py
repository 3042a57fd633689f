"""Whether the API server answers now. A watch would take a minute to notice that it hangs."""

import threading
import time

from kindred.kube.client import ApiError, Client

# No node has this name, but only storage can tell, so a frozen etcd shows too.
_PATH = "/api/v1/nodes?fieldSelector=metadata.name%3D-&limit=1"
_TIMEOUT_SECONDS = 4.0
_KEPT_SECONDS = 1.0


class Heartbeat:
    """It asks only when it is asked, and those who ask together share the answer."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._problem, self._due = "", 0.0

    def problem(self) -> str:
        with self._lock:
            if time.monotonic() >= self._due:
                try:
                    self._client.request("GET", _PATH, timeout=_TIMEOUT_SECONDS)
                    self._problem = ""
                except ApiError as error:
                    # After any other refusal, the watch knows best whether it still runs.
                    self._problem = str(error) if not 0 < error.status < 500 else ""
                self._due = time.monotonic() + _KEPT_SECONDS
            return self._problem
