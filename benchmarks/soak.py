"""Churn and faults against a real control plane. It exits 1 if a check fails.

python -m benchmarks.soak --minutes 12 --seed 1
"""

import argparse
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kindred.sandbox.control_plane import ControlPlane
from testing.soak import memory, moves
from testing.soak.run import Soak, soaking

_STRETCH_SECONDS = 120


def stretches(soak: Soak, minutes: float) -> Iterator[str]:
    """Gives the complaints of each calm."""
    count = max(round(60 * minutes / _STRETCH_SECONDS), 2)
    for number in range(1, count + 1):
        # One Kindred lives through all later stretches, so that a leak or a stale view adds up.
        started = time.monotonic()
        soak.stretch(60 * minutes / count, kill_kindred=number <= max(count // 4, 1))
        took, calm = time.monotonic() - started, soak.calm()
        found = [f"{name}: {text}" for name, texts in calm.complaints.items() for text in texts]
        if found:
            found.append(f"the rebalancer: {soak.rig.debug('rebalance')}")
        verdict = "FAILED" if found else "passed"
        slow = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in calm.failing.items())
        line = f"Stretch {number}, {took:.0f} s: {verdict} after {calm.seconds:.0f} s of calm"
        print(f"{line}; waited for {slow or 'nothing'}", *found, sep="\n  ", flush=True)
        yield from found


def run(soak: Soak, minutes: float) -> list[str]:
    failures: list[str] = []
    try:
        failures.extend(stretches(soak, minutes))
    except KeyboardInterrupt:
        if not soak.resident:
            raise
        failures.append(interrupted := "Interrupted, so these figures are of a part of the run")
        print(interrupted)
    work, failed = soak.work(), soak.failed_moves()
    summarize(soak, work, failed)
    late = [*soak.witness.harms, *memory.growth(soak.resident), *soak.logged("Traceback")]
    late += [f"{what}: none, so that was not tested" for what, done in work.items() if not done]
    late += [f"No cause: {move.message}" for move, why in failed if why == moves.UNEXPLAINED]
    print(*late, "FAILED" if failures or late else "Passed", sep="\n")
    return failures + late


def summarize(soak: Soak, work: dict[str, int], failed: list[tuple[moves.Failure, str]]) -> None:
    kinds = Counter(f"{outage.target} {outage.kind}" for outage in soak.outages)
    for name, counts in {"faults": kinds, "changes": soak.churn.done}.items():
        print(f"{counts.total()} {name}:", ", ".join(f"{k} {n}" for k, n in counts.most_common()))
    for what, count in work.items():
        print(f"{what}: {count}")
    print(f"Evictions from a workload with no replica to spare: {len(soak.witness.harms)}")
    print(f"Moves that failed: {len(failed)}")
    for cause, count in Counter(why for _, why in failed).most_common():
        print(f"  {count}: {cause}")
        print(*(f"      {move.message}" for move, why in failed if why == cause), sep="\n")
    sizes = ", ".join(f"{size / memory.MIB:.1f}" for size in memory.medians(soak.resident))
    print(f"Anonymous resident MiB in each third of the later stretches: {sizes}")


def keep_logs(soak: Soak, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for process in soak.rig.cluster.processes:
        shutil.copy(process.log_path, folder)
    history = (*soak.outages, *soak.churn.changes, *soak.witness.lives.copy().items())
    (folder / "history.log").write_text("".join(f"{each}\n" for each in history))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=12, help="of faults; calms come on top")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--bind", action="store_true", help="have Kindred bind the pods")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the processes' logs")
    options = parser.parse_args()
    with ControlPlane() as cluster, soaking(cluster, options.seed, bind=options.bind) as soak:
        try:
            sys.exit(bool(run(soak, options.minutes)))
        finally:
            if options.logs:
                keep_logs(soak, options.logs)


if __name__ == "__main__":
    main()
