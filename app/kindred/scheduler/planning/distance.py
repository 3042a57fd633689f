"""How far the cluster is from its standing target."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.placement.objective import count_moves
from kindred.placement.routing import delivered
from kindred.placement.traffic import Local
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.planning.target import Target

# Measuring visits every edge, so it rests this many times as long.
_REST = 50


class Gap(NamedTuple):
    # Those that run where the target has no slot for them.
    replicas: int
    # What is delivered now and at the target, both under the routing that Kindred would set.
    now: Local
    target: Local


class Distance:
    def __init__(self, cache: SchedulerCache, target: Target) -> None:
        self._cache, self._target = cache, target
        self._last: tuple[float, Gap] | None = None

    def measure(self) -> Gap:
        """For any thread."""
        started = self._cache.clock()
        if self._last is None or started >= self._last[0]:
            gap = self._gap()
            self._last = started + _REST * (self._cache.clock() - started), gap
        return self._last[1]

    def gauges(self) -> Iterator[Metric]:
        gap = self.measure()
        yield GaugeMetricFamily(
            "kindred_replicas_off_target", "Replicas that the target has elsewhere.", gap.replicas
        )
        family = GaugeMetricFamily(
            "kindred_target_gain_ratio",
            "Modelled share of traffic that reaching the target would add.",
            labels=["scope"],
        )
        for scope, now, then in zip(Local._fields, gap.now, gap.target, strict=True):
            family.add_metric([scope], then - now)
        yield family

    def _gap(self) -> Gap:
        with self._cache.read() as state:
            ledger, nodes = state.ledger, state.index.nodes.copy()
            keys, edges, services = list(ledger.counts), ledger.edges, ledger.services
        now = {}
        for key in keys:
            with self._cache.read() as state:
                now[key] = state.ledger.placement_of(key)
        # A workload that is scaled down, or partly placed, has slots for another size.
        wanted = {
            key: slots
            for key, slots in self._target.placement.items()
            if sum(slots.values()) == sum(now.get(key, {}).values())
        }
        found = [delivered(edges, services, now, nodes, self._cache.policy)]
        if replicas := count_moves(wanted, now):
            found.append(delivered(edges, services, now | wanted, nodes, self._cache.policy))
        return Gap(replicas, *(Local(one.node, one.zone) for one in (found[0], found[-1])))
