"""What agents cost, on a node and in Kindred.

    python -m benchmarks.agent
    python -m benchmarks.agent --only node --connections 100000
    python -m benchmarks.agent --only cluster --nodes 1000

`node` runs the real agent on the kernel's own table, in a network namespace, and exits 1 if it
takes over a tenth of a core or 100 MiB, or miscounts. `cluster` replays agents' reports to one
Kindred, and sends the same requests to it and to another that has no agents.
"""

import argparse
import sys

from benchmarks.agent import cluster, node
from kindred.model.errors import KindredError
from testing.wire.isolation import isolate


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.agent",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", choices=("node", "cluster"))
    parser.add_argument("--connections", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2, help="of reports, 30 s apart")
    options = parser.parse_args()
    if not (options.rounds >= 1 and 10 <= options.nodes <= 5000):
        parser.error("expected --rounds from 1, and --nodes from 10 to 5000")
    if not all(1000 <= each <= 200_000 for each in options.connections):
        parser.error("expected --connections from 1000 to 200000")
    sys.stdout.reconfigure(line_buffering=True)
    faults: list[str] = []
    try:
        isolate()
        node.prepare()
        if options.only != "cluster":
            faults += node.measure(sorted(options.connections), options.rounds)
        if options.only != "node":
            faults += cluster.measure(options.nodes, options.rounds)
    except KindredError as error:
        sys.exit(str(error))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
