"""Why each pod is where it is, or has no node. Whatever was not recorded is marked as of now."""

import heapq
import time
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from itertools import islice

import msgspec
from msgspec.structs import replace

from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.placement.decision import decide, reason
from kindred.placement.excerpt import trial_ledger
from kindred.placement.fit import refusals, why_unplaced
from kindred.placement.replicas import WorkloadStatus, why_pending
from kindred.scheduler.debug.account import EVERYTHING, Account, Filter
from kindred.scheduler.debug.candidates import candidates
from kindred.scheduler.debug.state import Json
from kindred.scheduler.extender.decisions import DecisionLog, Record
from kindred.scheduler.measuring import MeasuringController
from kindred.scheduler.planning.state import PlanState

_NAMED_PARTNERS = 2
_PODS_OF_A_WORKLOAD = 1000


class Explainer:
    def __init__(
        self,
        account: Account,
        plans: PlanState,
        decisions: DecisionLog,
        measuring: MeasuringController,
        bypassed: Container[str] = (),
    ) -> None:
        """`bypassed` has the UIDs of the pods that were bound without Kindred being asked."""
        self._account, self._cache, self._plans = account, account.cache, plans
        self._decisions, self._measuring, self._bypassed = decisions, measuring, bypassed

    def decisions(self, limit: int, only: Filter = EVERYTHING, search: str = "") -> Json:
        """Newest first."""
        found = [
            record
            for record in self._decisions.latest()
            if only.admits(record.pod, record.node) and search in record.pod.key
        ]
        return {"decisions": [self._summary(one) for one in found[:limit]], "total": len(found)}

    def pods(self, limit: int, only: Filter = EVERYTHING, search: str = "") -> Json:
        """Those that are not Ready come first."""
        statuses = self._account.statuses()
        found = [pod for pod in self._account.pods(only) if search in pod.key]
        first = heapq.nsmallest(limit, found, key=lambda pod: (pod.ready, pod.key))
        return {"pods": [self._described(pod, statuses) for pod in first], "total": len(found)}

    def explain(self, namespace: str, name: str, kind: str = "") -> Json | None:
        """A pod, or else a workload, of this `kind` if one is given. None if there is neither."""
        found = self._pod(f"{namespace}/{name}") if kind in ("", "pod") else None
        return found or (self._workload(namespace, name, kind) if kind != "pod" else None)

    def _workload(self, namespace: str, name: str, kind: str) -> Json | None:
        statuses = self._account.statuses()
        for key in (f"{namespace}/{name}", f"{namespace}/{kind}/{name}"):
            if (status := statuses.get(key)) and kind in ("", status.workload.kind.lower()):
                listed = self.pods(_PODS_OF_A_WORKLOAD, Filter(workload=key))
                return {
                    "workload": key,
                    "kind": status.workload.kind,
                    "scheduler": status.workload.spec.scheduler,
                    "replicas": status.workload.desired,
                    "ready": sum(pod.ready and not pod.terminating for pod in status.pods),
                    "nodes": dict(sorted(status.placed.items())),
                    "pending": msgspec.to_builtins(self._account.pending({key: status})),
                    **listed,
                }
        return None

    def _pod(self, key: str) -> Json | None:
        record, watched = self._decisions.get(key), next(self._account.pods(Filter(key)), None)
        if watched:
            pod, found = watched, self._described(watched, self._account.statuses())
            record = record if found["basis"] == "recorded" else None
        elif record:
            pod, found = record.pod, {"basis": "recorded", "cause": None, "source": "kindred"}
        else:
            return None
        found |= self._summary(record) if record else {"bound": bool(pod.node), "planned": False}

        with self._cache.read() as state:
            ledger, names = trial_ledger(state.ledger, [pod]), sorted(state.index.nodes)
            plan = self._plans.plan_for(pod.workload)
            target = self._plans.target.step_costs(pod.workload, pod.spec)
        if known := ledger.pods.get(pod.uid):
            # Or it would stand in its own way.
            ledger.place(known, "")
        refused = refusals(ledger, pod.spec)
        # Deep in a burst a slot is taken without scoring, and scores do not outlast a restart.
        decision = recorded = record.decision if record and record.decision.candidates else None
        if not recorded and (watched or known):
            offered = [node for node in names if node not in refused]
            decision = decide(ledger, pod, offered, plan, target)

        ours = pod.scheduler == self._cache.scheduler
        if ours and not record and found["cause"] in ("queued", "unseen"):
            found["waits"] = found["reason"]
            if decision:
                why = reason(ledger, pod.workload, decision.node, self._plans.plan)
                found |= {"node": decision.node, "planned": decision.planned, "reason": why}
            else:
                found["reason"] = why_unplaced(ledger, pod.spec)
        measured = self._measuring.summary()
        scored = set(decision.candidates if decision else ())
        return {
            **found,
            "scheduler": pod.scheduler,
            "scores_basis": "recorded" if recorded else "now",
            "usage": msgspec.to_builtins(measured.workloads.get(pod.workload)),
            "candidates": candidates(decision, measured.nodes) if decision else [],
            "refused": {
                node: refused.get(node, "not offered by the scheduler")
                for node in (names if watched or known or recorded else ())
                if node not in scored
            },
        }

    def _described(self, pod: Pod, statuses: Mapping[str, WorkloadStatus]) -> Json:
        """The reason of a pod with a node is why it is there, and `waits` why it does not run."""
        record = self._decisions.of(pod)
        with self._cache.read() as state:
            assumed, workload = state.assumed.get(pod.uid), state.ledger.workloads.get(pod.workload)
        why = why_pending(pod, self._cache.scheduler, time.time())
        if record and record.bound_to and not pod.node:
            # The reply to a bind may be ahead of the watch.
            pod, why = replace(pod, node=record.bound_to), None
        elif not pod.node and (pod.verdict or pod.gates) and not (assumed and assumed.node):
            # That decision came to nothing.
            record = None
        if record and not pod.node:
            words = f"Kindred chose {record.node}, and the scheduler has not bound it yet"
        elif record:
            words = self._decisions.why(pod, pod.node, record)
        elif pod.node:
            words = f"{self._who_placed(pod)}; {self._neighbours(pod, statuses)}"
        else:
            words = why.message if why else "it is being deleted"
        return {
            "pod": pod.key,
            "workload": pod.workload,
            "node": pod.node or None,
            "state": _state(pod, workload),
            "reason": words,
            "basis": "recorded" if record else "now",
            "cause": why.cause if why else None,
            "source": why.source if why else "kindred",
            **({"waits": why.message} if why and pod.node else {}),
        }

    def _who_placed(self, pod: Pod) -> str:
        if pod.uid in self._bypassed:
            return "the scheduler bound it without asking Kindred"
        if pod.scheduler != self._cache.scheduler:
            return f"not placed by Kindred: its scheduler is {pod.scheduler}"
        return "no decision is on record"

    def _neighbours(self, pod: Pod, statuses: Mapping[str, WorkloadStatus]) -> str:
        with self._cache.read() as state:
            edges = list(state.ledger.edges_of.get(pod.workload, ()))
        edges.sort(key=lambda edge: -edge.weight)
        ends = dict.fromkeys(e.target if e.source == pod.workload else e.source for e in edges)
        beside = [key for key in ends if key in statuses and pod.node in statuses[key].serving]
        if not beside:
            return "no partner is on its node now" if edges else "it has no known partner"
        more = len(beside) - _NAMED_PARTNERS
        named = ", ".join(islice(beside, _NAMED_PARTNERS))
        return f"it is now next to {named}" + f" and {more} more" * (more > 0)

    def _summary(self, record: Record) -> Json:
        pod = record.pod
        with self._cache.read() as state:
            watched, known = state.index.pods.get(pod.uid), pod.uid in state.ledger.pods
        node = (watched and watched.node) or record.node
        return {
            "pod": pod.key,
            "workload": pod.workload,
            "node": node,
            "bound": bool(record.bound_to or (watched and watched.node)),
            "deleted": not known,
            "planned": record.decision.planned and node == record.decision.node,
            "reason": self._decisions.why(pod, node, record),
            "attempt": record.attempt,
            "time": datetime.fromtimestamp(record.at, UTC).isoformat(timespec="milliseconds"),
        }


def _state(pod: Pod, workload: Workload | None) -> str:
    if pod.terminating:
        return "Terminating"
    state = "Pending" if not pod.node else "Ready" if pod.ready else "Not ready"
    return f"{state}, old revision" if workload and pod.revision in workload.outdated else state
