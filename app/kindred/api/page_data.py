"""Copies what the cluster page needs from the running service."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from kindred.api.page import Status
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.placement.excerpt import trial_ledger
from kindred.placement.fit import why_unplaced
from kindred.rebalance.moves import Move, Step
from kindred.report.overview import PageData
from kindred.report.wording import count
from kindred.scheduler.extender.bypass import likely_cause
from kindred.scheduler.planning.distance import Gap
from kindred.service import Service

_DECISIONS = 100
_LISTED = 3
# Each takes a look at every node.
_UNPLACED_EXPLAINED = 20


class ServicePage:
    def __init__(self, service: Service) -> None:
        self._service = service

    def data(self) -> PageData:
        """Under the cache's lock it copies only the nodes, and the workloads that have changed."""
        service = self._service
        if not service.synced():
            return PageData(starting=True)
        cache, plans, statuses = service.cache, service.plans, service.account.statuses()
        cache.refresh_graph()
        workloads = {key: status.workload for key, status in statuses.items()}
        with cache.read() as state:
            plan, waiting, index = plans.plan, plans.waiting(), state.index
            snapshot = Snapshot(
                nodes=index.nodes.copy(),
                workloads=workloads,
                graph=state.graph,
                services=index.services,
                namespaces=index.namespaces.copy(),
                load=state.ledger.load,
                quotas=index.quotas.copy(),
                data_plane=index.routes.data_plane,
            )
        unplaced = [key for key in sorted(plan.unplaced) if key in waiting and key in workloads]
        why = dict.fromkeys(unplaced, "no node has room")
        for key in islice(unplaced, _UNPLACED_EXPLAINED):
            spec = workloads[key].spec
            with cache.read() as state:
                trial = trial_ledger(state.ledger, [Pod("", "", key, spec)])
            why[key] = why_unplaced(trial, spec)
        moving = service.rebalancing.status()
        return PageData(
            snapshot=snapshot,
            statuses=statuses,
            now=time.time(),
            policy=cache.policy,
            scheduler=cache.scheduler,
            plan=plan,
            waiting=waiting,
            unplaced=why,
            measured=service.measuring.traffic,
            skews=service.measuring.latest.skews,
            steps=list(_steps(moving)),
            steps_ahead=moving["mode"] == "dry-run",
            rebalancer=f"{_rebalancer(moving)} {_distance(service.distance.measure())}".strip(),
            decisions=service.explainer.decisions(_DECISIONS),
        )

    def status(self) -> Status:
        service = self._service
        warning, missing = blindness(service), service.not_ready()
        if not service.measuring.polled:
            missing.append("nothing has been measured yet")
        if missing and not (warning and service.synced()):
            return Status("starting", [f"Kindred is starting: {'; '.join(missing)}."])
        return Status("stale" if warning else "live", [*filter(None, [warning]), *_alerts(service)])


def blindness(service: Service) -> str:
    """Why Kindred's view may not be the cluster's, or the empty string. It may take seconds."""
    if not service.synced():
        return "Kindred has not read the whole cluster yet."
    if cause := min(service.watch_problems.values(), default="") or service.heartbeat.problem():
        return f"This may be out of date, since Kindred cannot watch the cluster: {cause}."
    return ""


def _steps(status: Mapping[str, Any]) -> Iterator[Step]:
    for _, together in groupby(status["moves"], key=lambda move: move["step"]):
        moves = list(together)
        batch = tuple(Move(m["workload"], m["from"], m["to"], m["reason"]) for m in moves)
        yield Step((batch,), moves[0]["gain"], moves[0]["local"], moves[0]["zone"])


def _rebalancer(status: Mapping[str, Any]) -> str:
    if status["mode"] == "off":
        return "Rebalancing is off. With --rebalance dry-run, Kindred lists moves and makes none."
    if status["mode"] == "dry-run":
        words = f"A dry run, so nothing is moved. State: {status['state']}."
    else:
        made = count(status["moves_this_hour"], "move")
        words = f"Rebalancing is on, with {made} in the last hour. State: {status['state']}."
        words += " These are of its latest round." * bool(status["moves"])
    staying = [f"{why} ({n:,})" for why, n in Counter(status["staying"]).most_common(_LISTED)]
    return f"{words} Pods that stay: {', '.join(staying)}." if staying else words


def _alerts(service: Service) -> Iterator[str]:
    if (bypass := service.bypass).is_bypassed:
        yield (
            f"The scheduler has bound {count(bypass.in_a_row, 'pod')} without asking Kindred. "
            + likely_cause(ever_asked=bypass.ever_asked)
        )
    if not service.leadership.leading:
        holder = service.leadership.holder
        yield "This replica stands by, so it may lack the newest plan and decisions. " + (
            f"The scheduler {holder} leads." if holder else "No scheduler holds the Lease."
        )
    if problem := service.replication.replicator.problem:
        yield f"State is not shared between replicas: {problem.rstrip('.')}."
    if problems := service.measuring.latest.problems:
        ages = [node.age_seconds for node in service.measuring.summary().nodes.values()]
        old = f" Node load is up to {max(ages):.0f} s old." if ages else ""
        yield f"Not everything is measured: {'; '.join(problems[:_LISTED])}.{old}"


def _distance(gap: Gap) -> str:
    if not gap.replicas:
        return ""
    now, then = ("{:.0%} on the node and {:.0%} in the zone".format(*one) for one in gap[1:])
    return (
        f"The standing target has another node for {count(gap.replicas, 'replica')}. Releases "
        f"take them there, and the rebalancer would do it sooner. Modelled traffic would then be "
        f"{then}, where this placement allows {now}."
        + " The difference leaves room for rollouts."
        * (sum(gap.target) < sum(gap.now))
    )
