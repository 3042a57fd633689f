"""Modelled savings for Online Boutique on four nodes of 2 vCPU and 8 GiB, beside the published.

    python -m benchmarks.savings PATH

The baseline is the `spread` strategy, which scores as the default scheduler does, as the mean over
the seeds. Egress is the traffic that leaves its node, with the same routing on both sides. The
calls have no volumes, so all weigh the same and the cost is that of the nodes in use.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.planner import add_effort_options, effort_of, heading, row
from kindred.placement.policy import Policy, Prices
from kindred.placement.traffic import local_share
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from testing import shapes
from testing.plan_check import check

# A node is paid for whole, whatever its system pods reserve.
NODE_PRICE = Prices().of_node(shapes.node(0, 2000, 8192))
RESERVED = (0, 400)


def measure(strategy: str, task: Task, effort: Effort, seeds: int) -> np.ndarray:
    """The means of nodes in use, and of egress with local-first and with even routing."""
    snapshot, found = task.snapshot, []
    for seed in range(seeds):
        plan = STRATEGIES[strategy](task, replace(effort, seed=seed))
        if check(task, plan) or plan.unplaced:
            raise SystemExit(f"{strategy}, seed {seed}: pods left out, or the spread rule broken.")
        egress = (
            1 - local_share(snapshot.graph.edges, plan.placement, snapshot.nodes, routing=r).node
            for r in ("local", "even")
        )
        found.append([len({n for counts in plan.placement.values() for n in counts}), *egress])
    return np.mean(found, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Model Online Boutique's savings.")
    parser.add_argument("path", type=Path, help="the folder of workloads.csv and calls.csv")
    parser.add_argument("--seeds", type=int, default=5)
    add_effort_options(parser)
    options = parser.parse_args()
    effort = effort_of(options)

    figures = "Nodes", "Egress, local-first", "Egress, even routing", "Cost a month"
    heading("Replicas", "Reserved on each node", *figures)
    for replicas, reserved in product((1, 3), RESERVED):
        snapshot = shapes.boutique(options.path, replicas=replicas, reserved=reserved)
        task = Task(snapshot=snapshot, policy=Policy(goal="cost"))
        before, after = (measure(s, task, effort, options.seeds) for s in ("spread", "kindred"))
        pairs = zip(
            ("{:g}", "{:.0%}", "{:.0%}", "${:.0f}"),
            (*before, before[0] * NODE_PRICE),
            (*after, after[0] * NODE_PRICE),
            strict=True,
        )
        cells = (f"{f.format(a)} to {f.format(b)} ({b / a - 1:+.0%})" for f, a, b in pairs)
        row(replicas, f"{reserved}m", *cells)
    row("published (Aznavouridis)", "", "-25% to -50%", "-50% to -90%", "", "-25% to -50%")


if __name__ == "__main__":
    main()
