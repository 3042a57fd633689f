"""The laboratory's speed and memory.

    python -m benchmarks.simulator speed      # one-step strategies against the real kube-scheduler
    python -m benchmarks.simulator workers    # two workers against one
    python -m benchmarks.simulator memory     # ten times the iterations

`speed` gives both the same pods and nodes. The real scheduler has no rate limit, finds every pod
pending, and is timed from its first binding to its last. A strategy is timed while it places
(`placing`), and over whole iterations with their generating and measuring (`in all`), on one core.
The other two time the whole command, start-up included, and add up the memory of its processes.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from kindred.planner.strategies import STEPS
from kindred.sandbox.control_plane import ControlPlane
from kindred.simulator.trial import run_iteration
from testing.scheduler_model import SERVICES, prepared_of, schedule_for_real

CLUSTER = f"""
topologies: [{{zones: 3, nodes: [{{count: 32, cpu: 24, memory: 96Gi}}]}}]
workload:
  count: 215
  families:{SERVICES}"""


def speed(options: argparse.Namespace) -> None:
    rates = []
    for run in range(options.runs):
        with ControlPlane() as cluster:
            real = schedule_for_real(cluster, prepared_of(CLUSTER), run)
        rates.append(real.pods_per_second)
        print(f"kube-scheduler: {len(real.nodes)} pods, {real.pods_per_second:.0f} a second")
    peer = statistics.median(rates)
    print(f"{'':<12}{'placing':>10}{'ratio':>8}{'in all':>10}{'ratio':>8}")
    for name in ("default", *STEPS):
        prepared, placing, whole = prepared_of(CLUSTER, strategies=[name], timed=True), [], []
        for run in range(options.runs):
            started = time.perf_counter()
            values = run_iteration(prepared, 0, run, lambda: False).trials[0].values
            whole.append(values["pods_placed"] / (time.perf_counter() - started))
            placing.append(values["pods_per_second"])
        medians = map(statistics.median, (placing, whole))
        print(f"{name:<12}" + "".join(f"{rate:>10.0f}{rate / peer:>8.1f}" for rate in medians))


def command(*, iterations: int, workers: int, count: int) -> tuple[float, float, bytes]:
    """Seconds, the most MiB resident, and the output."""
    experiment = yaml.safe_load(CLUSTER) | {"name": "benchmark", "iterations": iterations}
    experiment["strategies"] = ["default", "binpack"]
    experiment["workload"]["count"] = count
    with tempfile.TemporaryDirectory() as folder:
        file, output = Path(folder, "experiment.yaml"), Path(folder, "results.json")
        file.write_text(json.dumps(experiment))
        kindred = Path(sys.executable).with_name("kindred")
        arguments = [kindred, "experiment", "run", file, "-o", "json", "--workers", str(workers)]
        started, most = time.perf_counter(), 0
        with output.open("wb") as out:
            child = psutil.Popen(arguments, stdout=out, stderr=subprocess.DEVNULL)
            while child.poll() is None:
                with suppress(psutil.Error):
                    family = [child, *child.children(recursive=True)]
                    most = max(most, sum(one.memory_info().rss for one in family))
                    child.wait(0.25)
        seconds, results = time.perf_counter() - started, output.read_bytes()
    if not json.loads(results)["complete"]:
        raise SystemExit("the experiment did not finish")
    return seconds, most / 2**20, results


def workers(options: argparse.Namespace) -> None:
    one, two = (command(iterations=options.iterations or 130, workers=n, count=215) for n in (1, 2))
    print(f"one {one[0]:.1f} s, two {two[0]:.1f} s: {one[0] / two[0]:.2f} times as fast")
    print("the results are", "the same" if one[2] == two[2] else "DIFFERENT")


def memory(options: argparse.Namespace) -> None:
    few = options.iterations or 100
    for n in (1, 2):
        small, large = (command(iterations=i, workers=n, count=15)[1] for i in (few, few * 10))
        print(f"{n} worker(s): {small:.0f} MiB, then {large:.0f} MiB: {large / small:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("speed", "workers", "memory"))
    parser.add_argument("--runs", type=int, default=3, help="for speed, which prints medians")
    parser.add_argument("--iterations", type=int, help="for workers and memory")
    options = parser.parse_args()
    {"speed": speed, "workers": workers, "memory": memory}[options.what](options)


if __name__ == "__main__":
    main()
