"""Health, metrics and the debug routes. None of them changes anything."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, FastAPI, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kindred import __version__
from kindred.api.page import PageCache, page_routes
from kindred.api.page_data import page_data
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.debug.state import Json
from kindred.service import Service

_NOT_READY: Json = {"description": "What is missing"}


def status_app(service: Service) -> FastAPI:
    # The interactive pages would load scripts from outside.
    app = FastAPI(title="Kindred", version=__version__, docs_url=None, redoc_url=None)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> Response:
        """The process answers."""
        return PlainTextResponse("ok\n")

    @app.get("/readyz", response_class=PlainTextResponse, responses={503: _NOT_READY})
    async def readyz() -> Response:
        """The watch has synced and the planner is compiled."""
        missing = service.not_ready()
        return PlainTextResponse("\n".join(missing or ["ok"]) + "\n", 503 if missing else 200)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.include_router(_debug_routes(service))
    app.include_router(page_routes(PageCache(partial(page_data, service, SnapshotBuffer()))))
    return app


def _debug_routes(service: Service) -> APIRouter:
    """Plain functions, so that they run on threads and leave the event loop to the verbs."""
    router = APIRouter(prefix="/debug")

    def add(name: str, read: Callable[[], Json]) -> None:
        router.add_api_route(f"/{name}", lambda: _json(read()), name=name)

    add("nodes", service.debug.nodes)
    add("graph", service.debug.graph)
    add("plan", service.debug.plan)
    add("rebalance", service.rebalancing.status)
    add("routing", service.routing.status)
    add("cache", service.replication.report)

    @router.get("/decisions")
    def decisions(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
        return _json(service.explainer.decisions(limit))

    @router.get("/explain/{namespace}/{pod}", responses={404: {"description": "No such pod"}})
    def explain(namespace: str, pod: str) -> Response:
        if (found := service.explainer.explain(namespace, pod)) is None:
            raise HTTPException(404, f"Kindred knows no pod {namespace}/{pod}")
        return _json(found)

    return router


def _json(data: Json) -> Response:
    return Response(msgspec.json.encode(data), media_type="application/json")
