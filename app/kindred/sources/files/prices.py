"""What nodes and traffic cost, and how far apart zones and regions are."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from frozendict import frozendict
from msgspec.structs import replace

from kindred.formats.text_file import name_of, quoted, read_text
from kindred.model.node import Node
from kindred.placement.policy import Policy, Prices
from kindred.sources.files.table import Table

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
ANY_NODE = "*"
MAX_MIB = 4


class Fees(NamedTuple):
    """Dollars for a GB between zones, and between regions of North America or of Europe."""

    zones: float
    regions: float


_GIB_IN_A_GB = 1e9 / 2**30
# Between zones AWS charges both ends. Google Cloud charges by the GiB.
FEES = {
    "": Fees(Prices().cross_zone_gb, 0.02),
    "aws": Fees(0.02, 0.02),
    "gcp": Fees(0.01 * _GIB_IN_A_GB, 0.02 * _GIB_IN_A_GB),
    "azure": Fees(0.0, 0.02),
}


class PriceList(Prices, frozen=True):
    # A month's price by node name, by instance type, or for any other node.
    nodes: Mapping[str, float] = frozendict()
    # Dollars for a GB between two zones or regions, by one name and then the other.
    links: Mapping[str, Mapping[str, float]] = frozendict()

    def gb_between(self, one: Node, other: Node) -> float:
        for a, b in ((one.zone, other.zone), (one.region, other.region)):
            if b in self.links.get(a, ()):
                return self.links[a][b]
        fees = FEES[self.cloud or one.cloud or other.cloud]
        apart = one.region and other.region and one.region != other.region
        return fees.regions if apart else fees.zones

    def of_machine(self, node: Node) -> float | None:
        for name in (node.name, node.labels.get(INSTANCE_TYPE_LABEL, "")):
            if name in self.nodes:
                return self.nodes[name]
        if node.price is None and ANY_NODE in self.nodes and not node.virtual:
            return self.nodes[ANY_NODE]
        return Prices.of_machine(self, node)


def with_cloud_of(policy: Policy, nodes: Collection[Node]) -> Policy:
    """As if `--cloud` named the one cloud that the nodes are in."""
    prices, clouds = policy.prices, {node.cloud for node in nodes} - {""}
    if prices.cloud or len(clouds) != 1:
        return policy
    cloud = clouds.pop()
    return replace(policy, prices=replace(prices, cloud=cloud, cross_zone_gb=FEES[cloud].zones))


def read_node_prices(path: Path) -> frozendict[str, float]:
    columns = {"node": ("name", "instance_type", "type"), "price": ("monthly_price",)}
    table = _table(path, columns, required=("node", "price"))
    prices: dict[str, float] = {}
    for row, node, price in zip(
        table.rows, table.texts("node"), table.numbers("price"), strict=True
    ):
        if prices.setdefault(node, price) != price:
            raise table.error(row.line, f"{quoted(node)} already has another price")
    return frozendict(prices)


class Links(NamedTuple):
    distances: frozendict[tuple[str, str], float]
    prices: frozendict[str, Mapping[str, float]]


def read_distances(path: Path, *, cross_zone_gb: float) -> Links:
    """A row with a price and no distance is as many ordinary hops long as it costs."""
    columns = {"from": ("source",), "to": ("target",), "distance": (), "price_per_gb": ("price",)}
    table = _table(path, columns, required=("from", "to"))
    if not table.columns.keys() & {"distance", "price_per_gb"}:
        raise table.error(table.header_line, "no column is called distance or price_per_gb")
    hop = cross_zone_gb or Prices().cross_zone_gb
    prices = table.optional_numbers("price_per_gb")
    distances: list[float | None] = []
    for row, distance, price in zip(
        table.rows, table.optional_numbers("distance"), prices, strict=True
    ):
        if distance is None and price is None:
            raise table.error(row.line, "neither a distance nor a price_per_gb")
        distances.append((price or 0.0) / hop if distance is None else distance)
    links: dict[str, dict[str, float]] = {}
    for (a, b), price in _by_pair(table, "price", prices).items():
        links.setdefault(a, {})[b] = links.setdefault(b, {})[a] = price
    return Links(
        frozendict(_by_pair(table, "distance", distances)),
        frozendict({name: frozendict(others) for name, others in links.items()}),
    )


def _by_pair(table: Table, what: str, values: list[float | None]) -> dict[tuple[str, str], float]:
    """A pair that is given in both directions gets the mean, since an edge carries both."""
    given: dict[tuple[str, str], float] = {}
    pairs = zip(table.texts("from"), table.texts("to"), strict=True)
    for row, pair, value in zip(table.rows, pairs, values, strict=True):
        if value is not None and given.setdefault(pair, value) != value:
            cause = f"{quoted(pair[0])} to {quoted(pair[1])} already has another {what}"
            raise table.error(row.line, cause)
    # A full matrix has zeros for a region and itself, which must not merge the region's zones.
    return {(a, b): (v + given.get((b, a), v)) / 2 for (a, b), v in given.items() if a != b or v}


def unmatched_names(policy: Policy, nodes: Collection[Node]) -> list[str]:
    """A warning for each file with names that fit no node."""
    places = {place for node in nodes for place in (node.zone, node.region)}
    kinds = {name for node in nodes for name in (node.name, node.labels.get(INSTANCE_TYPE_LABEL))}
    priced = set(policy.prices.nodes) if isinstance(policy.prices, PriceList) else set()
    unknown = {
        "--distances: no node is in": {name for pair in policy.distances for name in pair} - places,
        "--node-prices: no node has the name or type": priced - kinds - {ANY_NODE},
    }
    return [
        f"{text} {', '.join(map(quoted, sorted(names)[:5]))}{', …' * (len(names) > 5)}"
        for text, names in unknown.items()
        if names
    ]


def _table(
    path: Path, columns: Mapping[str, tuple[str, ...]], *, required: tuple[str, ...]
) -> Table:
    text = read_text(path, max_mib=MAX_MIB)
    return Table(text, name=name_of(path), columns=columns, required=required)
