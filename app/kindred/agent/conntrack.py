"""The kernel's connection tracking, read over netlink. Nothing in the table is changed.

A general netlink library builds an object for each attribute, which is too slow for a busy node
(`python -m benchmarks.agent`). A table's messages have few layouts, so each layout is walked once
and compiled into a `struct` format.
"""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from kindred.model.errors import KindredError

# From linux/netlink.h, linux/netfilter/nfnetlink*.h and asm-generic/socket.h.
_NETLINK_NETFILTER, _DESTROY_GROUP = 12, 1 << 2
_SOL_NETLINK, _NO_ENOBUFS, _SO_RCVBUFFORCE, _SO_MEMINFO = 270, 5, 33, 55
_ERROR, _DONE, _GET, _REQUEST_DUMP = 2, 3, 0x101, 0x301
_HEADER, _ATTRIBUTE = struct.Struct("=IH"), struct.Struct("=HH")
_FIRST_ATTRIBUTE = 20

# Each by the types of the attributes that lead to it. IPv6 addresses are 3 and 4.
_FIELDS: dict[tuple[int, ...], str] = {
    (1, 1, 1): "source",
    (1, 1, 3): "source",
    (1, 1, 2): "called",
    (1, 1, 4): "called",
    (2, 1, 1): "endpoint",
    (2, 1, 3): "endpoint",
    (1, 2, 1): "protocol",
    (1, 2, 2): "source_port",
    (1, 2, 3): "port",
    (12,): "id",
    (9, 2): "sent",
    (10, 2): "received",
    (18,): "zone",
    (1, 3): "zone",
    (2, 3): "zone",
}
_NESTED = {path[:end] for path in _FIELDS for end in range(1, len(path))}
_NUMBERS = {1: "B", 2: "H", 4: "I", 8: "Q"}
_ADDRESSES = ("source", "called", "endpoint")
_ORDER = (*_ADDRESSES, "protocol", "source_port", "port", "id", "sent", "received")
_MAX_LAYOUTS = 256
# The kernel doubles it, which makes room for about 13,000 events.
_EVENT_BUFFER = 8 << 20
_CHUNK, _EVENTS_AT_ONCE = 1 << 16, 20_000

# The fields of `_ORDER`. Addresses are packed, and the last two are -1 if it has no counters.
Connection = tuple[bytes, bytes, bytes, int, int, int, int, int, int]


class _Layout(NamedTuple):
    # Reads every attribute header that was walked, which must be as `expected`.
    headers: struct.Struct
    expected: tuple[Any, ...]
    values: struct.Struct
    # Puts the values, followed by -1, in order. None for a message that is of no use.
    arrange: "itemgetter[Any] | None"


class Parser:
    def __init__(self) -> None:
        # By the length of the message.
        self._layouts: dict[int, list[_Layout]] = {}

    def parse(self, data: bytes, into: list[Connection]) -> bool:
        """Says whether the data ends a dump. Raises OSError if it holds the kernel's refusal."""
        at, end, layouts = 0, len(data), self._layouts
        while at < end:
            length, kind = _HEADER.unpack_from(data, at)
            if kind in (_ERROR, _DONE):
                if code := -struct.unpack_from("=i", data, at + 16)[0]:
                    raise OSError(code, os.strerror(code))
                return True
            for layout in layouts.get(length, ()):
                if layout.headers.unpack_from(data, at) == layout.expected:
                    break
            else:
                layout = self._learn(data[at : at + length])
            if layout.arrange:
                into.append(layout.arrange((*layout.values.unpack_from(data, at), -1)))
            at += (length + 3) & ~3
        return False

    def _learn(self, message: bytes) -> _Layout:
        attributes = list(walk(message, _FIRST_ATTRIBUTE, len(message), ()))
        headers = _format([(at, "I") for _, at, _ in attributes])
        found = [(_FIELDS[path], at + 4, size) for path, at, size in attributes if path in _FIELDS]
        values = _format(
            [(at, f"{size}s" if name in _ADDRESSES else _NUMBERS[size]) for name, at, size in found]
        )
        names = [name for name, _, _ in found]
        # Open vSwitch tracks one connection in several zones, so those would count twice.
        usable = "zone" not in names and set(names) >= set(_ORDER[:-2])
        order = (names.index(name) if name in names else -1 for name in _ORDER)
        layout = _Layout(
            headers, headers.unpack_from(message), values, itemgetter(*order) if usable else None
        )
        if sum(map(len, self._layouts.values())) >= _MAX_LAYOUTS:
            self._layouts.clear()
        self._layouts.setdefault(len(message), []).append(layout)
        return layout


def walk(
    message: bytes, at: int, end: int, parents: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], int, int]]:
    """Each attribute's path, its offset and the size of its value."""
    while at < end:
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        path = (*parents, kind & 0x3FFF)
        yield path, at, length - 4
        if path in _NESTED:
            yield from walk(message, at + 4, at + length, path)
        at += (length + 3) & ~3


def _format(fields: list[tuple[int, str]]) -> struct.Struct:
    """From offsets and format codes, in ascending order."""
    text = "!"
    for at, code in fields:
        text += f"{at - struct.calcsize(text)}x{code}"
    return struct.Struct(text)


class Conntrack:
    """The table of this process's network namespace. It needs CAP_NET_ADMIN there."""

    def __init__(self) -> None:
        self._parser = Parser()
        try:
            self._events = events = _socket()
            events.bind((0, _DESTROY_GROUP))
        except OSError as error:
            raise KindredError(
                f"cannot follow connection tracking: {error.strerror}; "
                "the agent needs Linux, the node's network and the capability NET_ADMIN"
            ) from None
        events.setblocking(False)
        events.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)
        events.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _EVENT_BUFFER)
        # To pass net.core.rmem_max. That is refused in a user namespace.
        with suppress(PermissionError):
            events.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _EVENT_BUFFER)

    def close(self) -> None:
        self._events.close()

    def dump(self) -> Iterator[list[Connection]]:
        """Every tracked connection, IPv4 and IPv6, a few at a time."""
        try:
            with _socket() as link:
                link.send(struct.pack("=IHHII4x", _FIRST_ATTRIBUTE, _GET, _REQUEST_DUMP, 1, 0))
                done = False
                while not done:
                    some: list[Connection] = []
                    done = self._parser.parse(link.recv(_CHUNK), some)
                    yield some
        except OSError as error:
            raise KindredError(f"cannot read connection tracking: {error.strerror}") from None

    def ended(self) -> list[Connection]:
        """Those that have left the table since the last call, with their final counts."""
        found: list[Connection] = []
        with suppress(BlockingIOError):
            for _ in range(_EVENTS_AT_ONCE):
                self._parser.parse(self._events.recv(_CHUNK), found)
        return found

    @property
    def lost_events(self) -> int:
        """The kernel's count of those that found the buffer full. It wraps at 32 bits."""
        memory = self._events.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36)
        return int(struct.unpack("=9I", memory)[-1])


@lru_cache(maxsize=4096)
def as_text(address: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(address) == 4 else socket.AF_INET6, address)


def _socket() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
