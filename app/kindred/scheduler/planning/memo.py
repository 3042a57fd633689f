"""Searches that need not be run again."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache
from msgspec import Raw
from msgspec.structs import astuple, replace

from kindred import __version__
from kindred.model.plan import Plan
from kindred.model.pod import Pod, PodSpec
from kindred.planner.task import Effort, Strategy, Task
from kindred.store.formats import StoredPlan, StoredSearch, from_json, plan_json
from kindred.store.interface import Unusable

MAX_ENTRIES = 256
MAX_BYTES = 2 << 20


class CacheStats(NamedTuple):
    hits: int
    misses: int
    entries: int
    bytes: int


class PlanMemo:
    """A strategy that remembers. It reads only memory, since requests wait for plans."""

    def __init__(self, strategy: Strategy, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._strategy, self._clock = strategy, clock
        self._lock = threading.Lock()
        # A search that is recalled is put in again, so the least recently used is first.
        self._searches: FIFOCache[str, StoredSearch] = FIFOCache(MAX_BYTES, _size)
        self._hits = self._misses = 0
        # What the last call's search once took, if it was recalled; else zero.
        self.saved_seconds = 0.0

    def __call__(self, task: Task, effort: Effort) -> Plan:
        self.saved_seconds = 0.0
        if task.rest:
            # A cluster that is planned by excerpts is never the same twice.
            return self._strategy(task, effort)
        task, fingerprint = canonical(task)
        length = f"{effort.steps} steps" if effort.steps is not None else f"{effort.seconds:.1f} s"
        key = f"{fingerprint}, seed {effort.seed}, {length}"
        with self._lock:
            known = self._searches.get(key)
        if known:
            with suppress(Unusable):
                plan = from_json(known.plan, StoredPlan).plan()
                self._hits, self.saved_seconds = self._hits + 1, known.seconds
                self.keep([known])
                return plan
        self._misses += 1
        started = self._clock()
        plan = self._strategy(task, effort)
        # Without a count of steps, nothing would repeat it.
        if plan.steps and not (effort.stop and effort.stop()):
            self.keep([StoredSearch(key, self._clock() - started, Raw(plan_json(plan)))])
        return plan

    def keep(self, searches: Iterable[StoredSearch]) -> None:
        with self._lock:
            for search in searches:
                self._searches.pop(search.key, None)
                if _size(search) <= MAX_BYTES:
                    # A copy, or it would keep the whole message that it came in alive.
                    self._searches[search.key] = replace(search, plan=search.plan.copy())
                if len(self._searches) > MAX_ENTRIES:
                    self._searches.popitem()

    def searches(self) -> list[StoredSearch]:
        with self._lock:
            return list(self._searches.values())

    def stats(self) -> CacheStats:
        return CacheStats(
            self._hits, self._misses, len(self._searches), int(self._searches.currsize)
        )


def canonical(task: Task) -> tuple[Task, str]:
    """The task in an order that does not depend on when things arrived, and its fingerprint.

    The fingerprint covers every field but those blanked here, so a new one counts by default.
    """
    snapshot, load = task.snapshot, task.snapshot.load
    encode = msgspec.msgpack.Encoder(enc_hook=dict, order="deterministic").encode

    @cache
    def spec_id(spec: PodSpec) -> bytes:
        return hashlib.sha256(encode(spec)).digest()

    def pod_id(pod: Pod) -> bytes:
        # A pod's time only tells whether its node's measured load includes it.
        sample = load.nodes.get(pod.node)
        recent = sample is not None and pod.placed_at > sample.sampled_at
        plain = replace(pod, uid="", name="", ready=False, ready_at=0.0, placed_at=float(recent))
        plain = replace(plain, verdict="", pending_since=0.0)
        return encode([spec_id(v) if v is pod.spec else v for v in astuple(plain)])

    pods = sorted((pod_id(pod), uid) for uid, pod in snapshot.pods.items())
    nodes, workloads = (
        dict(sorted(snapshot.nodes.items())),
        dict(sorted(snapshot.workloads.items())),
    )
    rest = replace(
        task,
        snapshot=replace(
            snapshot,
            nodes={},
            workloads={},
            pods={},
            graph=replace(snapshot.graph, edges=(), notices=()),
            load=replace(load, nodes={}, workloads={}),
        ),
        policy=replace(task.policy, distances={}),
        schedulers=None if task.schedulers is None else sorted(task.schedulers),
        previous=task.previous and Plan(task.previous.placement),
    )
    # Encoded one by one, so that requests get their turn in between.
    groups: list[Iterable[object]] = [
        (__version__, rest, sorted(task.policy.distances.items())),
        nodes.values(),
        (replace(workload, uid="", failure="") for workload in workloads.values()),
        (identity for identity, _ in pods),
        (replace(edge, evidence="", sampled_at=None) for edge in snapshot.graph.edges),
        ((name, replace(one, sampled_at=0.0)) for name, one in sorted(load.nodes.items())),
        ((key, replace(one, sampled_at=0.0)) for key, one in sorted(load.workloads.items())),
    ]
    digest = hashlib.sha256()
    for group in groups:
        for item in group:
            digest.update(encode(item))
        digest.update(encode(None))
    in_order = {uid: snapshot.pods[uid] for _, uid in pods}
    snapshot = replace(snapshot, nodes=nodes, workloads=workloads, pods=in_order)
    return replace(task, snapshot=snapshot), digest.hexdigest()


def _size(search: StoredSearch) -> int:
    return len(search.key) + len(search.plan)
