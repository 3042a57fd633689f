"""Why a pod went, or would go, where."""

from datetime import UTC, datetime

import msgspec
import numpy as np

from kindred.model.pod import Pod
from kindred.placement.decision import Decision, decide, reason
from kindred.placement.excerpt import trial_ledger
from kindred.placement.fit import refusals, why_unplaced
from kindred.placement.ledger import Ledger
from kindred.placement.objective import PARTS
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.debug.state import Json
from kindred.scheduler.extender.decisions import DecisionLog, Record
from kindred.scheduler.measuring import MeasuringController
from kindred.scheduler.planning.state import PlanState


class Explainer:
    def __init__(
        self,
        cache: SchedulerCache,
        plans: PlanState,
        decisions: DecisionLog,
        measuring: MeasuringController,
    ) -> None:
        self._cache, self._plans = cache, plans
        self._decisions, self._measuring = decisions, measuring

    def decisions(self, limit: int) -> Json:
        """Newest first."""
        return {"decisions": [self._summary(record) for record in self._decisions.latest(limit)]}

    def explain(self, namespace: str, name: str) -> Json | None:
        """The recorded decision, or else what Kindred would decide now. None for an unknown pod."""
        with self._cache.read() as state:
            pods = list(state.ledger.pods.values())
        record = self._decisions.get(f"{namespace}/{name}")
        named = [pod for pod in pods if pod.name == name and pod.spec.namespace == namespace]
        pod = named[-1] if named else record.pod if record else None
        if pod is None:
            return None
        if record and (record.pod.uid != pod.uid or (named and not pod.node)):
            record = None
        with self._cache.read() as state:
            ledger, names = trial_ledger(state.ledger, [pod]), sorted(state.index.nodes)
            plan = self._plans.plan_for(pod.workload)
        if known := ledger.pods.get(pod.uid):
            # Or it would stand in its own way.
            ledger.place(known, "")
        refused = refusals(ledger, pod.spec)
        # Deep in a burst, a slot is taken without scoring.
        decision = recorded = record.decision if record and record.decision.candidates else None
        if not recorded:
            decision = decide(ledger, pod, [node for node in names if node not in refused], plan)
        summary = (
            self._summary(record, node=pod.node)
            if record
            else self._forecast(ledger, pod, decision)
        )
        measured = msgspec.to_builtins(self._measuring.summary())
        scored = set(decision.candidates if decision else ())
        return {
            **summary,
            "scheduler": pod.spec.scheduler,
            "basis": "recorded" if recorded else "now",
            "usage": measured["workloads"].get(pod.workload),
            "candidates": _candidates(decision, measured["nodes"]) if decision else [],
            "refused": {
                node: refused.get(node, "not offered by the scheduler")
                for node in names
                if node not in scored
            },
        }

    def _summary(self, record: Record, *, node: str = "") -> Json:
        pod, decision = record.pod, record.decision
        node = node or record.bound_to or decision.node
        with self._cache.read() as state:
            watched = state.index.pods.get(pod.uid)
        return {
            "pod": pod.key,
            "workload": pod.workload,
            "node": node,
            "bound": bool(record.bound_to or (watched and watched.node)),
            "planned": decision.planned and node == decision.node,
            "reason": self._decisions.why(pod, node, record),
            "attempt": record.attempt,
            "time": datetime.fromtimestamp(record.at, UTC).isoformat(timespec="milliseconds"),
        }

    def _forecast(self, ledger: Ledger, pod: Pod, decision: Decision | None) -> Json:
        node = pod.node or (decision.node if decision else None)
        return {
            "pod": pod.key,
            "workload": pod.workload,
            "node": node,
            "bound": bool(pod.node),
            "planned": bool(decision and decision.planned and not pod.node),
            "reason": reason(ledger, pod.workload, node, self._plans.plan)
            if node
            else why_unplaced(ledger, pod.spec),
        }


def _candidates(decision: Decision, loads: Json) -> list[Json]:
    """Best first. The load is the present one, even for a recorded decision."""
    by_node, totals = decision.scores(), decision.costs.sum(axis=0)
    scores = [by_node[name] for name in decision.candidates]
    return [
        {
            "node": decision.candidates[i],
            "score": scores[i],
            "cost": float(totals[i]),
            "parts": dict(zip(PARTS, decision.costs[:, i].tolist(), strict=True)),
            "has_room": bool(decision.has_room[i]),
            "has_slot": bool(decision.has_slot[i]),
            "load": loads.get(decision.candidates[i]),
        }
        for i in np.lexsort((totals, -np.array(scores))).tolist()
    ]
