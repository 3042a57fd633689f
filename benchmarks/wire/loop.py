"""The whole loop: no labels, traffic learned through Prometheus, pods moved, bytes measured."""

from contextlib import ExitStack
from typing import NamedTuple

import httpx
import yaml

from benchmarks.wire import apps
from benchmarks.wire.trials import Bench, Result, measure
from kindred.cli.scheduler_config import configuration
from kindred.model.errors import KindredError
from kindred.rebalance.eviction_filter import OPT_IN
from kindred.sandbox.client import Object
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import Process, free_port, wait_for
from testing.wire.client import Client

# Only the pace differs from the defaults.
FLAGS = (
    *("--rebalance=on", "--rebalance-interval=1", "--rebalance-cooldown=0"),
    *("--rebalance-per-hour=1000", "--poll-interval=1"),
)
# The rebalancer judges by its last five rounds.
_ROUNDS = 5


class Outcome(NamedTuple):
    before: Result
    after: Result
    edges: int
    # The largest gap between an edge's learned share of all traffic and its true share.
    share_error: float
    moves: int
    requests: int
    failed: int


def close_loop(bench: Bench) -> Outcome:
    rig, app = bench.rig, apps.shop(declared=False)
    cluster, client = rig.cluster, Client(rig, app)
    rig.clear()
    with ExitStack() as stack:
        prometheus = _start_prometheus(cluster)
        stack.callback(prometheus.kill)
        kindred = cluster.start_kindred(*FLAGS, f"--prometheus-url={prometheus.url}")
        stack.callback(kindred.kill)
        url = kindred.url
        stack.callback(cluster.start_scheduler(configuration(url)).kill)
        rig.deploy(app.manifests("kindred", "local"))
        if _learned(url):
            raise KindredError("Kindred knows edges before any call was made")

        before = measure(bench, app, client)
        with client.calling():
            wait_for(lambda: _learned(url).keys() == app.calls.keys(), "edges", interval=0.5)
            learned = _learned(url)
            _opt_in(cluster, "enabled")
            moves = follow_moves(url)
            # A late move would spoil the figures.
            _opt_in(cluster, None)
            rig.settle()
        after = measure(bench, app, client)
    total = sum(app.calls.values())
    error = max(abs(learned[pair] - rate / total) for pair, rate in app.calls.items())
    return Outcome(before, after, len(learned), error, moves, client.sent, len(client.failures))


def _opt_in(cluster: ControlPlane, value: str | None) -> None:
    cluster.api.patch("Namespace", "shop", {"metadata": {"labels": {OPT_IN: value}}})


def follow_moves(url: str) -> int:
    """Until the rebalancer has been settled for some rounds. Returns its count of moves."""
    status = _get(f"{url}/debug/rebalance")
    busy_at = status["rounds"]

    def settled() -> bool:
        nonlocal status, busy_at
        status, moves = _get(f"{url}/debug/rebalance"), status["moves_this_hour"]
        if status["paused_seconds"]:
            raise KindredError(f"the rebalancer backed off: {status['state']}")
        if status["state"] != "settled" or status["moves_this_hour"] != moves:
            busy_at = status["rounds"]
        return status["rounds"] >= busy_at + _ROUNDS

    wait_for(settled, "the rebalancer to settle", timeout=400, interval=0.3)
    return int(status["moves_this_hour"])


def _start_prometheus(cluster: ControlPlane) -> Process:
    address, config = f"127.0.0.1:{free_port()}", cluster.directory / "prometheus.yaml"
    pods = {"role": "pod", "kubeconfig_file": str(cluster.kubeconfig)}
    job = {"job_name": "pods", "kubernetes_sd_configs": [pods]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    config.write_text(yaml.safe_dump(settings))
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={cluster.directory / 'prometheus'}",
        f"--web.listen-address={address}",
    ]
    command = [cluster.program("prometheus"), *flags]
    process = cluster.start("prometheus", command, url=f"http://{address}")
    process.wait_until(lambda: "ready to receive web requests" in process.log())
    return process


def _learned(url: str) -> dict[tuple[str, str], float]:
    """Each edge's share of all traffic."""
    edges = _get(f"{url}/debug/graph")["edges"]
    total = sum(edge["weight"] for edge in edges)
    return {(edge["source"], edge["target"]): edge["weight"] / total for edge in edges}


def _get(url: str) -> Object:
    return dict(httpx.get(url, trust_env=False, timeout=30).raise_for_status().json())
