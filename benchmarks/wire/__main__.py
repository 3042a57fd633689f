"""Bytes and latency through the real kube-proxy, between real processes in network namespaces.

    python -m benchmarks.wire
    python -m benchmarks.wire --only model scaling --delay 0
    python -m benchmarks.wire --only shop --placements 5 --delay 2

`model` holds the routing model to fixed, uneven placements, and `scaling` takes a target from 3
replicas to 9 and back under load. In the other parts a real scheduler places an application, and
the prediction is the plan report's. Bytes between `nodes` and `zones` are the kernel's counts.
In `agents`, Kindred learns the shop from connection tracking alone, then routes and rebalances it.
It exits 1 if a request fails, the loop saves nothing, or a prediction is off: any in `model` by 5%,
or an application's bytes between nodes, which come from far fewer calls, by 10%.
"""

import argparse
import itertools
import os
import signal
import sys
import time
from collections.abc import Iterator

from benchmarks.wire import apps, table
from benchmarks.wire.agents import check_agents
from benchmarks.wire.loop import close_loop
from benchmarks.wire.trials import Bench, Result, patched, trial
from kindred.cli.scheduler_config import configuration
from kindred.model.errors import KindredError
from testing.wire import agreement, rig
from testing.wire.app import DISTRIBUTIONS, App
from testing.wire.isolation import isolate
from testing.wire.scaling import scale_under_load

PARTS = ("model", "scaling", "booking", "shop", "loop", "agents")
SCHEDULERS = {"default": "default-scheduler", "kindred": "kindred"}
TOLERANCE = 0.1

# Each part prints its lines, and yields its faults.
Faults = Iterator[str]


def check_model(bench: Bench) -> Faults:
    print(f"\nBytes for each of {agreement.CALLS} calls, and the endpoints' shares\n{table.HEADER}")
    for name, layout in agreement.LAYOUTS.items():
        print(name)
        for routing, found in agreement.compare(bench.rig, layout, bench.bytes_per_call).items():
            print(table.agreement_line(routing, found))
            for what, figure in found.figures().items():
                if abs(figure.error) > agreement.TOLERANCE:
                    yield f"{name}, {routing}: the model is off by {figure.error:+.1%} for {what}"


def check_scaling(bench: Bench) -> Faults:
    print("\nFrom 3 replicas to 9 and back")
    for routing in (*DISTRIBUTIONS, "managed"):
        outcome = scale_under_load(bench.rig, routing)
        print(table.scaling_line(routing, outcome))
        if outcome.failures:
            yield f"scaling, {routing}: {outcome.failures[0]}"


def compare(bench: Bench, app: App, placements: int) -> Faults:
    """The schedulers take turns, so that a busy moment does not fall on one alone."""
    cluster = bench.rig.cluster
    kindred = cluster.start_kindred()
    schedulers = [cluster.start_scheduler(each) for each in (None, configuration(kindred.url))]
    results: dict[str, list[Result]] = {}
    for _, routing, name in itertools.product(range(placements), ("even", "local"), SCHEDULERS):
        runs = results.setdefault(f"{app.name} {routing} {name}", [])
        runs.append(trial(bench, app, SCHEDULERS[name], routing))
        if (app.name, routing, name) == ("shop", "even", "kindred"):
            results.setdefault("shop patched kindred", []).append(patched(bench, app))
    for process in (*schedulers, kindred):
        process.kill()
    yield from show(results)


def rebalance(bench: Bench) -> Faults:
    outcome = close_loop(bench)
    yield from show({"loop before": [outcome.before], "loop after": [outcome.after]})
    print(
        f"{outcome.edges} edges learned, each within {outcome.share_error * 100:.1f} "
        f"points of its true share; {outcome.moves} moves; "
        f"{outcome.failed} of {outcome.requests} requests failed"
    )
    if outcome.after.measured.per_second.nodes >= outcome.before.measured.per_second.nodes:
        yield "rebalancing saved nothing"
    if outcome.failed:
        yield "requests failed while pods were moved"


def show(results: dict[str, list[Result]]) -> Faults:
    print(f"\nkB/s, and milliseconds\n{table.HEADER}{table.LATENCY}")
    for name, runs in results.items():
        print(table.line(name, runs))
        for measured, predicted in runs:
            if abs(error := table.error(measured.per_second.nodes, predicted.nodes)) > TOLERANCE:
                yield f"{name}: the model is off by {error:+.1%}"


def run(options: argparse.Namespace) -> list[str]:
    with rig.start(apps.nodes(), delay=options.delay / 1000) as running:
        bench = Bench(running, agreement.calibrate(running), options.seconds)
        print(f"{options.delay:g} ms each way; {bench.bytes_per_call:.0f} bytes a call")
        parts = {
            "model": check_model(bench),
            "scaling": check_scaling(bench),
            "booking": compare(bench, apps.booking(), 1),
            "shop": compare(bench, apps.shop(), options.placements),
            "loop": rebalance(bench),
            "agents": check_agents(running),
        }
        return [fault for name in options.only for fault in parts[name]]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.wire",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--placements", type=int, default=3, help="of the shop, for each case")
    parser.add_argument("--seconds", type=float, default=10, help="to measure each placement")
    parser.add_argument("--delay", type=float, default=0.5, help="milliseconds each way")
    options = parser.parse_args()
    if not (options.placements >= 1 and 1 <= options.seconds <= 3600 and 0 <= options.delay <= 20):
        parser.error("expected --placements from 1, --seconds from 1 to 3600, --delay from 0 to 20")

    sys.stdout.reconfigure(line_buffering=True)
    # Unwind as for Ctrl-C, so that all is gone by the time this process is.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    start, load = time.monotonic(), os.getloadavg()[0]
    try:
        isolate("prometheus")
        faults = run(options)
    except KeyboardInterrupt:
        sys.exit(130)
    except KindredError as error:
        sys.exit(str(error))
    print(f"\n{time.monotonic() - start:.0f} s; the load average was {load:.1f} at the start")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
