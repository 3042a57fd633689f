"""How far a real scheduler has got."""

import threading
import time
from contextlib import suppress

import httpx

from kindred.sandbox.client import Client
from kindred.sandbox.processes import wait_for


class Progress:
    """Follows pods through a watch, which loads the API server far less than polling."""

    def __init__(self, api: Client) -> None:
        # By UID, when each was first seen.
        self.created: dict[str, float] = {}
        # Bound, or found unschedulable.
        self.settled: set[str] = set()
        self.bound_at: dict[str, float] = {}
        threading.Thread(target=self._follow, args=[api], daemon=True).start()

    def _follow(self, api: Client) -> None:
        # These two errors mean that the run is over, and the client closed.
        with suppress(httpx.TransportError, RuntimeError):
            while True:
                for _, pod in api.watch("Pod"):
                    uid = pod["metadata"]["uid"]
                    self.created.setdefault(uid, time.monotonic())
                    if "nodeName" in pod["spec"]:
                        self.bound_at.setdefault(uid, time.monotonic())
                        self.settled.add(uid)
                    elif any(
                        condition.get("reason") == "Unschedulable"
                        for condition in pod["status"].get("conditions", ())
                    ):
                        self.settled.add(uid)

    def await_settled(self, pods: int) -> None:
        wait_for(lambda: len(self.settled) >= pods, f"{pods} pods", timeout=300, interval=0.005)

    def rate(self) -> float:
        times = sorted(self.bound_at.copy().values())
        return (len(times) - 1) / (times[-1] - times[0])
