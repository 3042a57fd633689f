"""Every strategy on M3, Online Boutique and generated clusters, in one table.

    python -m benchmarks.planner --m3 PATH --boutique PATH
    python -m benchmarks.planner --m3 PATH --only targets    # 10 minutes: the long searches
    python -m benchmarks.planner --only small                # against the exact optimum
    python -m benchmarks.planner --m3 PATH --only delivered  # through kube-proxy, over three zones
    python -m benchmarks.planner --m3 PATH --only decision   # what Services add to scoring a pod

Each plan is checked against capacity and the spread rule by code that the planner does not use.
The exit status is 1 if a plan overfills a node, or Kindred loses or misses a target.
"""

import argparse
import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import m3
from kindred.model.plan import Placement
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.placement.decision import decide
from kindred.placement.policy import Policy
from kindred.placement.routing import Delivered, delivered
from kindred.placement.traffic import local_share
from kindred.planner.search import warm_up
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Board, Effort, Task
from kindred.report.baseline import by_default_scheduler
from testing import exact, shapes
from testing.plan_check import check

PUBLISHED = 0.8495
OPTIMAL_SHARE = 0.95
NO_SPREAD = Policy(max_share=1.0)
MANAGED = Policy(manage_routing=True)
# What a plan of M3 over three zones must deliver in `kindred plan`'s default time.
ON_NODE, IN_ZONE, PLAN_SECONDS = 0.75, 0.88, 10.0


class Outcome(NamedTuple):
    on_node: float
    in_zone: float
    nodes: int
    unplaced: int
    # Replicas beyond the spread rule's cap, on nodes and in zones.
    crowded: int
    objective: float
    seconds: float


class Target(NamedTuple):
    name: str
    policy: Policy
    seconds: float
    on_node: float
    nodes: int = 96


TARGETS = (
    Target("max-share 1", NO_SPREAD, 2, PUBLISHED),
    Target("max-share 1", NO_SPREAD, 10, 0.83),
    Target("max-share 1", NO_SPREAD, 60, 0.86),
    Target("max-share 1, least cost", replace(NO_SPREAD, goal="cost"), 60, 0.84, nodes=76),
    Target("spread rule", Policy(), 60, 0.75),
)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def add_effort_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--budget", type=float, default=1.0, help="seconds for each search")
    parser.add_argument("--steps", type=int, help="in place of a budget, for repeatable plans")
    parser.add_argument("--workers", type=int, default=2)


def effort_of(options: argparse.Namespace) -> Effort:
    """Also compiles the search, so that no run pays for that."""
    warm_up()
    return Effort(
        seconds=options.budget, steps=options.steps, workers=options.workers, clock=time.monotonic
    )


def run(strategy: str, task: Task, effort: Effort) -> Outcome:
    start = time.monotonic()
    plan = STRATEGIES[strategy](task, effort)
    seconds = time.monotonic() - start
    snapshot = task.snapshot
    local = local_share(snapshot.graph.edges, plan.placement, snapshot.nodes, routing="local")
    used = {node for counts in plan.placement.values() for node in counts}
    unplaced = sum(plan.unplaced.values())
    return Outcome(*local, len(used), unplaced, check(task, plan), plan.cost, seconds)


def show(cluster: str, strategy: str, found: Outcome) -> None:
    shares = f"{found.on_node:.2%}", f"{found.in_zone:.2%}"
    counts = found.nodes, found.unplaced, found.crowded
    row(cluster, strategy, *shares, *counts, f"{found.objective:.6g}", f"{found.seconds:.1f}")


def compare(name: str, task: Task, effort: Effort) -> Iterator[str]:
    """Prints a row for each strategy, and yields a line for each that beats Kindred."""
    outcomes = {}
    for strategy in STRATEGIES:
        outcomes[strategy] = found = run(strategy, task, effort)
        show(name, strategy, found)
        ours = outcomes["kindred"]
        if found.objective < ours.objective - 1e-6:
            yield f"{name}: {strategy} has a lower objective"
        as_sound = found.unplaced <= ours.unplaced and found.crowded <= ours.crowded
        if (
            as_sound
            and found.on_node > ours.on_node + 1e-9
            and found.in_zone >= ours.in_zone - 1e-9
        ):
            yield f"{name}: {strategy} keeps more traffic local"


def clusters(options: argparse.Namespace) -> Iterator[tuple[str, Task]]:
    if options.m3:
        snapshot = m3.load(options.m3)
        yield "M3, max-share 1", Task(snapshot=snapshot, policy=NO_SPREAD)
        yield "M3, spread rule", Task(snapshot=snapshot)
    for replicas in (1, 3) if options.boutique else ():
        snapshot = shapes.boutique(options.boutique, replicas=replicas)
        yield f"Online Boutique x{replicas}", Task(snapshot=snapshot)
    for name, shape in shapes.SHAPES.items():
        yield name, Task(snapshot=shape(options.seed))


def check_scorer(path: Path) -> Iterator[str]:
    result = (path if path.is_dir() else path.parent) / "best-published-placement.json"
    snapshot, placement = m3.load(path), m3.published_placement(path, result)
    local = local_share(snapshot.graph.edges, placement, snapshot.nodes, routing="local")
    used = {node for counts in placement.values() for node in counts}
    row("M3, max-share 1", "best published", *(f"{s:.2%}" for s in local), len(used), 0, 0, "", "")
    if not math.isclose(local.node, PUBLISHED, abs_tol=5e-5):
        yield f"the scorer gives the published placement {local.node:.2%}, not {PUBLISHED:.2%}"


def targets(
    snapshot: Snapshot, effort: Effort, chosen: Sequence[int], scale: float
) -> Iterator[str]:
    """The median of three seeds. Every seed must place all pods and keep the spread rule."""
    for target in (TARGETS[number - 1] for number in chosen):
        cluster = snapshot
        if target.policy.goal == "cost":
            equal = {name: replace(node, price=100.0) for name, node in snapshot.nodes.items()}
            cluster = replace(snapshot, nodes=equal)
        task, seconds = Task(snapshot=cluster, policy=target.policy), target.seconds * scale
        runs = sorted(
            run("kindred", task, replace(effort, seed=effort.seed + i, seconds=seconds, steps=None))
            for i in range(3)
        )
        name = f"M3, {target.name}"
        spread = f"{runs[0].on_node:.2%} to {runs[2].on_node:.2%}"
        show(name, f"kindred, {seconds:g} s ({spread})", runs[1])
        if runs[1].on_node < target.on_node:
            yield f"{name}, {seconds:g} s: under {target.on_node:.2%}"
        if statistics.median(found.nodes for found in runs) > target.nodes:
            yield f"{name}, {seconds:g} s: more than {target.nodes} nodes"
        if any(found.unplaced or found.crowded for found in runs):
            yield f"{name}, {seconds:g} s: a seed leaves pods out or breaks the spread rule"


def small_cases(effort: Effort, cases: int) -> Iterator[str]:
    optimal: Counter[str] = Counter()
    misses = []
    for seed in range(effort.seed, effort.seed + cases):
        task = exact.small_case(seed)
        best = exact.optimum(task)
        for strategy in STRATEGIES:
            found = run(strategy, task, effort)
            hit = not found.unplaced and not found.crowded and found.on_node > best - 1e-9
            optimal[strategy] += hit
            if strategy == "kindred" and not hit:
                misses.append(f"seed {seed} ({found.on_node:.2%} of a possible {best:.2%})")
    heading("Strategy", f"Optimal, of {cases} small cases")
    for strategy, count in optimal.items():
        row(strategy, f"{count / cases:.1%}")
    print("\nKindred's misses:", ", ".join(misses) or "none")
    if optimal["kindred"] < OPTIMAL_SHARE * cases:
        yield f"optimal on under {OPTIMAL_SHARE:.0%} of the small cases"


def zoned_clusters(options: argparse.Namespace) -> Iterator[tuple[str, Snapshot]]:
    if options.m3:
        yield "M3", shapes.in_zones(m3.load(options.m3))
    for name, shape in shapes.SHAPES.items():
        yield name, shapes.in_zones(shape(options.seed))


def delivered_traffic(options: argparse.Namespace, effort: Effort) -> Iterator[str]:
    """Over three zones, with a Service in front of each target and the default spread rule."""
    heading("Cluster", "Placement", "Routing", "On node", "In zone", "Peak load", "Overloaded")
    for name, plain in zoned_clusters(options):
        managed, close = shapes.routed(plain), shapes.routed(plain, "zone")
        own = replace(effort, seconds=PLAN_SECONDS) if name == "M3" else effort
        default = by_default_scheduler(Task(snapshot=plain), options.seed).ledger.placement()
        show_delivered(name, "default scheduler", close, Policy(), default)
        show_delivered(name, "default scheduler", managed, MANAGED, default)
        show_delivered(name, "kindred", close, Policy(), planned(close, Policy(), own))
        overlap = planned(managed, Policy(routing="local"), own)
        show_delivered(name, "kindred --routing local", managed, MANAGED, overlap)
        found = show_delivered(name, "kindred", managed, MANAGED, planned(managed, MANAGED, own))
        if not all(one.is_safe(MANAGED.max_endpoint_load) for one in found.services.values()):
            yield f"{name}: an endpoint is overloaded under managed routing"
        if name == "M3" and (found.node < ON_NODE or found.zone < IN_ZONE):
            yield f"M3: under {ON_NODE:.0%} on the node or {IN_ZONE:.0%} in the zone"


def planned(snapshot: Snapshot, policy: Policy, effort: Effort) -> Placement:
    plan = STRATEGIES["kindred"](task := Task(snapshot=snapshot, policy=policy), effort)
    if (crowded := check(task, plan)) or plan.unplaced:
        print(f"Next: {sum(plan.unplaced.values())} unplaced, {crowded} over the spread cap.")
    return plan.placement


def show_delivered(
    cluster: str, by: str, snapshot: Snapshot, policy: Policy, placement: Placement
) -> Delivered:
    found = delivered(snapshot.graph.edges, snapshot.services, placement, snapshot.nodes, policy)
    over = sum(not one.is_safe(policy.max_endpoint_load) for one in found.services.values())
    routing = "nearest safe" if policy.manage_routing else "PreferClose"
    shares = f"{found.node:.1%}", f"{found.zone:.1%}"
    row(cluster, by, routing, *shares, f"{found.peak_load:.2f}", over)
    return found


def decisions(options: argparse.Namespace, effort: Effort) -> None:
    """The CPU time to score every node for one more pod of a workload that has traffic."""
    heading("Cluster", "Services", "Microseconds", "Ratio to none")
    for name, plain in zoned_clusters(options):
        plan = STRATEGIES["kindred"](Task(snapshot=plain), effort)
        cases = {
            "none": Task(snapshot=plain),
            "no routing set": Task(snapshot=shapes.routed(plain)),
            "PreferClose": Task(snapshot=shapes.routed(plain, "zone")),
            "managed": Task(snapshot=shapes.routed(plain), policy=MANAGED),
        }
        spent = {}
        for title, task in cases.items():
            (board := Board(task)).follow(plan)
            ledger, offered = board.ledger, list(plain.nodes)
            pods = [Pod("", "", key, ledger.workloads[key].spec) for key in ledger.edges_of] * 10
            start = time.process_time()
            for pod in pods:
                decide(ledger, pod, offered, plan)
            spent[title] = (time.process_time() - start) / len(pods)
            row(name, title, f"{spent[title] * 1e6:.0f}", f"{spent[title] / spent['none']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the placement strategies.")
    parser.add_argument("--m3", type=Path, help="the folder of M3.json and its published placement")
    parser.add_argument("--boutique", type=Path, help="the folder of workloads.csv and calls.csv")
    parts = ("strategies", "targets", "small", "delivered", "decision")
    parser.add_argument("--only", nargs="+", choices=parts, default=["strategies", "small"])
    numbers = range(1, len(TARGETS) + 1)
    parser.add_argument("--targets", nargs="+", type=int, choices=numbers, default=numbers)
    parser.add_argument("--scale", type=float, default=1.0, help="of the targets' budgets")
    parser.add_argument("--cases", type=int, default=100, help="small random cases")
    parser.add_argument("--seed", type=int, default=0)
    add_effort_options(parser)
    options = parser.parse_args()
    if "targets" in options.only and not options.m3:
        parser.error("the targets need --m3")
    effort = replace(effort_of(options), seed=options.seed)

    failures: list[str] = []
    if {"strategies", "targets"} & set(options.only):
        counts = "Nodes", "Unplaced", "Over spread cap"
        heading("Cluster", "Strategy", "On node", "In zone", *counts, "Objective", "Seconds")
        failures += check_scorer(options.m3) if options.m3 else ()
    if "targets" in options.only:
        failures += targets(m3.load(options.m3), effort, options.targets, options.scale)
    for name, task in clusters(options) if "strategies" in options.only else ():
        failures += compare(name, task, effort)
    if "small" in options.only:
        failures += small_cases(effort, options.cases)
    if "delivered" in options.only:
        failures += delivered_traffic(options, effort)
    if "decision" in options.only:
        decisions(options, effort)
    if failures:
        raise SystemExit("\n".join(["", *failures]))


if __name__ == "__main__":
    main()
