"""What one traffic query has shown over the last days, in a few numbers per edge."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import pairwise, product
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from kindred.gil import give_way
from kindred.sources.prometheus.client import Reply
from kindred.sources.prometheus.meshes import Mesh
from kindred.sources.prometheus.owners import Owners

DAY = 86400.0
# The longest time that one sample stands for, and the step in which the past is read.
STEP = 1800.0
MAX_EDGES = 20_000
_HALF_LIFE = DAY
# Friday's traffic still counts after a long weekend.
_FORGOTTEN_AFTER = 4 * DAY

# Source and target.
Pair: TypeAlias = tuple[str, str]


class Trace(Struct, frozen=True, array_like=True, gc=False):
    source: str
    target: str
    latest: float
    # Halves every day.
    peak: float
    # Over about a day.
    mean: float
    # Unix time at which it last had traffic.
    active_at: float

    @property
    def level(self) -> float:
        """The peak makes a busy hour count at night; the latest lets a change show at once."""
        return (self.latest + self.peak) / 2


class History(Struct, frozen=True):
    traces: tuple[Trace, ...] = ()
    # Unix time of the last sample.
    at: float = 0.0
    # How many seconds the means cover.
    covered: float = 0.0

    def after(self, rates: Mapping[Pair, float], at: float, *, partial: bool = False) -> "History":
        """With one more sample. A pair that is missing from it had no traffic.

        A `partial` sample says only that there was at least so much.
        """
        if at <= self.at:
            return self
        # Nothing fades while nothing is measured.
        elapsed = min(at - self.at, STEP) if self.traces else 0.0
        covered = min(self.covered + elapsed, DAY) if self.traces else 0.0
        fade, pull = 0.5 ** (elapsed / _HALF_LIFE), elapsed / covered if covered else 1.0
        known = {(trace.source, trace.target): trace for trace in self.traces}
        traces = []
        for pair in known.keys() | rates.keys():
            give_way()
            old, rate = known.get(pair) or Trace(*pair, 0, 0, 0, 0), rates.get(pair, 0.0)
            active_at = at if rate else old.active_at
            if at - active_at >= _FORGOTTEN_AFTER:
                continue
            if partial and rate <= min(old.latest, old.mean):
                traces.append(replace(old, active_at=active_at))
            else:
                mean = old.mean + (rate - old.mean) * pull
                traces.append(Trace(*pair, rate, max(rate, old.peak * fade), mean, active_at))
        kept = heapq.nlargest(MAX_EDGES, traces, key=lambda t: (t.level, t.source, t.target))
        return History(tuple(kept), at, covered)


def read_rates(
    mesh: Mesh, reply: Reply, owners: Owners
) -> tuple[dict[float, Mapping[Pair, float]], int]:
    """The rate between workloads at each time in the reply, and how many series name none."""
    views: defaultdict[tuple[float, Pair, Hashable], float] = defaultdict(float)
    unmatched = 0
    for series in reply.series:
        call = mesh.read(defaultdict(str, series.labels))
        hops = [owners.of(end) for end in (call.source, call.via, call.target) if end is not None]
        unmatched += not all(hops)
        for sources, targets in pairwise(hops):
            share = call.share / (len(sources) * len(targets) or 1)
            for pair in ((a, b) for a, b in product(sources, targets) if a != b):
                for at, value in series.points:
                    views[at, pair, call.view] += value * share
    rates: defaultdict[float, dict[Pair, float]] = defaultdict(dict)
    for (at, pair, _), value in views.items():
        rates[at][pair] = max(value, rates[at].get(pair, 0.0))
    return {at: rates[at] for at in sorted(rates)}, unmatched


def recall(rates: Mapping[float, Mapping[Pair, float]], now: float) -> History:
    """The history that a range query ending one STEP before `now` describes."""
    # A step with no traffic at all is missing from the reply.
    by_step = {round((now - at) / STEP): sample for at, sample in rates.items()}
    history = History()
    for back in range(min(max(by_step, default=0), int(DAY / STEP)), 0, -1):
        history = history.after(by_step.get(back, {}), now - back * STEP)
    return history
