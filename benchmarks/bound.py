"""An upper bound on the traffic that any placement of all of M3's pods keeps on its node.

    python -m benchmarks.bound PATH [--max-share 0.5]

testing/bound.py has the method.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks import m3
from kindred.placement.policy import Policy
from kindred.planner.task import Task
from testing.bound import (
    upper_bounds,
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Bound M3's node-local traffic from above.")
    parser.add_argument("path", type=Path, help="M3.json, or its folder")
    parser.add_argument("--max-share", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=120, help="of column generation")
    options = parser.parse_args()
    task = Task(snapshot=m3.load(options.path), policy=Policy(max_share=options.max_share))
    least = 1.0
    for bound in upper_bounds(task, rounds=options.rounds):
        least = min(least, np.ceil(bound * 1e4) / 1e4)
        print(f"At most {least:.2%} stays local ({time.process_time():.0f} s of CPU).", flush=True)


if __name__ == "__main__":
    main()
