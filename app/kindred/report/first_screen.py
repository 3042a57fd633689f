"""The first screen in words, the same in the terminal, in the HTML report and on the page."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from kindred.placement.exposure import Loss
from kindred.placement.policy import Prices
from kindred.report.known import Known
from kindred.report.steps import Context, Step, steps
from kindred.report.summary import Bill, Outcome, Part, PricesUsed, Saving
from kindred.report.wording import count, money, percent, rate, signed_money, some, times

_YARDSTICK = 100e6
_CLOUDS = {"aws": "AWS", "gcp": "Google Cloud", "azure": "Azure"}
_BEFORE = {
    "running": "Today's bill is",
    "mixed": "Once all pods run, the bill is",
    "modelled": "With the default scheduler, the bill would be",
}


class Coverage(Struct, frozen=True):
    label: str
    share: float
    text: str
    little: bool


class Fact(Struct, frozen=True):
    title: str
    value: str
    text: str
    alarming: bool = False


class FirstScreen(Struct, frozen=True, kw_only=True):
    headline: str
    # "better", "worse", or "aside" where there is no saving to state.
    tone: str
    details: Sequence[str]
    alerts: Sequence[str] = ()
    known: Sequence[Coverage] = ()
    # A header, the parts and their total. Empty where there is no saving to state.
    split: Sequence[Sequence[str]] = ()
    steps: Sequence[Step] = ()
    facts: Sequence[Fact] = ()
    prices: str


def first_screen(outcome: Outcome, context: Context) -> FirstScreen:
    summary, saving = outcome.summary, outcome.summary.saving
    headline, tone = _headline(outcome)
    facts = _free_alternative(outcome), _exposure(outcome), _nodes(outcome)
    return FirstScreen(
        headline=headline,
        tone=tone,
        details=[*_details(outcome), *filter(None, [context.measured])],
        alerts=list(_alerts(outcome)),
        known=list(coverage(summary.known)),
        split=_split(outcome, saving) if saving else (),
        steps=list(steps(outcome, context)),
        facts=list(filter(None, facts)),
        prices=prices_line(summary.prices),
    )


def coverage(known: Known) -> Iterator[Coverage]:
    share = known.workloads_with_traffic / max(known.workloads, 1)
    calls = f"{known.workloads_with_traffic:,} of {count(known.workloads, 'workload')}"
    if known.from_agents:
        yield Coverage("Calls known", 1.0, f"measured by agents; {calls} have some", False)
    else:
        pods = f", with {known.pods_with_traffic:,} of {count(known.pods, 'pod')}"
        text = calls + pods * bool(known.workloads_with_traffic)
        yield Coverage("Calls known", share, text, not known.enough_traffic or known.mostly_silent)
    if known.workloads_with_traffic or known.uncounted:
        text = f"{percent(known.with_bytes)} of those calls" if known.with_bytes else "none"
        yield Coverage("Bytes known", known.with_bytes, text, known.mostly_uncounted)
    text = f"{known.pods_with_requests:,} of {count(known.pods, 'pod')}"
    share = known.pods_with_requests / max(known.pods, 1)
    yield Coverage("Requests known", share, text, not known.enough_requests)


def bill_words(bill: Bill) -> str:
    if not bill.fees:
        return f"{money(bill.nodes)} a month for the nodes in use"
    return (
        f"{money(bill.total)} a month: {money(bill.nodes)} for nodes and "
        f"{money(bill.fees)} for traffic"
    )


def prices_line(prices: PricesUsed) -> str:
    parts = [f"${prices.cpu_month:.2f} a CPU and ${prices.gib_month:.2f} a GiB a month"]
    if own := prices.nodes_with_own_price:
        parts[0] = f"your own for {count(own, 'node')}, and otherwise {parts[0]}"
    if prices.virtual_nodes:
        parts[0] += f", by the pod on {count(prices.virtual_nodes, 'virtual node')}"
    for between, pair in (("zones", prices.between_zones), ("regions", prices.between_regions)):
        if pair:
            span = " to ".join(f"${one:.2g}" for one in sorted({*pair}))
            about = "about " * (between == "regions")
            parts.append(f"{about}{span} a GB between {between}")
    cloud = ", ".join(_CLOUDS.get(name, name) for name in prices.cloud.split(", "))
    whose = f" ({cloud})" if cloud else " (no cloud is known; see --cloud)"
    return f"Prices: {'; '.join(parts)}{whose * (len(parts) > 1)}. Your invoice may differ."


def _shares(outcome: Outcome) -> Iterator[tuple[str, float, float]]:
    """Before and after, in the zone first, since that is what is billed."""
    before, after = outcome.before, outcome.summary.after
    if outcome.summary.known.enough_traffic and (before.delivered_zone or after.delivered_zone):
        if outcome.zones > 1:
            yield "in its zone", round(before.delivered_zone, 3), round(after.delivered_zone, 3)
        yield "on its node", round(before.delivered_node, 3), round(after.delivered_node, 3)


def _headline(outcome: Outcome) -> tuple[str, str]:
    if not (saving := outcome.summary.saving):
        return "Too little is known to state a saving", "aside"
    if saving.total > 0:
        return f"Kindred would save {money(saving.total)} a month", "better"
    if saving.total < 0:
        return f"This plan would cost {money(-saving.total)} a month more", "worse"
    for where, old, new in _shares(outcome):
        if new > old:
            return f"Kindred would keep {percent(new)} of known traffic {where}", "better"
    return "This plan saves nothing", "aside"


def _details(outcome: Outcome) -> Iterator[str]:
    summary, known = outcome.summary, outcome.summary.known
    today = f"{_BEFORE[outcome.baseline]} {bill_words(summary.today)}."
    if known.mostly_uncounted:
        yield "Most bytes pass on connections that are older than the agents, and have no counters."
    elif not known.enough_traffic:
        seen = known.workloads_with_traffic
        calls = (
            f"Calls are known for only {seen:,} of {count(known.workloads, 'workload')}, with "
            f"{known.pods_with_traffic:,} of {count(known.pods, 'pod')}"
        )
        effect = "too little to count on" if summary.saving else "so moving pods could cost more"
        yield f"{calls}, {effect}." if seen else "No calls between workloads are known."
    if not known.enough_requests:
        missing = f"{known.pods - known.pods_with_requests:,} of {count(known.pods, 'pod')}"
        yield f"Requests are missing for {missing}, so nobody can tell how many fit on a node."
    if not (saving := summary.saving):
        yield from [today] * (outcome.baseline != "modelled")
        return
    then = f"would be {money(saving.bill.total)}" if saving.total else "would not change"
    cheaper = " For the least bill, use --goal cost." * (outcome.policy.goal != "cost")
    yield f"{today} By Kindred's model, that {then}.{cheaper * (saving.total < 0)}"
    shares = [
        f"{percent(new)}{' would stay' * (not n)} {where} (from {percent(old)})"
        for n, (where, old, new) in enumerate(_shares(outcome))
    ]
    if shares:
        yield f"Of the known traffic, {' and '.join(shares)}.{_worth(outcome, saving)}"


def _worth(outcome: Outcome, saving: Saving) -> str:
    """What traffic with no bytes is worth, for a reader who knows roughly how much there is."""
    if outcome.summary.today.fees is not None or outcome.zones < 2:
        return ""
    words = " Its bytes are unknown, so its fees come on top of that bill."
    gain = saving.routing.zone_gain + saving.placement.zone_gain + saving.extra_pods.zone_gain
    least, _ = outcome.summary.prices.between_zones or (0, 0)
    if (worth := round(Prices(cross_zone_gb=least).of_crossing(gain * _YARDSTICK))) > 0:
        words += f" Each {_YARDSTICK / 1e6:.0f} MB/s of it would save {money(worth)} a month."
    return words


def _alerts(outcome: Outcome) -> Iterator[str]:
    summary, limit = outcome.summary, outcome.policy.max_endpoint_load
    if pods := summary.after.unplaced_pods:
        yield f"This plan finds no place for {count(pods, 'pod')}."
    if summary.saving and round(load := summary.after.peak_endpoint_load, 5) > limit:
        yield f"It leaves an endpoint with {times(load)} its share of calls (limit {limit:g})."
    known = summary.known
    if summary.saving and known.enough_traffic and known.mostly_silent:
        silent = f"{known.pods - known.pods_with_traffic:,} of {count(known.pods, 'pod')}"
        yield f"No calls are known for {silent}. If they have any, moving them could cost more."
    if known.misses_bytes:
        total, names = sum(known.uncounted.values()), some(list(known.uncounted))
        yield f"Not in the bill: about {rate(total)} on old connections of {names}."
    if partners := known.unpriced:
        total, names = sum(partners.values()), some([key.partition(":")[2] for key in partners])
        yield f"Not priced: {rate(total) if total else 'calls'} to {names}, whose zone is unknown."


def _split(outcome: Outcome, saving: Saving) -> list[list[str]]:
    scopes, nodes = [where for where, *_ in _shares(outcome)], outcome.summary.nodes

    def row(label: str, part: Part, unknown: str = "not priced") -> list[str]:
        gains = {"in its zone": part.zone_gain, "on its node": part.node_gain}
        amount = unknown if part.dollars is None else signed_money(part.dollars)
        return [label, amount, *(f"{gains[s] * 100:+.1f}" if gains[s] else "0" for s in scopes)]

    parts = [saving.routing, saving.placement, saving.extra_pods]
    total = Part(
        dollars=saving.total or (None if saving.routing.dollars is None else 0),
        node_gain=round(sum(part.node_gain for part in parts), 3),
        zone_gain=round(sum(part.zone_gain for part in parts), 3),
    )
    # Within one zone, traffic is free whatever its bytes.
    unknown = "not priced" if outcome.zones > 1 else money(0)
    extra = sum(outcome.extra_pods.values())
    fewer = len(nodes.to_remove) - len(nodes.to_add) if saving.nodes_removed else 0
    label = f"Nodes {'added' if fewer < 0 else 'removed'} ({abs(fewer):,})"
    if saving.nodes_removed and not fewer:
        label = "Cheaper nodes" if saving.nodes_removed > 0 else "Dearer nodes"
    removed = Part(dollars=saving.nodes_removed, node_gain=0, zone_gain=0)
    return [
        ["", "Saved a month", *(f"% of traffic {where}" for where in scopes)],
        row("Routing alone", saving.routing, unknown),
        row("Placement", saving.placement, unknown),
        row(f"Extra pods ({extra:,})", saving.extra_pods, unknown if extra else money(0)),
        row(label, removed),
        row("Total", total, unknown),
    ]


def _free_alternative(outcome: Outcome) -> Fact | None:
    free, limit = outcome.summary.free_alternative, outcome.policy.max_endpoint_load
    if not (free and outcome.summary.saving and any(_shares(outcome))):
        return None
    zones, figures = outcome.zones > 1, free.figures
    kept = percent(round(figures.delivered_zone if zones else figures.delivered_node, 3))
    kept += " in its zone" if zones else " on its node"
    value = f"{signed_money(free.dollars)} saved, {kept}" if free.dollars else kept
    worst, ours = times(figures.peak_endpoint_load), outcome.summary.after.peak_endpoint_load
    harm = f"It overloads {count(free.overloaded, 'Service')}: an endpoint gets {worst} its share"
    if not free.overloaded:
        harm = f"Until pods change, no endpoint gets over {worst} its share"
    text = f"{harm}. This plan's busiest gets {times(ours)} (limit {limit:g})."
    title = f"The free alternative: {free.traffic_distribution} everywhere"
    return Fact(title, value, text, alarming=bool(free.overloaded))


def _exposure(outcome: Outcome) -> Fact | None:
    before, after = outcome.before.exposure, outcome.summary.after.exposure
    losses: list[tuple[str, Loss | None, Loss | None]] = [("node", before.node, after.node)]
    losses += [("zone", before.zone, after.zone)] * (outcome.zones > 1)
    known = [(scope, old.share, new.share) for scope, old, new in losses if old and new]
    single = f"{count(after.single_replicas, 'workload')} with one replica would stop."
    if not known:
        return (
            Fact("If a node fails", "No spare replicas", single) if after.single_replicas else None
        )
    value = f"One workload loses up to {max(new for *_, new in known):.0%}"
    shown = [(scope, f"{old:.0%}", f"{new:.0%}") for scope, old, new in known]
    each = (f"{new} with a {s} ({'as' if old == new else old} before)" for s, old, new in shown)
    text = f"Of its replicas, {' and '.join(each)}."
    if singles := after.single_replicas:
        text += f" It leaves out {count(singles, 'workload')} with one replica."
    worse = any(new > old + 1e-6 for _, old, new in known)
    return Fact(
        f"If {' or '.join(f'a {scope}' for scope, *_ in known)} fails", value, text, alarming=worse
    )


def _nodes(outcome: Outcome) -> Fact | None:
    if not outcome.summary.known.enough_requests:
        return None
    nodes, counted = outcome.summary.nodes, bool(outcome.summary.saving)
    # With no saving to state, fewer nodes must not suggest one.
    needed = (outcome.summary.after if counted else outcome.before).nodes
    least = "at least " * bool(nodes.left_out_at_peak)
    value = f"{needed:,} at this load, {least}{max(nodes.at_peak or 0, needed):,} at the peak"
    lines = [f"Before, the pods are on {outcome.before.nodes:,}."] * counted
    if nodes.at_peak is None:
        lines.append("No autoscaler or CronJob adds pods.")
    else:
        lines.append("The peak has autoscalers at their maxima and CronJobs running.")
    if counted and nodes.guessed:
        lines.append("The nodes are assumed, so none counts as saved.")
    for names, why in ((nodes.needed_at_peak, "the peak needs"), (nodes.protected, "must stay")):
        if names and counted and not nodes.guessed:
            lines.append(f"No saving is counted for {count(len(names), 'empty node')} that {why}.")
    return Fact("Nodes that this plan needs" if counted else "Nodes", value, " ".join(lines))
