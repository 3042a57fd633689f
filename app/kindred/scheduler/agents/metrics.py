"""The metrics of measured traffic. Every replica gets every report, so never add them up."""

from collections.abc import Iterator
from typing import get_args, get_type_hints

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.agent.protocol import Report
from kindred.model.traffic import AgentProblem, MeasuredTraffic
from kindred.scheduler.metrics import Metrics
from kindred.sources.agents.attribution import Attributed

# In the order of a tally.
_SCOPES = ("all", "cross_node", "cross_zone", "unpriced")


class AgentMetrics:
    def __init__(self, metrics: Metrics) -> None:
        counter = metrics.counter
        self.bytes = counter("measured_bytes", "Bytes that agents counted.", scope=_SCOPES)
        self.dollars = counter("measured_cross_zone_dollars", "The price of those between zones.")
        self.reports = counter(
            "agent_reports",
            "Agents' reports, by what became of them.",
            result=("counted", "repeated", "invalid", "refused"),
        )
        self.dropped = counter(
            "agent_dropped",
            "What the agents or Kindred could not count.",
            what=("events", "connections", "bytes", "reports", "uncertain_bytes"),
        )

    def add(self, report: Report, found: Attributed) -> None:
        self.reports.labels("counted").inc()
        if found.tallies:
            *sizes, dollars, _ = map(sum, zip(*found.tallies.values(), strict=True))
            for scope, size in zip(_SCOPES, sizes, strict=True):
                self.bytes.labels(scope).inc(size)
            self.dollars.inc(dollars)
        for what in ("events", "connections", "bytes"):
            self.dropped.labels(what).inc(getattr(report.dropped, what))
        self.dropped.labels("uncertain_bytes").inc(found.uncertain_bytes)

    def gauges(self, traffic: MeasuredTraffic) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "kindred_agents", "Nodes with pods whose agent reports.", traffic.nodes_measured
        )
        affected = {each.reason: len(each.nodes) for each in traffic.problems}
        family = GaugeMetricFamily(
            "kindred_agent_problems", "Nodes that are not fully measured.", labels=["reason"]
        )
        for reason in get_args(get_type_hints(AgentProblem)["reason"]):
            family.add_metric([reason], affected.get(reason, 0))
        yield family
        if not traffic.window_seconds:
            return
        total = traffic.total
        for name, text, measured, modelled in (
            (
                "bytes_per_second",
                "Traffic between zones in the last minutes.",
                total.cross_zone_bytes_per_second,
                total.modelled_cross_zone_bytes_per_second,
            ),
            (
                "monthly_dollars",
                "The price of a month of it.",
                total.monthly_cost,
                total.modelled_monthly_cost,
            ),
        ):
            family = GaugeMetricFamily(f"kindred_cross_zone_{name}", text, labels=["basis"])
            family.add_metric(["measured"], measured)
            family.add_metric(["modelled"], modelled)
            yield family
