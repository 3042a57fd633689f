"""The rows and sentences that the terminal and the HTML report share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

from kindred.model.outside import is_outside
from kindred.placement.exposure import Loss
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
    "auto": "Calls go as kube-proxy routes them, and local-first where there is no Service. "
    "Callers that are not in the graph, such as an ingress, are not counted.",
    "local": "Calls are taken to go to the nearest replica, whatever the Services say.",
    "even": "Calls are taken to be spread evenly over replicas, whatever the Services say.",
}
_NAMED = 3


class Origin(NamedTuple):
    """When a report was made, and from what."""

    day: date
    inputs: Sequence[str]

    def __str__(self) -> str:
        return f"Made on {self.day.isoformat()} from {some(self.inputs, 5)}."


class Row(NamedTuple):
    label: str
    before: str
    after: str
    change: str
    verdict: Literal["better", "worse", "same"]
    # Whom the figure after is about.
    note: str = ""


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def points(share: float) -> str:
    return "<0.1 points" if 0 < share < 0.0005 else f"{share * 100:.1f} points"


def times(load: float) -> str:
    return f"{load:.2f}x"


def losers(loss: Loss, short: Callable[[str], str]) -> str:
    return short(loss.workload) + f" and {loss.workloads - 1:,} more" * (loss.workloads > 1)


def dollars(amount: float) -> str:
    return f"${amount:,.0f}" if amount >= 1000 or not amount else f"${amount:,.2f}"


def money(amount: float) -> str:
    return f"${amount:,.0f}"


def signed_money(amount: int) -> str:
    return "-" * (amount < 0) + money(abs(amount))


def rate(bytes_per_second: float) -> str:
    small = bytes_per_second < 1e5
    return f"{bytes_per_second / 1e3:.1f} kB/s" if small else f"{bytes_per_second / 1e6:,.1f} MB/s"


def some(names: Sequence[str], most: int = _NAMED) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def shortener(keys: Iterable[str]) -> Callable[[str], str]:
    """Leaves the namespace out when there is only one."""
    several = len({key.partition("/")[0] for key in keys if not is_outside(key)}) > 1
    return lambda key: key if several or is_outside(key) else key.partition("/")[2]


def scope(document: PlanDocument) -> str:
    size, settings = document.cluster, document.settings
    return (
        f"{count(size.workloads, 'workload')}, {count(size.pods, 'pod')} and "
        f"{count(size.edges, 'edge')} on {count(size.nodes, 'node')} in "
        f"{count(size.zones, 'zone')}. Strategy {settings.strategy}, goal {settings.goal}."
    )


def before_title(document: PlanDocument) -> str:
    return "Before" if document.baseline == "running" else "Before (modelled)"


def _has_traffic(document: PlanDocument) -> bool:
    return bool(
        document.crossing or document.after.delivered_node or document.before.delivered_node
    )


def shows_gains(document: PlanDocument) -> bool:
    """Whether enough is known to say what a plan or a routing does for traffic."""
    summary = document.summary
    return bool(summary.saving and summary.known.enough_traffic and _has_traffic(document))


def _row(label: str, old: float, new: float, show: Callable[[float], str], *, more: bool) -> Row:
    """`more` is whether more is better. The change is between the figures as they are shown."""
    digits = {percent: 3, times: 2}.get(show, 0)
    old, new = round(old, digits), round(new, digits)
    if show(old) == show(new):
        return Row(label, show(old), show(new), "", "same")
    gap = (points if show is percent else show)(abs(new - old))
    verdict: Literal["better", "worse"] = "better" if (new > old) == more else "worse"
    return Row(label, show(old), show(new), "+-"[new < old] + gap, verdict)


def _exposure(document: PlanDocument) -> Iterator[Row]:
    short = shortener(document.placement)
    for scope in ("node", "zone") if document.cluster.zones > 1 else ("node",):
        old, new = (
            getattr(side.exposure, scope) for side in (document.before, document.summary.after)
        )
        if old and new:
            row = _row(f"Worst loss with one {scope}", old.share, new.share, percent, more=False)
            yield row._replace(note=f"of {losers(new, short)}")


def comparison(document: PlanDocument) -> list[Row]:
    before, after, saving = document.before, document.summary.after, document.summary.saving
    rows = []

    def add(label: str, field: str, show: Callable[[float], str], *, more: bool = False) -> None:
        rows.append(_row(label, getattr(before, field), getattr(after, field), show, more=more))

    if shows_gains(document):
        add("Traffic on its node", "delivered_node", percent, more=True)
        if document.cluster.zones > 1:
            add("Traffic in its zone", "delivered_zone", percent, more=True)
        add("Busiest endpoint", "peak_endpoint_load", times)
        limit = document.settings.max_endpoint_load
        rows[-1] = rows[-1]._replace(note=f"its share (limit {limit:g})")
        # Within the limit, a rise is the intended price of local calls.
        if rows[-1].verdict == "worse" and after.peak_endpoint_load <= limit:
            rows[-1] = rows[-1]._replace(verdict="same")
    if saving:
        old, new = document.summary.today, saving.bill
        add("Nodes in use", "nodes", "{:,}".format)
        rows.append(_row("Nodes paid for, a month", old.nodes, new.nodes, money, more=False))
        if old.fees is not None and new.fees is not None and document.cluster.zones > 1:
            rows.append(_row("Cross-zone fees, a month", old.fees, new.fees, money, more=False))
            rows.append(_row("Total, a month", old.total, new.total, money, more=False))
    rows += _exposure(document)
    if before.workloads_on_one_node or after.workloads_on_one_node:
        add("Replicated, yet on one node", "workloads_on_one_node", "{:,}".format)
    if before.unplaced_pods or after.unplaced_pods:
        add("Pods with no place", "unplaced_pods", "{:,}".format)
    if saving and document.baseline != "modelled":
        rows.append(Row("Pods to move", "", f"{document.moves:,}", "", "same"))
    return rows


def is_relabelled(document: PlanDocument) -> bool:
    """Whether the report's After counts on a label that `document.after` does not."""
    return document.summary.after != document.after


def proviso(document: PlanDocument) -> str:
    return ", with no routing label added" * is_relabelled(document)


def alternatives(document: PlanDocument) -> list[list[str]]:
    """A table with its header, or nothing if no other setting would change the figures."""
    others, relabelled = document.alternatives, is_relabelled(document)
    in_force = others.actual_routing or (document.after if relabelled else None)
    unlabelled = ", or the routing label" * relabelled
    cases = {
        "This plan, with the routing in force": in_force,
        "This plan, with the patches below": others.with_patches,
        "Another plan, made for managed routing": others.managed_routing,
        "Another plan, with local-first routing, safe or not": others.local_first,
        f"Another plan, without the spread rule{unlabelled}": others.no_spread_rule,
        f"Another plan, without the extra pods{unlabelled}": others.no_extra_pods,
    }
    if not (any(cases.values()) and shows_gains(document)):
        return []
    zones = document.cluster.zones > 1
    fees = zones and document.after.traffic_cost is not None

    def row(label: str, figures: Figures) -> list[str]:
        cells = [label, percent(round(figures.delivered_node, 3))]
        cells += [percent(round(figures.delivered_zone, 3))] * zones
        cells += [times(figures.peak_endpoint_load)]
        return cells + [money(figures.traffic_cost or 0.0)] * fees

    return [
        ["", "On its node", *["In its zone"] * zones, "Busiest endpoint", *["Fees"] * fees],
        row("This plan", document.summary.after),
        *(row(label, figures) for label, figures in cases.items() if figures),
    ]


def spread_price(document: PlanDocument) -> str:
    after, loose = document.after, document.alternatives.no_spread_rule
    if not (loose and shows_gains(document)):
        return ""
    node = max(round(loose.delivered_node, 3) - round(after.delivered_node, 3), 0)
    zone = max(round(loose.delivered_zone, 3) - round(after.delivered_zone, 3), 0)
    price = (
        f"By a short search{proviso(document)}, the spread rule costs "
        f"{points(node)} of traffic on its node"
    )
    if document.cluster.zones > 1:
        price += f" and {zone * 100:.1f} in its zone"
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
    if values := [*document.managed_services.values()]:
        kinds = ", ".join(f"{values.count(v)} at {v or 'none'}" for v in sorted({*values})[::-1])
        lines.append(f"In the labelled namespaces, Kindred would keep the Services so: {kinds}.")
    if single := document.after.exposure.single_replicas:
        lines.append(
            f"The worst losses leave out {count(single, 'workload')} with a single replica, "
            "which one node stops wherever it runs."
        )
    if settings.extra_pods and not document.extra_pods:
        lines.append("No extra pod would pay, or may be added, so this plan has none.")
    lines.append("Savings are modelled from requests and edge weights. Nothing was changed.")
    if settings.interrupted:
        lines.append("The search was interrupted; this is its best plan so far.")
    else:
        steps = f" --steps {settings.steps}" * bool(settings.steps)
        lines.append(f"For the same plan again, add --seed {settings.seed}{steps}")
    return lines
