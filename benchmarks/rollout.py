"""How soon the pods of ordinary rollouts are bound, by Kindred and by the default scheduler.

    python -m benchmarks.rollout

Both real schedulers share 50 nodes in three zones, and each has a copy of the same application.
Three in four of its Deployments have partners and a Service. The two copies of each Deployment are
restarted in turn, with Kubernetes' default strategy. A pod's time runs from when a watch shows it
to when that watch shows it bound. It exits 1 if Kindred is later than the default scheduler by over
0.1 s at the median, or 0.5 s at the 99th percentile.
"""

import argparse
import random
import sys
import time

import numpy as np

from kindred.cli.scheduler_config import configuration
from kindred.sandbox import objects
from kindred.sandbox.client import Client, Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import wait_for
from testing.progress import Progress

_NODES, _REPLICAS = 50, 8
# Each has a namespace of its name.
_SCHEDULERS = ("default-scheduler", "kindred")
# By percentile, in seconds.
_MAX_DELAY = {50: 0.1, 99: 0.5}


def _has_partners(number: int) -> bool:
    return number % 4 != 3


def _application(scheduler: str, workloads: int) -> list[Object]:
    draw, items = random.Random(1), [objects.namespace(scheduler)]
    for number in range(workloads):
        key, calls = f"{scheduler}/w{number}", {}
        if _has_partners(number):
            items.append(objects.service(key))
            if earlier := list(filter(_has_partners, range(number))):
                calls["kindred/depends-on"] = f"w{draw.choice(earlier)}={draw.randint(1, 20)}"
        cpu = f"{draw.randint(2, 6)}00m"
        items.append(
            objects.deployment(
                key, replicas=_REPLICAS, cpu=cpu, scheduler=scheduler, annotations=calls
            )
        )
    return items


def _restart(api: Client, progress: Progress, key: str) -> list[float]:
    """The seconds for which each of the new pods waited."""
    before = progress.created.copy()
    template = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}
    api.patch("Deployment", key, {"spec": {"template": template}})
    progress.await_settled(len(before) + _REPLICAS)
    wait_for(lambda: api.get("Deployment", key)["status"]["replicas"] == _REPLICAS, "the rollout")
    new = progress.created.copy().items() - before.items()
    return [progress.bound_at[uid] - created for uid, created in new]


def measure(workloads: int, settle: float) -> dict[str, list[list[float]]]:
    """By scheduler, for each rollout."""
    with ControlPlane() as cluster:
        api = cluster.api
        api.create_all(objects.node(f"n{n}", cpu="8", zone="abc"[n % 3]) for n in range(_NODES))
        progress = Progress(api)
        cluster.start_controller_manager()
        cluster.start_kubelet()
        cluster.start_scheduler()
        cluster.start_scheduler(configuration(cluster.start_kindred().url))
        for done, scheduler in enumerate(_SCHEDULERS, 1):
            api.create_all(_application(scheduler, workloads))
            progress.await_settled(done * workloads * _REPLICAS)
        time.sleep(settle)
        waits: dict[str, list[list[float]]] = {scheduler: [] for scheduler in _SCHEDULERS}
        for number in range(workloads):
            for scheduler, own in waits.items():
                own.append(_restart(api, progress, f"{scheduler}/w{number}"))
        return waits


def _row(title: str, waits: list[list[float]]) -> dict[int, float]:
    seconds = np.concatenate(waits)
    found = {rank: float(np.percentile(seconds, rank)) for rank in _MAX_DELAY}
    cells = (f"{1000 * each:.0f}" for each in (*found.values(), seconds.max()))
    print(f"| {title} | {len(seconds)} |", " | ".join(cells), "|")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workloads", type=int, default=20, help="four at least")
    parser.add_argument("--settle", type=float, default=20, help="seconds before the first rollout")
    options = parser.parse_args()
    if options.workloads < 4:
        parser.error("--workloads must be at least 4")
    waits = measure(options.workloads, options.settle)
    print("| Scheduler | Pods | Median, ms | p99, ms | Longest, ms |\n|---|---|---|---|---|")
    peer, own = (_row(scheduler, waits[scheduler]) for scheduler in _SCHEDULERS)
    for title, wanted in (("kindred, with partners", True), ("kindred, with none", False)):
        _row(title, [w for n, w in enumerate(waits["kindred"]) if _has_partners(n) == wanted])
    sys.exit(any(own[rank] - peer[rank] > most for rank, most in _MAX_DELAY.items()))


if __name__ == "__main__":
    main()
