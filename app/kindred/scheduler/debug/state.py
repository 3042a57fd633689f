"""The service's state as plain data, for the debug routes and the gauges."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args, get_type_hints

import msgspec
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.model.graph import Notice
from kindred.model.plan import Placement
from kindred.model.resources import CLASSES
from kindred.placement.traffic import Local, local_share
from kindred.scheduler.cache.state import View
from kindred.scheduler.measuring import Measuring
from kindred.scheduler.planning.controller import Planning
from kindred.sources.prometheus.summary import age

Json = dict[str, Any]

# Working out the local share visits every edge, so a scrape rests this many times as long.
_REST = 50


class Insight:
    """Copies under the lock, and does the rest of the work outside it."""

    def __init__(
        self,
        view: View,
        planning: Planning,
        measuring: Measuring,
        *,
        problems: Callable[[], Mapping[str, str]],
    ) -> None:
        self._view, self._planning, self._problems = view, planning, problems
        self._measuring = measuring
        self._local, self._local_due = Local(0.0, 0.0), -float("inf")

    def nodes(self) -> Json:
        view = self._view
        with view.lock:
            table = view.ledger.table
            nodes, columns = list(table.nodes), dict(table.columns)
            requested, placement = table.requested.copy(), view.ledger.placement()
            held = Counter(place.node for place in view.places.values())
            heat, estimating = table.utilization.round(4).tolist(), bool(view.ledger.load.nodes)
        measured = msgspec.to_builtins(self._measuring.summary())
        workloads: dict[str, dict[str, int]] = {}
        for key, counts in sorted(placement.items()):
            for name, count in counts.items():
                workloads.setdefault(name, {})[key] = count
        found = [
            {
                "name": node.name,
                "zone": node.zone,
                "region": node.region,
                "taints": msgspec.to_builtins(node.taints),
                "allocatable": dict(node.allocatable),
                "requested": {
                    name: int(amounts[column])
                    for name, column in columns.items()
                    if amounts[column] or name in node.allocatable
                },
                "load": measured["nodes"].get(node.name),
                "estimated": dict(zip(CLASSES, shares, strict=True)) if estimating else None,
                "provisional_pods": held[node.name],
                "workloads": workloads.get(node.name, {}),
            }
            for node, amounts, shares in zip(nodes, requested, heat, strict=True)
            if node
        ]
        return {
            "nodes": sorted(found, key=lambda node: str(node["name"])),
            "usage": measured["workloads"],
            "queries": measured["queries"],
            "problems": measured["problems"],
        }

    def graph(self) -> Json:
        with self._view.lock:
            self._view.refresh_graph()
            graph = self._view.graph
        found, now, measured = msgspec.to_builtins(graph), time.time(), self._measuring.summary()
        for edge in found["edges"]:
            edge["age_seconds"] = age(edge["sampled_at"], now)
        queries = msgspec.to_builtins(measured.queries)
        return {**found, "queries": queries, "problems": measured.problems}

    def plan(self) -> Json:
        view = self._view
        with view.lock:
            plan, now, waiting = view.plan, view.ledger.placement(), dict(view.waiting())
            current = self._planning.is_current
        planned = {key: dict(plan.placement[key]) for key in waiting if key in plan.placement}
        placement = dict(sorted((now | planned).items()))
        return {
            "version": 1,
            "placement": placement,
            "unplaced": {key: count for key, count in plan.unplaced.items() if key in waiting},
            "waiting": waiting,
            "local_traffic": {
                "now": self._local_share(now)._asdict(),
                "planned": self._local_share(placement)._asdict(),
            },
            "age_seconds": self._plan_age(),
            "current": current,
        }

    def gauges(self) -> Iterator[Metric]:
        view = self._view
        with view.lock:
            waiting = view.waiting()
            unplaced = sum(n for key, n in view.plan.unplaced.items() if key in waiting)
            figures: dict[str, tuple[str, float]] = {
                "nodes": ("Nodes in Kindred's view.", len(view.cluster.nodes)),
                "pods": ("Unfinished pods in Kindred's view.", len(view.cluster.pods)),
                "graph_edges": ("Edges of the traffic graph.", len(view.graph.edges)),
                "places_held": (
                    "Provisional places that the watch has not confirmed yet.",
                    sum(bool(place.node) for place in view.places.values()),
                ),
                "replicas_waiting": ("Replicas that have no node yet.", sum(waiting.values())),
                "replicas_unplaced": ("Replicas for which the plan has no room.", unplaced),
            }
            notices = Counter(notice.reason for notice in view.graph.notices)
        figures["watch_problems"] = ("Kinds that cannot be watched now.", len(self._problems()))
        if (age := self._plan_age()) is not None:
            figures["plan_age_seconds"] = ("Time since the plan was last made.", age)
        for name, (text, value) in figures.items():
            yield GaugeMetricFamily(f"kindred_{name}", text, value)

        family = GaugeMetricFamily(
            "kindred_notices", "Mistakes in labels and annotations.", labels=["reason"]
        )
        for reason in get_args(get_type_hints(Notice)["reason"]):
            family.add_metric([reason], notices[reason])
        yield family

        family = GaugeMetricFamily(
            "kindred_local_traffic_ratio",
            "Modelled share of traffic that stays on its node, or in its zone.",
            labels=["scope"],
        )
        for scope, share in self._recent_local_share()._asdict().items():
            family.add_metric([scope], share)
        yield family

    def _plan_age(self) -> float | None:
        published_at = self._planning.published_at
        return None if published_at is None else round(self._view.clock() - published_at, 3)

    def _recent_local_share(self) -> Local:
        view, started = self._view, self._view.clock()
        if started >= self._local_due:
            with view.lock:
                keys = list(view.ledger.edges_of)
            placement = {}
            for key in keys:
                with view.lock:
                    placement[key] = view.ledger.placement_of(key)
            self._local = self._local_share(placement)
            self._local_due = started + _REST * (view.clock() - started)
        return self._local

    def _local_share(self, placement: Placement) -> Local:
        view = self._view
        with view.lock:
            edges, nodes = view.ledger.edges, dict(view.cluster.nodes)
        return local_share(edges, placement, nodes, routing=view.ledger.policy.routing)
