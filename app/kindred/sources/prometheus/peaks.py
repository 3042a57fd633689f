"""The most that each workload's replicas needed over the last day."""

from functools import partial

from kindred.model.errors import KindredError
from kindred.model.resources import CPU, MEMORY
from kindred.sources.prometheus import usage
from kindred.sources.prometheus.client import Client, Query
from kindred.sources.prometheus.history import DAY
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.promql import LOOKBACK, Scope, by, duration
from kindred.sources.prometheus.sizing import Need

_SEEN = "seen"
# CPU can be throttled for a moment; memory cannot.
_CPU_QUANTILE = 0.95


def read_needs(client: Client, scope: Scope, owners: Owners, *, now: float) -> dict[str, Need]:
    """By workload, from its neediest pod, past pods included. Raises KindredError."""
    day, steps = f"[{duration(DAY)}]", f"[{duration(DAY)}:{duration(LOOKBACK)}]"
    cpu = usage.per_pod(partial(scope.latest_rate, usage.CPU_SECONDS))
    memory = scope.series(usage.WORKING_SET, 'pod!=""')
    first_seen = f"min_over_time({by('min', usage.POD, f'timestamp({memory})')}{steps})"
    expressions = {
        CPU: f"1000*(quantile_over_time({_CPU_QUANTILE},{cpu}{steps}) or {cpu})",
        MEMORY: usage.per_pod(
            lambda m: f"max_over_time({scope.series(usage.WORKING_SET, m)}{day})"
        ),
        _SEEN: f"time()-{first_seen}",
    }
    most: dict[str, dict[str, float]] = {}
    for name, reply in client.ask({k: Query(e) for k, e in expressions.items()}, now=now).items():
        if isinstance(reply, KindredError):
            raise KindredError(f"{client.address}: {reply} (a day's use)")
        if reply.partial:
            # The missing part may hold the peak, and a request that is too low gets pods killed.
            raise KindredError(f"{client.address}: {reply.warning} (a day's use)")
        for series in reply.series:
            if key := owners.of_pod(*(series.labels.get(label, "") for label in usage.POD)):
                found = most.setdefault(key, {})
                found[name] = max(found.get(name, 0.0), series.value)
    return {
        key: Need({k: v for k, v in found.items() if k != _SEEN}, found.get(_SEEN, 0.0))
        for key, found in most.items()
    }
