"""Kindred on large, busy clusters, beside an empty FastAPI extender that gets the same requests.

    python -m benchmarks.scale --nodes 50 500 5000      # a replayed watch
    python -m benchmarks.scale --nodes 50 500 --real    # the real API server, a fifth as busy

This process plays the scheduler and everything else. Each second brings about 90 new pods, from
rollouts, scaling and new applications, with 500 status updates and 20 heartbeats. A pod is asked
about once it has queued for `--queue` seconds, with every node that has room for it.

Routing, deletion order and the rebalancer are on, the page is open and metrics are scraped. So that
a short run sees them work, the quiet time and the rebalancer's interval are 10 s, not 60. On the
real API server, which has no controller to replace a pod, the rebalancer makes a dry run.
"""

import argparse
import heapq
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import numpy as np
import psutil

from benchmarks.scale import servers
from benchmarks.scale.activity import Activity
from benchmarks.scale.onlookers import Onlookers
from benchmarks.scale.world import Service, World
from benchmarks.scheduler import slot_counts
from kindred.placement.traffic import local_share
from kindred.sandbox.processes import Process, ProcessGroup, free_port

VERBS = ("filter", "prioritize")
# The most pods a second that the scheduler asks about.
_RATE = 120
_REPAIRS = 7


class Run:
    def __init__(self, world: World, server: servers.Server, group: ProcessGroup) -> None:
        self.world, self._server, self.activity = world, server, Activity(world, server)
        port = free_port()
        peer = [sys.executable, "-m", "benchmarks.scale.peer", str(port)]
        servers.await_answer(group.start("peer", peer, url=f"http://127.0.0.1:{port}"), "/docs")
        self._connections = {"peer": HTTPConnection("127.0.0.1", port)}

        port, began = free_port(), time.monotonic()
        command = [sys.executable, "-c", "from kindred.cli.main import main; main()", "serve"]
        command += ["--kubeconfig", str(server.kubeconfig), "--listen", f"127.0.0.1:{port}"]
        command += ["--manage-routing=on", "--routing-quiet-time=10", "--rebalance-interval=10"]
        command += ["--rebalance", "dry-run" if isinstance(server, servers.Real) else "on"]
        self.kindred = group.start("kindred", command, url=f"http://127.0.0.1:{port}")
        servers.await_answer(self.kindred, "/readyz")
        self.start_up = time.monotonic() - began
        self._connections["kindred"] = HTTPConnection("127.0.0.1", port)
        self.seconds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        # Each new application's share of local traffic, at the moment that its last pod is bound.
        self.local: list[float] = []
        self._unscored: list[list[Service]] = []

    def keep_busy(self, seconds: float, *, queue: float, pace: float) -> None:
        activity, chance = self.activity, self.world.chance

        def replace_app() -> None:
            if app := activity.replace_app():
                self._unscored.append(app)

        def schedule() -> None:
            if activity.queue and activity.queue[0].since + queue <= time.monotonic():
                self._schedule_one()

        def jittered(rate: float) -> Callable[[], float]:
            return lambda: chance.uniform(0.5, 1.5) / rate / pace

        jobs = [
            (replace_app, jittered(1 / 6)),
            (activity.roll_out, jittered(2)),
            (activity.scale, jittered(1)),
            (activity.report_status, jittered(500)),
            (activity.heartbeat, jittered(20)),
            (activity.replace_evicted, jittered(10)),
            (schedule, jittered(_RATE)),
        ]
        began = time.monotonic()
        agenda = [(began + gap() / 2, number) for number, (_, gap) in enumerate(jobs)]
        heapq.heapify(agenda)
        while time.monotonic() < began + seconds:
            due, number = heapq.heappop(agenda)
            job, gap = jobs[number]
            if due > time.monotonic() or job is schedule:
                self._server.flush()
                time.sleep(max(due - time.monotonic(), 0))
            job()
            heapq.heappush(agenda, (due + gap(), number))
        self._server.flush()
        time.sleep(queue)
        self._drain()

    def repair_seconds(self, change: Callable[[], object]) -> float:
        """From a change until its first pod has a planned slot. Infinite if it gets none."""
        took = []
        for _ in range(_REPAIRS):
            time.sleep(1.1)
            before = slot_counts(self.kindred.url)["hit"]
            change()
            self._server.flush()
            began = time.monotonic()
            # The scheduler learns of the pod through a watch too.
            time.sleep(0.01)
            self._schedule_one(only=["kindred"])
            ended = time.monotonic()
            took.append(ended - began if slot_counts(self.kindred.url)["hit"] > before else np.inf)
            self._drain(only=["kindred"])
        return statistics.median(took)

    def _drain(self, only: Iterable[str] = ()) -> None:
        while self.activity.queue:
            self._schedule_one(only)
            self._server.flush()

    def _schedule_one(self, only: Iterable[str] = ()) -> None:
        pod, stored, _ = self.activity.queue.popleft()
        body = msgspec.json.encode({"Pod": stored, "NodeNames": self.world.offer(pod)})
        replies = {}
        for name in only or self.world.chance.sample(sorted(self._connections), 2):
            for verb in VERBS:
                connection, began = self._connections[name], time.perf_counter()
                connection.request("POST", f"/{verb}", body, {"Content-Type": "application/json"})
                replies[name, verb] = connection.getresponse().read()
                self.seconds[name, verb].append(time.perf_counter() - began)
        scores = _SCORES.decode(replies["kindred", "prioritize"])
        self.activity.bind(pod, max(scores, key=lambda one: one.score).host)
        if self._unscored and all(p.node for s in self._unscored[0] for p in s.pods):
            self.local.append(_local(self._unscored.pop(0)))


class _Score(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


_SCORES = msgspec.json.Decoder(list[_Score])


def _local(app: list[Service]) -> float:
    placement = {one.key: Counter(pod.node for pod in one.pods) for one in app}
    edges = [edge for one in app for edge in one.edges]
    return local_share(edges, placement, {}, routing="local").node


def _cpu_seconds(process: Process) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def _peak_mebibytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(nodes: int, options: argparse.Namespace) -> dict[str, str]:
    world = World(nodes, options.seed)
    pods = sum(len(service.pods) for service in world.services)
    source = servers.real(world) if options.real else servers.replayed(nodes, options.seed)
    with source as server, ProcessGroup() as group:
        run = Run(world, server, group)
        onlookers, cpu, began = Onlookers(run.kindred.url), _cpu_seconds(run.kindred), time.time()
        with onlookers:
            run.keep_busy(options.seconds, queue=options.queue, pace=0.2 if options.real else 1)
            cores = (_cpu_seconds(run.kindred) - cpu) / (time.time() - began)
        slots = slot_counts(run.kindred.url)
        found = {"nodes": f"{nodes}", "pods": f"{pods}", "start-up, s": f"{run.start_up:.1f}"}
        found["requests of each verb"] = str(len(run.seconds["peer", "filter"]))
        for verb in VERBS:
            for name, rank in (("p50", 50), ("p99", 99), ("max", 100)):
                ours, peer = (
                    1000 * np.percentile(run.seconds[who, verb], rank)
                    for who in ("kindred", "peer")
                )
                found[f"{verb} {name}, ms"] = f"{ours:.2f} / {peer:.2f} = {ours / peer:.2f}"
        found["cores"] = f"{cores:.2f}"
        found |= {name: str(count) for name, count in onlookers.work_done().items()}
        found["answers that follow a plan"] = f"{slots['hit'] / sum(slots.values()):.1%}"
        found["new applications' local traffic"] = f"{statistics.mean(run.local or [0]):.1%}"
        for name, change in (
            ("a rollout", run.activity.roll_out),
            ("a new application", run.activity.replace_app),
        ):
            found[f"plan for {name}, ms"] = f"{1000 * run.repair_seconds(change):.0f}"
        found["peak memory, MiB"] = f"{_peak_mebibytes(run.kindred):.0f}"
        if "Traceback" in (log := run.kindred.log()):
            raise SystemExit(log)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[50, 500, 5000])
    parser.add_argument("--real", action="store_true", help="use the real API server")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--queue", type=float, default=1, help="seconds that a pod queues first")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    columns = [measure(nodes, options) for nodes in options.nodes]
    print("Latencies are Kindred's / the empty extender's = their ratio.")
    for name in columns[0]:
        print(f"{name:<34}" + "".join(f"{column[name]:>26}" for column in columns))


if __name__ == "__main__":
    main()
