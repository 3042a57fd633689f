"""A stand-in API server for agents, and their reports: `replay api|agents PORT NODES`.

Every caller spreads its calls over all of its targets' replicas, as with no routing, which makes
the largest reports. A token is its node's name.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import count

import httpx
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from benchmarks.scale.replay import Replay
from benchmarks.scale.world import World
from kindred.agent.delivery import post
from kindred.agent.protocol import NAME, Flow, Receiver
from kindred.model.errors import KindredError
from kindred.sandbox.client import Object
from testing.agents import report

INTERVAL = 30
_CONFIG_MAP = f"/api/v1/namespaces/{NAME}/configmaps/{NAME}"


class AddressedWorld(World):
    def __init__(self, nodes: int) -> None:
        super().__init__(nodes, seed=0)
        names = [pod.name for service in self.services for pod in service.pods]
        names += [service.key for service in self.services]
        self.addresses = {n: str(IPv4Address("10.128.0.1") + i) for i, n in enumerate(names)}

    def objects(self) -> Iterator[Object]:
        for item in super().objects():
            if item["kind"] == "Pod":
                item["status"]["podIPs"] = [{"ip": self.addresses[item["metadata"]["name"]]}]
            yield item

    def flows(self) -> dict[str, list[Flow]]:
        """By node. A call between two is in the reports of both."""
        found, services = defaultdict(list), {service.key: service for service in self.services}
        for edge in (edge for service in self.services for edge in service.edges):
            callers, targets = services[edge.source].pods, services[edge.target].pods
            size = round(edge.weight * 1e8 / len(callers) / len(targets)) + 1
            for caller, target in ((a, b) for a in callers for b in targets):
                ends = self.addresses[caller.name], self.addresses[target.name]
                found[caller.node].append((*ends, self.addresses[edge.target], size))
                if target.node != caller.node:
                    found[target.node].append((*ends, "", size))
        return found


def serve_api(port: int, world: AddressedWorld) -> None:
    replay, data = Replay(world), {}

    async def config_map(request: Request) -> Response:
        if request.method == "PATCH":
            data.update((await request.json())["data"])
        return JSONResponse({"data": data})

    async def review(request: Request) -> Response:
        extra = {
            "authentication.kubernetes.io/node-name": [(await request.json())["spec"]["token"]]
        }
        user = {"username": f"system:serviceaccount:{NAME}:{NAME}", "extra": extra}
        return JSONResponse({"status": {"authenticated": True, "audiences": [NAME], "user": user}})

    routes = [
        Route(_CONFIG_MAP, config_map, methods=["GET", "PATCH"]),
        Route("/apis/authentication.k8s.io/v1/tokenreviews", review, methods=["POST"]),
        *replay.routes(),
    ]
    uvicorn.run(Starlette(routes=routes), port=port, access_log=False, timeout_keep_alive=600)


def send_reports(port: int, world: AddressedWorld) -> None:
    flows = world.flows()
    print(f"{sum(map(len, flows.values())) // len(flows)} flows in a report", flush=True)
    (listed,) = (
        httpx.get(f"http://127.0.0.1:{port}{_CONFIG_MAP}", trust_env=False).json()["data"].values()
    )
    receiver, began = msgspec.json.decode(listed, type=Receiver), time.monotonic()
    for sequence in count():
        for number, node in enumerate(world.names):
            due = began + INTERVAL * (sequence + number / len(world.names))
            time.sleep(max(due - time.monotonic(), 0))
            # The first reaches back, so that Kindred has figures at once.
            made = report(flows[node], sequence=sequence, seconds=INTERVAL * (1 if sequence else 4))
            with suppress(KindredError):
                post(receiver, node, msgspec.msgpack.encode(made))


if __name__ == "__main__":
    part = {"api": serve_api, "agents": send_reports}[sys.argv[1]]
    part(int(sys.argv[2]), AddressedWorld(int(sys.argv[3])))
