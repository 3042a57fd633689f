import threading

import pytest

from kindred.scheduler.controller import NOT_LEADER, NOT_READY, Controller, Func, Manager
from kindred.scheduler.metrics import Metrics


class Probe(Controller):
    name, leader_only, rest, retry_seconds = "probe", True, 2.0, 7.0

    def __init__(self, manager, work=lambda: None, **options):
        super().__init__(manager, **options)
        self.calls, self.work = [], work

    def reconcile(self):
        self.calls.append("reconcile")
        self.work()
        return 0.5

    def idle(self, reason):
        self.calls.append(reason)
        return 0.1

    def failed(self):
        self.calls.append("failed")


@pytest.mark.parametrize(
    ("ready", "leading", "call", "pause"),
    [(False, True, NOT_READY, 0.1), (True, False, NOT_LEADER, 0.1), (True, True, "reconcile", 0.5)],
)
def test_a_controller_reconciles_only_when_it_is_ready_and_leads(ready, leading, call, pause):
    manager = Manager(Metrics(), leading=lambda: leading, clock=lambda: 0.0)
    probe = Probe(manager, ready=lambda: ready)
    assert (manager.step(probe), probe.calls) == (pause, [call])


def test_a_long_round_is_followed_by_a_longer_rest(rig):
    probe = Probe(rig.manager, lambda: setattr(rig, "now", rig.now + 1.5))
    assert rig.manager.step(probe) == 3.0


def test_a_fault_is_counted_and_tried_again_later(rig):
    probe = Probe(rig.manager, lambda: 1 / 0)
    assert rig.metric("errors_total", part="probe") == 0
    assert (rig.manager.step(probe), probe.calls) == (7.0, ["reconcile", "failed"])
    assert rig.metric("errors_total", part="probe") == 1


def test_waking_and_stopping_cut_a_pause_short():
    manager, rounds, ended = Manager(Metrics()), threading.Semaphore(0), threading.Event()
    loop = Func(manager, "loop", lambda: rounds.release() or 3600.0, shutdown=ended.set)
    manager.start()
    assert rounds.acquire(timeout=60)
    loop.wake.set()
    assert rounds.acquire(timeout=60)
    manager.stop()
    assert ended.wait(60)
