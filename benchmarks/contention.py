"""Modelled utilisation of nodes under workloads of four classes, by strategy.

    python -m benchmarks.contention

Each case is built round a placement with every resource of every node under 60%. A node's
utilisation is that of its busiest resource, summed here from the pods' use. Requests follow CPU and
memory use loosely and say nothing of network or storage, and the workloads call each other, so
traffic pulls against even load. `spread` scores as the default scheduler does. The Mann-Whitney
test is two-sided and takes one figure from each seed, since the nodes of one case are not
independent. The exit status is 1 if Kindred leaves a node over the ceiling or a pod out.
"""

import argparse

import numpy as np
from msgspec.structs import replace
from scipy.stats import mannwhitneyu

from benchmarks.planner import add_effort_options, effort_of, heading, row
from kindred.placement.policy import Policy
from kindred.planner.task import Task
from testing.contention import CEILING, case, measure

RUNS = {
    "spread": ("spread", Policy()),
    "contention": ("contention", Policy()),
    "kindred": ("kindred", Policy()),
    "kindred, goal balance": ("kindred", Policy(goal="balance")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Model node utilisation under mixed classes.")
    parser.add_argument("--seeds", type=int, default=30)
    add_effort_options(parser)
    options = parser.parse_args()
    effort = effort_of(options)

    loads = "Utilisation, mean least to mean most", "Extremes", f"Nodes over {CEILING:.0%}"
    heading("Strategy", *loads, "p, hottest node", "p, range", "Unplaced", "Traffic on node")
    cases = [case(seed) for seed in range(options.seeds)]
    baseline, failures = None, []
    for name, (strategy, policy) in RUNS.items():
        runs = [
            measure(strategy, Task(snapshot=snapshot, policy=policy), replace(effort, seed=seed))
            for seed, snapshot in enumerate(cases)
        ]
        load, unplaced, local = (np.array(column) for column in zip(*runs, strict=True))
        samples, hot = (load.max(axis=1), np.ptp(load, axis=1)), load > CEILING + 1e-9
        if baseline is None:
            baseline, p_values = samples, ["", ""]
        else:
            p_values = [
                f"{mannwhitneyu(*two).pvalue:.1g}" for two in zip(samples, baseline, strict=True)
            ]
        row(
            name,
            f"{load.min(axis=1).mean():.0%} to {load.max(axis=1).mean():.0%}",
            f"{load.min():.0%} to {load.max():.0%}",
            f"{hot.sum()} of {hot.size}",
            *p_values,
            unplaced.sum(),
            f"{local.mean():.0%}",
        )
        if strategy == "kindred" and (bad := np.flatnonzero(hot.any(axis=1) | (unplaced > 0))).size:
            failures.append(f"{name}: a hot node or an unplaced pod with seeds {bad.tolist()}")
    row("published default (Nagaraj)", "30% to 90%", *[""] * 6)
    row("published contention-aware", "50% to 65%", "", "", "< 0.05", "", "", "")
    if failures:
        raise SystemExit("\n".join(["", *failures]))


if __name__ == "__main__":
    main()
