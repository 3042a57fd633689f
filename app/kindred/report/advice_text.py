"""The advice in words, the same in a plan, in `doctor` and on the cluster page."""

from collections.abc import Callable, Iterator, Sequence

from kindred.report.advice.patches import Unsafe
from kindred.report.advice.replicas import Scaling
from kindred.report.document import PlanDocument
from kindred.report.measured import Section
from kindred.report.wording import count, dollars, money, percent, points, shows_gains, some

IMBALANCES_TITLE = "Endpoints that this plan leaves overloaded or starved"
PATCHES_TITLE = "To route by hand instead, patch these once the pods are placed as planned"
PATCHES_GO_STALE = (
    "A patch goes stale: it is safe only while the pods stay as they are. After a scaling or a "
    "rollout, some endpoints can get several times their share and others nothing. Kindred warns "
    "of that, but never changes a value that you set."
)
_CLEARLY_MORE = 0.02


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
    named = some([short(key) for key in scaling.needs_routing])
    return f"zone routing on {named}" * bool(named)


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


def sections(document: PlanDocument, short: Callable[[str], str]) -> Iterator[Section]:
    if extra := document.extra_pods:
        sizes = {key: sum(document.placement.get(key, {}).values()) for key in extra}
        rows = [[short(key), f"{sizes[key] - n:,}", f"{sizes[key]:,}"] for key, n in extra.items()]
        title = f"This plan has {count(sum(extra.values()), 'extra pod')}"
        note = (
            "Kindred does not scale: set these replicas, or an autoscaler's minReplicas, yourself."
        )
        yield Section(title, ["Workload", "Replicas", "In this plan"], rows, range(1, 3), note)
    if not shows_gains(document):
        return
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


def with_label(document: PlanDocument) -> str:
    """What a placement made for managed routing would give, where that is clearly more."""
    ours, other = document.summary.after, document.alternatives.managed_routing
    if not other or other.unplaced_pods > ours.unplaced_pods:
        return ""
    if (saved := round(ours.traffic_cost or 0) - round(other.traffic_cost or 0)) > 0:
        return f"Then plan again: another placement would save {money(saved)} more in fees."
    for where, old, new in (
        ("in its zone", ours.delivered_zone, other.delivered_zone),
        ("on its node", ours.delivered_node, other.delivered_node),
    ):
        if new >= old + _CLEARLY_MORE:
            return f"Then plan again: another placement would keep {percent(new)} {where}."
    return ""


def with_more_pods(document: PlanDocument) -> str:
    if not (scalings := document.replica_advice):
        return ""
    pods, saved = sum(one.pods for one in scalings), sum(one.net_saving or 0 for one in scalings)
    gain = f"keep {points(sum(one.zone_gain for one in scalings))} more in the zone"
    gain = f"save another {money(saved)} a month" if saved >= 1 else gain
    flag = f"--extra-pods {pods + sum(document.extra_pods.values())}"
    return f"{count(pods, 'more pod')} would {gain}. `kindred plan {flag}` shows that."
