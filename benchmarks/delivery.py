"""`benchmarks.scheduler --zones`: what a placement and the routing in force deliver together."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import m3
from kindred.cli.scheduler_config import configuration
from kindred.model.graph import ROUTING_KEY, Routing, Service
from kindred.model.snapshot import Snapshot
from kindred.placement.policy import Policy
from kindred.placement.routing import Delivered, delivered
from kindred.sandbox import objects
from kindred.sandbox.client import Client, Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import placement_of, topology
from kindred.sandbox.processes import wait_for
from testing.progress import Progress
from testing.wire.app import DISTRIBUTIONS

CONTENDERS = ("default", "kindred")
EXTRA_PODS = 20
# Seconds. Only this differs from Kindred's defaults.
QUIET = 10
HEADER = f"{'pods':>34}{'node':>9}{'zone':>9}{'peak':>7}{'over':>6}   Services by node/zone/neither"


class Setup(NamedTuple):
    snapshot: Snapshot
    zones: int
    # Seconds for Kindred to plan.
    head_start: float

    def surroundings(self) -> list[Object]:
        namespace = objects.namespace(m3.NAMESPACE, labels={ROUTING_KEY: "enabled"})
        nodes = m3.node_objects(self.snapshot, zones=self.zones)
        return [namespace, *nodes, *m3.services(self.snapshot)]


class Row(NamedTuple):
    pods: float
    node: float
    zone: float
    peak: float
    # The Services that are overloaded, and those under each routing. A plan does not say.
    counts: tuple[float, ...] = ()


Rows = Iterator[tuple[str, Row]]


def compare(setup: Setup, contenders: Sequence[str], runs: int) -> None:
    print(HEADER, flush=True)
    results: defaultdict[str, list[Row]] = defaultdict(list)
    for seed in range(runs):
        parts = [_live(setup, each, seed) for each in contenders]
        for rows in (*parts, _plans(setup, seed) if "kindred" in contenders else ()):
            for name, row in rows:
                results[name].append(row)
                print(_line(name, [row]), flush=True)
    print(f"\nMedians of {runs}")
    for name, rows in results.items():
        print(_line(name, rows))


def _plans(setup: Setup, seed: int) -> Rows:
    items = [*setup.surroundings(), *m3.deployments(setup.snapshot)]
    manifests = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    kindred = [sys.executable, "-c", "from kindred.cli.main import main; main()"]
    for name, extra in (
        ("kindred plan", 0),
        (f"kindred plan, {EXTRA_PODS} extra pods", EXTRA_PODS),
    ):
        command = [*kindred, "plan", "-", "-o", "json", f"--seed={seed}", f"--extra-pods={extra}"]
        plan = json.loads(subprocess.check_output(command, input=manifests, text=True))
        pods = sum(sum(counts.values()) for counts in plan["placement"].values())
        fields = ("delivered_node", "delivered_zone", "peak_endpoint_load")
        yield name, Row(pods, *(plan["after"][field] for field in fields))


def _live(setup: Setup, contender: str, seed: int) -> Rows:
    snapshot = setup.snapshot
    scheduler = "kindred" if contender == "kindred" else "default-scheduler"
    deployments = m3.deployments(snapshot, scheduler=scheduler)
    random.Random(seed).shuffle(deployments)
    total = sum(workload.replicas for workload in snapshot.workloads.values())
    with ControlPlane() as cluster:
        api = cluster.api
        api.create_all([*setup.surroundings(), *deployments])
        progress = Progress(api)
        cluster.start_controller_manager()
        cluster.start_kubelet()
        wait_for(lambda: len(progress.created) == total, "all pods to exist", timeout=300)
        config = None
        if contender == "kindred":
            kindred = cluster.start_kindred("--manage-routing=on", f"--routing-quiet-time={QUIET}")
            config = configuration(kindred.url)
            time.sleep(setup.head_start)
        cluster.start_scheduler(config)
        progress.await_settled(total)
        starting = "spec.nodeName!=,status.phase=Pending"
        wait_for(lambda: not api.list("Pod", fields=starting), "pods", timeout=300, interval=3)
        observer = _Observer(api, snapshot)
        observer.await_slices()

        if contender == "kindred":
            observer.await_no_changes()
            yield "kindred, managed routing", observer.row()
            return
        yield "default, no routing", observer.row()
        best = {key: each.routing for key, each in observer.best_safe().services.items()}
        for name, routings in (("PreferClose", dict.fromkeys(best, "zone")), ("best safe", best)):
            for key, routing in routings.items():
                api.patch("Service", key, {"spec": {"trafficDistribution": DISTRIBUTIONS[routing]}})
            observer.await_slices()
            yield f"default, {name}", observer.row()


class _Observer:
    """Reads a cluster whose pods are all placed. It asks Kindred nothing."""

    def __init__(self, api: Client, snapshot: Snapshot) -> None:
        self._api, self._nodes = api, topology(api)
        self._edges = [replace(edge, service=edge.target) for edge in snapshot.graph.edges]
        self._placement = placement_of(api.list("Pod"))

    def row(self) -> Row:
        routings = {key: _hinted(endpoints) for key, endpoints in self._endpoints().items()}
        services = {key: Service(key, (key,), routing) for key, routing in routings.items()}
        found = delivered(self._edges, services, self._placement, self._nodes, Policy())
        limit, under = Policy().max_endpoint_load, Counter(routings.values())
        over = sum(not each.is_safe(limit) for each in found.services.values())
        pods = sum(sum(counts.values()) for counts in self._placement.values())
        counts = over, under["local"], under["zone"], under["even"]
        return Row(pods, found.node, found.zone, found.peak_load, counts)

    def best_safe(self) -> Delivered:
        services = {key: Service(key, (key,), options=("local", "zone")) for key in self._asked()}
        policy = Policy(manage_routing=True)
        return delivered(self._edges, services, self._placement, self._nodes, policy)

    def await_slices(self) -> None:
        def current() -> bool:
            endpoints = self._endpoints()
            return all(
                Counter(each["nodeName"] for each in endpoints[key]) == self._placement[key]
                and _hinted(endpoints[key]) == routing
                for key, routing in self._asked().items()
                if key in self._placement
            )

        wait_for(current, "the EndpointSlices", timeout=300, interval=1)

    def await_no_changes(self) -> None:
        """For longer than Kindred waits before a step."""
        last, since = self._asked(), time.monotonic()

        def still() -> bool:
            nonlocal last, since
            if (asked := self._asked()) != last:
                last, since = asked, time.monotonic()
            return time.monotonic() > since + 2 * QUIET

        wait_for(still, "the routing to settle", timeout=300, interval=1)
        self.await_slices()

    def _asked(self) -> dict[str, Routing]:
        names = {value: key for key, value in DISTRIBUTIONS.items()} | {"PreferSameZone": "zone"}
        return {
            f"{m3.NAMESPACE}/{s['metadata']['name']}": names[s["spec"].get("trafficDistribution")]
            for s in self._api.list("Service", m3.NAMESPACE)
        }

    def _endpoints(self) -> Mapping[str, list[Object]]:
        found = defaultdict(list)
        for item in self._api.list("EndpointSlice", m3.NAMESPACE):
            key = f"{m3.NAMESPACE}/{item['metadata']['labels']['kubernetes.io/service-name']}"
            found[key] += (each for each in item["endpoints"] or () if each["conditions"]["ready"])
        return found


def _hinted(endpoints: Sequence[Object]) -> Routing:
    for hint, routing in (("forNodes", "local"), ("forZones", "zone")):
        if endpoints and all(hint in each.get("hints", ()) for each in endpoints):
            return routing
    return "even"


def _line(name: str, rows: Sequence[Row]) -> str:
    columns = zip(*((*row[:4], *row.counts) for row in rows), strict=True)
    pods, node, zone, peak, *counts = map(statistics.median, columns)
    services = "{:>6g}   {:g}/{:g}/{:g}".format(*counts) if counts else ""
    return f"{name:<28}{pods:>6g}{node:>9.2%}{zone:>9.2%}{peak:>7.2f}{services}"
