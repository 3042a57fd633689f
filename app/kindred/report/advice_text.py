"""The advice in words, the same in a plan, in `doctor` and on the cluster page."""

from collections.abc import Callable, Iterator, Sequence

from kindred.report.advice.patches import Unsafe, label_command
from kindred.report.advice.replicas import Scaling
from kindred.report.document import PlanDocument
from kindred.report.measured import Section
from kindred.report.wording import count, dollars, percent, points

MANAGE = "`kindred serve --manage-routing on`"
IMBALANCES_TITLE = "Endpoints that this plan leaves overloaded or starved"
PATCHES_TITLE = "Patches to apply by hand, once the pods are placed as planned"
PATCHES_GO_STALE = (
    "A patch goes stale: it is safe only while the pods stay as they are. After a scaling or a "
    "rollout, some endpoints can get several times their share and others nothing. Kindred warns "
    "of that, but never changes a value that you set."
)
_NAMED = 3


def changes(scaling: Scaling, short: Callable[[str], str] = str) -> str:
    return "; ".join(
        f"{short(one.workload)}: {one.advised} replicas instead of {one.replicas}"
        + f" (minReplicas of {one.autoscaler})" * bool(one.autoscaler)
        for one in scaling.changes
    )


def saving(scaling: Scaling) -> str:
    """Completes "That would ..."."""
    kept = f"keep {points(scaling.zone_gain)} more of all traffic in its zone"
    if scaling.net_saving is None:
        return f"{kept}, for {dollars(scaling.pod_cost)} a month in requests"
    return f"save {dollars(scaling.net_saving)} a month after the pods' own cost, and {kept}"


def needs(scaling: Scaling, short: Callable[[str], str] = str) -> str:
    return f"zone routing on {_some(scaling.needs_routing, short)}" * bool(scaling.needs_routing)


def replica_table(scalings: Sequence[Scaling], short: Callable[[str], str]) -> Section:
    priced = any(one.net_saving is not None for one in scalings)
    unrouted = any(one.needs_routing for one in scalings)
    header = ["Change", "In its zone", "Pods' cost", *["Net saving"] * priced]
    rows = [
        [changes(one, short), f"+{points(one.zone_gain)}", dollars(one.pod_cost)]
        + [dollars(one.net_saving or 0.0)] * priced
        + [needs(one, short)] * unrouted
        for one in scalings
    ]
    note = "Dollars are a month's. Each change counts on those above it. Kindred does not scale, "
    note += "and cannot know which of these can run as several replicas."
    numeric = range(1, len(header))
    return Section("Pods worth adding", header + ["Needs"] * unrouted, rows, numeric, note)


def price(unsafe: Unsafe) -> str:
    """What doing without the routing costs."""
    if not unsafe.zone_loss:
        return f"{points(unsafe.node_loss)} on the node"
    fees = f"{dollars(unsafe.monthly_cost)} a month, " if unsafe.monthly_cost else ""
    return f"{fees}{points(unsafe.zone_loss)} in the zone"


def managing(document: PlanDocument) -> list[str]:
    """How to have the routing kept: sentences, and last a command if one is needed."""
    lines = []
    if services := document.managed_services:
        values = [*services.values()]
        kinds = ", ".join(f"{values.count(v)} at {v or 'none'}" for v in sorted({*values})[::-1])
        lines.append(
            f"After counts on {MANAGE}, which would keep {count(len(services), 'Service')} at the "
            f"nearest safe trafficDistribution: {kinds}."
        )
    if spaces := document.namespaces_to_label:
        gives = ""
        if figures := document.alternatives.managed_routing:
            gives = f" A plan for that gives {percent(figures.delivered_node)} on the node"
            gives += f" and {percent(figures.delivered_zone)} in the zone" * (
                document.cluster.zones > 1
            )
            if saved := max((document.before.traffic_cost or 0) - (figures.traffic_cost or 0), 0):
                gives += f", and saves {dollars(saved)} a month in fees"
            gives += "."
        lines.append(
            "Kindred can keep each Service at the nearest routing that overloads no endpoint, as "
            f"pods come and go.{gives} Run {MANAGE}, and:"
        )
        lines.append(label_command(spaces))
    return lines


def sections(document: PlanDocument, short: Callable[[str], str]) -> Iterator[Section]:
    if extra := document.extra_pods:
        sizes = {key: sum(document.placement.get(key, {}).values()) for key in extra}
        rows = [[short(key), f"{sizes[key] - n:,}", f"{sizes[key]:,}"] for key, n in extra.items()]
        title = f"This plan has {count(sum(extra.values()), 'extra pod')}"
        note = (
            "Kindred does not scale: set these replicas, or an autoscaler's minReplicas, yourself."
        )
        yield Section(title, ["Workload", "Replicas", "In this plan"], rows, range(1, 3), note)
    if document.replica_advice:
        table = replica_table(document.replica_advice, short)
        yield table._replace(note=f"{table.note} --extra-pods N plans with them.")
    if document.unsafe_routings:
        header = ["Service", "Cannot have", "That costs", "Why, and what would help"]
        rows = [
            [short(one.service), one.traffic_distribution, price(one), explained(one)]
            for one in document.unsafe_routings
        ]
        note = "Points are hundredths of all traffic."
        yield Section("Where a nearer routing is not safe", header, rows, range(0), note)


def explained(unsafe: Unsafe) -> str:
    return f"{unsafe.reason[:1].upper()}{unsafe.reason[1:]}. {unsafe.fix}"


def _some(keys: Sequence[str], short: Callable[[str], str]) -> str:
    more = len(keys) - _NAMED
    return ", ".join(map(short, keys[:_NAMED])) + f" and {more} more" * (more > 0)
