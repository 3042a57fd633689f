"""Why each failed move failed, by what was done to the cluster and what the watch showed."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from testing.soak.churn import NODE_CPU, Change
from testing.soak.faults import Outage
from testing.soak.witness import Life

UNEXPLAINED = "unexplained"
_FAILED = re.compile(r"Failed to move (\S+) from \S+ to (\S+): ")
# From Kindred's last check to the start of a move that is seen here.
_SLACK = 2.0
_EXTENDER_TIMEOUT = 1.0
# The longest that a watch of the scheduler or of Kindred backs off after the API server's restart.
_WATCH_BACKOFF = 60.0


class Failure(NamedTuple):
    workload: str
    target: str
    # Unix times.
    start: float
    end: float
    message: str


def failures(lines: Iterable[str], lives: Mapping[str, Life]) -> Iterator[Failure]:
    """From Kindred's log of the Events `Rebalanced` and `RebalanceFailed`."""
    started: dict[str, float] = {}
    for event in map(json.loads, lines):
        key, at = event["object"], datetime.fromisoformat(event["time"]).timestamp()
        if event["reason"] == "Rebalanced":
            started[key] = at
        elif found := _FAILED.match(event["message"]):
            # The log waits for the API server to take earlier Events.
            left = lives[f"{key.partition('/')[0]}/{found[1]}"].left
            yield Failure(key, found[2], min(started[key], left), at, event["message"])


def cause(
    move: Failure, lives: Sequence[Life], changes: Sequence[Change], outages: Sequence[Outage]
) -> str:
    """The first that applies, with the most direct evidence first."""
    since = move.start - _SLACK
    new = [p for p in lives if p.workload == move.workload and since <= p.created <= move.end]
    done = {one.subject: one.what for one in changes if one.end >= since and one.start <= move.end}

    def down(target: str, start: float, end: float) -> list[Outage]:
        return [o for o in outages if o.target == target and o.end >= start and o.start <= end]

    def is_full(pod: Life) -> bool:
        """With the pods that had only just left, whose end the scheduler may not have seen."""
        there = (p for p in lives if p.node == move.target and p is not pod)
        held = sum(p.cpu for p in there if p.bound <= pod.bound and p.left + 1 >= pod.created)
        return held + pod.cpu > NODE_CPU

    if move.target in done:
        return f"its target node was {done[move.target]}"
    for pod in (pod for pod in new if pod.scheduler != "kindred"):
        if any(down(t, pod.created - _SLACK, pod.created) for t in ("kindred", "scheduler")):
            return "the webhook left its replacement to the default scheduler during a fault"
    if move.workload in done:
        return f"its workload {done[move.workload]}"
    if any(pod.left <= move.end for pod in new):
        return "its replacement was deleted, mid-bind or with its node"
    for pod in new:
        paused = down("kindred", pod.created, min(pod.bound, move.end))
        if any(one.end - one.start > _EXTENDER_TIMEOUT for one in paused):
            return "Kindred was paused past the scheduler's timeout"
    if any(o.kind == "killed" for o in down("api-server", since, move.end)):
        return "the API server was killed"
    if any(map(is_full, (pod for pod in new if pod.node))):
        return "other pods took the room on its target node"
    if any(o.kind == "killed" for o in down("api-server", since - _WATCH_BACKOFF, since)):
        return "the API server had just restarted, and the scheduler's watch may have been behind"
    return UNEXPLAINED
