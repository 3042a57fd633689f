"""What the user wants of a placement."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Literal, TypeAlias

from frozendict import frozendict
from msgspec import Struct
from msgspec.structs import replace

from kindred.model.graph import Edge, Routing
from kindred.model.node import Node
from kindred.model.outside import Subnet
from kindred.model.resources import CPU, GIB, MEMORY

Goal: TypeAlias = Literal["traffic", "cost", "balance"]
RoutingChoice: TypeAlias = Literal["auto", "local", "even"]

SECONDS_PER_MONTH = 730 * 3600
_SMALL_POD = {CPU: 500, MEMORY: GIB}


class Prices(Struct, frozen=True):
    cpu_month: float = 20.2342
    gib_month: float = 2.711
    # All that one GB costs between two zones, both ends' charges together.
    cross_zone_gb: float = 0.01
    # Whose fees these are. Empty takes each node's own, where a price list knows them.
    cloud: str = ""

    def of_node(self, node: Node) -> float:
        """What its first pod adds to the bill. A protected node is paid for, empty or not."""
        if (price := self.of_machine(node)) is None:
            return self.of_amounts(_SMALL_POD)
        return 0.0 if node.protected else price

    def of_machine(self, node: Node) -> float | None:
        """None for a virtual node with no price of its own: its pods pay for their requests."""
        if node.price is not None:
            return node.price
        return None if node.virtual else self.of_amounts(node.allocatable)

    def of_amounts(self, amounts: Mapping[str, int]) -> float:
        cores, gib = amounts.get(CPU, 0) / 1000, amounts.get(MEMORY, 0) / GIB
        return cores * self.cpu_month + gib * self.gib_month

    def gb_between(self, one: Node, other: Node) -> float:
        return self.cross_zone_gb

    def of_crossing(self, bytes_per_second: float) -> float:
        """The monthly price of a steady flow between two zones."""
        return bytes_per_second * SECONDS_PER_MONTH / 1e9 * self.cross_zone_gb


class Policy(Struct, frozen=True, kw_only=True):
    goal: Goal = "traffic"
    # The largest share of a workload's replicas on one node or zone, unless it has its own.
    # None is the default rule of placement/spread.py.
    max_share: float | None = None
    routing: RoutingChoice = "auto"
    # Whether each Service with `options` will be kept at its nearest safe routing.
    manage_routing: bool = False
    # The most calls that an endpoint may get, as a multiple of an even share.
    max_endpoint_load: float = 1.5
    # The measured share of any resource above which a node is hot.
    ceiling: float = 0.7
    prices: Prices = Prices()
    # Between pairs of zones or of regions, in either order, as multiples of an ordinary hop
    # between zones. Pairs left out are 1 apart within a region and 3 across regions.
    distances: Mapping[tuple[str, str], float] = frozendict()
    # The share of all traffic that moving every pod once must gain to be worth it.
    move_cost: float = 0.01
    # Whether a move may put more of a workload on spot nodes, or take it to another architecture.
    allow_spot: bool = False
    allow_other_arch: bool = False
    # Names, or shell patterns, of volumes that keep no pod on its node.
    scratch_volumes: tuple[str, ...] = ()
    # They give addresses outside the cluster their zones.
    subnets: tuple[Subnet, ...] = ()

    def routing_of(self, edge: Edge) -> Routing:
        return edge.routing if self.routing == "auto" else self.routing

    def distance(self, one: Node, other: Node) -> float:
        if (one.region, one.zone) == (other.region, other.zone):
            return 0.0
        for a, b in ((one.zone, other.zone), (one.region, other.region)):
            for pair in ((a, b), (b, a)):
                if pair in self.distances:
                    return self.distances[pair]
        return 1.0 if one.region == other.region else 3.0

    def priced_for(self, nodes: Collection[Node]) -> "Policy":
        """With the fee of an ordinary hop among these nodes, by their cloud or the user's prices.

        The objective has one fee, times the distance. This one makes no hop cheaper than it is.
        """
        hops = [(self.distance(*pair), pair) for pair in combinations(nodes, 2)]
        if not (hops := [hop for hop in hops if hop[0]]):
            return self
        least = min(distance for distance, _ in hops)
        fee = max(self.prices.gb_between(*pair) * (least / distance) for distance, pair in hops)
        return replace(self, prices=replace(self.prices, cross_zone_gb=fee))
