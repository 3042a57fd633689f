"""Follows every pod all the time, for what a look at the calm cluster cannot show."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import httpx

from kindred.sandbox.client import ApiError, Client, Object, key_of

# Longer than any pause, which may come between Kindred's last check and its eviction.
_STALE_SECONDS = 10.0


def workload_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"


def cpu_of(pod: Object) -> int:
    return millicores(pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", "0"))


def millicores(text: str) -> int:
    return round(1000 * float(text.replace("m", "e-3").replace("k", "e3")))


@dataclass
class Life:
    """One pod. The times are Unix times at which the watch showed it."""

    workload: str
    scheduler: str
    cpu: int
    created: float
    node: str = ""
    address: str = ""
    bound: float = math.inf
    left: float = math.inf
    # The key of the evicted pod that it came after.
    replaces: str = ""


class Witness:
    def __init__(self, api: Client, *, stale: float = _STALE_SECONDS) -> None:
        self._api, self.stale = api, stale
        self._lock, self._closed = threading.Lock(), False
        # By the pod's key.
        self.lives: dict[str, Life] = {}
        self.evictions = 0
        # The evictions that took a replica from a workload that had none to spare.
        self.harms: list[str] = []
        # By workload.
        self._ready: defaultdict[str, dict[str, Life]] = defaultdict(dict)
        self._wanted: dict[str, int] = {}
        self._short_since: dict[str, float] = {}
        self._unreplaced: dict[str, str] = {}
        self._threads = [
            threading.Thread(target=self._follow, args=follow, daemon=True)
            for follow in (("Pod", self._pod), ("Deployment", self._deployment))
        ]
        for thread in self._threads:
            thread.start()

    @property
    def following(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        self._closed = True

    def ready(self, workload: str) -> list[Life]:
        with self._lock:
            return list(self._ready.get(workload, {}).values())

    def _follow(self, kind: str, note: Callable[[Object, bool], None]) -> None:
        while not self._closed:
            # The last means that the client is closed.
            with suppress(httpx.TransportError, ApiError, RuntimeError):
                self._catch_up(kind, note)
                for change, item in self._api.watch(kind):
                    with self._lock:
                        note(item, change == "DELETED")
            time.sleep(0.2)

    def _catch_up(self, kind: str, note: Callable[[Object, bool], None]) -> None:
        """A new watch does not show what was deleted before it."""
        items = self._api.list(kind)
        there = set(map(key_of, items))
        with self._lock:
            for key in self.lives.keys() - there if kind == "Pod" else ():
                self._leave(key)
            for item in items:
                note(item, False)

    def _deployment(self, item: Object, deleted: bool) -> None:
        self._wanted[key_of(item)] = 0 if deleted else item["spec"]["replicas"]
        self._count(key_of(item))

    def _pod(self, pod: Object, deleted: bool) -> None:
        key, workload, spec, now = key_of(pod), workload_of(pod), pod["spec"], time.time()
        if (life := self.lives.get(key)) is None:
            life = self.lives[key] = Life(workload, spec["schedulerName"], cpu_of(pod), now)
            life.replaces = self._unreplaced.pop(workload, "")
        if spec.get("nodeName") and not life.node:
            life.node, life.bound = spec["nodeName"], now
        if deleted or "deletionTimestamp" in pod["metadata"]:
            reasons = {each.get("reason") for each in pod["status"].get("conditions", ())}
            if "EvictionByEvictionAPI" in reasons and key in self._ready[workload]:
                self._evicted(key, workload)
            self._leave(key)
        elif pod["status"]["phase"] == "Running":
            life.address = pod["status"]["podIP"]
            self._ready[workload][key] = life
            self._count(workload)

    def _evicted(self, key: str, workload: str) -> None:
        """Nothing but Kindred evicts."""
        self.evictions += 1
        ready, wanted = len(self._ready[workload]), self._wanted.get(workload, 0)
        short = time.time() - self._short_since.get(workload, math.inf)
        if short > self.stale:
            self.harms.append(f"{key} was evicted with only {ready} of {wanted} replicas Ready")
        if ready <= wanted:
            self._unreplaced[workload] = key
            # Kindred knows of its own eviction at once.
            self._short_since[workload] = -math.inf

    def _leave(self, key: str) -> None:
        life = self.lives[key]
        life.left = min(life.left, time.time())
        if self._ready[life.workload].pop(key, None):
            self._count(life.workload)

    def _count(self, workload: str) -> None:
        """An only replica is none to spare either."""
        ready, wanted = len(self._ready[workload]), self._wanted.get(workload, 0)
        if ready >= wanted:
            self._unreplaced.pop(workload, None)
        if ready >= wanted and ready != 1:
            self._short_since.pop(workload, None)
        else:
            self._short_since.setdefault(workload, time.time())
