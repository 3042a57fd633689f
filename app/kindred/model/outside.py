"""Partners outside the cluster. They are ends of edges, and never workloads."""

from typing import NamedTuple

from msgspec import Struct

from kindred.model.node import Node

# No namespace has a colon in its name.
_PREFIX = "outside:"
# All that calls into the cluster.
CLIENTS = f"{_PREFIX}clients"
# On a Service: the zone of the partner that it stands for.
ZONE_KEY = "kindred/zone"


def outside_key(name: str) -> str:
    """For an IP address, a host name or a Service's key."""
    return _PREFIX + name


def is_outside(key: str) -> bool:
    return key.startswith(_PREFIX)


def outside_name(key: str) -> str:
    return key.removeprefix(_PREFIX)


class Zone(NamedTuple):
    # Empty if nobody said: it is then that of the cluster's nodes.
    region: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Zone":
        """From `zone` or `region/zone`."""
        region, _, name = text.rpartition("/")
        return cls(region.strip(), name.strip())

    @property
    def stand_in(self) -> str:
        """Takes the place of a node's name for what is in this zone and on no node."""
        return outside_key(f"{self.region}/{self.name}")


class Subnet(NamedTuple):
    # Such as 10.0.1.0/24.
    network: str
    zone: Zone


class Outside(Struct, frozen=True):
    """Where the target of an edge is."""

    # Its endpoints in each zone.
    zones: tuple[tuple[Zone, int], ...] = ()
    # If not, `zones` are those of the caller's pods, since any of them may be the right one.
    known: bool = True

    def share_in(self, node: Node) -> float:
        """Of its endpoints, in that node's zone."""
        near = sum(
            count
            for zone, count in self.zones
            if zone.name == node.zone
            and (zone.region == node.region or "" in (zone.region, node.region))
        )
        return near / sum(count for _, count in self.zones) if near else 0.0
