"""The extender verbs, as a bare ASGI application: the scheduler waits for each in turn."""

import time
from collections.abc import Awaitable, Callable
from functools import cache

from starlette.types import ASGIApp, Receive, Scope, Send

from kindred.api import wire
from kindred.scheduler.extender.binder import Binder
from kindred.scheduler.extender.extender import MAX_WAIT_SECONDS, ROOM_HELD, Extender
from kindred.scheduler.extender.preemption import Preemptor
from kindred.scheduler.extender.retries import BEING_VACATED, HELD_FOR_GROUP
from kindred.scheduler.metrics import Metrics

# Room for 5,000 whole Node objects of 25 kB each.
MAX_BODY_BYTES = 128 << 20

# From a request's body to its outcome and the reply's body.
_Verb = Callable[[bytes], Awaitable[tuple[str, bytes]]]


class Verbs:
    """Answers the verbs itself, and hands every other request to `rest`."""

    def __init__(
        self,
        extender: Extender,
        preemptor: Preemptor,
        binder: Binder,
        metrics: Metrics,
        *,
        rest: ASGIApp,
        asked: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`asked` hears the UID of each pod that the scheduler brings."""
        self._extender, self._binder, self._rest = extender, binder, rest
        self._preemptor, self._asked = preemptor, asked
        self._verbs: dict[str, _Verb] = {
            "/filter": self._filter,
            "/prioritize": self._prioritize,
            "/preempt": self._preempt,
            "/bind": self._bind,
        }
        self._latency = {path: metrics.latency.labels(path[1:]) for path in self._verbs}
        self._requests = cache(metrics.requests.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (path := scope["path"]) not in self._verbs:
            await self._rest(scope, receive, send)
            return
        started, status = time.perf_counter(), 200
        headers = [(b"content-type", b"application/json")]
        try:
            if scope["method"] != "POST":
                headers.append((b"allow", b"POST"))
                raise wire.BadRequest(f"{path} takes only POST", status=405)
            outcome, reply = await self._verbs[path](await _read(scope, receive))
        except wire.BadRequest as problem:
            outcome, reply, status = "bad_request", wire.error(str(problem)), problem.status
        self._requests(path[1:], outcome).inc()
        self._latency[path].observe(time.perf_counter() - started)
        headers.append((b"content-length", b"%d" % len(reply)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})

    async def _filter(self, body: bytes) -> tuple[str, bytes]:
        request, started = wire.NodesRequest(body), time.perf_counter()
        self._asked(request.args.uid)
        outcome, decision = await self._extender.choose(request.args, filtering=True)
        if outcome == ROOM_HELD:
            return outcome, request.refused(HELD_FOR_GROUP)
        if decision and time.perf_counter() - started < MAX_WAIT_SECONDS / 2:
            await self._binder.catch_up()
        if outcome == "awaiting_slot":
            return outcome, request.refused(BEING_VACATED)
        return outcome, request.filtered(decision.node if decision else None)

    async def _prioritize(self, body: bytes) -> tuple[str, bytes]:
        request = wire.NodesRequest(body)
        self._asked(request.args.uid)
        outcome, decision = await self._extender.choose(request.args, filtering=False)
        return outcome, request.prioritized(decision.scores() if decision else {})

    async def _preempt(self, body: bytes) -> tuple[str, bytes]:
        asked = wire.PreemptionRequest(body)
        outcome, kept = self._preemptor.choose(asked.args)
        return outcome, asked.reply(kept)

    async def _bind(self, body: bytes) -> tuple[str, bytes]:
        asked = wire.binding(body)
        problem = await self._binder.bind(
            namespace=asked.pod_namespace, name=asked.pod_name, uid=asked.uid, node=asked.node
        )
        return "failed" if problem else "bound", wire.error(problem)


async def _read(scope: Scope, receive: Receive) -> bytes:
    for name, value in scope["headers"]:
        if name == b"content-length":
            _check_size(int(value))
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise wire.BadRequest("the connection closed before the body ended")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        _check_size(size)
        if not message.get("more_body"):
            return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise wire.BadRequest(f"the body is larger than {MAX_BODY_BYTES >> 20} MiB", status=413)
