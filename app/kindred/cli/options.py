"""The flags that say what a good placement is, shared by the commands that plan."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import typer

from kindred.model.errors import InputError

if TYPE_CHECKING:
    from kindred.placement.policy import Policy
    from kindred.planner.task import Strategy

GoalName: TypeAlias = Literal["traffic", "cost", "balance"]
RoutingName: TypeAlias = Literal["auto", "local", "even"]
CloudName: TypeAlias = Literal["aws", "gcp", "azure"]

# Dollars for a GB between zones. AWS charges both ends, and Google Cloud charges by the GiB.
CROSS_ZONE_GB: dict[CloudName, float] = {"aws": 0.02, "gcp": 0.01 * 1e9 / 2**30, "azure": 0.0}

_PANEL = "Placement"


def _flag(text: str, default: str | bool = False, metavar: str | None = None) -> object:
    return typer.Option(help=text, show_default=default, metavar=metavar, rich_help_panel=_PANEL)


# Each is None unless given, so that a variable or a file of settings can fill it in.
GoalFlag = Annotated[
    GoalName | None, _flag("Least traffic between nodes, least cost, or even load.", "traffic")
]
RoutingFlag = Annotated[
    RoutingName | None,
    _flag("How calls find a replica: as each Service says, nearest first, or evenly.", "auto"),
]
MaxShareFlag = Annotated[
    float | None,
    _flag("The largest share of a workload's replicas on one node or zone.", "0.5", "SHARE"),
]
CeilingFlag = Annotated[
    float | None, _flag("The measured load above which a node is hot.", "0.7", "SHARE")
]
MoveCostFlag = Annotated[
    float | None,
    _flag("The share of all traffic that moving every pod once must save.", "0.01", "SHARE"),
]
CloudFlag = Annotated[
    CloudName | None, _flag("Whose price to use for traffic between zones.", "$0.01 per GB")
]
DistancesFlag = Annotated[
    Path | None,
    _flag("CSV of from,to,distance or price_per_gb between zones or regions.", metavar="FILE"),
]
NodePricesFlag = Annotated[
    Path | None,
    _flag("CSV of node,price: a month's price by node name or instance type.", metavar="FILE"),
]
TrafficFlag = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="CSV of source,target,weight, or Jaeger's dependency JSON."),
]
StrategyFlag = Annotated[
    str | None, _flag("Kindred's own search, or a reference strategy.", "kindred", "NAME")
]


def build_policy(
    *,
    goal: GoalName | None = None,
    routing: RoutingName | None = None,
    max_share: float | None = None,
    ceiling: float | None = None,
    move_cost: float | None = None,
    cloud: CloudName | None = None,
    distances: Path | None = None,
    node_prices: Path | None = None,
) -> "Policy":
    """Checks the values and reads the files. None means the default. Raises InputError."""
    from frozendict import frozendict

    from kindred.placement.policy import Policy
    from kindred.sources.files.prices import PriceList, read_distances, read_node_prices

    usual = Policy()
    if max_share is not None and not 0 < max_share <= 1:
        raise InputError(f"--max-share: expected a share above 0 and up to 1, not {max_share:g}")
    if ceiling is not None and not 0 < ceiling <= 1:
        raise InputError(f"--ceiling: expected a share above 0 and up to 1, not {ceiling:g}")
    if move_cost is not None and not 0 <= move_cost < math.inf:
        raise InputError(f"--move-cost: expected a number from 0 up, not {move_cost:g}")
    fee = CROSS_ZONE_GB[cloud] if cloud else usual.prices.cross_zone_gb
    links = read_distances(distances, cross_zone_gb=fee) if distances else None
    return Policy(
        goal=goal or usual.goal,
        routing=routing or usual.routing,
        max_share=max_share or usual.max_share,
        ceiling=ceiling or usual.ceiling,
        move_cost=usual.move_cost if move_cost is None else move_cost,
        distances=links.distances if links else usual.distances,
        prices=PriceList(
            cross_zone_gb=fee,
            links=links.prices if links else frozendict(),
            nodes=read_node_prices(node_prices) if node_prices else frozendict(),
        ),
    )


def find_strategy(name: str) -> "Strategy":
    from kindred.planner.strategies import STRATEGIES

    if name not in STRATEGIES:
        raise InputError(f"--strategy: expected one of {', '.join(STRATEGIES)}, not {name!r}")
    return STRATEGIES[name]
