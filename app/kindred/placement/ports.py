"""Host ports, as kube-scheduler's NodePorts sees them. Nothing here grows with ports by nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from kindred.model.pod import PodSpec


class HostPorts:
    def __init__(self) -> None:
        # Placed pods that have host ports, by row.
        self.rows: dict[PodSpec, Counter[int]] = {}
        # By protocol and number: each address with its user. The empty one stands for all.
        self._users: dict[str, set[tuple[str, PodSpec]]] = {}

    def copy(self) -> "HostPorts":
        other = HostPorts()
        other.rows = {spec: rows.copy() for spec, rows in self.rows.items()}
        other._users = {port: users.copy() for port, users in self._users.items()}
        return other

    def count(self, spec: PodSpec, row: int, change: int) -> None:
        if (rows := self.rows.get(spec)) is None:
            rows = self.rows[spec] = Counter()
            for port, address in _ports(spec):
                self._users.setdefault(port, set()).add((address, spec))
        rows[row] += change
        if not rows[row]:
            del rows[row]
        if not rows:
            del self.rows[spec]
            for port, address in _ports(spec):
                self._users[port].remove((address, spec))
                if not self._users[port]:
                    del self._users[port]

    def clashing(self, spec: PodSpec) -> dict[PodSpec, str]:
        """The placed pods that cannot share a node with this one, each with a port in dispute."""
        return {
            other: port
            for port, address in _ports(spec)
            for theirs, other in self._users.get(port, ())
            if not address or theirs in ("", address)
        }


def exclusive_sets(specs: Sequence[PodSpec]) -> Iterator[set[int]]:
    """Sets of indexes of which a node can take one pod in all. Together they cover every clash.

    Each covers a pair that no earlier one does, so their number does not grow with the ports.
    """
    users = defaultdict[str, defaultdict[str, set[int]]](lambda: defaultdict(set))
    for index, spec in enumerate(specs):
        for port, address in _ports(spec):
            users[port][address].add(index)
    found = (some | port.get("", set()) for port in users.values() for some in port.values())
    covered = defaultdict[int, set[int]](set)
    for members in sorted(dict.fromkeys(map(frozenset, found)), key=len, reverse=True):
        if not all(members <= covered[index] for index in members):
            for index in members:
                covered[index] |= members
            yield set(members)


def _ports(spec: PodSpec) -> Iterator[tuple[str, str]]:
    return (port.partition("@")[::2] for port in spec.host_ports)
