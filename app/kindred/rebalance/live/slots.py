"""The service's answer when `kindred rebalance` asks for a slot."""

import re
import time
from collections import Counter
from collections.abc import Callable

from kindred.kube.events import Event, EventRecorder
from kindred.model.pod import Pod
from kindred.placement import rules
from kindred.placement.excerpt import trial_ledger
from kindred.rebalance.eviction_filter import OPT_IN, opted_in
from kindred.rebalance.service_rules import objection
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.reservations import Replacement
from kindred.scheduler.controller import Controller, Manager
from kindred.sources.kubernetes.decode.pods import MOVE

# The reasons of the Events that answer.
SLOT_HELD, SLOT_REFUSED = "SlotHeld", "SlotRefused"
_INTERVAL = 0.25
# Version, node and Unix expiry.
_REQUEST = re.compile(r"v1 ([a-z0-9][-a-z0-9.]{0,252}) ([0-9]{1,11}(?:\.[0-9]{1,6})?)")
LONGEST_SECONDS = 4000.0
# In one namespace.
MAX_SLOTS = 32


def answer_text(text: str, request: str) -> str:
    return f"{text} ({MOVE}: {request})"


class SlotController(Controller):
    """The command evicts only after a yes, so whatever its flags, the service's rules hold."""

    name, leader_only, rest = "slots", True, 4.0

    def __init__(
        self,
        manager: Manager,
        cache: SchedulerCache,
        events: EventRecorder,
        *,
        barred: Callable[[], str],
        obstacle: Callable[[Pod], str],
        ready: Callable[[], bool],
    ) -> None:
        """`barred` says why nothing may move now, if that is so, and `obstacle` why not yet."""
        super().__init__(manager, ready=ready)
        self._cache, self._events, self._barred = cache, events, barred
        self._obstacle = obstacle
        self._answered: set[tuple[str, str]] = set()

    def idle(self, reason: str) -> float:
        return _INTERVAL

    def reconcile(self) -> float:
        self._take_requests()
        asked = {(m.old.uid, m.request): m for m in self._cache.replacements() if m.request}
        for key in asked.keys() - self._answered:
            move = asked[key]
            if why := self._barred() or self._objection(move):
                self._cache.unreserve([move.old])
                self._refuse(move.old, move.request, why)
            elif self._obstacle(move.old):
                del asked[key]
            else:
                text = f"Holding a slot on {move.node} for its replacement"
                self._events.record(Event(move.old, SLOT_HELD, answer_text(text, move.request)))
        self._answered = set(asked)
        return _INTERVAL

    def _take_requests(self) -> None:
        """Anyone who may edit a pod can ask. A stale or garbled request gets no answer."""
        cache = self._cache
        with cache.read():
            uids = list(cache.reservations.requests)
            held = Counter(move.old.spec.namespace for move in cache.replacements() if move.request)
        for uid in uids:
            with cache.read() as state:
                request, pod = cache.reservations.requests.pop(uid, ""), state.index.pods.get(uid)
                if pod and cache.reservations.drop_requested(pod):
                    held[pod.spec.namespace] -= 1
                match = _REQUEST.fullmatch(request)
                if not (match and pod and pod.spec.scheduler == cache.scheduler):
                    continue
                if (seconds := min(float(match[2]) - time.time(), LONGEST_SECONDS)) <= 0:
                    continue
                node, namespace = state.index.nodes.get(match[1]), pod.spec.namespace
                if not opted_in(state.index.namespaces.get(namespace, {})):
                    why = f"the namespace lacks the label {OPT_IN}: enabled"
                elif node is None:
                    why = f"it knows no node {match[1]}"
                elif refusal := rules.refusal(pod.spec, node):
                    why = f"the pod cannot run on {node.name}: {refusal}"
                elif held[namespace] >= MAX_SLOTS:
                    why = f"the namespace holds {MAX_SLOTS} slots already"
                elif not cache.reservations.add_replacement(pod, node.name, seconds, request):
                    why = "another of its pods is being moved"
                else:
                    held[namespace] += 1
                    continue
            self._refuse(pod, request, self._barred() or why)

    def _refuse(self, pod: Pod, request: str, why: str) -> None:
        text = answer_text(f"The running Kindred refuses: {why}", request)
        self._events.record(Event(pod, SLOT_REFUSED, text))

    def _objection(self, move: Replacement) -> str:
        self._cache.refresh_graph(force=True)
        with self._cache.read() as state:
            if (pod := state.ledger.pods.get(move.old.uid)) is None or pod.terminating:
                return "the pod is gone"
            trial = trial_ledger(state.ledger, [pod])
        trial.remove_pod(pod.placeholder_uid)
        return objection(trial, pod, move.node)
