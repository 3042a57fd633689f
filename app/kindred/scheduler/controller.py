"""The shape of every loop in the service, and the one manager that runs them.

Each controller has a thread of its own, so its fields need no lock unless it says otherwise. It
never sleeps between rounds, catches its own faults or asks whether it leads: the manager does.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from kindred.gil import give_way
from kindred.scheduler.metrics import Metrics

_log = logging.getLogger(__name__)

NOT_READY, NOT_LEADER = "waiting for the watch", "not the leader"
_STOP_SECONDS = 2.0
_LONGEST_REST = 5.0


class Controller:
    # Of its thread, and its `part` in `kindred_errors_total`.
    name: str
    leader_only = False
    # After a round it rests for at least this multiple of the round's length.
    rest = 0.0
    retry_seconds = 5.0

    def __init__(self, manager: "Manager", *, ready: Callable[[], bool] = lambda: True) -> None:
        """It does not reconcile while `ready` is false."""
        self.clock, self.stopping, self.metrics = manager.clock, manager.stopping, manager.metrics
        self.ready = ready
        # Set it from any thread to cut the pause short.
        self.wake = threading.Event()
        manager.controllers.append(self)
        # A series that starts at zero lets `rate` see its first increase.
        self.metrics.errors.labels(self.name)

    def start(self) -> None:
        """Called once, before the first round."""

    def reconcile(self) -> float:
        """One round. Returns the seconds until the next."""
        raise NotImplementedError

    def idle(self, reason: str) -> float:
        """Called in place of `reconcile` while it is NOT_READY or NOT_LEADER."""
        return 0.05

    def failed(self) -> None:
        """Called after a fault, which has been logged and counted."""

    def shutdown(self) -> None:
        """Called once, after the last round."""


class Func(Controller):
    """For a part that only needs to be called again and again."""

    retry_seconds = 0.25

    def __init__(
        self,
        manager: "Manager",
        name: str,
        reconcile: Callable[[], float],
        *,
        shutdown: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = name
        super().__init__(manager)
        self._reconcile, self._shutdown = reconcile, shutdown

    def reconcile(self) -> float:
        return self._reconcile()

    def shutdown(self) -> None:
        self._shutdown()


class Manager:
    def __init__(
        self,
        metrics: Metrics,
        *,
        leading: Callable[[], bool] = lambda: True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.metrics, self.clock, self.leading = metrics, clock, leading
        self.stopping = threading.Event()
        self.controllers: list[Controller] = []
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for each in self.controllers:
            thread = threading.Thread(target=self._run, args=(each,), name=each.name, daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self) -> None:
        """Gives the controllers a moment to shut down, and leaves behind those that hang."""
        self.stopping.set()
        for controller in self.controllers:
            controller.wake.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def step(self, controller: Controller) -> float:
        """One round, on the caller's thread. Returns the pause that follows, and never raises."""
        started = self.clock()

        def reconcile() -> float:
            if not controller.ready():
                return controller.idle(NOT_READY)
            if controller.leader_only and not self.leading():
                return controller.idle(NOT_LEADER)
            return controller.reconcile()

        pause = self._guarded(controller, reconcile) or 0.0
        return max(pause, min(controller.rest * (self.clock() - started), _LONGEST_REST))

    def _run(self, controller: Controller) -> None:
        self._guarded(controller, controller.start)
        while True:
            # Cleared before the check, or a stop in between would not end the pause.
            controller.wake.clear()
            if self.stopping.is_set():
                break
            give_way()
            controller.wake.wait(self.step(controller))
        self._guarded(controller, controller.shutdown)

    def _guarded(self, controller: Controller, call: Callable[[], float | None]) -> float | None:
        try:
            return call()
        except Exception:
            _log.exception("a controller failed", extra={"part": controller.name})
            self.metrics.errors.labels(controller.name).inc()
            with suppress(Exception):
                controller.failed()
            return controller.retry_seconds
