"""Copies what the cluster page needs from the running service."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from kindred.placement.quotas import within_quotas
from kindred.rebalance.moves import Move
from kindred.report.overview import PageData
from kindred.report.wording import count
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.service import Service

_DECISIONS = 100
_LISTED = 3


def page_data(service: Service, buffer: SnapshotBuffer) -> PageData:
    """The graph is the one that scoring uses now."""
    cache, plans = service.cache, service.plans
    with cache.read():
        snapshot, plan, waiting = cache.snapshot(buffer), plans.plan, plans.waiting()
    blind = sorted(set(service.watch_problems.values()))
    moving = service.rebalancing.status()
    return PageData(
        snapshot=within_quotas(snapshot),
        policy=cache.policy,
        scheduler=cache.scheduler,
        plan=plan,
        waiting=waiting,
        skews=service.measuring.latest.skews,
        moves=[Move(m["workload"], m["from"], m["to"], m["reason"]) for m in moving["moves"]],
        moves_ahead=moving["mode"] == "dry-run",
        rebalancer=_rebalancer(moving),
        decisions=service.explainer.decisions(_DECISIONS)["decisions"],
        alerts=list(_alerts(service, blind)),
        stale=bool(blind),
    )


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


def _alerts(service: Service, blind: list[str]) -> Iterator[str]:
    if missing := service.not_ready():
        yield f"Kindred is starting: {'; '.join(missing)}."
    elif blind:
        yield f"This may be out of date, since Kindred cannot watch the cluster: {blind[0]}."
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
