"""A stand-in API server: it lists a generated cluster, and replays events that are posted to it.

It takes Kindred's own writes too, and shows them on the watch.

python -m benchmarks.scale.replay PORT NODES SEED
"""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from benchmarks.scale.world import World
from kindred.sandbox.client import Object, key_of
from kindred.sources.kubernetes.decode.kinds import KINDS

_KIND_AT = {kind.path: name for name, kind in KINDS.items()}
_CORE, _APPS = "/api/v1/namespaces/{namespace}", "/apis/apps/v1/namespaces/{namespace}"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


class Replay:
    """A kind's resource version is the number of its events so far."""

    def __init__(self, world: World) -> None:
        # By kind and key.
        self._stored: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._events: defaultdict[str, list[bytes]] = defaultdict(list)
        self._news: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        for item in world.objects():
            self._stored[item["kind"]][key_of(item)] = msgspec.json.encode(item)
        self._listed = {kind: list(items.values()) for kind, items in self._stored.items()}
        # By a pod's key: what Kindred wrote, of which the posted events know nothing.
        self._annotations: dict[str, dict[str, str]] = {}
        self._evicted: list[str] = []

    def routes(self) -> list[Route]:
        return [
            Route("/replay", self._replay, methods=["POST"]),
            Route("/version", JSONResponse({"gitVersion": "v1.34.0"})),
            Route(_CORE + "/services/{name}", self._apply_service, methods=["PATCH"]),
            Route(_CORE + "/pods/{name}", self._pod, methods=["GET", "PATCH"]),
            Route(_CORE + "/pods/{name}/eviction", self._evict, methods=["POST"]),
            Route(_APPS + "/replicasets", self._replica_set),
            Route(_LEASES + "/{name}", Response(b"{}", 404)),
            Route("/{path:path}", self._get),
            Route("/{path:path}", self._admit, methods=["POST", "PUT"]),
        ]

    async def _get(self, request: Request) -> Response:
        kind, query = _KIND_AT.get(request.url.path, ""), request.query_params
        if "watch" in query:
            until = time.monotonic() + int(query["timeoutSeconds"])
            return StreamingResponse(self._watch(kind, int(query["resourceVersion"]), until))
        items, start = self._listed.get(kind, []), int(query.get("continue", 0))
        if query.get("fieldSelector", "").startswith("spec.nodeName=,"):
            # Every pod that is listed has a node.
            items = []
        end = start + int(query.get("limit", 500))
        position = {"resourceVersion": "0", "continue": str(end) if end < len(items) else ""}
        page = {"metadata": position, "items": list(map(msgspec.Raw, items[start:end]))}
        return Response(msgspec.json.encode(page))

    async def _replay(self, request: Request) -> Response:
        """Answers with the keys of the pods that Kindred has evicted since the last call."""
        for event in msgspec.json.decode(await request.body()):
            self._publish(event["type"], event["object"])
        evicted, self._evicted = self._evicted, []
        return JSONResponse(evicted)

    async def _admit(self, request: Request) -> Response:
        """Events, Leases and dry runs, none of which is kept."""
        item = msgspec.json.decode(await request.body())
        item.setdefault("metadata", {}).update(name="admitted", uid="1", resourceVersion="1")
        return Response(msgspec.json.encode(item), 201)

    async def _apply_service(self, request: Request) -> Response:
        spec = (await request.json()).get("spec", {})
        if (service := self._find("Service", **request.path_params)) is None:
            return Response(b"{}", 404)
        service["spec"].pop("trafficDistribution", None)
        service["spec"] |= spec
        owned = {"f:spec": {f"f:{name}": {} for name in spec}}
        manager = request.query_params["fieldManager"]
        service["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": owned}]
        return Response(self._publish("MODIFIED", service))

    async def _pod(self, request: Request) -> Response:
        steps = await request.json() if request.method == "PATCH" else ()
        if (pod := self._find("Pod", **request.path_params)) is None:
            return Response(b"{}", 404)
        if not steps:
            return JSONResponse(pod)
        written = {
            step["path"].rpartition("/")[2].replace("~1", "/"): step["value"]
            for step in steps
            if step["op"] == "add"
        }
        for name in self._annotations.get(key_of(pod), ()):
            del pod["metadata"]["annotations"][name]
        self._annotations[key_of(pod)] = written
        return Response(self._publish("MODIFIED", pod))

    async def _evict(self, request: Request) -> Response:
        if not (await request.json())["deleteOptions"]["dryRun"]:
            self._evicted.append("{namespace}/{name}".format_map(request.path_params))
        return Response(b"{}", 201)

    async def _replica_set(self, request: Request) -> Response:
        name = request.query_params["fieldSelector"].partition("=")[2]
        found = self._find("ReplicaSet", request.path_params["namespace"], name)
        return JSONResponse({"items": [found] if found else []})

    def _find(self, kind: str, namespace: str, name: str) -> Object | None:
        stored = self._stored[kind].get(f"{namespace}/{name}")
        return msgspec.json.decode(stored) if stored else None

    def _publish(self, change: str, item: Object) -> bytes:
        kind, key = item["kind"], key_of(item)
        item["metadata"]["resourceVersion"] = str(len(self._events[kind]) + 1)
        if kind == "Pod":
            item["metadata"]["annotations"] |= self._annotations.get(key, {})
        self._stored[kind][key] = encoded = msgspec.json.encode(item)
        if change == "DELETED":
            del self._stored[kind][key]
        self._events[kind].append(b'{"type":"%s","object":%s}\n' % (change.encode(), encoded))
        self._news[kind].set()
        return encoded

    async def _watch(self, kind: str, sent: int, until: float) -> AsyncIterator[bytes]:
        while (left := until - time.monotonic()) > 0:
            self._news[kind].clear()
            if fresh := self._events[kind][sent:]:
                sent += len(fresh)
                yield b"".join(fresh)
                continue
            try:
                await asyncio.wait_for(self._news[kind].wait(), left)
            except TimeoutError:
                return


if __name__ == "__main__":
    port, nodes, seed = map(int, sys.argv[1:])
    app = Starlette(routes=Replay(World(nodes, seed)).routes())
    uvicorn.run(app, port=port, access_log=False, timeout_keep_alive=600)
