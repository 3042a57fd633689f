"""Answers the API server's AdmissionReviews. It never refuses a pod."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct, field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from kindred.model.claiming import SCHEDULE_KEY, Claiming
from kindred.scheduler.metrics import Metrics

PATH = "/mutate"
# The API server takes objects of up to 3 MiB.
MAX_BODY_BYTES = 4 << 20
# Anyone may call this port, and it shares its memory with the extender.
MAX_BYTES_AT_ONCE = 32 << 20
_READ_SECONDS = 5.0
# The API server calls only for such namespaces, and knows their labels before our watch does.
_OPTED_IN = {SCHEDULE_KEY: "enabled"}


class _Owner(Struct):
    kind: str = ""


class _Metadata(Struct, rename="camel"):
    labels: dict[str, str] = {}
    owner_references: tuple[_Owner, ...] = ()


class _Spec(Struct, rename="camel"):
    scheduler_name: str = ""
    node_name: str = ""


class _Object(Struct):
    kind: str = ""
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)


class _Request(Struct):
    uid: str
    operation: str = ""
    namespace: str = ""
    object: _Object | None = None


class _Review(Struct):
    request: _Request


class _BadRequest(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Admission:
    """An ASGI application. `scheduling` says whether a pod that names Kindred would get a node."""

    def __init__(
        self, claiming: Claiming, scheduling: Callable[[], Awaitable[bool]], metrics: Metrics
    ) -> None:
        self._claiming, self._scheduling = claiming, scheduling
        self._bytes_being_read = 0
        change = {"op": "add", "path": "/spec/schedulerName", "value": claiming.scheduler}
        self._patch = {"patchType": "JSONPatch", "patch": msgspec.json.encode([change])}
        self._requests = metrics.webhook_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            asked = await self._read(Request(scope, receive))
        except _BadRequest as problem:
            self._requests.labels("bad_request").inc()
            await JSONResponse({"detail": str(problem)}, problem.status)(scope, receive, send)
            return
        outcome = await self._decide(asked)
        self._requests.labels(outcome).inc()
        patch = self._patch if outcome == "claimed" else {}
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": asked.uid, "allowed": True, **patch},
        }
        reply = Response(msgspec.json.encode(review), media_type="application/json")
        await reply(scope, receive, send)

    async def _decide(self, asked: _Request) -> str:
        pod = asked.object
        if not (pod and pod.kind == "Pod" and asked.operation == "CREATE"):
            return "exempt"
        if not self._claiming.claims(
            namespace=asked.namespace,
            namespace_labels=_OPTED_IN,
            labels=pod.metadata.labels,
            scheduler=pod.spec.scheduler_name,
            node=pod.spec.node_name,
            owners=[owner.kind for owner in pod.metadata.owner_references],
        ):
            return "exempt"
        return "claimed" if await self._scheduling() else "no_scheduler"

    async def _read(self, request: Request) -> _Request:
        if (request.method, request.scope["path"]) != ("POST", PATH):
            raise _BadRequest(404, f"this port takes only POST {PATH}")
        body = bytearray()
        try:
            async with asyncio.timeout(_READ_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._bytes_being_read += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise _BadRequest(413, f"the body is over {MAX_BODY_BYTES >> 20} MiB")
                    if self._bytes_being_read > MAX_BYTES_AT_ONCE:
                        raise _BadRequest(429, "too many large requests at once")
            return msgspec.json.decode(body, type=_Review).request
        except (TimeoutError, ClientDisconnect):
            raise _BadRequest(408, "the body did not arrive") from None
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise _BadRequest(400, f"expected an AdmissionReview: {error}") from None
        finally:
            self._bytes_being_read -= len(body)
