"""Asks the API server on which node an agent's token was issued."""

import hashlib
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

import msgspec
from cachetools import TTLCache

from kindred.agent.protocol import NAME
from kindred.kube.client import ApiError, Client
from kindred.scheduler.token_bucket import TokenBucket

REMEMBER_SECONDS = 600.0
REVIEWS_PER_SECOND = 50
_NODE_NAME = "authentication.kubernetes.io/node-name"


class Refused(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.status, self.reason = status, reason


class _User(msgspec.Struct):
    username: str = ""
    extra: dict[str, list[str]] = {}


class _Status(msgspec.Struct):
    authenticated: bool = False
    audiences: list[str] = []
    user: _User = msgspec.field(default_factory=_User)


class _Review(msgspec.Struct):
    status: _Status


class AgentTokens:
    """Thread-safe. An agent can thus speak only for its own node."""

    def __init__(
        self, client: Client, namespace: str, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client, self._user = client, f"system:serviceaccount:{namespace}:{NAME}"
        self._lock = threading.Lock()
        self._nodes: TTLCache[bytes, str] = TTLCache(20_000, REMEMBER_SECONDS, clock)
        # Strangers must use up neither the API server's patience nor the agents' turns.
        self._rate = TokenBucket(REVIEWS_PER_SECOND, refill=REVIEWS_PER_SECOND, clock=clock)
        self._refused: TTLCache[str, bool] = TTLCache(20_000, 1.0, clock)

    def node_of(self, token: str, peer: str) -> str:
        """Raises Refused."""
        key = hashlib.sha256(token.encode()).digest()
        with self._lock:
            if node := self._nodes.get(key):
                return node
            if peer in self._refused or self._rate.left < 1:
                raise Refused(HTTPStatus.TOO_MANY_REQUESTS, "too many new tokens")
            self._rate.spend(1)
        node = self._review(token)
        with self._lock:
            if not node:
                self._refused[peer] = True
                reason = f"expected a pod's token of {self._user}, for the audience {NAME}"
                raise Refused(HTTPStatus.UNAUTHORIZED, reason)
            self._nodes[key] = node
        return node

    def _review(self, token: str) -> str:
        version, spec = "authentication.k8s.io/v1", {"token": token, "audiences": [NAME]}
        body = {"apiVersion": version, "kind": "TokenReview", "spec": spec}
        try:
            reply = self._client.request("POST", f"/apis/{version}/tokenreviews", body, timeout=3)
        except ApiError as error:
            reason = f"the API server did not review the token (status {error.status})"
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, reason) from None
        status = msgspec.json.decode(reply, type=_Review).status
        valid = status.authenticated and NAME in status.audiences
        nodes = status.user.extra.get(_NODE_NAME)
        return nodes[0] if valid and nodes and status.user.username == self._user else ""
