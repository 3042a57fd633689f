"""What a leader hands on, and how another Kindred takes each part in."""

from collections.abc import Callable
from typing import Any, ClassVar

import msgspec

from kindred.model.errors import KindredError
from kindred.model.plan import Plan
from kindred.model.pod import Pod, PodSpec
from kindred.scheduler.extender.decisions import DecisionLog, Record, unscored
from kindred.scheduler.planning.memo import PlanMemo
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.replication.cooldowns import Cooldowns
from kindred.sources.prometheus import learned
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.history import STEP
from kindred.sources.prometheus.learned import Learned
from kindred.store import formats
from kindred.store.formats import StoredDecision, StoredPlan, StoredSearch, UnixTime
from kindred.store.interface import Unusable

SHARED_DECISIONS = 1000


class Part:
    name: ClassVar[str]
    # Seconds between looks at the store.
    period: ClassVar[float] = 0.0

    def current(self) -> Any:
        """Cheap to compare with what it gave last time."""
        raise NotImplementedError

    def encode(self, value: Any) -> bytes:
        return msgspec.json.encode(value)

    def wanted(self) -> bool:
        return True

    def take(self, payload: bytes) -> None:
        """Raises Unusable, having changed nothing."""
        raise NotImplementedError


class PlanPart(Part):
    name = "plan"

    def __init__(self, plans: PlanState, *, asked: Callable[[], bool]) -> None:
        self._plans, self._asked = plans, asked

    def current(self) -> Plan:
        return self._plans.plan

    def encode(self, value: Plan) -> bytes:
        return formats.plan_json(value)

    def wanted(self) -> bool:
        """Not while pods are following this Kindred's own plan."""
        return not self._asked()

    def take(self, payload: bytes) -> None:
        self._plans.inherit(formats.from_json(payload, StoredPlan).plan())


class CooldownsPart(Part):
    name = "cooldowns"

    def __init__(self, cooldowns: Cooldowns) -> None:
        self._cooldowns = cooldowns

    def current(self) -> dict[str, float]:
        return self._cooldowns.running()

    def take(self, payload: bytes) -> None:
        self._cooldowns.merge(formats.from_json(payload, dict[str, UnixTime]))


class DecisionsPart(Part):
    """Without the other candidates' costs, which are most of a record's size."""

    name, period = "decisions", 2.0

    def __init__(self, decisions: DecisionLog, scheduler: str) -> None:
        self._decisions, self._scheduler = decisions, scheduler

    def current(self) -> list[StoredDecision]:
        return [
            StoredDecision(
                namespace=record.pod.spec.namespace,
                name=record.pod.name,
                uid=record.pod.uid,
                workload=record.pod.workload,
                node=record.decision.node,
                planned=record.decision.planned,
                at=record.at,
                attempt=record.attempt,
                bound_to=record.bound_to,
                reason=record.reason,
            )
            for record in reversed(self._decisions.latest(SHARED_DECISIONS))
        ]

    def take(self, payload: bytes) -> None:
        for stored in formats.from_json(payload, list[StoredDecision])[-SHARED_DECISIONS:]:
            known = self._decisions.get(f"{stored.namespace}/{stored.name}")
            # A record that was made from an Event says less.
            poorer = known and known.pod.uid == stored.uid and known.attempt == 0 < stored.attempt
            if known is None or known.at < stored.at or (poorer and stored.reason):
                self._decisions.add(self._record(stored))
            elif known.at == stored.at:
                known.bound_to = known.bound_to or stored.bound_to
                known.reason = known.reason or stored.reason

    def _record(self, stored: StoredDecision) -> Record:
        spec = PodSpec(stored.namespace, scheduler=self._scheduler)
        return Record(
            Pod(stored.uid, stored.name, stored.workload, spec),
            unscored(stored.node, planned=stored.planned),
            at=stored.at,
            attempt=stored.attempt,
            bound_to=stored.bound_to,
            reason=stored.reason,
            inherited=True,
        )


class SearchesPart(Part):
    name, period = "searches", 5.0

    def __init__(self, memo: PlanMemo) -> None:
        self._memo = memo

    def current(self) -> list[StoredSearch]:
        return self._memo.searches()

    def take(self, payload: bytes) -> None:
        self._memo.keep(formats.from_json(payload, list[StoredSearch]))


class LearnedPart(Part):
    """The traffic graph with its history, and each workload's use and class."""

    name, period = "learned", 5.0

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._inherited = self._applied = Learned()

    def current(self) -> Learned:
        if self._applied is (inherited := self._inherited):
            return self._collector.learned
        return _merged(self._collector.learned, inherited)

    def encode(self, value: Learned) -> bytes:
        return value.encode()

    def take(self, payload: bytes) -> None:
        try:
            self._inherited = Learned.decode(payload)
        except KindredError:
            version = formats.from_json(payload, formats.Versioned).version
            raise Unusable("corrupt" if version == learned.VERSION else "version") from None

    def apply(self) -> None:
        """For the measuring thread, between polls."""
        inherited = self._inherited
        if self._applied is not inherited:
            self._collector.learned = _merged(self._collector.learned, inherited)
            self._applied = inherited


def _merged(own: Learned, stored: Learned) -> Learned:
    """What is stored has the longer memory, and wins unless it is much older."""
    traffic, usage = dict(own.traffic), dict(own.usage)
    for query, history in stored.traffic.items():
        if query not in traffic or traffic[query].at - history.at < STEP:
            traffic[query] = history
    for key, use in stored.usage.items():
        if key not in usage or usage[key].sampled_at - use.sampled_at < STEP:
            usage[key] = use
    return Learned(traffic=traffic, usage=usage)
