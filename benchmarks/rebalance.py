"""Rebalances M3 from its production placement, through a real scheduler and real controllers.

    python -m benchmarks.rebalance PATH

Every replicated service has a budget of one unavailable pod, and single replicas opt in to a surge.
Only the pace differs from the defaults: no hourly cap, no cooldown, and more moves at once. The
figures come from a watch on the API server's pods. The slots come from Kindred's Events, which name
each before its replacement exists. Afterwards the weights get noise, and then a real shift.
"""

import argparse
import random
import re
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import httpx

from benchmarks import m3
from benchmarks.scheduler import local_traffic
from kindred.cli.scheduler_config import configuration
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.spread import spread_caps
from kindred.placement.traffic import edge_share
from kindred.rebalance.eviction_filter import OPT_IN, SURGE
from kindred.sandbox import objects
from kindred.sandbox.client import Client, Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import placement_of
from kindred.sandbox.processes import wait_for
from testing.running import create_running

FLAGS = (
    *("--rebalance=on", "--rebalance-interval=1", "--rebalance-cooldown=0"),
    *("--rebalance-per-hour=100000", "--rebalance-at-once=16"),
)
DEPENDS_ON = "kindred/depends-on"
SHARES_OF_PODS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4)
NOISE, NOISY_ROUNDS = 0.3, 6


class Witness:
    """Follows every pod, and notes what happens after `begin`."""

    def __init__(self, api: Client, snapshot: Snapshot) -> None:
        self._snapshot, self._begun = snapshot, False
        self.pods: dict[str, Object] = {}
        self.ready: defaultdict[str, set[str]] = defaultdict(set)
        # Each workload's new pods' nodes, in order, and all departures in order.
        self.landed: defaultdict[str, list[str]] = defaultdict(list)
        self.left: list[tuple[str, str]] = []
        self.broken = 0
        threading.Thread(target=self._follow, args=[api], daemon=True).start()

    def begin(self) -> None:
        self._begun = True

    def _follow(self, api: Client) -> None:
        # These two errors mean that the run is over, and the client closed.
        with suppress(httpx.TransportError, RuntimeError):
            while True:
                for change, pod in api.watch("Pod"):
                    self._note(pod, deleted=change == "DELETED")

    def _note(self, pod: Object, *, deleted: bool) -> None:
        metadata, node = pod["metadata"], pod["spec"].get("nodeName")
        uid, key = metadata["uid"], f"{m3.NAMESPACE}/{metadata['labels']['app']}"
        old = self.pods.pop(uid, pod) if deleted else self.pods.get(uid)
        if not deleted:
            self.pods[uid] = pod
        if self._begun and node and not (old and old["spec"].get("nodeName")):
            self.landed[key].append(node)
        if pod["status"]["phase"] == "Running" and not (deleted or "deletionTimestamp" in metadata):
            self.ready[key].add(uid)
        elif uid in self.ready[key]:
            self.ready[key].remove(uid)
            self.left.append((key, node))
            self.broken += len(self.ready[key]) < max(self._snapshot.workloads[key].replicas - 1, 1)


def build(cluster: ControlPlane, snapshot: Snapshot, witness: Witness) -> None:
    """The pods are made where they ran, before the controllers that then take them over start."""
    api, homes, budgets = cluster.api, defaultdict(list), []
    for pod in snapshot.pods.values():
        homes[pod.spec.labels["app"]].append(pod.node)

    def create(item: Object) -> None:
        name, replicas = item["metadata"]["name"], item["spec"]["replicas"]
        # On the Deployment itself, so that changing a weight rolls nothing.
        annotations = item["spec"]["template"]["metadata"].pop("annotations")
        if replicas == 1:
            annotations[SURGE] = "true"
        else:
            spec = {"maxUnavailable": 1, "selector": item["spec"]["selector"]}
            kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
            budgets.append({**kind, "metadata": dict(item["metadata"]), "spec": spec})
        item["metadata"]["annotations"] = annotations
        create_running(api, item, homes[name])

    api.create_all([objects.namespace(m3.NAMESPACE), *m3.node_objects(snapshot)])
    cluster.start_kubelet()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, m3.deployments(snapshot)))
    total = len(snapshot.pods)
    wait_for(lambda: sum(map(len, witness.ready.copy().values())) == total, "pods", timeout=300)
    api.create_all(budgets)
    cluster.start_controller_manager()

    def counted() -> bool:
        return all(b["status"]["disruptionsAllowed"] for b in api.list("PodDisruptionBudget"))

    wait_for(counted, "the budgets to be counted", timeout=300, interval=1)


def await_rounds(url: str, count: int, *, settled: bool = False) -> None:
    def status() -> Object:
        return httpx.get(f"{url}/debug/rebalance", trust_env=False, timeout=60).json()

    def done() -> bool:
        now = status()
        if now["paused_seconds"]:
            raise SystemExit(f"the rebalancer backed off: {now['state']}")
        return now["rounds"] >= until and (now["state"] == "settled" or not settled)

    until = status()["rounds"] + count
    wait_for(done, "the rebalancer", timeout=900, interval=0.5)


def report(api: Client, snapshot: Snapshot, witness: Witness) -> None:
    placement: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in snapshot.pods.values():
        placement[pod.workload][pod.node] += 1

    ledger = Ledger(snapshot, Policy())

    def over_share() -> int:
        return sum(
            max(count - spread_caps(ledger, key).node, 0)
            for key, counts in placement.items()
            for count in counts.values()
        )

    total, moves, crowded = len(snapshot.pods), len(witness.left), over_share()
    marks = {round(share * total - 0.5) for share in SHARES_OF_PODS} | {moves}
    print(f"{'moves':>6}{'of pods':>9}{'local':>8}")
    print(f"{0:>6}{0:>9.0%}{local_traffic(snapshot, placement):>8.1%}")
    landed = {key: iter(nodes) for key, nodes in witness.landed.items()}
    for number, (key, source) in enumerate(witness.left[:moves], 1):
        placement[key][source] -= 1
        placement[key][next(landed.get(key, iter(())), source)] += 1
        if number in marks:
            print(f"{number:>6}{number / total:>9.0%}{local_traffic(snapshot, placement):>8.1%}")

    def slots() -> list[Object]:
        found = api.list("Event", fields="reason=Rebalanced")
        return found if len(found) >= moves else []

    planned = defaultdict(list)
    events = wait_for(slots, "an Event for each move", timeout=300, interval=2)
    for event in sorted(events, key=lambda each: each["metadata"]["name"]):
        key = f"{m3.NAMESPACE}/{event['involvedObject']['name']}"
        planned[key] += re.findall(r" to (node-\d+) ", event["message"])
    pairs = [pair for k in planned for pair in zip(planned[k], witness.landed[k], strict=False)]
    pods = api.list("Pod")
    print(f"local, by a fresh listing: {local_traffic(snapshot, placement_of(pods)):.1%}")
    print(f"landed where planned: {sum(slot == node for slot, node in pairs)} of {moves}")
    print(f"budgets broken, or only replicas stopped first: {witness.broken}")
    print(
        f"pods not Running: {sum(p['status']['phase'] != 'Running' for p in pods)} of {len(pods)}"
    )
    print(f"replicas beyond the spread rule: {crowded} before, {over_share()} after", flush=True)


def weigh(api: Client, weights: dict[tuple[str, str], float]) -> None:
    calls = defaultdict(list)
    for (source, target), weight in weights.items():
        calls[source].append(f"{target}={weight:.15f}")
    for key, entries in calls.items():
        api.patch("Deployment", key, {"metadata": {"annotations": {DEPENDS_ON: ",".join(entries)}}})


def disturb(api: Client, url: str, snapshot: Snapshot, witness: Witness) -> None:
    weights = {(edge.source, edge.target): edge.weight for edge in snapshot.graph.edges}
    draw, before = random.Random(0), len(witness.left)
    for _ in range(NOISY_ROUNDS):
        weigh(api, {pair: w * draw.uniform(1 - NOISE, 1 + NOISE) for pair, w in weights.items()})
        await_rounds(url, 1)
    evicted = len(witness.left) - before
    print(
        f"moves in {NOISY_ROUNDS} rounds with weights off by up to {NOISE:.0%}: {evicted}",
        flush=True,
    )

    def local(pair: tuple[str, str]) -> float:
        placement = placement_of(witness.pods.copy().values())
        return edge_share(placement[pair[0]], placement[pair[1]], snapshot.nodes, "local").node

    light = [key for key, w in snapshot.workloads.items() if 4 <= w.replicas <= 10]
    pair = min(pairwise(light), key=local)
    share, before = local(pair), len(witness.left)
    weigh(api, weights | {pair: 0.1 * sum(weights.values())})
    await_rounds(url, 2)
    print(
        f"a new edge with a tenth of the traffic: {share:.0%} local before, "
        f"{local(pair):.0%} after {len(witness.left) - before} moves"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, help="M3.json, or its folder")
    snapshot = m3.load(parser.parse_args().path, pods="production")
    with ControlPlane() as cluster:
        api, started = cluster.api, time.monotonic()
        witness = Witness(api, snapshot)
        build(cluster, snapshot, witness)
        kindred = cluster.start_kindred(*FLAGS)
        cluster.start_scheduler(configuration(kindred.url))
        print(f"built in {time.monotonic() - started:.0f} s", flush=True)
        if witness.left or len(witness.pods) != len(snapshot.pods):
            raise SystemExit("the controllers replaced the pods instead of taking them over")
        witness.begin()
        started = time.monotonic()
        api.patch("Namespace", m3.NAMESPACE, {"metadata": {"labels": {OPT_IN: "enabled"}}})
        try:
            await_rounds(kindred.url, 2, settled=True)
            print(f"settled after {time.monotonic() - started:.0f} s", flush=True)
        finally:
            # A run that is cut short still shows how far it came.
            report(api, snapshot, witness)
        disturb(api, kindred.url, snapshot, witness)


if __name__ == "__main__":
    main()
