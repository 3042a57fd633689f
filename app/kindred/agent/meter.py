"""Turns the running counts of connections into the new bytes of each flow. No I/O."""

from collections.abc import Iterable

from kindred.agent.conntrack import Connection, as_text
from kindred.agent.protocol import MAX_FLOWS, Dropped, Flow

MAX_CONNECTIONS = 300_000
# One that is not followed has all its bytes counted at its end, as if they were new. So
# connections of this size get a tenth more room.
_LARGE = 1 << 20
_UDP = 17
# VXLAN, Geneve and WireGuard, as network plugins use them. What they carry is tracked too.
_TUNNELS = frozenset({4789, 8472, 6081, 51820, 51821, 51871})


class Meter:
    """A round is `begin_dump`, then `seen` and `ended` in any order, then `end_dump`.

    `ended` is also called between rounds.
    """

    def __init__(self, *, max_connections: int = MAX_CONNECTIONS) -> None:
        self._limit = max_connections
        # The bytes counted so far, by connection: of the latest dump, and the two before. A dump
        # can miss an entry of a changing table, which must not be new to the next.
        self._latest: dict[int, int] = {}
        self._last: dict[int, int] = {}
        self._older: dict[int, int] = {}
        # During a dump, which may still show them.
        self._ended: set[int] | None = None
        self._flows: dict[tuple[bytes, bytes, bytes], int] = {}
        self._uncounted: set[tuple[bytes, bytes, bytes]] = set()
        self._dropped = Dropped()
        # In the latest dump.
        self.connections = 0

    def begin_dump(self) -> None:
        self._latest, self._last, self._older = {}, self._latest, self._last
        self._ended, self.connections = set(), 0

    def end_dump(self) -> None:
        # Copied, since a dict keeps the room of what was taken out of it.
        self._last, self._older, self._ended = dict(self._last.items()), {}, None

    def seen(self, connections: list[Connection]) -> None:
        latest, last, older, ended = self._latest, self._last, self._older, self._ended or ()
        self.connections += len(connections)
        for connection in connections:
            total = connection[7] + connection[8]
            if total < 0:
                if len(self._uncounted) >= MAX_FLOWS:
                    self._dropped.connections += 1
                elif connection[3] != _UDP or connection[5] not in _TUNNELS:
                    self._uncounted.add(connection[:3])
                continue
            key = hash(connection[:7])
            if key in ended:
                continue
            before = last.pop(key, 0) or latest.get(key) or older.pop(key, 0)
            if not before:
                room = self._limit - len(latest) - len(last) - len(older)
                if room + (self._limit // 10 if total >= _LARGE else 0) <= 0:
                    self._dropped.connections += 1
                    continue
            latest[key] = total
            if total != before:
                self._count(connection, total, before)

    def ended(self, connections: Iterable[Connection]) -> None:
        for connection in connections:
            key, total = hash(connection[:7]), connection[7] + connection[8]
            before = self._latest.pop(key, 0) or self._last.pop(key, 0) or self._older.pop(key, 0)
            if self._ended is not None:
                self._ended.add(key)
            if total > 0 and total != before:
                self._count(connection, total, before)

    def take(self) -> tuple[list[Flow], Dropped]:
        """What is new since the last call."""
        sizes = [*self._flows.items(), *((key, 0) for key in self._uncounted)]
        flows = [
            (
                as_text(source),
                as_text(endpoint),
                "" if called == endpoint else as_text(called),
                size,
            )
            for (source, called, endpoint), size in sizes[:MAX_FLOWS]
        ]
        dropped, self._flows, self._dropped = self._dropped, {}, Dropped()
        self._uncounted.clear()
        return [flow for flow in flows if not _is_loopback(flow[1])], dropped

    def _count(self, connection: Connection, total: int, before: int) -> None:
        if connection[3] == _UDP:
            if connection[5] in _TUNNELS:
                return
        elif not connection[8]:
            # Nobody answered, so whoever has that address now is no partner.
            return
        flows, key = self._flows, connection[:3]
        if key not in flows and len(flows) >= MAX_FLOWS:
            for small in sorted(flows, key=flows.__getitem__)[: MAX_FLOWS // 2]:
                self._dropped.bytes += flows.pop(small)
        # A count falls if another program has zeroed it.
        flows[key] = flows.get(key, 0) + (total - before if total > before else total)


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"
