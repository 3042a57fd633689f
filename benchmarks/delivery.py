"""`benchmarks.scheduler --zones`: what a placement and the routing in force deliver together."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks import m3
from kindred.cli.scheduler_config import configuration
from kindred.model.graph import ROUTING_KEY
from kindred.model.snapshot import Snapshot
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import wait_for
from testing.delivery import Observer, Row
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
        observer = Observer(api, snapshot.graph.edges)
        observer.await_slices()

        if contender == "kindred":
            observer.await_no_changes(2 * QUIET)
            yield "kindred, managed routing", observer.row()
            return
        yield "default, no routing", observer.row()
        best = {key: each.routing for key, each in observer.best_safe().services.items()}
        for name, routings in (("PreferClose", dict.fromkeys(best, "zone")), ("best safe", best)):
            for key, routing in routings.items():
                api.patch("Service", key, {"spec": {"trafficDistribution": DISTRIBUTIONS[routing]}})
            observer.await_slices()
            yield f"default, {name}", observer.row()


def _line(name: str, rows: Sequence[Row]) -> str:
    columns = zip(*((*row[:4], *row.counts) for row in rows), strict=True)
    pods, node, zone, peak, *counts = map(statistics.median, columns)
    services = "{:>6g}   {:g}/{:g}/{:g}".format(*counts) if counts else ""
    return f"{name:<28}{pods:>6g}{node:>9.2%}{zone:>9.2%}{peak:>7.2f}{services}"
