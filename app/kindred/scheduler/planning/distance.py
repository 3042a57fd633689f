"""How far the cluster is from its standing target."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.placement.objective import count_moves
from kindred.placement.routing import delivered
from kindred.placement.traffic import Local
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.paced import Paced
from kindred.scheduler.planning.target import Target


class Gap(NamedTuple):
    # Those that run where the target has no slot for them.
    replicas: int
    # What is delivered now and at the target, both under the routing that Kindred would set.
    # With no such replica they would be equal, and are not worked out.
    now: Local = Local(0.0, 0.0)
    target: Local = Local(0.0, 0.0)


class Distance:
    def __init__(self, cache: SchedulerCache, target: Target) -> None:
        self._cache, self._target = cache, target
        self.measure = Paced(self._gap, cache.clock)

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
        target = self._target.placement
        now = self._placement(target)
        # A workload that is scaled down, or partly placed, has slots for another size.
        wanted = {
            key: slots
            for key, slots in target.items()
            if slots != now[key] and sum(slots.values()) == sum(now[key].values())
        }
        if not (replicas := count_moves(wanted, {key: now[key] for key in wanted})):
            return Gap(0)
        with self._cache.read() as state:
            ledger, nodes = state.ledger, state.index.nodes.copy()
            keys, edges, services = list(ledger.counts), ledger.edges, ledger.services
        now |= self._placement(key for key in keys if key not in now)
        found = (
            delivered(edges, services, placement, nodes, self._cache.policy)
            for placement in (now, now | wanted)
        )
        return Gap(replicas, *(Local(one.node, one.zone) for one in found))

    def _placement(self, keys: Iterable[str]) -> dict[str, Mapping[str, int]]:
        found: dict[str, Mapping[str, int]] = {}
        for key in keys:
            with self._cache.read() as state:
                found[key] = state.ledger.placement_of(key)
        return found
