"""One Kindred among several: whether it leads, what it shares, and how that is going."""

from collections.abc import Iterator
from typing import Any, get_args
from urllib.parse import quote

import msgspec
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from kindred.kube.client import ApiError, Client
from kindred.kube.lease import Leadership
from kindred.model.errors import InputError, KindredError
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Manager
from kindred.scheduler.extender.decisions import DecisionLog
from kindred.scheduler.planning.memo import CacheStats, PlanMemo
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.replication import parts
from kindred.scheduler.replication.cooldowns import Cooldowns
from kindred.scheduler.replication.replicator import Replicator
from kindred.scheduler.replication.replies import SharedReplies
from kindred.sources.kubernetes.decode import wire
from kindred.sources.prometheus.collector import Collector
from kindred.store.interface import Flaw, Store
from kindred.store.memory import MemoryStore

# For this long after placing a pod, a Kindred plans whether or not it leads.
_ASKED_SECONDS = 5.0


def open_store(url: str | None, *, password: str | None = None) -> Store | None:
    """None without a URL. Sends nothing. Raises InputError."""
    if not url:
        if password:
            raise InputError("--redis-password needs --redis-url")
        return None

    from kindred.store.redis_store import RedisStore
    from kindred.store.redis_url import parse

    return RedisStore(parse(url, password=password or ""))


class Replication:
    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        plans: PlanState,
        *,
        leadership: Leadership,
        store: Store | None,
        decisions: DecisionLog,
        memo: PlanMemo,
        cooldowns: Cooldowns,
        collector: Collector | None,
    ) -> None:
        self._client, self._cache, self._leadership, self._memo = client, cache, leadership, memo
        shared: list[parts.Part] = [
            parts.PlanPart(plans, asked=self._asked),
            parts.CooldownsPart(cooldowns),
        ]
        self._learned = parts.LearnedPart(collector) if collector else None
        shared += [self._learned] if self._learned else []
        if store:
            # Encoding these takes time in a burst, and with no store nobody would read them.
            shared += [parts.DecisionsPart(decisions, cache.scheduler), parts.SearchesPart(memo)]
        self.replicator = Replicator(
            manager,
            store or MemoryStore(),
            leadership,
            shared,
            find_prefix=self._prefix if store else lambda: "kindred:",
            asked=self._asked,
        )
        self._replies = SharedReplies(self.replicator)
        if store and collector and collector.client:
            collector.client.cache = self._replies

    def before_poll(self) -> None:
        """For the measuring thread: takes in what the leader has learned."""
        if self._learned:
            self._learned.apply()

    def should_plan(self) -> bool:
        """A standby that pods come to must answer as well as a leader would."""
        return self._asked() or (self._leadership.leading and not self.replicator.displaced)

    def report(self) -> dict[str, Any]:
        """From memory, so it answers while the store does not."""
        leadership, replicator = self._leadership, self.replicator
        return {
            "version": 1,
            "leadership": {
                "leading": leadership.leading,
                "lease": leadership.lease,
                "holder": leadership.holder,
                "problem": leadership.problem,
            },
            "store": {
                "address": replicator.store.address,
                "prefix": replicator.prefix,
                "up": replicator.up,
                "writing": replicator.writing,
                "problem": replicator.problem,
                "failures": replicator.failures,
                "fenced": replicator.fenced,
                "ignored": {flaw: replicator.ignored[flaw] for flaw in get_args(Flaw)},
            },
            "shared": {
                copy.part.name: {"bytes": copy.size, "reads": copy.reads, "writes": copy.writes}
                for copy in replicator.copies
            },
            "caches": {name: stats._asdict() for name, stats in self._cache_stats().items()},
        }

    def gauges(self) -> Iterator[Metric]:
        replicator = self.replicator
        yield GaugeMetricFamily(
            "kindred_leader", "Whether this replica leads.", self._leadership.leading
        )
        yield GaugeMetricFamily("kindred_store_up", "Whether the store answers.", replicator.up)
        yield CounterMetricFamily(
            "kindred_store_failures", "Exchanges with the store that failed.", replicator.failures
        )
        ignored = CounterMetricFamily(
            "kindred_store_ignored", "Shared values that could not be used.", labels=["reason"]
        )
        for flaw in get_args(Flaw):
            ignored.add_metric([flaw], replicator.ignored[flaw])
        stored = GaugeMetricFamily("kindred_store_bytes", "Size of a shared part.", labels=["part"])
        for copy in replicator.copies:
            stored.add_metric([copy.part.name], copy.size)
        lookups = CounterMetricFamily(
            "kindred_cache_lookups", "Look-ups of memoized results.", labels=["cache", "result"]
        )
        sizes = GaugeMetricFamily("kindred_cache_bytes", "Size of a cache.", labels=["cache"])
        for name, stats in self._cache_stats().items():
            lookups.add_metric([name, "hit"], stats.hits)
            lookups.add_metric([name, "miss"], stats.misses)
            sizes.add_metric([name], stats.bytes)
        yield from (ignored, stored, lookups, sizes)

    def _cache_stats(self) -> dict[str, CacheStats]:
        return {"plans": self._memo.stats(), "prometheus": self._replies.stats()}

    def _asked(self) -> bool:
        return self._cache.clock() - self._cache.assumed_at < _ASKED_SECONDS

    def _prefix(self) -> str:
        """The UID of kube-system is the usual name for a cluster: it lasts as long."""
        try:
            reply = self._client.request("GET", "/api/v1/namespaces/kube-system")
        except ApiError as error:
            raise KindredError(f"cannot tell which cluster this is: {error}") from None
        cluster = msgspec.json.decode(reply, type=wire.Object).metadata.uid
        return f"kindred:{quote(cluster, safe='')}:{quote(self._cache.scheduler, safe='')}:"
