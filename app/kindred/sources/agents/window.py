"""The last few minutes of all nodes' reports, as rates.

Agents report at different moments. So each report is shared among the steps of time that it
covers, and a step is used once every agent has had time to report on it.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import dropwhile
from math import floor, inf
from typing import NamedTuple

from kindred.gil import give_way
from kindred.sources.agents.attribution import BYTES, Route, Tally
from kindred.sources.prometheus.history import MAX_EDGES

STEPS = 10
# In steps: an agent's interval, the wait for the watch, and time to spare.
_LAG = 1.25
_ROUTES_AT_ONCE = 64
# Of the nodes of the fullest step: as many must have reported on the first step that is used.
_LEAST_NODES = 0.9


class Rates(NamedTuple):
    # For each second.
    tallies: Mapping[Route, Tally] = {}
    seconds: float = 0.0
    # The nodes that reported on any of that time.
    nodes: frozenset[str] = frozenset()
    # Unix time at which it ends.
    end: float = 0.0


class _Step:
    def __init__(self) -> None:
        self.tallies: dict[Route, Tally] = {}
        # By node: how much of the step it has reported on.
        self.seconds: defaultdict[str, float] = defaultdict(float)
        # The part of it that any node has reported on.
        self.start, self.end = inf, -inf

    @property
    def nodes(self) -> float:
        """One that reported on a part of the time counts in part."""
        return sum(min(each / (self.end - self.start), 1) for each in self.seconds.values())


class Window:
    def __init__(self) -> None:
        # The agents' interval.
        self.step = 0.0
        self._steps: dict[int, _Step] = {}
        # Of the smallest routes, beyond MAX_EDGES in a step.
        self.dropped_bytes = 0.0

    def add(
        self, node: str, tallies: Mapping[Route, Tally], start: float, end: float, interval: float
    ) -> None:
        if interval > self.step or not self._steps:
            self.step, self._steps = interval, {}
        step, last = self.step, floor(end / self.step)
        for number in range(max(floor(start / step), last - STEPS), last + 1):
            since, until = max(start, number * step), min(end, (number + 1) * step)
            if (seconds := until - since) <= 0:
                continue
            into = self._steps.get(number) or self._steps.setdefault(number, _Step())
            into.seconds[node] += seconds
            into.start, into.end = min(into.start, since), max(into.end, until)
            add_to(into.tallies, tallies, seconds / (end - start))
            if (extra := len(into.tallies) - MAX_EDGES) > MAX_EDGES // 10:
                for route, _ in heapq.nsmallest(extra, into.tallies.items(), key=lambda p: p[1]):
                    self.dropped_bytes += into.tallies.pop(route)[BYTES]

    def rates(self, now: float, *, delay: float) -> Rates:
        """A report is added up to `delay` seconds after it was made."""
        if not self._steps:
            return Rates()
        open_from = floor((now - delay) / self.step - _LAG)
        self._steps = {n: each for n, each in self._steps.items() if n >= open_from - STEPS}
        closed = [self._steps[number] for number in sorted(self._steps) if number < open_from]
        # Agents start one by one, and the time before that would lower their rates.
        enough = _LEAST_NODES * max((each.nodes for each in closed), default=0)
        closed = list(dropwhile(lambda each: each.nodes < enough, closed))
        covered = {node for each in closed for node in each.seconds}
        # Not each node's own time: a pod that moved to a new node would count twice.
        seconds = sum(each.end - each.start for each in closed)
        if seconds < self.step / 2:
            return Rates()
        tallies: dict[Route, Tally] = {}
        for each in closed:
            add_to(tallies, each.tallies, 1 / seconds)
        return Rates(tallies, seconds, frozenset(covered), open_from * self.step)


def add_to(sums: dict[Route, Tally], tallies: Mapping[Route, Tally], factor: float = 1.0) -> None:
    for number, (route, tally) in enumerate(tallies.items(), 1):
        if not number % _ROUTES_AT_ONCE:
            # For a request that waits for the interpreter.
            time.sleep(0)
        give_way()
        known = sums.get(route) or (0.0,) * len(tally)
        sums[route] = [a + b * factor for a, b in zip(known, tally, strict=True)]
