"""The M3 cluster through a real kube-scheduler, scored from the API server's bindings.

    python -m benchmarks.scheduler PATH --runs 5                   # all pods pending at the start
    python -m benchmarks.scheduler PATH --only affinity kindred-share-1 kindred-bind
    python -m benchmarks.scheduler PATH --arrival one-by-one --only affinity kindred --runs 1
    python -m benchmarks.scheduler PATH --only default killed frozen --runs 1
    python -m benchmarks.scheduler PATH --nodes 1000 --runs 5
    python -m benchmarks.scheduler PATH --zones 3 --runs 1         # what kube-proxy would deliver

Every run has a control plane of its own, and the contenders take turns. A burst's pods are made
once by the real controllers, and each run starts from a copy of that etcd.

Pods per second are counted from the first binding to the last. CPU times are milliseconds a pod.
`CPU` is the scheduler's and Kindred's together, from the scheduler's start to the last binding, and
`Kindred` is its part of that. `ahead` is what Kindred spent before, on starting and planning. With
`--drain`, `after` is what both spent afterwards, until Kindred had sent its Events.

`planned` is the share of pods that ended in a slot of the plan that Kindred had just before the
scheduler started. `hits` is Kindred's own count of decisions that followed its plan of the moment.
`kindred-bind` has the bind verb. `killed` and `frozen` are Kindred after SIGKILL and SIGSTOP; a
frozen run ends after a few pods.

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
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import httpx
import psutil
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import delivery, m3
from kindred.cli.scheduler_config import configuration
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.objective import count_moves
from kindred.placement.traffic import local_share
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import placement_of
from kindred.sandbox.processes import Process, wait_for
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
    planned: float | None
    hits: float | None
    pods_per_second: float
    # Milliseconds of CPU time for each pod.
    cpu: float
    kindred_cpu: float | None
    ahead: float | None
    after: float | None


_COLUMNS = {
    "placed": ".0f",
    "local": ".2%",
    "planned": ".2%",
    "hits": ".2%",
    "pods/s": ".1f",
    "CPU": ".3f",
    "Kindred": ".3f",
    "ahead": ".3f",
    "after": ".3f",
}


class Setup(NamedTuple):
    snapshot: Snapshot
    # Where a burst's etcd is kept. None if the workloads arrive one by one.
    folder: Path | None
    head_start: float
    drain: bool

    @property
    def pods(self) -> int:
        return sum(workload.replicas for workload in self.snapshot.workloads.values())

    def cluster_objects(self) -> list[Object]:
        return [objects.namespace(m3.NAMESPACE), *m3.node_objects(self.snapshot)]

    def saved_burst(self, *, pod_affinity: bool) -> Path | None:
        if self.folder is None:
            return None
        if not (path := self.folder / ("affinity" if pod_affinity else "plain")).exists():
            with ControlPlane() as cluster:
                api, deployments = (
                    cluster.api,
                    m3.deployments(self.snapshot, pod_affinity=pod_affinity),
                )
                api.create_all([*self.cluster_objects(), *deployments])
                cluster.start_controller_manager()

                def made() -> int:
                    return sum(each["status"].get("replicas", 0) for each in api.list("Deployment"))

                wait_for(lambda: made() == self.pods, "all pods to exist", timeout=300, interval=1)
                cluster.save(path)
        return path


def run(setup: Setup, contender: str, seed: int) -> Result:
    snapshot, pod_affinity = setup.snapshot, contender == "affinity"
    saved = setup.saved_burst(pod_affinity=pod_affinity)
    with ControlPlane(saved=saved) as cluster:
        api, deployments = cluster.api, []
        progress = Progress(api)
        if saved:
            wait_for(lambda: len(progress.created) == setup.pods, "the saved pods")
        else:
            deployments = m3.deployments(snapshot, pod_affinity=pod_affinity)
            random.Random(seed).shuffle(deployments)
            api.create_all(setup.cluster_objects())
            cluster.start_controller_manager()

        # The stock scheduler, under the name that the pods ask for.
        config: dict[str, Any] = {"profiles": [{"schedulerName": "kindred"}]}
        kindred = plan = None
        if contender not in ("default", "affinity"):
            flags = ["--max-share", "1"] if contender == "kindred-share-1" else []
            kindred = cluster.start_kindred(*flags)
            config = configuration(kindred.url, bind=contender == "kindred-bind")
            if contender == "killed":
                kindred.kill()
            elif contender == "frozen":
                kindred.pause()
            elif saved:
                time.sleep(setup.head_start)
                plan = _get(f"{kindred.url}/debug/plan").json()["placement"]
        kindred = kindred if contender.startswith("kindred") else None
        ahead = cpu_seconds(kindred)
        scheduler = cluster.start_scheduler(config)

        wanted = FROZEN_PODS if contender == "frozen" else setup.pods
        arrived = 0
        for deployment in deployments:
            api.create(deployment)
            arrived = min(arrived + deployment["spec"]["replicas"], wanted)
            progress.await_settled(arrived)
            if arrived == wanted:
                break
        progress.await_settled(wanted)
        own, per_pod, after = cpu_seconds(kindred) - ahead, 1000 / wanted, None
        both = own + cpu_seconds(scheduler)
        if kindred and setup.drain:
            _await_events(kindred, len(progress.bound_at))
            after = (cpu_seconds(kindred) + cpu_seconds(scheduler) - ahead - both) * per_pod
        placement = placement_of(api.list("Pod"))
        return Result(
            placed=sum(sum(counts.values()) for counts in placement.values()),
            local=local_traffic(snapshot, placement),
            planned=None if plan is None else _in_slots(placement, plan) / setup.pods,
            hits=_hit_share(kindred.url) if kindred else None,
            pods_per_second=progress.rate(),
            cpu=both * per_pod,
            kindred_cpu=own * per_pod if kindred else None,
            ahead=ahead * per_pod if kindred else None,
            after=after,
        )


def cpu_seconds(process: Process | None) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2]) if process else 0.0


def _await_events(kindred: Process, pods: int) -> None:
    def sent() -> float:
        return sum(_by_result(kindred.url, "kindred_events_total").values())

    wait_for(lambda: sent() >= pods, "Kindred's Events", timeout=300, interval=1)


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
    return _by_result(url, "kindred_slots_total")


def _by_result(url: str, metric: str) -> dict[str, float]:
    families = text_string_to_metric_families(_get(f"{url}/metrics").text)
    samples = (s for family in families for s in family.samples if s.name == metric)
    return {sample.labels["result"]: sample.value for sample in samples}


def _hit_share(url: str) -> float:
    counts = slot_counts(url)
    return counts["hit"] / max(sum(counts.values()), 1)


def median(results: list[Result]) -> Result:
    columns = zip(*results, strict=True)
    return Result._make(None if None in each else statistics.median(each) for each in columns)


def line(name: str, result: Result) -> str:
    pairs = zip(result, _COLUMNS.values(), strict=True)
    cells = ("" if value is None else format(value, form) for value, form in pairs)
    return f"{name:<16}" + "".join(f"{cell:>9}" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, help="M3.json, or its folder")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=["default", "kindred"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--arrival", choices=("burst", "one-by-one"), default="burst")
    parser.add_argument("--head-start", type=float, default=15, help="seconds for Kindred to plan")
    parser.add_argument("--nodes", type=int, help="repeat M3's nodes until there are this many")
    parser.add_argument("--zones", type=int, default=0, help="with zones, Services and routing")
    parser.add_argument("--drain", action="store_true", help="wait for Kindred's Events too")
    options = parser.parse_args()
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

    print(" " * 16 + "".join(f"{title:>9}" for title in _COLUMNS), flush=True)
    results: dict[str, list[Result]] = {name: [] for name in options.only}
    with TemporaryDirectory() as folder:
        saved = Path(folder) if options.arrival == "burst" else None
        runs = Setup(snapshot, saved, options.head_start, options.drain)
        for seed in range(options.runs):
            for name, own in results.items():
                own.append(run(runs, name, seed))
                print(line(name, own[-1]), flush=True)

    print(f"\nMedians of {options.runs}; {runs.pods} pods, {options.arrival}")
    medians = {name: median(own) for name, own in results.items()}
    for name, result in medians.items():
        print(line(name, result))
    if peer := medians.pop("default", None):
        for name, result in medians.items():
            speed, cpu = result.pods_per_second / peer.pods_per_second, result.cpu / peer.cpu
            print(f"{name} to default: {speed:.2f} x the pods a second, {cpu:.2f} x the CPU time")


if __name__ == "__main__":
    main()
