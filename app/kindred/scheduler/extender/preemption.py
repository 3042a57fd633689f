"""What preempt decides, apart from how it is written on the wire."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec import Raw

from kindred.placement.preemption import Victims, cheapest
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.metrics import Metrics

_log = logging.getLogger(__name__)


class PreemptionArgs(NamedTuple):
    scheduler: str
    pod_json: Raw | bytes
    candidates: Mapping[str, Victims]


class Preemptor:
    """Runs on the event loop, reads only memory, and never raises."""

    def __init__(
        self, cache: SchedulerCache, metrics: Metrics, *, synced: Callable[[], bool]
    ) -> None:
        self._cache, self._metrics, self._synced = cache, metrics, synced

    def choose(self, args: PreemptionArgs) -> tuple[str, Collection[str]]:
        """A value of the `outcome` label, and the candidates to keep."""
        cache, everything = self._cache, args.candidates.keys()
        if args.scheduler != cache.scheduler:
            return "other_scheduler", everything
        if not self._synced():
            return "not_synced", everything
        try:
            with cache.read() as state:
                if (pod := cache.observe("", args.pod_json)) is None:
                    return "no_choice", everything
                if not pod.spec.preempts:
                    return "never_preempts", ()
                # The scheduler found no node for it, so the node of an earlier attempt is void.
                assumed = state.assumed.get(pod.uid)
                if assumed and assumed.state in ("reserved", "assumed"):
                    cache.forget(pod.uid)
                cache.refresh_graph()
                kept = cheapest(state.ledger, pod, args.candidates)
        except Exception:
            _log.exception("pricing victims failed; every candidate stays")
            self._metrics.errors.labels("scoring").inc()
            return "error", everything
        return ("no_choice", everything) if kept is None else ("narrowed", kept)
