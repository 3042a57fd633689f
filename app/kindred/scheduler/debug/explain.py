"""Why a pod went, or would go, where."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
import numpy as np

from kindred.model.pod import Pod
from kindred.placement.decision import Decision, decide, reason
from kindred.placement.fit import refusals, why_unplaced
from kindred.placement.objective import PARTS
from kindred.scheduler.cache.state import View
from kindred.scheduler.debug.state import Json
from kindred.scheduler.extender.decisions import History, Record
from kindred.scheduler.measuring import Measuring


class Explanations:
    def __init__(self, view: View, history: History, measuring: Measuring) -> None:
        self._view, self._history, self._measuring = view, history, measuring

    def decisions(self, limit: int) -> Json:
        """Newest first."""
        with self._view.lock:
            records = self._history.latest(limit)
        return {"decisions": [self._summary(record) for record in records]}

    def explain(self, namespace: str, name: str) -> Json | None:
        """The recorded decision, or else what Kindred would decide now. None for an unknown pod."""
        view = self._view
        with view.lock:
            record, pods = self._history.get(f"{namespace}/{name}"), list(view.ledger.pods.values())
        named = [pod for pod in pods if pod.name == name and pod.spec.namespace == namespace]
        pod = named[-1] if named else record.pod if record else None
        if pod is None:
            return None
        if record and (record.pod.uid != pod.uid or (named and not pod.node)):
            record = None
        with view.lock, self._as_pending(pod):
            refused, names = refusals(view.ledger, pod.spec), sorted(view.cluster.nodes)
            # Deep in a burst, a slot is taken without scoring.
            decision = recorded = record.decision if record and record.decision.candidates else None
            if not recorded:
                offered = [node for node in names if node not in refused]
                decision = decide(view.ledger, pod, offered, view.plan_for(pod.workload))
            summary = (
                self._summary(record, node=pod.node) if record else self._forecast(pod, decision)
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

    @contextmanager
    def _as_pending(self, pod: Pod) -> Iterator[None]:
        """Lifts the pod off its node, lest it stand in its own way."""
        ledger = self._view.ledger
        known = ledger.pods.get(pod.uid)
        if known:
            ledger.place(known, "")
        try:
            yield
        finally:
            if known:
                ledger.put_pod(known)

    def _summary(self, record: Record, *, node: str = "") -> Json:
        view, pod, decision = self._view, record.pod, record.decision
        node = node or record.bound_to or decision.node
        with view.lock:
            watched = view.cluster.pods.get(pod.uid)
            why = record.why(view, node)
        return {
            "pod": pod.key,
            "workload": pod.workload,
            "node": node,
            "bound": bool(record.bound_to or (watched and watched.node)),
            "planned": decision.planned and node == decision.node,
            "reason": why,
            "attempt": record.attempt,
            "time": datetime.fromtimestamp(record.at, UTC).isoformat(timespec="milliseconds"),
        }

    def _forecast(self, pod: Pod, decision: Decision | None) -> Json:
        view = self._view
        node = pod.node or (decision.node if decision else None)
        return {
            "pod": pod.key,
            "workload": pod.workload,
            "node": node,
            "bound": bool(pod.node),
            "planned": bool(decision and decision.planned and not pod.node),
            "reason": reason(view.ledger, pod.workload, node, view.plan)
            if node
            else why_unplaced(view.ledger, pod.spec),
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
