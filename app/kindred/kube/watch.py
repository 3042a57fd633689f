"""List and watch, for any collection."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlencode

from msgspec import DecodeError, Raw, Struct, field, json

from kindred.kube.client import ApiError, Client
from kindred.kube.transport import Connection

PAGE_SIZE = 500
# Each watch is asked to end after this long or up to half more. One that outlasts twice this in
# silence is dead.
WATCH_SECONDS = 30
_NOT_KUBERNETES = "the answer is not that of a Kubernetes API server"


class Event(Struct, gc=False):
    type: str
    object: Raw


class Page(NamedTuple):
    items: list[Any]
    version: str


class _Metadata(Struct):
    version: str = field(default="", name="resourceVersion")
    next_page: str = field(default="", name="continue")


class _Reply(Struct):
    """A list, an object or a Status."""

    metadata: _Metadata = field(default_factory=_Metadata)
    items: list[Raw] | None = None
    code: int = 0
    message: str = ""


_REPLY, _EVENT = json.Decoder(_Reply), json.Decoder(Event)


def pages(
    client: Client, path: str, *, fields: str = "", labels: str = "", type: Any = Raw
) -> Iterator[Page]:
    """The objects that match both selectors, each decoded as `type`. Raises ApiError."""
    query: dict[str, object] = {
        "limit": PAGE_SIZE,
        "fieldSelector": fields,
        "labelSelector": labels,
    }
    while True:
        try:
            page = _REPLY.decode(client.request("GET", f"{path}?{urlencode(query)}", timeout=60))
            items = [
                raw if type is Raw else json.decode(raw, type=type) for raw in page.items or ()
            ]
        except DecodeError:
            raise ApiError(_NOT_KUBERNETES) from None
        yield Page(items, page.metadata.version)
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


class ListWatch:
    """One thread lists while `version` is empty, and else watches. Any thread may `stop` it.

    `version` moves on only when the caller asks for more, so a fault there skips no change.
    """

    def __init__(self, client: Client, path: str, *, fields: str = "", labels: str = "") -> None:
        self._client, self._path, self._fields, self._labels = client, path, fields, labels
        self.version = ""
        self._connection: Connection | None = None
        self._stopped = False

    def list_pages(self) -> Iterator[list[Raw]]:
        """Raises ApiError, also if it is stopped, lest a part pass for the whole."""
        self.version = ""
        for page in pages(self._client, self._path, fields=self._fields, labels=self._labels):
            if self._stopped:
                raise ApiError("the list was interrupted")
            yield page.items
        self.version = page.version

    def watch(self) -> Iterator[list[Event]]:
        """Changes as they arrive, or an empty batch for a sign of life. Raises ApiError."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "fieldSelector": self._fields,
            "labelSelector": self._labels,
            "resourceVersion": self.version,
            "timeoutSeconds": random.randint(WATCH_SECONDS, WATCH_SECONDS * 3 // 2),
        }
        path, pending = f"{self._path}?{urlencode(query)}", b""
        try:
            for piece in self._client.stream(path, timeout=2 * WATCH_SECONDS, opened=self._opened):
                lines, _, pending = (pending + piece).rpartition(b"\n")
                events = _EVENT.decode_lines(lines)
                # The server sends nothing after an error.
                failure = events.pop() if events and events[-1].type == "ERROR" else None
                yield [event for event in events if event.type != "BOOKMARK"]
                if events:
                    self.version = _REPLY.decode(events[-1].object).metadata.version
                if failure:
                    status = _REPLY.decode(failure.object)
                    raise ApiError(f"the watch failed: {status.message}", status=status.code)
        except DecodeError:
            self.version = ""
            raise ApiError(_NOT_KUBERNETES) from None
        except ApiError as error:
            # The history that we need is gone (410), or the server has none so new (504).
            if error.status in (403, 404, 410, 504):
                self.version = ""
            raise

    def stop(self) -> None:
        self._stopped = True
        if self._connection:
            self._connection.interrupt()

    def _opened(self, connection: Connection) -> None:
        self._connection = connection
        if self._stopped:
            connection.interrupt()
