"""The service's state as plain data, for the debug routes and the gauges."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args, get_type_hints

import msgspec
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.model.graph import Notice
from kindred.model.plan import Placement
from kindred.model.pod import Pod
from kindred.model.resources import CLASSES
from kindred.placement.replicas import Cause, WorkloadStatus
from kindred.placement.routing import Delivered, delivered
from kindred.placement.traffic import Local, local_share
from kindred.scheduler.cache.state import ClusterState
from kindred.scheduler.debug.account import EVERYTHING, Account, Filter
from kindred.scheduler.measuring import MeasuringController
from kindred.scheduler.paced import Paced
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.state import PlanState
from kindred.sources.prometheus.summary import age

Json = dict[str, Any]

_SHARES = {
    "delivered": "Modelled share of traffic that the routing in force keeps on its node or zone.",
    "local": "Modelled share of traffic that stays on its node, or in its zone.",
}


class DebugState:
    """Copies from the cache, and does the rest of the work outside it."""

    def __init__(
        self,
        account: Account,
        plans: PlanState,
        planning: PlanningController,
        measuring: MeasuringController,
        *,
        problems: Callable[[], Mapping[str, str]],
    ) -> None:
        self._account, self._cache = account, account.cache
        self._plans, self._planning = plans, planning
        self._measuring, self._problems = measuring, problems
        self._recent_shares = Paced(self._shares, self._cache.clock)

    def nodes(self, only: Filter = EVERYTHING) -> Json:
        with self._cache.read() as state:
            table = state.ledger.table
            nodes, columns, requested = (
                list(table.nodes),
                dict(table.columns),
                table.requested.copy(),
            )
            assumed = _assumed(state)
            heat, estimating = table.utilization.round(4), bool(state.ledger.load.nodes)
        measured = msgspec.to_builtins(self._measuring.summary())
        workloads: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for key, status in sorted(self._account.statuses().items()):
            for name, count in status.placed.items():
                workloads[name][key] = count
            # It may have been bound since.
            for pod in status.pods if assumed else ():
                if pod.node:
                    assumed.pop(pod.uid, None)
        for pod in assumed.values():
            workloads[pod.node][pod.workload] += 1
        held = Counter(pod.node for pod in assumed.values())
        homes = (
            {pod.node for pod in self._account.pods(only)} if only.pod or only.workload else None
        )
        found = [
            {
                "name": node.name,
                "zone": node.zone,
                "region": node.region,
                "ready": node.ready,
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
            for node, amounts, shares in zip(nodes, requested, heat.tolist(), strict=True)
            if node and only.node in ("", node.name) and (homes is None or node.name in homes)
        ]
        wanted = self.workloads_of(only)
        return {
            "nodes": sorted(found, key=lambda node: str(node["name"])),
            "usage": {key: use for key, use in measured["workloads"].items() if wanted(key)},
            "queries": measured["queries"],
            "problems": measured["problems"],
        }

    def graph(self, only: Filter = EVERYTHING) -> Json:
        self._cache.refresh_graph()
        with self._cache.read() as state:
            graph = state.graph
        wanted = self.workloads_of(only)
        graph = msgspec.structs.replace(
            graph,
            edges=tuple(e for e in graph.edges if wanted(e.source) or wanted(e.target)),
            notices=tuple(notice for notice in graph.notices if wanted(notice.workload)),
        )
        found, now, measured = msgspec.to_builtins(graph), time.time(), self._measuring.summary()
        for edge in found["edges"]:
            edge["age_seconds"] = age(edge["sampled_at"], now)
        queries = msgspec.to_builtins(measured.queries)
        return {**found, "queries": queries, "problems": measured.problems}

    def plan(self, only: Filter = EVERYTHING) -> Json:
        with self._cache.read() as state:
            plan, now, waiting = self._plans.plan, state.ledger.placement(), self._plans.waiting()
            current = self._planning.is_current
        planned = {key: dict(plan.placement[key]) for key in waiting if key in plan.placement}
        placement, statuses = dict(sorted((now | planned).items())), self._account.statuses()
        named = self.workloads_of(only._replace(node=""))

        def wanted(key: str) -> bool:
            return named(key) and (not only.node or only.node in placement.get(key, ()))

        return {
            "version": 1,
            "placement": {key: counts for key, counts in placement.items() if wanted(key)},
            "unplaced": {k: n for k, n in plan.unplaced.items() if k in waiting and wanted(k)},
            "waiting": {key: count for key, count in waiting.items() if wanted(key)},
            "pending": [one for one in self._account.pending(statuses) if wanted(one.workload)],
            "local_traffic": {
                "now": self._figures(_serving(statuses), managed=False),
                "planned": self._figures(placement, managed=True),
            },
            "age_seconds": self._plan_age(),
            "current": current,
        }

    def workloads_of(self, only: Filter) -> Callable[[str], bool]:
        """Whether a workload is the one asked for, or has the pod or a pod on the node."""
        if only.pod or only.node:
            return {pod.workload for pod in self._account.pods(only)}.__contains__
        return only.admits_workload

    def gauges(self) -> Iterator[Metric]:
        with self._cache.read() as state:
            waiting = self._plans.waiting()
            unplaced = sum(n for key, n in self._plans.plan.unplaced.items() if key in waiting)
            figures: dict[str, tuple[str, float]] = {
                "nodes": ("Nodes in Kindred's cache.", len(state.index.nodes)),
                "pods": ("Unfinished pods in Kindred's cache.", len(state.index.pods)),
                "graph_edges": ("Edges of the traffic graph.", len(state.graph.edges)),
                "places_held": (
                    "Assumed pods that the watch has not confirmed yet.",
                    len(_assumed(state)),
                ),
                "replicas_waiting": ("Replicas that have no node yet.", sum(waiting.values())),
                "replicas_unplaced": ("Replicas for which the plan has no room.", unplaced),
            }
            notices = Counter(notice.reason for notice in state.graph.notices)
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

        statuses, causes = self._account.statuses(), Counter[str]()
        for one in self._account.pending(statuses):
            causes[one.cause] += one.replicas
        family = GaugeMetricFamily(
            "kindred_replicas_pending", "Replicas that do not run, by cause.", labels=["cause"]
        )
        for cause in get_args(Cause):
            family.add_metric([cause], causes[cause])
        yield family

        for name, shares in self._recent_shares().items():
            family = GaugeMetricFamily(
                f"kindred_{name}_traffic_ratio", _SHARES[name], labels=["scope"]
            )
            for scope, share in shares._asdict().items():
                family.add_metric([scope], share)
            yield family

    def _plan_age(self) -> float | None:
        published_at = self._planning.published_at
        return None if published_at is None else round(self._cache.clock() - published_at, 3)

    def _shares(self) -> dict[str, Local]:
        placement = _serving(self._account.statuses())
        found = self._delivered(placement)
        return {"delivered": Local(found.node, found.zone), "local": self._local_share(placement)}

    def _figures(self, placement: Placement, *, managed: bool) -> Json:
        found = self._delivered(placement, managed=managed)
        return {
            "delivered_node": found.node,
            "delivered_zone": found.zone,
            "peak_endpoint_load": found.peak_load,
            **self._local_share(placement)._asdict(),
        }

    def _delivered(self, placement: Placement, *, managed: bool = False) -> Delivered:
        """Under the routing in force, or with `managed` the one that Kindred will set."""
        policy = self._cache.policy
        with self._cache.read() as state:
            edges, nodes = state.ledger.edges, dict(state.index.nodes)
            services = state.ledger.services
        policy = policy if managed else msgspec.structs.replace(policy, manage_routing=False)
        return delivered(edges, services, placement, nodes, policy)

    def _local_share(self, placement: Placement) -> Local:
        with self._cache.read() as state:
            edges, nodes = state.ledger.edges, dict(state.index.nodes)
        return local_share(edges, placement, nodes, routing=self._cache.policy.routing)


def _serving(statuses: Mapping[str, WorkloadStatus]) -> Placement:
    return {key: status.serving for key, status in statuses.items() if status.serving}


def _assumed(state: ClusterState) -> dict[str, Pod]:
    """Without the placeholders for replacements, which have no name."""
    pods = state.ledger.pods
    return {uid: pods[uid] for uid, one in state.assumed.items() if one.node and pods[uid].name}
