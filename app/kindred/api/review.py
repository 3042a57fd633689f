"""Asks the API server whose token this is, and whether they may look."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from cachetools import TTLCache

from kindred.api.auth import Refusal
from kindred.kube.client import ApiError, Client
from kindred.scheduler.token_bucket import TokenBucket

_log = logging.getLogger(__name__)

# A token made for this audience is worthless to the API server, should it be overheard.
AUDIENCE = "kindred"
# No such resource exists. A right to the path /debug/* would open the API server's profiler too.
RIGHT = {"verb": "get", "group": "kindred", "resource": "debug"}
REMEMBER_SECONDS = 30.0
REVIEWS_PER_SECOND = 10
_TIMEOUT_SECONDS = 3.0
_TOO_STRONG = (
    "the API server accepts this token too, and this port is not encrypted; "
    f"make one with `kubectl create token ACCOUNT --audience {AUDIENCE}`"
)


class Reviewer:
    """Called on the event loop only. Verdicts are kept by the token's hash."""

    def __init__(self, client: Client, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._client, self._clock = client, clock
        self._verdicts: TTLCache[tuple[bytes, bool], asyncio.Future[Refusal | None]] = TTLCache(
            REVIEWS_PER_SECOND * (REMEMBER_SECONDS + 1), REMEMBER_SECONDS, clock
        )
        # Strangers must not use up the API server's patience, which binds depend on.
        self._rate = TokenBucket(REVIEWS_PER_SECOND, refill=REVIEWS_PER_SECOND, clock=clock)
        self._pool = ThreadPoolExecutor(2, thread_name_prefix="review")

    async def __call__(self, token: str, *, in_the_clear: bool = False) -> Refusal | None:
        key, now = (hashlib.sha256(token.encode()).digest(), in_the_clear), self._clock()
        if (verdict := self._verdicts.get(key)) is None:
            if self._rate.left < 1:
                return Refusal(429, "too many new tokens; try again in a second")
            self._rate.spend(1)
            verdict = asyncio.wrap_future(self._pool.submit(self._ask, token, now, in_the_clear))
            self._verdicts[key] = verdict
        refusal = await asyncio.shield(verdict)
        if refusal and refusal.status == 503:
            self._verdicts.pop(key, None)
        return refusal

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._client.close()

    def _ask(self, token: str, asked_at: float, in_the_clear: bool) -> Refusal | None:
        if self._clock() - asked_at > _TIMEOUT_SECONDS:
            return _unavailable(0)
        try:
            # A token may have both audiences. Refusing it gives nobody a reason to send one.
            if (user := self._user(token, [])) and in_the_clear:
                return Refusal(401, _TOO_STRONG)
            if (user := user or self._user(token, [AUDIENCE])) is None:
                return Refusal(401, "the token is not valid")
            who = {field: user.get(field) for field in ("uid", "groups", "extra")}
            spec = {"user": user.get("username"), **who, "resourceAttributes": RIGHT}
            if self._create("authorization", "SubjectAccessReview", spec).get("allowed") is True:
                return None
        except (ApiError, msgspec.MsgspecError) as error:
            _log.warning("could not review a token: %s", str(error).replace(token, "…"))
            return _unavailable(error.status if isinstance(error, ApiError) else 200)
        return Refusal(403, f"{user.get('username')} may not get debug in the API group kindred")

    def _user(self, token: str, audiences: list[str]) -> dict[str, Any] | None:
        status = self._create(
            "authentication", "TokenReview", {"token": token, "audiences": audiences}
        )
        return status.get("user") if status.get("authenticated") is True else None

    def _create(self, group: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        version = f"{group}.k8s.io/v1"
        reply = self._client.request(
            "POST",
            f"/apis/{version}/{kind.lower()}s",
            {"apiVersion": version, "kind": kind, "spec": spec},
            timeout=_TIMEOUT_SECONDS,
        )
        return msgspec.json.decode(reply, type=_Reviewed).status


def _unavailable(status: int) -> Refusal:
    """The caller is still a stranger, so only the log has the server's address and its words."""
    cause = f"it answered {status}" if status else "it does not answer"
    return Refusal(503, f"the API server could not review the token: {cause}")


class _Reviewed(msgspec.Struct):
    status: dict[str, Any] = {}
