"""The laboratory's model of the default scheduler, against the real kube-scheduler.

    python -m benchmarks.simulator_model
    python -m benchmarks.simulator_model --only crowded --runs 5

In each run the two get the same nodes and the same pods in the same order. Both break ties at
random, so the model's figure is the mean of ten tries; the figures printed are means over the runs.
`noise` is the standard deviation that tie-breaks alone give such a mean, taken from those tries.
`agreement` replays the real bindings, and counts those that went to a node with the model's top
score. It is left out from 100 nodes on, where the real sample of nodes depends on thread timing.
"""

import argparse
import statistics
from random import Random

from kindred.sandbox.control_plane import ControlPlane
from kindred.simulator.default_scheduler import DefaultScheduler
from kindred.simulator.prepared import PreparedExperiment
from testing.scheduler_model import (
    WORKLOADS,
    figures_of,
    prepared_of,
    replayed,
    schedule_for_real,
    simulated_of,
)

SHOWN = (
    "pods_placed",
    "cpu_utilisation",
    "memory_utilisation",
    "cpu_imbalance",
    "local_node",
    "local_zone",
)
TRIES = 10


def modelled(prepared: PreparedExperiment, run: int) -> list[dict[str, float]]:
    tries = []
    for seed in range(TRIES):
        simulated, pods = simulated_of(prepared, run)
        simulated.schedule(pods, DefaultScheduler(simulated, Random(seed)))
        tries.append(figures_of(simulated))
    return tries


def _noise(runs: list[list[dict[str, float]]]) -> dict[str, float]:
    means = [_means(list(figures)) for figures in zip(*runs, strict=True)]
    return {key: statistics.stdev(one[key] for one in means) for key in SHOWN}


def _means(figures: list[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.fmean(one[key] for one in figures) for key in SHOWN}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{'':<22}" + "".join(f"{key:>20}" for key in SHOWN))
    for name in options.only:
        prepared, reals, agreements = prepared_of(WORKLOADS[name]), [], []
        for run in range(options.runs):
            with ControlPlane() as cluster:
                figures, agreement = replayed(
                    prepared, run, schedule_for_real(cluster, prepared, run)
                )
            reals.append(figures)
            agreements.append(agreement)
        runs = [modelled(prepared, run) for run in range(options.runs)]
        real, model = _means(reals), _means([figures for tries in runs for figures in tries])
        error = {key: model[key] - real[key] for key in SHOWN}
        rows = {"real": real, "model": model, "error": error, "noise": _noise(runs)}
        for title, row in rows.items():
            cells = (
                f"{row[k]:>20.1f}" if k == "pods_placed" else f"{row[k]:>20.2%}" for k in SHOWN
            )
            print(f"{name + ' ' + title:<22}" + "".join(cells))
        if prepared.layouts[0].domains["node"] < 100:
            print(f"{name + ' agreement':<22}{statistics.fmean(agreements):>20.2%}", flush=True)


if __name__ == "__main__":
    main()
