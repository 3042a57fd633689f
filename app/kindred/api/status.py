"""Health, metrics and the debug routes. None of them changes anything."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kindred import __version__
from kindred.api.page import page_routes
from kindred.api.page_data import ServicePage, blindness
from kindred.scheduler.debug.account import Filter
from kindred.scheduler.debug.state import Json
from kindred.service import Service

_NOT_READY: Json = {"description": "What is missing"}


async def _filter(pod: str = "", workload: str = "", node: str = "") -> Filter:
    return Filter(pod, workload, node)


_Only = Annotated[Filter, Depends(_filter)]
_Limit = Annotated[int, Query(ge=1, le=10_000)]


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
    app.include_router(page_routes(ServicePage(service)))
    return app


def _debug_routes(service: Service) -> APIRouter:
    """Plain functions, so that they run on threads and leave the event loop to the verbs."""
    router, debug = APIRouter(prefix="/debug"), service.debug

    def add(name: str, read: Callable[[], Json]) -> None:
        router.add_api_route(f"/{name}", lambda: _json(read()), name=name)

    def add_filtered(name: str, read: Callable[[Filter], Json]) -> None:
        def route(only: _Only) -> Response:
            return _json(read(only))

        router.add_api_route(f"/{name}", route, name=name)

    def rebalance(only: Filter) -> Json:
        found, named = service.rebalancing.status(), debug.workloads_of(only._replace(node=""))
        moves = [m for m in found["moves"] if only.node in ("", m["from"], m["to"])]
        return found | {"moves": [move for move in moves if named(move["workload"])]}

    def routing(only: Filter) -> Json:
        found, wanted = service.routing.status(), debug.workloads_of(only)
        with service.cache.read() as state:
            services = state.ledger.services
        kept = {key for key, one in services.items() if any(map(wanted, one.workloads))}
        listed = {k: one for k, one in found["services"].items() if k in kept or not any(only)}
        return found | {"services": listed}

    add_filtered("nodes", debug.nodes)
    add_filtered("graph", debug.graph)
    add_filtered("plan", debug.plan)
    add_filtered("rebalance", rebalance)
    add_filtered("routing", routing)
    add("traffic", service.measuring.report)
    add("cache", service.replication.report)

    @router.get("/decisions")
    def decisions(only: _Only, limit: _Limit = 100, search: str = "") -> Response:
        return _json(service.explainer.decisions(limit, only, search))

    @router.get("/pods")
    def pods(only: _Only, limit: _Limit = 100, search: str = "") -> Response:
        return _json(service.explainer.pods(limit, only, search))

    @router.get("/explain/{namespace}/{pod}", responses={404: {"description": "No such name"}})
    def explain(namespace: str, pod: str, kind: str = "") -> Response:
        """A pod, or else a workload. `kind`, such as `pod` or `deployment`, says which."""
        warning = blindness(service)
        if (found := service.explainer.explain(namespace, pod, kind.lower())) is None:
            detail = f"Kindred knows no {kind or 'pod or workload'} {namespace}/{pod}"
            raise HTTPException(404, f"{detail}. {warning}" if warning else detail)
        return _json(found | {"warning": warning or None})

    return router


def _json(data: Json) -> Response:
    return Response(msgspec.json.encode(data), media_type="application/json")
