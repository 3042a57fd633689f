"""The rows and sentences that the terminal and the HTML report share."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from kindred.placement.figures import Figures
from kindred.report.document import PlanDocument
from kindred.report.measured import duration

BASELINES = {
    "running": "Before is where the pods run now.",
    "modelled": "Before is a model of the default scheduler.",
    "mixed": "Before is where the pods run now, with those still to start placed by a model of "
    "the default scheduler.",
}
ROUTINGS = {
    "auto": "Calls are routed as each Service says, and local-first where there is no Service.",
    "local": "Calls are taken to go to the nearest replica, whatever the Services say.",
    "even": "Calls are taken to be spread evenly over replicas, whatever the Services say.",
}
PATCH_ADVICE = (
    "Apply these once the pods are placed as planned. "
    "PreferSameNode needs Kubernetes 1.34, and a proxy or mesh that honours it."
)


class Row(NamedTuple):
    label: str
    before: str
    after: str
    change: str
    verdict: Literal["better", "worse", "same"]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def dollars(amount: float) -> str:
    return f"${amount:,.0f}" if amount >= 1000 or not amount else f"${amount:,.2f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def shortener(keys: Iterable[str]) -> Callable[[str], str]:
    """Leaves the namespace out when there is only one."""
    several = len({key.partition("/")[0] for key in keys}) > 1
    return lambda key: key if several else key.partition("/")[2]


def scope(document: PlanDocument) -> str:
    size = document.cluster
    return (
        f"{count(size.workloads, 'workload')}, {count(size.pods, 'pod')} and "
        f"{count(size.edges, 'edge')} on {count(size.nodes, 'node')} in {count(size.zones, 'zone')}"
    )


def before_title(document: PlanDocument) -> str:
    return "Before" if document.baseline == "running" else "Before (modelled)"


def _has_traffic(document: PlanDocument) -> bool:
    return bool(document.crossing or document.after.local_node or document.before.local_node)


def comparison(document: PlanDocument) -> list[Row]:
    before, after = document.before, document.after
    rows = []

    def add(label: str, field: str, show: Callable[[float], str], *, more: bool = False) -> None:
        old, new = getattr(before, field), getattr(after, field)
        if show(old) == show(new):
            rows.append(Row(label, show(old), show(new), "", "same"))
            return
        gap = f"{abs(new - old) * 100:.1f} points" if more else show(abs(new - old))
        verdict: Literal["better", "worse"] = "better" if (new > old) == more else "worse"
        rows.append(Row(label, show(old), show(new), "+-"[new < old] + gap, verdict))

    if _has_traffic(document):
        add("Traffic on its node", "local_node", percent, more=True)
        if document.cluster.zones > 1:
            add("Traffic in its zone", "local_zone", percent, more=True)
    add("Nodes needed", "nodes", "{:,}".format)
    add("Nodes, a month", "node_cost", dollars)
    if after.traffic_cost is not None and document.cluster.zones > 1:
        add("Cross-zone fees, a month", "traffic_cost", dollars)
        add("Total, a month", "monthly_cost", dollars)
    if before.workloads_on_one_node or after.workloads_on_one_node:
        add("Replicated, yet on one node", "workloads_on_one_node", "{:,}".format)
    if before.unplaced_pods or after.unplaced_pods:
        add("Pods with no place", "unplaced_pods", "{:,}".format)
    if document.baseline != "modelled":
        rows.append(Row("Pods to move", "", f"{document.moves:,}", "", "same"))
    return rows


def alternatives(document: PlanDocument) -> list[list[str]]:
    """A table with its header, or nothing if no other setting would change the figures."""
    others = document.alternatives
    cases = {
        "With the Services' real routing": others.actual_routing,
        "With the patches below": others.with_patches,
        "With local-first routing everywhere": others.local_first,
        "Without the spread rule": others.no_spread_rule,
    }
    if not (any(cases.values()) and _has_traffic(document)):
        return []
    zones = document.cluster.zones > 1
    fees = zones and document.after.traffic_cost is not None

    def row(label: str, figures: Figures) -> list[str]:
        cells = [label, percent(figures.local_node)]
        cells += [percent(figures.local_zone)] * zones
        return cells + [dollars(figures.traffic_cost or 0.0)] * fees

    return [
        ["", "On its node", *["In its zone"] * zones, *["Fees"] * fees],
        row("This plan", document.after),
        *(row(label, figures) for label, figures in cases.items() if figures),
    ]


def spread_price(document: PlanDocument) -> str:
    after, loose = document.after, document.alternatives.no_spread_rule
    if not (loose and _has_traffic(document)):
        return ""
    price = (
        f"By a short search, the spread rule costs "
        f"{max(loose.local_node - after.local_node, 0) * 100:.1f} points of traffic on its node"
    )
    if document.cluster.zones > 1:
        price += f" and {max(loose.local_zone - after.local_zone, 0) * 100:.1f} in its zone"
    if (more := loose.workloads_on_one_node - after.workloads_on_one_node) > 0:
        price += f". Without it, {count(more, 'more workload')} would run wholly on one node"
    return f"{price}."


def notes(document: PlanDocument) -> list[str]:
    settings = document.settings
    lines = [*document.assumptions, BASELINES[document.baseline]]
    if not document.cluster.edges:
        lines.append(
            "No traffic is known. Add kindred/depends-on labels, --traffic or --prometheus-url."
        )
    elif not _has_traffic(document):
        lines.append("No edge has pods at both ends, so there are no figures for traffic.")
    else:
        lines.append(ROUTINGS[settings.routing])
        if document.measured and document.measured.traffic_age_seconds is not None:
            sources = ", ".join(document.measured.traffic_sources)
            ago = duration(document.measured.traffic_age_seconds)
            lines.append(f"Traffic was measured by {sources}, {ago} ago.")
        if document.after.traffic_cost is None and document.cluster.zones > 1:
            lines.append("Traffic has no unit, so no price. Add bytes_per_second to --traffic.")
    if document.after.nodes < document.before.nodes:
        lines.append("Nodes cost less only once the empty ones are removed.")
    lines.append("Savings are modelled from requests and edge weights. Nothing was changed.")
    if settings.interrupted:
        lines.append("The search was interrupted; this is its best plan so far.")
    else:
        steps = f" --steps {settings.steps}" * bool(settings.steps)
        lines.append(f"For the same plan again, add --seed {settings.seed}{steps}")
    return lines
