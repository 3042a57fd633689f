"""Real agents on the rig's nodes, held to counters in the callers' own network namespaces."""

import json
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families

from kindred.cli.scheduler_config import configuration
from kindred.model.node import ZONE_LABEL
from kindred.model.outside import CLIENTS, outside_key
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from kindred.sandbox.processes import wait_for
from testing import agents
from testing.wire.app import App, workload_of
from testing.wire.calls import PORT
from testing.wire.client import Client
from testing.wire.isolation import inside, run
from testing.wire.network import AGENT_PORT, ROUTER, forwarded
from testing.wire.rig import Rig

TOLERANCE = 0.05

Pair = tuple[str, str]


class Burst(NamedTuple):
    """Bytes, by the agents' counts and by the router's count of those between zones."""

    total: float
    cross_zone: float
    kernel: float


class Watch(NamedTuple):
    rig: Rig
    app: App
    database: str
    url: str
    flags: tuple[str, ...]
    interval: float

    def get(self, path: str) -> Object:
        return dict(self._ask(path).json())

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self._ask("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next(s.value for s in samples if (s.name, s.labels) == (f"kindred_{name}", labels))

    def command(self, *words: str) -> Object:
        """As from a laptop."""
        return self._json(*words, f"--kindred-url={self.url}")

    def doctor(self) -> Object:
        found = self._json("doctor", f"--listen={self.url.removeprefix('http://')}", *self.flags)
        return next(each for each in found["checks"] if each["check"] == "agents")

    def burst(self, client: Client, seconds: float = 1) -> Burst:
        """Nothing else may be calling."""

        def counts() -> Burst:
            scopes = (self.metric("measured_bytes_total", scope=s) for s in ("all", "cross_zone"))
            return Burst(*scopes, forwarded().zones)

        before = counts()
        client.measure(seconds)
        self._await_reports()
        return Burst(*(b - a for a, b in zip(before, counts(), strict=True)))

    def compare(self, seconds: float = 1) -> dict[Pair, tuple[float, float]]:
        """For the first calls: each edge's bytes by Kindred's count, and by its callers' own."""
        # Rates leave out the time in which agents were still starting.
        self._await_reports()
        counters = _Counters(self)
        total = self.burst(Client(self.rig, self.app), seconds).total

        def whole() -> dict[Pair, float] | None:
            """Once the last of them has reached the figures."""
            found = self.get("/debug/traffic")
            seconds, edges = found["measured"]["window_seconds"], found["measured"]["edges"]
            sizes = {(e["source"], e["target"]): e["bytes_per_second"] * seconds for e in edges}
            return sizes if sum(sizes.values()) > total - 1 else None

        measured, counted = wait_for(whole, "the agents' figures", interval=0.2), counters.read()
        return {pair: (measured.get(pair, 0.0), counted[pair]) for pair in {*measured, *counted}}

    def _await_reports(self) -> None:
        """Until as many have been counted as if each agent had made three more."""
        reports = self.metric("agent_reports_total", result="counted") + 3 * len(self.rig.network)
        wait_for(
            lambda: self.metric("agent_reports_total", result="counted") >= reports,
            "the agents' reports",
            interval=0.2,
        )

    def _ask(self, path: str) -> httpx.Response:
        return _HTTP.get(self.url + path).raise_for_status()

    def _json(self, *words: str) -> Object:
        command = [*agents.KINDRED, *words, f"--kubeconfig={self.rig.cluster.kubeconfig}", "-ojson"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return dict(json.loads(done.stdout))


_HTTP = httpx.Client(trust_env=False, timeout=30)


class _Counters:
    """Of the IP packets that each pod exchanges with each address that it calls."""

    def __init__(self, watch: Watch) -> None:
        app, cluster = watch.app, watch.rig.cluster
        # By pod: the edge that each of its counters stands for.
        self._edges: dict[int, list[Pair]] = {}
        for pod in cluster.api.list("Pod"):
            key = workload_of(pod)
            pid = int((cluster.directory / f"{pod['metadata']['uid']}.pid").read_text())
            peers = {
                (key, outside_key(b) if b == watch.database else b): app.addresses[b]
                for a, b in app.calls
                if a == key
            }
            if key == app.entry:
                peers[CLIENTS, key] = ROUTER
            script = ["add table ip own"]
            for hook in ("input", "output"):
                script.append(f"add chain ip own {hook} {{ type filter hook {hook} priority 0; }}")
            for number, address in enumerate(peers.values()):
                script.append(f"add counter ip own n{number}")
                script.append(f"add rule ip own input ip saddr {address} counter name n{number}")
                script.append(f"add rule ip own output ip daddr {address} counter name n{number}")
            if peers:
                run(*inside(pid), "nft", "--file", "-", script="\n".join(script))
                self._edges[pid] = list(peers)

    def read(self) -> Counter[Pair]:
        found: Counter[Pair] = Counter()
        for pid, edges in self._edges.items():
            listed = json.loads(run(*inside(pid), "nft", "--json", "list", "counters"))["nftables"]
            for counter in (item["counter"] for item in listed if "counter" in item):
                found[edges[int(counter["name"][1:])]] += counter["bytes"]
        return found


@contextmanager
def watching(
    rig: Rig, app: App, database: str, *flags: str, interval: float, scheduled: bool = False
) -> Iterator[Watch]:
    """Deploys the application with no routing, and its database on the machine outside.

    Kindred has no source of traffic but the agents. If `scheduled`, it places the pods too.
    """
    cluster, api = rig.cluster, rig.cluster.api
    app = app._replace(items=[*app.items, *_database(rig, database)])
    flags = (f"--agent-listen={ROUTER}:{AGENT_PORT}", "--poll-interval=0.5", *flags)
    rig.clear()
    agents.install(api)
    with ExitStack() as stack:
        pod = [
            *inside(rig.outside.pid),
            agents.KINDRED[0],
            "-m",
            "testing.wire.pod",
            database,
            "{}",
        ]
        stack.callback(cluster.start("database", pod).kill)
        kindred = cluster.start_kindred(*flags)
        stack.callback(kindred.kill)
        if scheduled:
            stack.callback(cluster.start_scheduler(configuration(kindred.url)).kill)
        agents.mount(agents.receivers(api), folder := cluster.directory / "receivers")
        running = []
        for node, host in rig.network.items():
            (token := cluster.directory / f"{node}.token").write_text(agents.token_for(api, node))
            options = f"--receivers={folder}", f"--token-file={token}", f"--interval={interval}"
            running.append(
                cluster.start("agent", [*inside(host.pid), *agents.KINDRED, "agent", *options])
            )
            stack.callback(running[-1].kill)
        for item in app.manifests("kindred", "even"):
            api.create(item)
        rig.settle()
        for agent in running:
            agent.wait_until(lambda agent=agent: '"reporting"' in agent.log())
        yield Watch(rig, app, database, kindred.url, flags, interval)
        assert "Traceback" not in kindred.log(), kindred.log()


def _database(rig: Rig, key: str) -> list[Object]:
    """As a platform team names a managed database: a Service with a hand-made EndpointSlice."""
    namespace, _, name = key.partition("/")
    zone = rig.cluster.api.get("Node", next(iter(rig.network)))["metadata"]["labels"][ZONE_LABEL]
    labels = {"kubernetes.io/service-name": name}
    endpoints = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [rig.outside.address()], "zone": zone}],
        "ports": [{"name": "", "port": PORT}],
    }
    return [objects.service(key, spec={"selector": None}), endpoints]
