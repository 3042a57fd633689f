"""The REST routes, and the stream of events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kindred import __version__
from kindred.api.experiments.database import StorageError
from kindred.api.experiments.runs import ConflictError, Runs, event, progress_event, state_event
from kindred.api.experiments.store import NotFoundError, Record, State
from kindred.model.errors import InputError
from kindred.report.experiment import as_csv, page_data, render_report, render_server_page
from kindred.simulator.fields import describe
from kindred.simulator.files import MAX_MIB
from kindred.simulator.results import Bundle, Results
from kindred.simulator.schema import Experiment

_POLL_SECONDS = 0.1
_KEEP_ALIVE_POLLS = 100
_STATUS = {InputError: 422, NotFoundError: 404, ConflictError: 409, StorageError: 507}
_ONE = "/experiments/{id}"
_EVENT = {
    "type": "object",
    "properties": {
        "event": {"enum": ["state", "topology", "progress", "results"]},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_STREAM: dict[int | str, Any] = {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}


class Problem(BaseModel):
    detail: str


class _Csv(Response):
    media_type = "text/csv"


class _Events(StreamingResponse):
    media_type = "text/event-stream"


def application(runs: Runs) -> FastAPI:
    problem = {
        "description": "`detail` says what is wrong",
        "content": {"application/json": {"schema": Problem.model_json_schema()}},
    }
    app = FastAPI(
        title="Kindred experiments",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        responses={"4XX": problem, 507: problem},
    )
    app.add_middleware(_limit_bodies)
    for kind in (*_STATUS, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    store, page = runs.store, render_server_page()
    schemas, parts = msgspec.json.schema_components(
        [Results, Bundle], ref_template="#/components/schemas/{name}"
    )

    @app.get("/", response_class=HTMLResponse)
    async def home() -> str:
        return page

    @app.get("/healthz")
    async def health() -> str:
        return "ok"

    @app.post("/experiments", status_code=201)
    def create(experiment: Experiment) -> Record:
        return runs.create(experiment)

    @app.get("/experiments")
    def find(
        name: Annotated[str, Query(max_length=120, description="A part of the name")] = "",
        state: State | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
        offset: Annotated[int, Query(ge=0, le=10_000)] = 0,
    ) -> list[Record]:
        return store.find(name=name, state=state, limit=limit, offset=offset)

    @app.get(_ONE)
    def get(id: str) -> Record:
        return store.get(id)

    @app.put(_ONE)
    def update(id: str, experiment: Experiment) -> Record:
        return runs.update(id, experiment)

    @app.delete(_ONE, status_code=204, response_class=Response)
    def delete(id: str) -> None:
        runs.delete(id)

    @app.get(f"{_ONE}/definition", response_model_exclude_unset=True)
    def definition(id: str) -> Experiment:
        return store.definition(id)

    @app.post(f"{_ONE}/clone", status_code=201)
    def clone(id: str) -> Record:
        return runs.create(store.definition(id))

    @app.post(f"{_ONE}/run", status_code=202)
    def run(id: str) -> Record:
        return runs.start(id)

    @app.post(f"{_ONE}/interrupt", status_code=202)
    def interrupt(id: str) -> Record:
        return runs.interrupt(id)

    @app.get(f"{_ONE}/results", responses=_described_by(schemas[0]))
    def results(id: str) -> Response:
        return _json(runs.collected(id).results())

    @app.get(f"{_ONE}/bundle", responses=_described_by(schemas[1]))
    def bundle(id: str) -> Response:
        """The results and their CSV, from the same iterations."""
        collector = runs.collected(id)
        return _json(Bundle(collector.results(), as_csv(collector.rows())))

    @app.get(f"{_ONE}/page-data", include_in_schema=False)
    def drawn(id: str) -> Response:
        return _json(page_data(runs.recent_results(id)))

    @app.get(f"{_ONE}/results.csv", response_class=_Csv)
    def trials(id: str) -> str:
        return as_csv(runs.collected(id).rows())

    @app.get(f"{_ONE}/report", response_class=HTMLResponse)
    def report(id: str) -> str:
        return render_report(runs.collected(id).results())

    @app.get(f"{_ONE}/events", response_class=_Events, status_code=200, responses=_STREAM)
    def events(id: str) -> Response:
        """The stream ends when the run does."""
        store.get(id)
        return _Events(_events(runs, id), headers={"X-Accel-Buffering": "no"})

    described: dict[str, Any] = app.openapi()
    described["components"]["schemas"] |= parts
    return app


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _described_by(schema: object) -> dict[int | str, Any]:
    return {200: {"content": {"application/json": {"schema": schema}}}}


def _limit_bodies(app: ASGIApp) -> ASGIApp:
    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        size, announced = 0, int(Request(scope).headers.get("content-length", 0))

        async def counted() -> Message:
            nonlocal size
            if announced <= MAX_MIB << 20:
                message = await receive()
                if (size := size + len(message.get("body", b""))) <= MAX_MIB << 20:
                    return message
            raise HTTPException(413, f"the request is larger than the limit of {MAX_MIB} MiB")

        await app(scope, counted, send)

    return limited


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        found = [{**one, "loc": one["loc"][1:] or one["loc"]} for one in error.errors()]
        broken = found[0]["type"] == "json_invalid"
        return JSONResponse({"detail": "not valid JSON" if broken else describe(found)}, 422)
    status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status)


async def _events(runs: Runs, key: str) -> AsyncIterator[bytes]:
    polls = 0

    async def pause() -> bytes:
        nonlocal polls
        await asyncio.sleep(_POLL_SECONDS)
        return b"" if (polls := polls + 1) % _KEEP_ALIVE_POLLS else b": waiting\n\n"

    # It may be deleted meanwhile.
    with suppress(NotFoundError):
        record, log = await run_in_threadpool(runs.look, key)
        if record.state == "new":
            yield state_event(record)
        while record.state == "new":
            if runs.closing.is_set():
                return
            yield await pause()
            record, log = await run_in_threadpool(runs.look, key)
        if not log:
            yield progress_event(record.done, record.total)
            yield event("results", await run_in_threadpool(lambda: runs.collected(key).results()))
            yield state_event(record)
            return
        seen = 0
        while True:
            ended = log.ended
            for number, message in log.since(seen):
                seen = number
                yield message
            if ended:
                return
            yield await pause()
