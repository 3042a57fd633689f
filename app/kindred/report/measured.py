"""The part of a plan that rests on measurements, and its tables."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from kindred.model.resources import CLASSES, CPU, ResourceClass
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.sources.prometheus.reading import Reading
from kindred.sources.prometheus.sizing import Suggestion, suggest_requests
from kindred.sources.prometheus.summary import (
    NodeSummary,
    QuerySummary,
    UsageSummary,
    age,
    summarise,
)

_HOUR = 3600


class Measured(Struct, frozen=True, kw_only=True):
    nodes: dict[str, NodeSummary]
    workloads: dict[str, UsageSummary]
    queries: list[QuerySummary]
    traffic_sources: list[str]
    # Of the oldest measured edge. None if there is none.
    traffic_age_seconds: float | None
    ceiling: float
    # By measured node: the modelled share in use of its busiest resource, pressure included.
    busiest_before: dict[str, float]
    busiest_after: dict[str, float]
    requests: list[Suggestion]
    # With every suggested request. Negative if they need more nodes.
    nodes_freed: int


class Section(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    # The columns that hold numbers.
    numeric: range
    note: str


def measured_part(reading: Reading, snapshot: Snapshot, before: Ledger, after: Ledger) -> Measured:
    summary, edges = summarise(reading.measured, reading.at), reading.measured.graph.edges
    sizing = suggest_requests(snapshot, reading.needs, after.policy)
    oldest = min((edge.sampled_at for edge in edges if edge.sampled_at), default=None)
    return Measured(
        nodes=summary.nodes,
        workloads=summary.workloads,
        queries=summary.queries,
        traffic_sources=sorted({name for edge in edges for name in edge.evidence.split(", ")}),
        traffic_age_seconds=age(oldest, reading.at),
        ceiling=after.policy.ceiling,
        busiest_before=_busiest(before),
        busiest_after=_busiest(after),
        requests=list(sizing.suggestions),
        nodes_freed=sizing.nodes_freed,
    )


def _busiest(ledger: Ledger) -> dict[str, float]:
    table = ledger.table
    return {
        name: round(max(float(table.utilization[table.rows[name]].max()), 0.0), 4)
        for name in sorted(ledger.load.nodes)
    }


def sections(measured: Measured | None, short: Callable[[str], str]) -> list[Section]:
    if not measured:
        return []
    found = (_nodes(measured), _classes(measured, short), _requests(measured, short))
    return [section for section in found if section.rows]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * _HOUR else f"{seconds / _HOUR:.0f} h"


def amount(resource: str, value: float) -> str:
    """CPU and memory as a manifest writes them."""
    if resource == CPU:
        return f"{value:.0f}m"
    return f"{value / 2**20:.0f}Mi" if resource == "memory" else f"{value / 1e6:,.1f} MB/s"


def load_words(load: Mapping[str, Any] | None) -> str:
    """A node's busiest resource, from a NodeSummary as JSON."""
    if not load:
        return "unknown"
    shares = {kind: used + load["pressure"].get(kind, 0) for kind, used in load["used"].items()}
    kind = max(shares, key=lambda kind: shares[kind])
    return f"{kind} {shares[kind]:.0%} ({load['source']}, {duration(load['age_seconds'])} ago)"


def usage_words(usage: Mapping[str, Any]) -> str:
    """From a UsageSummary as JSON."""
    amounts = ", ".join(f"{kind} {amount(kind, n)}" for kind, n in usage["per_pod"].items())
    return (
        f"One replica uses {amounts}; measured class: {usage['measured_class'] or 'none'} "
        f"({usage['source']}, {duration(usage['age_seconds'])} ago)."
    )


def _nodes(measured: Measured) -> Section:
    def share(node: NodeSummary, kind: ResourceClass) -> str:
        waiting = node.pressure.get(kind, 0.0)
        extra = f" +{waiting:.0%}" if waiting >= 0.005 else ""
        return f"{node.used[kind]:.0%}{extra}" if kind in node.used else "?"

    rows = [
        [
            name,
            *(share(node, kind) for kind in CLASSES),
            f"{measured.busiest_after[name]:.0%}",
            duration(node.age_seconds),
            node.source,
        ]
        for name, node in sorted(
            measured.nodes.items(), key=lambda item: -measured.busiest_before[item[0]]
        )
    ]
    before, after = (
        sum(value > measured.ceiling for value in shares.values())
        for shares in (measured.busiest_before, measured.busiest_after)
    )
    note = (
        f"Nodes over the ceiling of {measured.ceiling:.0%}: {before:,} before, {after:,} after "
        "(modelled). After is a node's busiest resource; + is pressure."
    )
    header = ["Node", "CPU", "Memory", "Network", "Storage", "After", "Age", "Source"]
    return Section("Measured load", header, rows, range(1, 7), note)


def _classes(measured: Measured, short: Callable[[str], str]) -> Section:
    rows = [
        [short(key), kind, amount(kind, use.per_pod[kind]), duration(use.age_seconds), use.source]
        for key, use in measured.workloads.items()
        if (kind := use.measured_class)
    ]
    header = ["Workload", "Class", "Use per pod", "Age", "Source"]
    note = "Pods of one class are kept apart. A kindred/class label overrides the measured class."
    return Section("Heavy workloads", header, rows, range(2, 4), note)


def _requests(measured: Measured, short: Callable[[str], str]) -> Section:
    rows = [
        [
            short(one.workload),
            one.resource,
            *(amount(one.resource, value) for value in (one.requested, one.used, one.suggested)),
            f"{one.nodes:+.2f}",
            duration(one.observed_seconds),
        ]
        for one in measured.requests
    ]
    freed = measured.nodes_freed
    effect = f"{abs(freed):,} {'fewer' if freed > 0 else 'more'}" if freed else "as many"
    note = f"Nodes needed with all of these: {effect} (modelled). Amounts are for a whole pod."
    if any(one.observed_seconds < 23 * _HOUR for one in measured.requests):
        note += " Some were seen for less than a day, and may have missed their peak."
    header = ["Workload", "Resource", "Request", "Peak use", "Suggested", "Nodes freed", "Seen for"]
    return Section("Requests far from use", header, rows, range(2, 7), note)
