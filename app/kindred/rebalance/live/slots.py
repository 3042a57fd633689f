"""The service's answer when `kindred rebalance` asks for a slot."""

from collections.abc import Callable

from kindred.kube.events import Event, EventRecorder
from kindred.model.pod import Pod
from kindred.placement.excerpt import trial_ledger
from kindred.rebalance.service_rules import objection
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.reservations import Replacement
from kindred.scheduler.controller import Controller, Manager
from kindred.sources.kubernetes.decode.pods import MOVE

# The reasons of the Events that answer.
SLOT_HELD, SLOT_REFUSED = "SlotHeld", "SlotRefused"
_INTERVAL = 0.25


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
        asked = {(m.old.uid, m.request): m for m in self._cache.replacements() if m.request}
        for key in asked.keys() - self._answered:
            move = asked[key]
            if why := self._barred() or self._objection(move):
                self._cache.unreserve([move.old])
                reason, text = SLOT_REFUSED, f"The running Kindred refuses: {why}"
            elif self._obstacle(move.old):
                del asked[key]
                continue
            else:
                reason, text = SLOT_HELD, f"Holding a slot on {move.node} for its replacement"
            self._events.record(Event(move.old, reason, answer_text(text, move.request)))
        self._answered = set(asked)
        return _INTERVAL

    def _objection(self, move: Replacement) -> str:
        self._cache.refresh_graph(force=True)
        with self._cache.read() as state:
            if (pod := state.ledger.pods.get(move.old.uid)) is None or pod.terminating:
                return "the pod is gone"
            trial = trial_ledger(state.ledger, [pod])
        trial.remove_pod(pod.placeholder_uid)
        return objection(trial, pod, move.node)
