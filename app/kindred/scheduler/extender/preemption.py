"""What preempt decides, apart from how it is written on the wire."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from msgspec import Raw

from kindred.placement.preemption import Victims, cheapest
from kindred.scheduler.cache.state import View
from kindred.scheduler.metrics import Metrics

_log = logging.getLogger(__name__)


class Plea(NamedTuple):
    scheduler: str
    pod_json: Raw | bytes
    candidates: Mapping[str, Victims]


class Preempting:
    """Runs on the event loop, reads only memory, and never raises."""

    def __init__(self, view: View, metrics: Metrics, *, synced: Callable[[], bool]) -> None:
        self._view, self._metrics, self._synced = view, metrics, synced

    def choose(self, plea: Plea) -> tuple[str, Collection[str]]:
        """A value of the `outcome` label, and the candidates to keep."""
        view, everything = self._view, plea.candidates.keys()
        if plea.scheduler != view.scheduler:
            return "other_scheduler", everything
        if not self._synced():
            return "not_synced", everything
        try:
            with view.lock:
                pod = view.cluster.observe(plea.pod_json)
                if not pod.spec.preempts:
                    return "never_preempts", ()
                # The scheduler found no node for it, so a place from an earlier attempt is void.
                if (place := view.places.get(pod.uid)) and place.state == "held":
                    view.release(pod.uid)
                view.refresh_graph()
                kept = cheapest(view.ledger, pod, plea.candidates)
        except Exception:
            _log.exception("pricing victims failed; every candidate stays")
            self._metrics.errors.labels("scoring").inc()
            return "error", everything
        return ("no_choice", everything) if kept is None else ("narrowed", kept)
