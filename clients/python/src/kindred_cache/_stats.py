"""What a client has done, and the same as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kindred_cache._client import Client


@dataclass(slots=True)
class Stats:
    local_hits: int = 0
    redis_hits: int = 0
    stale_hits: int = 0
    misses: int = 0
    errors: int = 0
    saved_bytes: int = 0


_COUNTERS = {
    "misses": "Reads that found nothing, and memoized calls that ran the function.",
    "errors": "Requests that Redis failed or refused, including those that memoize hides.",
    "saved_bytes": "Bytes of values that local copies, differences and compression kept unsent.",
}


class Collector:
    """For prometheus-client: `REGISTRY.register(Collector(cache, other_cache))`."""

    def __init__(self, *caches: "Client") -> None:
        self._caches = caches

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily  # an optional dependency

        totals: dict[str, Counter[str]] = {}
        for cache in self._caches:
            totals.setdefault(cache._names.namespace, Counter()).update(asdict(cache._stats))
        # Prometheus gives each pod's series a `namespace` label of its own.
        hits = CounterMetricFamily(
            "kindred_shared_cache_hits",
            "Reads and memoized calls that the cache answered.",
            labels=["cache", "source"],
        )
        for namespace, counts in totals.items():
            for source in ("local", "redis", "stale"):
                hits.add_metric([namespace, source], counts[f"{source}_hits"])
        yield hits
        for name, meaning in _COUNTERS.items():
            family = CounterMetricFamily(f"kindred_shared_cache_{name}", meaning, labels=["cache"])
            for namespace, counts in totals.items():
                family.add_metric([namespace], counts[name])
            yield family
