"""Churn and faults against a real control plane. It exits 1 if a check fails.

python -m benchmarks.soak --minutes 20 --seed 1
"""

import argparse
import shutil
import sys
from pathlib import Path

from kindred.sandbox.control_plane import ControlPlane
from testing.soak import memory
from testing.soak.run import Soak, soaking

_STRETCHES = 4


def run(soak: Soak, minutes: float) -> list[str]:
    failures = []
    for number in range(1, _STRETCHES + 1):
        # One Kindred lives through all later stretches, so that a leak or a stale view adds up.
        soak.stretch(60 * minutes / _STRETCHES, kill_kindred=number == 1)
        calm = soak.calm()
        found = [f"{name}: {text}" for name, texts in calm.complaints.items() for text in texts]
        if found:
            found.append(f"the rebalancer: {soak.rig.debug('rebalance')}")
        verdict = "FAILED" if found else "passed"
        mended = ", ".join(sorted(calm.mended)) or "nothing"
        line = f"Stretch {number}: {verdict} after {calm.seconds:.0f} s of calm; mended {mended}"
        print(line, *found, sep="\n  ", flush=True)
        failures += found
    late = [*memory.growth(soak.resident), *soak.logged("Traceback")]
    summarize(soak)
    print(*late, "FAILED" if failures or late else "Passed", sep="\n")
    return failures + late


def summarize(soak: Soak) -> None:
    faults = ", ".join(f"{target} {kind} {n}" for (target, kind), n in sorted(soak.faults.items()))
    changes = ", ".join(f"{name} {n}" for name, n in soak.churn.done.most_common())
    sizes = ", ".join(f"{size / memory.MIB:.1f}" for size in memory.medians(soak.resident))
    print(f"{soak.faults.total()} faults: {faults}")
    print(f"{soak.churn.done.total()} changes: {changes}")
    print(f"Pods deleted mid-bind: {soak.trap.caught}")
    print("Pods placed by Kindred:", len(soak.logged('"Placed"')))
    started, failed = (len(soak.logged(f'"{r}"')) for r in ("Rebalanced", "RebalanceFailed"))
    print(f"Moves of the rebalancer: {started}, of which {failed} failed")
    for line in soak.logged('"RebalanceFailed"'):
        print(" ", line)
    print("Changes of routing:", len(soak.logged('"RoutingChanged"')))
    print(f"Anonymous resident MiB in each third of the later stretches: {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=20, help="of faults; calms come on top")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--bind", action="store_true", help="have Kindred bind the pods")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the processes' logs")
    options = parser.parse_args()
    with ControlPlane() as cluster, soaking(cluster, options.seed, bind=options.bind) as soak:
        try:
            sys.exit(bool(run(soak, options.minutes)))
        finally:
            for process in cluster.processes if options.logs else ():
                options.logs.mkdir(parents=True, exist_ok=True)
                shutil.copy(process.log_path, options.logs)


if __name__ == "__main__":
    main()
