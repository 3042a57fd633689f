"""How often scaling leaves a workload against the spread rule, with and without Kindred.

Both schedulers get the same workloads and sizes at the same time, each on nine nodes of its own.
"""

import argparse
import time
from collections import Counter

import httpx

from benchmarks.planner import heading, row
from kindred.cli.scheduler_config import configuration
from kindred.sandbox.control_plane import ControlPlane
from testing.scaling import KINDS, Scaling, breaks_rule

SCHEDULERS = ("default-scheduler", "kindred")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=12)
    parser.add_argument("--steps", type=int, default=6, help="after the workloads are created")
    parser.add_argument("--prepare", type=float, default=15.0, help="seconds between steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deletion-order", choices=("on", "off"), default="on")
    options = parser.parse_args()
    steps, broken = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    with ControlPlane() as cluster:
        runs = {
            name: Scaling(cluster.api, name, workloads=options.workloads, seed=options.seed)
            for name in SCHEDULERS
        }
        cluster.api.create_all(node for run in runs.values() for node in run.nodes())
        cluster.start_controller_manager()
        cluster.start_kubelet()
        kindred = cluster.start_kindred("--deletion-order", options.deletion_order)
        cluster.start_scheduler()
        cluster.start_scheduler(configuration(kindred.url))
        for step in range(options.steps + 1):
            time.sleep(options.prepare if step else 0)
            earlier, started = runs["kindred"].sizes, time.monotonic()
            for run in runs.values():
                run.step()
            for name, run in runs.items():
                for one, nodes in run.settled().items():
                    way = "down" if run.sizes[one] < earlier.get(one, 0) else "up"
                    steps[name, one.kind, way] += 1
                    broken[name, one.kind, way] += breaks_rule(nodes)
                    if name == "kindred" and breaks_rule(nodes):
                        print(f"{one} went {way} to {nodes}", flush=True)
                print(f"step {step}: {name} by {time.monotonic() - started:.0f} s", flush=True)
        metrics = httpx.get(f"{kindred.url}/metrics", trust_env=False).text

    heading("Workload", "Scaled", "Steps", *(f"Broken, {name}" for name in SCHEDULERS))
    for kind in KINDS:
        for way in ("up", "down"):
            count = steps["kindred", kind, way]
            found = (broken[name, kind, way] for name in SCHEDULERS)
            row(kind, way, count, *(f"{n} ({n / max(count, 1):.0%})" for n in found))
    print()
    for line in metrics.splitlines():
        if line.startswith("kindred_deletion_cost_writes_total"):
            print(line)
    if any(count for (name, *_), count in broken.items() if name == "kindred"):
        raise SystemExit("Kindred left a workload against the rule.")


if __name__ == "__main__":
    main()
