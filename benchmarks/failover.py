"""A burst through a real kube-scheduler, while Redis or the leader fails.

    python -m benchmarks.failover redis --runs 1
    python -m benchmarks.failover leader --runs 1 [--m3 PATH]

`redis` compares the time of a filter call, by Kindred's own histogram, with that of a Kindred
that has no Redis, in the same stretch of the same burst. Flushing and corrupting are repeated
every 0.1 s. `leader` kills the leading scheduler and its Kindred a third of the way in,
and compares the local traffic of the bindings with an undisturbed run.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import m3
from kindred.placement.objective import count_moves
from kindred.sandbox import objects
from kindred.sandbox.client import Client
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import Process, free_port, wait_for
from testing.burst import Burst, Pair, start_scheduler
from testing.redis_faults import FAULTS, striking
from testing.redis_server import RedisServer
from testing.scrape import get, metric

TAKEOVERS = ("undisturbed", "with-redis", "without-redis")
QUANTILES = (0.5, 0.9, 0.99)
_BUCKETS = [2e-5 * 1.1**i for i in range(130)]


def start_timed(cluster: ControlPlane, *flags: str) -> Process:
    """Kindred with buckets 10% apart, so that its histogram gives quantiles."""
    code = (
        f"from kindred.scheduler import metrics; metrics._REQUEST_BUCKETS = {_BUCKETS}; "
        "from kindred.cli.main import main; main()"
    )
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-c", code, "serve", "--listen", address, "--budget", "0", *flags]
    kindred = cluster.start("kindred", command, url=f"http://{address}")
    kindred.wait_until(lambda: '"ready"' in kindred.log(), timeout=280)
    return kindred


def histogram(kindred: Process) -> Any:
    lines = get(kindred, "/metrics").text.splitlines()
    name = "kindred_request_duration_seconds_bucket"
    counts = [line.split()[-1] for line in lines if line.startswith(name) and '"filter"' in line]
    return np.array(counts[:-1], float)


def time_filters(workloads: int, *, shared: bool) -> dict[str, Any]:
    """One burst in stretches, each under another fault. The QUANTILES of each, in milliseconds."""
    with ControlPlane() as cluster, RedisServer() as redis:
        burst = Burst.generated(cluster.api, workloads, bare=True)
        cluster.api.create_all([*burst.nodes, *burst.items])
        kindred = start_timed(cluster, *["--redis-url", redis.url] * shared)
        burst.plan_of(kindred)
        times = {}
        for case in ("healthy", *FAULTS):
            wait_for(lambda: metric(kindred, "kindred_store_up"), "the store")
            # Kindred works less for a pod deep in a burst, so every stretch starts a new one.
            time.sleep(1.1)
            start = histogram(kindred)[-1] + 10
            scheduler = start_scheduler(cluster, kindred)
            wait_for(lambda n=start: histogram(kindred)[-1] > n, "the first pods")
            with striking(redis, case):
                before = histogram(kindred)
                end = before[-1] + burst.pods / 9
                wait_for(lambda n=end: histogram(kindred)[-1] > n, "more pods", interval=0.2)
                scheduler.kill()
                calls = histogram(kindred) - before
            times[case] = 1000 * np.interp(np.multiply(QUANTILES, calls[-1]), calls, _BUCKETS)
        start_scheduler(cluster, kindred)
        burst.finish()
        return times


def compare_faults(options: Any) -> None:
    print(f"Milliseconds without and with Redis, and their ratio, at quantiles {QUANTILES}")
    for _ in range(options.runs):
        plain, shared = (time_filters(options.workloads, shared=on) for on in (False, True))
        for case in shared:
            pairs = zip(plain[case], shared[case], strict=True)
            figures = "".join(f"{a:>12.3f}{b:>8.3f}{b / a:>6.2f}" for a, b in pairs)
            print(f"{case:<10}{figures}", flush=True)


def m3_burst(api: Client, path: Path) -> Burst:
    snapshot = m3.load(path)
    nodes = [objects.namespace(m3.NAMESPACE), *m3.node_objects(snapshot)]
    items = m3.deployments(snapshot, scheduler="kindred", pod_affinity=False)
    return Burst(api, nodes, items, snapshot.graph.edges)


def take_over(case: str, options: Any) -> str:
    with ControlPlane() as cluster, RedisServer() as redis:
        api, path = cluster.api, options.m3
        burst = m3_burst(api, path) if path else Burst.generated(api, options.workloads)
        flags = ["--redis-url", redis.url] * (case != "without-redis")
        pair = Pair.start(cluster, burst, "--budget", str(options.budget), *flags)
        time.sleep(options.budget + 2.5)
        plan = burst.plan_of(pair.leader)
        cluster.start_controller_manager()
        left = 0 if case == "undisturbed" else pair.kill_leader(burst)
        placement = burst.finish()
        planned, local = burst.local(plan), burst.local(placement)
        kept = 1 - count_moves(placement, plan) / burst.pods
        return f"{case:<16}{left:>6}{planned:>9.2%}{local:>9.2%}{kept:>10.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("failing", choices=("redis", "leader"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", type=int, default=300)
    parser.add_argument("--m3", type=Path, help="for `leader`: M3.json, or its folder")
    parser.add_argument("--budget", type=float, default=5, help="for `leader`: seconds to plan")
    parser.add_argument("--cases", nargs="+", choices=TAKEOVERS, default=TAKEOVERS)
    options = parser.parse_args()
    if options.failing == "redis":
        compare_faults(options)
        return
    print(f"{'':<16}{'left':>6}{'planned':>9}{'local':>9}{'in slots':>10}", flush=True)
    for case in options.cases * options.runs:
        print(take_over(case, options), flush=True)


if __name__ == "__main__":
    main()
