"""Which routing a Service gets now. It steps back at once, and nearer only after a quiet time."""

import math
from collections import Counter
from typing import NamedTuple

from kindred.model.graph import NEAREST_FIRST, Routing
from kindred.placement.traffic import by_zone
from kindred.routing.imbalance import is_skewed
from kindred.routing.risk import risk
from kindred.routing.situation import Situation

# In quiet times: how long a step back or a scaling is remembered, and how long measured use must
# stay uneven to be believed.
_MEMORY, _PATIENCE = 60, 2
_MOST_DOUBLINGS = 5
# So many scalings within that memory rule out the node.
_OFTEN = 3


class Verdict(NamedTuple):
    routing: Routing
    # Why it changes, or else why it is no nearer.
    reason: str = ""
    # When to ask again, even if nothing changes.
    due: float = math.inf


class History:
    """What one Service has been through. Losing it only starts the quiet time afresh."""

    def __init__(self, *, limit: float, quiet: float) -> None:
        self._limit, self._quiet = limit, quiet
        self._endpoints: Counter[str] = Counter()
        self._size: int | None = None
        self._endpoints_changed = False
        self._scaled_at: list[float] = []
        self._stepped_back_at: list[float] = []
        # Since when nothing has stood in the way of each nearer routing.
        self._clear_since: dict[Routing, float] = {}
        self._skewed_since: float | None = None
        self._skews = 0
        # Until when each routing is ruled out, and why.
        self._bars: dict[Routing, tuple[float, str]] = {}

    def decide(self, situation: Situation, current: Routing, now: float) -> Verdict:
        self._observe(situation, current, now)
        place = NEAREST_FIRST.index(current)
        if why := self._danger(situation, current):
            self._clear_since.clear()
            farther = NEAREST_FIRST[place + 1 :]
            return Verdict(next(r for r in farther if not self._danger(situation, r)), why)

        wait = self._quiet * 2 ** min(max(len(self._stepped_back_at) - 1, 0), _MOST_DOUBLINGS)
        verdict = Verdict(current, due=self._next_change())
        for routing in [r for r in NEAREST_FIRST[:place] if r in situation.service.options]:
            if why := self._danger(situation, routing) or self._doubt(situation, routing):
                self._clear_since.pop(routing, None)
            elif now >= (due := self._clear_since.setdefault(routing, now) + wait):
                return Verdict(
                    routing,
                    f"no endpoint gets over {risk(situation, routing).load:.2f} times its share",
                )
            else:
                why = f"it has yet to be quiet for {wait:g} s"
                verdict = verdict._replace(due=min(verdict.due, due))
            verdict = verdict._replace(reason=why)
        return verdict

    def changed(self, old: Routing, new: Routing, now: float) -> None:
        self._skewed_since = None
        if NEAREST_FIRST.index(new) > NEAREST_FIRST.index(old):
            self._stepped_back_at.append(now)

    def bar(self, routing: Routing, why: str, now: float, *, times: int = 1) -> None:
        self._bars[routing] = now + times * _MEMORY * self._quiet, why

    def _observe(self, situation: Situation, current: Routing, now: float) -> None:
        if situation.endpoints.now != self._endpoints:
            self._endpoints = situation.endpoints.now
            self._endpoints_changed = self._size is not None
            self._clear_since.clear()
        if self._size not in (None, situation.size):
            self._scaled_at.append(now)
        self._size, memory = situation.size, _MEMORY * self._quiet
        self._scaled_at = [at for at in self._scaled_at[-_OFTEN:] if at + memory > now]
        self._stepped_back_at = [at for at in self._stepped_back_at if at + memory > now]
        self._bars = {routing: bar for routing, bar in self._bars.items() if bar[0] > now}

        if current == "even" or current in self._bars or not is_skewed(situation, self._limit):
            self._skewed_since = None
        elif self._skewed_since is None:
            self._skewed_since = now
        elif now >= self._skewed_since + _PATIENCE * self._quiet:
            # There are callers that the model cannot see, and stepping back will hide them again.
            why = f"a pod was measured at {situation.skew:.2f} times the mean CPU"
            for routing in NEAREST_FIRST[: NEAREST_FIRST.index(current) + 1]:
                self.bar(routing, why, now, times=2 ** min(self._skews, _MOST_DOUBLINGS))
            self._skews += 1

    def _danger(self, situation: Situation, routing: Routing) -> str:
        """Why the Service must not have this routing."""
        service = situation.service
        if routing == "even":
            return ""
        if routing not in service.options:
            if service.exempt:
                return f"the Service {service.exempt}"
            return "its namespace, its autoscaler or the data plane no longer allows it"
        if routing in self._bars:
            return self._bars[routing][1]
        if not situation.measured:
            # It was set for callers that will be known again, and for these endpoints.
            if self._endpoints_changed or situation.endpoints.ahead != self._endpoints:
                return "its endpoints change, and its callers have yet to be measured"
        elif not any(any(caller.replicas) for caller in situation.callers):
            return "none of its callers is known"
        if routing == "local" and len(self._scaled_at) >= _OFTEN:
            return "it scales too often to be routed by node"
        found = risk(situation, routing)
        return str(found) if found.exceeds(self._limit) else ""

    def _doubt(self, situation: Situation, routing: Routing) -> str:
        """Why it does not step nearer to this routing, although it could stay there."""
        if not situation.measured:
            return "its callers have yet to be measured"
        if situation.endpoints.now.total() < 2:
            return "it has too few endpoints to choose among"
        zones = by_zone(situation.endpoints.now, situation.nodes)
        if routing == "zone" and len(zones) < 2:
            return "all its endpoints are in one zone"
        if is_skewed(situation, self._limit):
            return f"a pod is measured at {situation.skew:.2f} times the mean CPU"
        noisy = any(caller.edge.sampled_at is not None for caller in situation.callers)
        if noisy and (found := risk(situation, routing, margin=True)).exceeds(self._limit):
            return str(found)
        return ""

    def _next_change(self) -> float:
        times = [until for until, _ in self._bars.values()]
        if len(self._scaled_at) >= _OFTEN:
            times.append(self._scaled_at[0] + _MEMORY * self._quiet)
        if self._skewed_since is not None:
            times.append(self._skewed_since + _PATIENCE * self._quiet)
        return min(times, default=math.inf)


def settled(situation: Situation, limit: float) -> Routing:
    """What a managed Service ends with, if nothing changes any more."""
    history, service = History(limit=limit, quiet=0.0), situation.service
    # A step back may be followed by a step nearer.
    first = history.decide(situation, service.routing if service.managed else "even", 0.0)
    return history.decide(situation, first.routing, 0.0).routing
