"""What each kind of tenant input costs at one and at ten times its size.

    python -m benchmarks.tenants [KIND...]

The service's parts run on one thread, fed by hand in place of a watch, and every figure is CPU
time. The two sizes take turns, and the median of the runs counts.

Another tenant then applies two Deployments. Its times are multiples of those on a cluster without
the input: for a filter call, for the work around its plan's search, and for its whole placement.
That is both of these, and the pause in which Kindred waits for the rest of an apply.

It exits 1 if ten times the size costs over 12 times as much, or if the other tenant's filter call
or placement takes over 1.5 times as long.
"""

import argparse
import asyncio
import gc
import logging
import statistics
import sys
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple, cast

from msgspec import json
from msgspec.structs import replace

from kindred.kube.client import Client
from kindred.kube.events import EventRecorder
from kindred.kube.lease import Leadership
from kindred.model.plan import Plan
from kindred.placement.policy import Policy
from kindred.planner.search import search, warm_up
from kindred.planner.task import Effort, Task
from kindred.rebalance.live.slots import SlotController
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from kindred.scaledown.controller import DeletionOrderController
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.controller import Manager
from kindred.scheduler.extender.decisions import DecisionLog
from kindred.scheduler.extender.extender import Extender, ExtenderArgs
from kindred.scheduler.groups.controller import PodGroupController
from kindred.scheduler.housekeeping import Housekeeping
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.batcher import QUIET_SECONDS
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.planning.task import build_task
from kindred.sources.kubernetes.decode.kinds import decode
from testing.tenants import KINDS, NAMESPACE

MAX_GROWTH, MAX_SLOWDOWN = 12.0, 1.5
_NODES = [f"node-{n}" for n in range(200)]
_PODS = 40
_RUNNER = asyncio.Runner()


class _Accepting:
    """Stands for the API server and the Lease."""

    def request(self, *_: Any, **__: Any) -> bytes:
        return b"{}"

    def confirm(self) -> bool:
        return True


def _search(task: Task, effort: Effort) -> Plan:
    # A search takes the time that it is given. What grows is all that surrounds it.
    return search(task, replace(effort, steps=2000, workers=1))


def _encoded(document: Object) -> bytes:
    metadata = document["metadata"]
    metadata["uid"] = f"{document['kind']}/{metadata.get('namespace')}/{metadata['name']}"
    return json.encode(document)


class Bench:
    def __init__(self) -> None:
        self._now = 0.0
        self.cache = cache = SchedulerCache(Policy(), scheduler="kindred", clock=lambda: self._now)
        self._plans, self._buffer, metrics = PlanState(cache), SnapshotBuffer(), Metrics()
        self._manager = manager = Manager(metrics, clock=cache.clock)
        client, leadership = cast(Client, _Accepting()), cast(Leadership, _Accepting())
        events = EventRecorder(client, clock=cache.clock)
        planning = PlanningController(manager, cache, self._plans, strategy=_search, budget=0)
        self._controllers = [
            Housekeeping(manager, cache, events),
            PodGroupController(
                manager, client, cache, events, strategy=_search, leadership=leadership
            ),
            DeletionOrderController(manager, client, cache, ready=lambda: True),
            SlotController(
                manager, cache, events, barred=str, obstacle=lambda _: "", ready=lambda: True
            ),
        ]
        decisions = DecisionLog(cache, self._plans)
        self._extender = Extender(
            cache, self._plans, planning, decisions, metrics, synced=lambda: True
        )
        # The longest that a request would have waited for the cache's lock or the event loop.
        self.stall = 0.0
        # One zone is small, which is the hard case for the spread rule.
        nodes = [objects.node(name, cpu="16", zone="ab"[name in _NODES[:2]]) for name in _NODES]
        opted_in = objects.namespace(NAMESPACE, labels={"kindred/rebalance": "enabled"})
        self.put([(each["kind"], _encoded(each)) for each in (*nodes, opted_in)])

    @contextmanager
    def _blocking(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self.stall = max(self.stall, time.process_time() - started)

    def put(self, documents: Sequence[tuple[str, bytes]]) -> None:
        for kind, raw in documents:
            item = decode(kind, raw)
            with self._blocking(), self.cache.read() as state:
                state.index.put(item)

    def plan(self) -> None:
        with self._blocking():
            self.cache.refresh(force=True)
        version, _, task = build_task(self.cache, self._plans, self._buffer, repair=True)
        self._plans.publish(_search(task, Effort()) if task else Plan(), version)

    def filter(self, raw: bytes) -> None:
        args = ExtenderArgs(json.decode(raw)["metadata"]["uid"], "kindred", raw, _NODES)
        with self._blocking():
            choice = _RUNNER.run(self._extender.choose(args, filtering=True))
        assert choice.outcome != "error"

    def admit(self, documents: Sequence[tuple[str, bytes]]) -> None:
        self.put(documents)
        self.plan()
        for _ in range(4):
            self._now += 3
            for controller in self._controllers:
                controller.reconcile()
        for kind, raw in documents:
            if kind == "Pod" and b'"nodeName"' not in raw and b'"schedulingGates"' not in raw:
                self.filter(raw)

    def plan_for_another_tenant(self) -> float:
        calls = {"kindred/depends-on": "db"}
        web = objects.deployment("shop/web", replicas=_PODS // 2, annotations=calls)
        db = objects.deployment("shop/db", replicas=_PODS // 2)
        started = time.process_time()
        self.put([("Deployment", _encoded(each)) for each in (web, db)])
        self.plan()
        return time.process_time() - started

    def filter_for_another_tenant(self, number: int) -> float:
        app = ("web", "db")[number % 2]
        raw = _encoded(objects.pod(f"shop/{app}-{number}", labels={"app": app}))
        self.put([("Pod", raw)])
        started = time.process_time()
        self.filter(raw)
        return time.process_time() - started


class Cost(NamedTuple):
    seconds: float
    stall: float
    # Another tenant's, as multiples of the same on a cluster without the input.
    filter: float
    planning: float
    placement: float


def _fresh() -> Bench:
    """Equal specs are shared, so an earlier bench that lingers would make this one look cheap."""
    gc.unfreeze()
    bench = Bench()
    gc.collect()
    gc.freeze()
    return bench


def _admit(bench: Bench, documents: Sequence[tuple[str, bytes]]) -> float:
    bench.stall, started = 0.0, time.process_time()
    bench.admit(documents)
    return time.process_time() - started


def _time(documents: Sequence[tuple[str, bytes]]) -> Cost:
    both = _, bench = Bench(), _fresh()
    seconds, stall = _admit(bench, documents), bench.stall
    plans = [each.plan_for_another_tenant() for each in both]
    # By turns, so that both meet the same noise.
    filters = [[each.filter_for_another_tenant(n) for each in both] for n in range(_PODS)]
    usual, whole = (QUIET_SECONDS + sum(own) for own in zip(plans, *filters, strict=True))
    slowdown = statistics.median(one / alone for alone, one in filters)
    return Cost(seconds, stall, slowdown, plans[1] / plans[0], whole / usual)


def _memory(documents: Sequence[tuple[str, bytes]]) -> int:
    bench = _fresh()
    tracemalloc.start()
    try:
        bench.admit(documents)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(kind: str, runs: int, *, memory: bool) -> bool:
    size, build = KINDS[kind]
    small, large = ([(d["kind"], _encoded(d)) for d in build(n)] for n in (size, 10 * size))
    # The machine's speed drifts, so the small size is timed on both sides of each large one.
    ones, tens = [_admit(_fresh(), small)], []
    for _ in range(runs):
        tens.append(_time(large))
        ones.append(_admit(_fresh(), small))
    ten = Cost(*map(statistics.median, zip(*tens, strict=True)))
    around = map(statistics.mean, pairwise(ones))
    growth = statistics.median(each.seconds / one for each, one in zip(tens, around, strict=True))
    less, more = (_memory(small), _memory(large)) if memory else (1, 0)
    holds = max(growth, more / less) <= MAX_GROWTH
    holds &= max(ten.filter, ten.placement) <= MAX_SLOWDOWN
    cells = (
        f"`{kind}`",
        f"{10 * size:,}",
        f"{ten.seconds:.2f} s ({growth:.1f}x)",
        f"{more / 2**20:.1f} MiB ({more / less:.1f}x)" if memory else "",
        f"{1000 * ten.stall:.0f} ms",
        *(f"{ratio:.1f}x" for ratio in (ten.filter, ten.planning, ten.placement)),
    )
    print("|", " | ".join(cells), "|" if holds else "| FAILED", flush=True)
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--runs", type=int, default=3, help="of which the median counts")
    parser.add_argument(
        "--no-memory", action="store_true", help="tracing it takes most of the time"
    )
    options = parser.parse_args()
    if unknown := set(options.kinds) - KINDS.keys():
        parser.error(f"no such kind: {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    warm_up()
    _time([])
    print("| Kind | Size | CPU | Memory | Longest stall | Others' filter | Plan | Placement |")
    print("|---|---|---|---|---|---|---|---|")
    kinds = options.kinds or KINDS
    held = [measure(kind, options.runs, memory=not options.no_memory) for kind in kinds]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
