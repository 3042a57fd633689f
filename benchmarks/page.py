"""The CPU time that the cluster page's data takes: the first time, and after one rollout.

    python -m benchmarks.page [NODES]

Its peer is building one ledger of the same cluster.
"""

import sys
import time
from collections.abc import Callable

import msgspec
from frozendict import frozendict
from msgspec.structs import replace

from benchmarks.scale.world import ZONES, World
from kindred.model.graph import Graph, Service
from kindred.model.node import ZONE_LABEL, Node
from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.replicas import status_of, statuses_of
from kindred.report.overview import Overviews, PageData
from kindred.report.page_advice import Advised


def cluster(size: int) -> Snapshot:
    world, room = World(size, seed=1), frozendict(cpu=16_000, memory=64 << 30)
    workloads, pods = {}, {}
    for one in world.services:
        spec = PodSpec(one.namespace, requests=frozendict(cpu=one.needs[0], memory=512 << 20))
        workloads[one.key] = Workload(one.key, one.replicas, spec)
        pods |= {p.name: Pod(p.name, p.name, one.key, spec, p.node, ready=True) for p in one.pods}
    return Snapshot(
        nodes={
            name: Node(name, room, frozendict({ZONE_LABEL: ZONES[row % len(ZONES)]}))
            for name, row in world.rows.items()
        },
        workloads=workloads,
        pods=pods,
        graph=Graph(tuple(replace(e, service=e.target) for s in world.services for e in s.edges)),
        services={key: Service(key, (key,), "local") for key in workloads},
    )


def report(title: str, work: Callable[[], object]) -> None:
    started = time.process_time()
    work()
    print(f"{title:32}{time.process_time() - started:6.2f} s")


def main() -> None:
    snapshot = cluster(int(sys.argv[1]) if sys.argv[1:] else 5000)
    statuses, overviews = statuses_of(snapshot), Overviews()

    def make() -> bytes:
        data = PageData(snapshot=snapshot, statuses=statuses)
        return msgspec.json.encode(overviews.make(data, Advised()))

    print(f"{len(snapshot.nodes):,} nodes and {len(snapshot.pods):,} pods")
    report("One ledger", lambda: Ledger(snapshot, Policy()))
    report("The page's data, at first", make)
    key, rolled = next(iter(statuses.items()))
    statuses[key] = status_of(rolled.workload, rolled.pods[1:])
    report("After a workload has changed", make)


if __name__ == "__main__":
    main()
