"""Who may ask what, on which port. A route is closed unless it is named here."""

import base64
import binascii
import hmac
from collections.abc import Awaitable, Callable
from functools import lru_cache
from ipaddress import ip_address
from typing import Literal, NamedTuple

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# None of these names a pod, a workload or a node.
PROBES = frozenset({"/healthz", "/readyz", "/metrics"})
_MAX_TOKEN_LENGTH = 16_384
# Basic makes a browser ask, and send the answer with each of the page's own requests.
_CHALLENGE = 'Basic realm="Kindred: any user name, and the token as the password"'


class Refusal(NamedTuple):
    status: int
    reason: str


# From a token to why its holder may not look, or None.
Review = Callable[[str], Awaitable[Refusal | None]]


class Rule(NamedTuple):
    """Who may use the routes of one port, apart from its `public` ones."""

    admits: Literal["anyone", "this machine", "token holders", "nobody"]
    token: str = ""
    review: Review | None = None
    public: frozenset[str] = PROBES
    # Its own page may POST. It then takes no Basic password, which a browser would add to the
    # requests of other sites too.
    page_writes: bool = False


class Guard:
    def __init__(self, app: ASGIApp, rule: Rule) -> None:
        self._app, self._rule = app, rule
        self._challenge = {"WWW-Authenticate": "Bearer" if rule.page_writes else _CHALLENGE}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if refusal := await self._check(scope):
            headers = self._challenge if refusal.status == 401 else None
            app = JSONResponse({"detail": refusal.reason}, refusal.status, headers)
        await app(scope, receive, send)

    async def _check(self, scope: Scope) -> Refusal | None:
        rule, headers = self._rule, Headers(scope=scope)
        # A page on any site can POST to loopback. A browser then sends Origin; no scheduler does.
        if scope["method"] == "POST" and not rule.page_writes and "origin" in headers:
            return Refusal(403, "the extender verbs do not answer web pages")
        if scope["path"] in rule.public or rule.admits == "anyone":
            return None
        if rule.admits == "nobody":
            return Refusal(403, "off loopback this needs --debug-token or --debug-access")
        if rule.admits == "this machine":
            if not _cannot_be_rebound(host := headers.get("host", "localhost")):
                return Refusal(403, "with no token set up, ask for localhost or an IP address")
            if rule.page_writes and headers.get("origin") not in (None, f"http://{host}"):
                return Refusal(403, "requests from other sites are refused")
            return None
        if not (token := _token(headers.get("authorization", ""), basic=not rule.page_writes)):
            how = "" if rule.page_writes else ", or as the password"
            return Refusal(401, f"send a token: as a bearer token{how}")
        if rule.token and hmac.compare_digest(token, rule.token):
            return None
        return await rule.review(token) if rule.review else Refusal(401, "the token is not valid")


@lru_cache(maxsize=16)
def _cannot_be_rebound(authority: str) -> bool:
    """Another site's DNS can point its own name at loopback, and then its pages can read us."""
    name, colon, port = authority.rpartition(":")
    host = (name if colon and port.isdigit() else authority).lower()
    try:
        ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return host.removesuffix(".") == "localhost"
    return True


def _token(authorization: str, *, basic: bool) -> str:
    scheme, _, value = authorization.partition(" ")
    value = value.strip()
    if basic and scheme.lower() == "basic":
        try:
            value = base64.b64decode(value.encode()).decode("latin-1").partition(":")[2].strip()
        except binascii.Error:
            return ""
    elif scheme.lower() != "bearer":
        return ""
    return value if is_token(value) else ""


def is_token(text: str) -> bool:
    return len(text) <= _MAX_TOKEN_LENGTH and all("!" <= each <= "~" for each in text)
