"""The script's cluster, with the real scheduler and controllers."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from kindred.cli.scheduler_config import configuration
from kindred.rebalance.eviction_filter import OPT_IN
from kindred.sandbox.client import Object, key_of
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.observe import placement_of, topology
from kindred.sandbox.processes import wait_for
from testing.delivery import Observer
from testing.life.script import QUIET, Figures, Scenario, figures
from testing.running import create_running

_STUCK_SECONDS = 300
_RELEASE = "release"


class Real:
    def __init__(
        self,
        cluster: ControlPlane,
        scenario: Scenario,
        *,
        kindred: bool,
        flags: Sequence[str] = (),
        head_start: float = 15.0,
    ) -> None:
        self._api, self._edges, self.url = cluster.api, scenario.edges, ""
        self._lock = threading.Lock()
        # By Deployment: its pods by UID, the replicas that it asks for, and its releases so far.
        self._pods: defaultdict[str, dict[str, Object]] = defaultdict(dict)
        self._replicas = {key_of(item): item["spec"]["replicas"] for item in scenario.deployments}
        self._releases: Counter[str] = Counter()
        self._deleted: set[str] = set()
        threading.Thread(target=self._follow, daemon=True).start()

        self._api.create_all([*scenario.others, *scenario.nodes])
        if running := scenario.running:
            with ThreadPoolExecutor(8) as pool:
                homes = (Counter(running[key]).elements() for key in self._replicas)
                apis = [self._api] * len(self._replicas)
                list(pool.map(create_running, apis, scenario.deployments, homes))
        else:
            self._api.create_all(scenario.deployments)
        cluster.start_controller_manager()
        cluster.start_kubelet()
        self.wait(lambda: all(len(self._pods[k]) == n for k, n in self._replicas.items()), "pods")
        if kindred:
            routing = "--manage-routing=on", f"--routing-quiet-time={QUIET}"
            self.url = cluster.start_kindred(*routing, *flags).url
            time.sleep(head_start)
        cluster.start_scheduler(configuration(self.url) if kindred else None)
        self.wait(lambda: all(map(self.is_complete, self._replicas)), "the first pods")

    def create(self, item: Object) -> None:
        if item["kind"] == "Deployment":
            self._replicas[key_of(item)] = item["spec"]["replicas"]
        self._api.create(item)

    def scale(self, key: str, replicas: int) -> None:
        self._replicas[key] = replicas
        self._api.patch("Deployment", key, {"spec": {"replicas": replicas}})

    def release(self, key: str) -> None:
        self._releases[key] += 1
        metadata = {"annotations": {_RELEASE: str(self._releases[key])}}
        self._api.patch("Deployment", key, {"spec": {"template": {"metadata": metadata}}})

    def drain(self, node: str) -> set[str]:
        self._api.patch("Node", node, {"spec": {"unschedulable": True}})
        pods = self._api.list("Pod", fields=f"spec.nodeName={node}")
        for pod in pods:
            self._deleted.add(pod["metadata"]["uid"])
            self._api.delete("Pod", key_of(pod))
        return set(map(_deployment, pods))

    def remove(self, node: str) -> None:
        self._api.delete("Node", node)

    def is_complete(self, key: str) -> bool:
        with self._lock:
            pods = list(self._pods[key].values())
        return len(pods) == self._replicas[key] and all(
            pod["status"]["phase"] == "Running"
            and "deletionTimestamp" not in pod["metadata"]
            and pod["metadata"]["uid"] not in self._deleted
            and int(pod["metadata"].get("annotations", {}).get(_RELEASE, 0)) == self._releases[key]
            for pod in pods
        )

    def wait(self, done: Callable[[], bool], what: str) -> None:
        wait_for(done, what, timeout=_STUCK_SECONDS, interval=0.05)

    def checkpoint(self) -> Figures:
        if not self.url:
            placement = placement_of(self._api.list("Pod"))
            return figures(self._edges, placement, topology(self._api), None)
        time.sleep(2 * QUIET)
        wait_for(self._is_settled, "the routing and the deletion order", timeout=600, interval=2)
        observer = Observer(self._api, self._edges)
        observer.await_no_changes(QUIET)
        row = observer.row()
        return Figures(row.node, row.zone, row.peak, len(set().union(*observer.placement.values())))

    def allow_moves(self) -> None:
        for name in {key.partition("/")[0] for key in self._replicas}:
            self._api.patch("Namespace", name, {"metadata": {"labels": {OPT_IN: "enabled"}}})

    def await_rebalancer(self) -> int:
        """Waits for a whole round that finds nothing, and returns the moves that were made."""

        def status() -> Object:
            return self.get("/debug/rebalance").json()

        first = status()["rounds"]
        wait_for(
            lambda: (now := status())["rounds"] > first + 1 and now["state"] == "settled",
            "the rebalancer to settle",
            timeout=1800,
            interval=2,
        )
        return status()["moves_this_hour"]

    def get(self, route: str) -> httpx.Response:
        return httpx.get(self.url + route, trust_env=False, timeout=60).raise_for_status()

    def _is_settled(self) -> bool:
        ordered = "\nkindred_deletion_order_backlog 0.0" in self.get("/metrics").text
        return ordered and "yet to be quiet" not in self.get("/debug/routing").text

    def _follow(self) -> None:
        # These two errors mean that the run is over, and the client closed.
        with suppress(httpx.TransportError, RuntimeError):
            while True:
                for change, pod in self._api.watch("Pod"):
                    with self._lock:
                        pods, uid = self._pods[_deployment(pod)], pod["metadata"]["uid"]
                        pods[uid] = pod
                        if change == "DELETED":
                            del pods[uid]


def _deployment(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"
