"""The M3 cluster through a real kube-scheduler, scored from the API server's bindings.

    python -m benchmarks.scheduler PATH                            # all pods pending at the start
    python -m benchmarks.scheduler PATH --arrival one-by-one --only affinity kindred --runs 1
    python -m benchmarks.scheduler PATH --only default killed frozen --runs 1
    python -m benchmarks.scheduler PATH --nodes 1000 --only default kindred --runs 5
    python -m benchmarks.scheduler PATH --zones 3 --runs 1         # what kube-proxy would deliver

Every run has a control plane of its own, and the contenders take turns. Pods per second are counted
from the first binding to the last. `planned` is the share of pods that ended in a slot of the plan
that Kindred had just before the scheduler started. `hits` is Kindred's own count of decisions that
followed its plan of the moment. `kindred-bind` has the bind verb. `killed` and `frozen` are Kindred
after SIGKILL and SIGSTOP; a frozen run ends after a few pods.

`--zones` deals the nodes to zones and gives each target a Service. Its contenders are
`default`, which is then given each routing in turn, and `kindred`, which manages routing itself.
The figures are modelled from the bindings and the EndpointSlices' hints. `peak` is the busiest
endpoint's multiple of an even share, and `over` counts the Services with one over the limit.
The rows of `kindred plan` are that command's own figures for the same manifests.
"""

import argparse
import random
import statistics
import time
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import httpx
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import delivery, m3
from kindred.cli.scheduler_config import configuration
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.objective import count_moves
from kindred.placement.traffic import local_share
from kindred.sandbox import objects
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import placement_of
from kindred.sandbox.processes import wait_for
from testing.progress import Progress

CONTENDERS = (
    "default",
    "affinity",
    "kindred-share-1",
    "kindred",
    "kindred-bind",
    "killed",
    "frozen",
)
FROZEN_PODS = 8


class Result(NamedTuple):
    placed: float
    local: float
    pods_per_second: float
    planned: float | None
    hits: float | None


def run(snapshot: Snapshot, contender: str, *, burst: bool, head_start: float, seed: int) -> Result:
    stock = contender in ("default", "affinity")
    deployments = m3.deployments(
        snapshot,
        scheduler="default-scheduler" if stock else "kindred",
        pod_affinity=contender == "affinity",
    )
    random.Random(seed).shuffle(deployments)
    total = sum(workload.replicas for workload in snapshot.workloads.values())
    with ControlPlane() as cluster:
        api = cluster.api
        api.create_all([objects.namespace(m3.NAMESPACE), *m3.node_objects(snapshot)])
        progress = Progress(api)
        if burst:
            api.create_all(deployments)
        cluster.start_controller_manager()
        if burst:
            wait_for(lambda: len(progress.created) == total, "all pods to exist", timeout=300)

        config, plan = None, None
        if not stock:
            flags = ["--max-share", "1"] if contender == "kindred-share-1" else []
            kindred = cluster.start_kindred(*flags)
            config = configuration(kindred.url, bind=contender == "kindred-bind")
            if contender == "killed":
                kindred.kill()
            elif contender == "frozen":
                kindred.pause()
            elif burst:
                time.sleep(head_start)
                plan = _get(f"{kindred.url}/debug/plan").json()["placement"]
        cluster.start_scheduler(config)

        wanted = FROZEN_PODS if contender == "frozen" else total
        arrived = 0
        for deployment in () if burst else deployments:
            api.create(deployment)
            arrived = min(arrived + deployment["spec"]["replicas"], wanted)
            progress.await_settled(arrived)
            if arrived == wanted:
                break
        progress.await_settled(wanted)
        placement = placement_of(api.list("Pod"))
        return Result(
            placed=sum(sum(counts.values()) for counts in placement.values()),
            local=local_traffic(snapshot, placement),
            pods_per_second=progress.rate(),
            planned=None if plan is None else _in_slots(placement, plan) / total,
            hits=_hit_share(kindred.url) if contender.startswith("kindred") else None,
        )


def local_traffic(snapshot: Snapshot, placement: Placement) -> float:
    """By the local-first measure. An edge with an end that was never placed counts as remote."""
    edges = snapshot.graph.edges
    running = sum(e.weight for e in edges if e.source in placement and e.target in placement)
    share = local_share(edges, placement, snapshot.nodes, routing="local").node
    return share * running / sum(edge.weight for edge in edges)


def _in_slots(placement: Placement, plan: Placement) -> int:
    return sum(sum(counts.values()) for counts in placement.values()) - count_moves(placement, plan)


def _get(url: str) -> httpx.Response:
    return httpx.get(url, trust_env=False, timeout=30).raise_for_status()


def slot_counts(url: str) -> dict[str, float]:
    """Kindred's decisions so far, as `hit` and `miss`."""
    families = text_string_to_metric_families(_get(f"{url}/metrics").text)
    samples = (s for family in families for s in family.samples if s.name == "kindred_slots_total")
    return {sample.labels["result"]: sample.value for sample in samples}


def _hit_share(url: str) -> float:
    counts = slot_counts(url)
    return counts["hit"] / max(sum(counts.values()), 1)


def median(results: list[Result]) -> Result:
    columns = zip(*results, strict=True)
    return Result._make(None if None in each else statistics.median(each) for each in columns)


def line(name: str, result: Result) -> str:
    shares = (result.local, result.planned, result.hits)
    cells = "".join(" " * 9 if share is None else f"{share:>9.2%}" for share in shares)
    return f"{name:<16}{result.placed:>8.0f}{cells}{result.pods_per_second:>9.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, help="M3.json, or its folder")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--arrival", choices=("burst", "one-by-one"), default="burst")
    parser.add_argument("--head-start", type=float, default=15, help="seconds for Kindred to plan")
    parser.add_argument("--nodes", type=int, help="repeat M3's nodes until there are this many")
    parser.add_argument("--zones", type=int, default=0, help="with zones, Services and routing")
    options = parser.parse_args()
    options.only = options.only or (delivery.CONTENDERS if options.zones else CONTENDERS[:4])
    if options.zones and (options.arrival != "burst" or {*options.only} - {*delivery.CONTENDERS}):
        parser.error("--zones has only `default` and `kindred`, with all pods pending at the start")
    snapshot = m3.load(options.path)
    if options.nodes:
        kinds = zip(range(options.nodes), cycle(snapshot.nodes.values()))
        nodes = [replace(node, name=f"node-{number:04}") for number, node in kinds]
        snapshot = replace(snapshot, nodes={node.name: node for node in nodes})
    if options.zones:
        setup = delivery.Setup(snapshot, options.zones, options.head_start)
        delivery.compare(setup, options.only, options.runs)
        return

    print(f"{'placed':>24}{'local':>9}{'planned':>9}{'hits':>9}{'pods/s':>9}", flush=True)
    results: dict[str, list[Result]] = {name: [] for name in options.only}
    for seed in range(options.runs):
        for name, runs in results.items():
            burst = options.arrival == "burst"
            runs.append(run(snapshot, name, burst=burst, head_start=options.head_start, seed=seed))
            print(line(name, runs[-1]), flush=True)

    total = sum(workload.replicas for workload in snapshot.workloads.values())
    print(f"\nMedians of {options.runs}; {total} pods, {options.arrival}")
    medians = {name: median(runs) for name, runs in results.items()}
    for name, result in medians.items():
        peer = medians.get("default")
        ratio = f"  {result.pods_per_second / peer.pods_per_second:.3f} x default" if peer else ""
        print(line(name, result) + ratio)


if __name__ == "__main__":
    main()
