"""Request latency in a Kindred that takes every node's reports, beside one that takes none."""

import sys
import time
from collections.abc import Iterator
from http.client import HTTPConnection

import httpx
import msgspec
import numpy as np
import psutil
import yaml

from benchmarks.agent.replay import INTERVAL, AddressedWorld
from benchmarks.scale.servers import await_answer
from benchmarks.scale.world import pod_object
from kindred.sandbox.processes import Process, ProcessGroup, free_port, wait_for
from testing.agents import KINDRED

_PODS_PER_SECOND = 30


def measure(nodes: int, rounds: int) -> Iterator[str]:
    world, port = AddressedWorld(nodes), free_port()
    replay, url = [sys.executable, "-m", "benchmarks.agent.replay"], f"http://127.0.0.1:{port}"
    with ProcessGroup() as group:
        await_answer(group.start("api", [*replay, "api", str(port), str(nodes)], url=url), "/")
        both = {
            "with agents": _start(group, url, f"--agent-listen=127.0.0.1:{free_port()}"),
            "without": _start(group, url),
        }
        for kindred in both.values():
            await_answer(kindred, "/readyz")
        agents = group.start("agents", [*replay, "agents", str(port), str(nodes)])

        def measured() -> dict[str, float]:
            reply = httpx.get(
                f"{both['with agents'].url}/debug/traffic", trust_env=False, timeout=60
            )
            return dict(reply.json()["measured"])

        wait_for(lambda: measured()["nodes_measured"] == nodes, "reports", timeout=180, interval=5)
        processes = [psutil.Process(kindred.pid) for kindred in both.values()]
        cpu, began = [sum(each.cpu_times()[:2]) for each in processes], time.monotonic()
        seconds = _ask(world, list(both.values()), rounds * INTERVAL)
        took = time.monotonic() - began

        print(
            f"\n{nodes:,} nodes; {agents.log().strip()}\n{'':<26}{'with agents':>12}{'without':>10}"
        )
        rows = {
            f"filter p{rank}, ms": [1000 * np.percentile(each, rank) for each in seconds]
            for rank in (50, 90, 99, 100)
        }
        rows["cores"] = [
            (sum(p.cpu_times()[:2]) - c) / took for p, c in zip(processes, cpu, strict=True)
        ]
        rows["MiB"] = [each.memory_info().rss / 2**20 for each in processes]
        for name, (ours, peer) in rows.items():
            print(f"{name:<26}{ours:>12.2f}{peer:>10.2f}   x{ours / peer:.2f}")
        found = measured()
        if found["nodes_measured"] != nodes or not found["edges"]:
            yield "Kindred did not keep up with the agents"
        for kindred in both.values():
            yield from [line for line in kindred.log().splitlines() if "Traceback" in line][:1]


def _start(group: ProcessGroup, api: str, *flags: str) -> Process:
    config = {
        "current-context": "replay",
        "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
        "clusters": [{"name": "replay", "cluster": {"server": api}}],
        "users": [{"name": "replay", "user": {}}],
    }
    address = f"127.0.0.1:{free_port()}"
    (path := group.directory / address).write_text(yaml.safe_dump(config))
    # A long search or a backlog of writes in either would hide what the agents add.
    flags += (f"--kubeconfig={path}", f"--listen={address}", "--budget=0", "--deletion-order=off")
    return group.start("kindred", [*KINDRED, "serve", *flags], url=f"http://{address}")


def _ask(world: AddressedWorld, both: list[Process], seconds: float) -> list[list[float]]:
    """About further replicas, of which only the scheduler has told."""
    links = [HTTPConnection(each.url.removeprefix("http://")) for each in both]
    took: list[list[float]] = [[] for _ in both]
    services, end = list(world.services), time.monotonic() + seconds
    while time.monotonic() < end:
        (pod,) = world.new_pods(world.chance.choice(services), 1)
        body = msgspec.json.encode({"Pod": pod_object(pod), "NodeNames": world.offer(pod)})
        for which in world.chance.sample(range(2), 2):
            time.sleep(world.chance.random() / _PODS_PER_SECOND)
            began = time.perf_counter()
            links[which].request("POST", "/filter", body, {"Content-Type": "application/json"})
            links[which].getresponse().read()
            took[which].append(time.perf_counter() - began)
    return took
