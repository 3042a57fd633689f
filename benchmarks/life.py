"""What stays local through a cluster's life, beside the default scheduler.

    python -m benchmarks.life m3 --m3 PATH --seeds 0 1 2       # the whole script, for real
    python -m benchmarks.life m3 --m3 PATH --simulate          # in a few minutes
    python -m benchmarks.life production --m3 PATH             # three rounds of releases alone
    python -m benchmarks.life one-by-one --m3 PATH             # services arrive in turn
    python -m benchmarks.life small --only default kindred     # generated; also `wide`
    python -m benchmarks.life m3 --m3 PATH --only rebalancing

The script: all pods arrive at once; the services with traffic and over two replicas scale to 60%,
and back; each is released; ten nodes (at most a third) are replaced in turn; each is released
again. Services change four at a time, in random order.

The figures are modelled from the bindings, at checkpoints. `kindred` manages routing, and is scored
by the hints in force. `default` gets each Service's best safe routing, and on a generated cluster a
hard zone spread too. `peak` is the busiest endpoint's multiple of an even share. `rebalancing` also
lets the rebalancer settle before the last checkpoint, with no hourly cap or cooldown.

Simulated pods take 4 s to start and to stop, as under the stand-in kubelet on two busy cores. With
`--slow` they take 5 s and 10 s.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from benchmarks import delivery, m3
from kindred.placement.policy import Policy
from kindred.sandbox.control_plane import ControlPlane
from testing.life import controllers, shapes
from testing.life.real import Real
from testing.life.script import STEPS, Cluster, Figures, Scenario, live
from testing.life.simulated import Simulated

CONTENDERS = ("kindred", "default", "rebalancing")
SCRIPTS = {
    "m3": ("start", *STEPS),
    "production": ("start", "release", "release", "release"),
    "one-by-one": ("arrive one by one",),
    **dict.fromkeys(shapes.SHAPES, ("start", *STEPS)),
}
REBALANCING = (
    *("--rebalance=on", "--rebalance-interval=20", "--rebalance-cooldown=0"),
    *("--rebalance-per-hour=100000", "--rebalance-at-once=16"),
)


def scenario_of(options: argparse.Namespace, seed: int) -> Scenario:
    if options.cluster in shapes.SHAPES:
        return shapes.generated(shapes.SHAPES[options.cluster], seed)
    snapshot = m3.load(options.m3)
    others = delivery.Setup(snapshot, shapes.ZONES, 0).surroundings()
    return Scenario(
        nodes=[item for item in others if item["kind"] == "Node"],
        others=[item for item in others if item["kind"] != "Node"],
        deployments=m3.deployments(snapshot),
        edges=[replace(edge, service=edge.target) for edge in snapshot.graph.edges],
        running=m3.production_placement(options.m3) if options.cluster == "production" else None,
    )


def run(options: argparse.Namespace, contender: str, seed: int) -> Iterator[tuple[str, Figures]]:
    scenario, kindred = scenario_of(options, seed), contender != "default"
    if not kindred:
        hard = options.cluster in shapes.SHAPES
        scenario = shapes.for_default_scheduler(scenario, hard_spread=hard)
    first = scenario._replace(deployments=()) if options.cluster == "one-by-one" else scenario
    steps = options.steps or SCRIPTS[options.cluster]
    cluster: Cluster
    with ExitStack() as stack:
        if options.simulate:
            pace = controllers.PRODUCTION if options.slow else controllers.BUSY_SANDBOX
            policy = Policy(goal=options.goal, manage_routing=True)
            simulated = Simulated(
                first, kindred=kindred, seed=seed, policy=policy, pace=pace, set_up_seconds=0.15
            )
            cluster = stack.enter_context(simulated)
        else:
            flags = [f"--goal={options.goal}", *REBALANCING * (contender == "rebalancing")]
            plane = stack.enter_context(ControlPlane())
            cluster = real = Real(plane, first, kindred=kindred, flags=flags)
            if contender == "rebalancing":
                real.allow_moves()
        yield from live(cluster, scenario, steps, seed)
        if contender == "rebalancing":
            moves = real.await_rebalancer()
            yield f"after {moves} moves", real.checkpoint()


def line(contender: str, step: str, runs: list[Figures]) -> str:
    node, zone, peak, nodes = map(statistics.median, zip(*runs, strict=True))
    return f"{contender:<12}{step:<20}{node:>8.1%}{zone:>8.1%}{peak:>7.2f}{nodes:>7g}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cluster", choices=SCRIPTS)
    parser.add_argument("--m3", type=Path, help="M3.json, or its folder")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS[:2])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", nargs="+", help="another script, such as: start 'release all'")
    parser.add_argument("--goal", choices=("traffic", "cost"), default="traffic")
    parser.add_argument("--simulate", action="store_true")
    parser.add_argument("--slow", action="store_true", help="pods take 5 s to start, 10 s to stop")
    options = parser.parse_args()
    if options.cluster not in shapes.SHAPES and not options.m3:
        parser.error(f"{options.cluster} needs --m3")
    if "rebalancing" in options.only if options.simulate else options.slow:
        parser.error("only a simulation can be --slow, and it has no rebalancer")

    print(f"{'node':>40}{'zone':>8}{'peak':>7}{'nodes':>7}{'seconds':>9}", flush=True)
    results: defaultdict[tuple[str, int, str], list[Figures]] = defaultdict(list)
    for seed in options.seeds:
        for contender in options.only:
            started = time.monotonic()
            for number, (step, found) in enumerate(run(options, contender, seed)):
                results[contender, number, step].append(found)
                took = time.monotonic() - started
                print(f"{line(contender, step, [found])}{took:>9.0f}", flush=True)
    print(f"\nMedians of {len(options.seeds)}")
    for (contender, _, step), runs in results.items():
        print(line(contender, step, runs))
    for contender in options.only:
        zones = [f.zone for key, runs in results.items() if key[0] == contender for f in runs]
        print(f"{contender}: {1 - statistics.mean(zones):.1%} crosses zones, over all checkpoints")


if __name__ == "__main__":
    main()
