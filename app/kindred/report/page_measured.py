"""What the agents measure, as the cluster page shows it beside the model's figures."""

from msgspec import Struct

from kindred.model.traffic import Flow, MeasuredTraffic
from kindred.report.measured import duration
from kindred.report.wording import count, dollars, rate

_LISTED = 200


class MeasuredPanel(Struct, frozen=True, kw_only=True):
    # Dollars a month between zones. Empty while no agent reports.
    cost: str = ""
    modelled_cost: str = ""
    scope: str = ""
    # Each row has the names, the rates in all and between zones, and the two prices.
    edges: list[list[str]] = []
    all_edges: int = 0
    namespaces: list[list[str]] = []
    # A message and its fix.
    problems: list[tuple[str, str]] = []


def measured_panel(traffic: MeasuredTraffic) -> MeasuredPanel:
    problems, total = [(each.message, each.fix) for each in traffic.problems], traffic.total
    if not traffic.window_seconds:
        return MeasuredPanel(scope="Nothing is measured yet.", problems=problems)
    scope = (
        f"In the last {duration(traffic.window_seconds)}, on {traffic.nodes_measured:,} of "
        f"{count(traffic.nodes, 'node')}. The model's price is for the same bytes."
    )
    if unpriced := total.unpriced_bytes_per_second:
        scope += f" {rate(unpriced)} is unpriced, since the zone of one end is unknown."
    return MeasuredPanel(
        cost=dollars(total.monthly_cost),
        modelled_cost=dollars(total.modelled_monthly_cost),
        scope=scope,
        edges=[[each.source, each.target, *_cells(each)] for each in traffic.edges[:_LISTED]],
        all_edges=len(traffic.edges),
        namespaces=[[each.source, *_cells(each)] for each in traffic.namespaces[:_LISTED]],
        problems=problems,
    )


def _cells(flow: Flow) -> list[str]:
    sent = rate(flow.bytes_per_second)
    if flow.unpriced_bytes_per_second and not flow.cross_zone_bytes_per_second:
        return [sent, "unknown", "unpriced", "unpriced"]
    prices = map(dollars, (flow.monthly_cost, flow.modelled_monthly_cost))
    return [sent, rate(flow.cross_zone_bytes_per_second), *prices]
