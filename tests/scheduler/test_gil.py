"""Slow work stops for a request, but never so that the request has to wait for it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kindred import gil
from kindred.placement.routing import deliver
from tests.scheduler.rig import Rig, pod


class Spy(threading.Event):
    def __init__(self):
        super().__init__()
        self.waited_for = threading.Event()

    def wait(self, timeout=None):
        self.waited_for.set()
        return super().wait(timeout)


@pytest.fixture
def answered(monkeypatch):
    monkeypatch.setattr(gil, "_answered", spy := Spy())
    monkeypatch.setattr(gil, "LONGEST_SECONDS", 60)
    yield spy
    gil.request_ended()


@pytest.mark.parametrize(
    "work",
    [
        lambda rig: rig.cache.replacements(),
        lambda rig: rig.load(pod("web-1", "n1")),
        lambda rig: deliver({"n1": 1.0}, {"n2": 1}, "zone", {}),
    ],
    ids=["reading the cache", "counting a pod", "modelling a Service"],
)
def test_other_threads_stop_until_the_request_is_answered(answered, work):
    rig = Rig()
    with ThreadPoolExecutor() as pool:
        gil.request_began()
        done = pool.submit(work, rig)
        assert answered.waited_for.wait(30)
        assert not done.done()
        gil.request_ended()
        done.result(30)


def test_neither_the_request_nor_the_holder_of_the_cache_stops(answered):
    rig, holding, began = Rig(), threading.Event(), threading.Event()

    def hold():
        with rig.cache.read():
            holding.set()
            began.wait(30)
            rig.cache.replacements()

    with ThreadPoolExecutor() as pool:
        done = pool.submit(hold)
        assert holding.wait(30)
        gil.request_began()
        began.set()
        done.result(30)
    rig.cache.replacements()
    assert not answered.waited_for.is_set()


def test_a_request_that_stalls_stops_the_others_only_once(answered, monkeypatch):
    monkeypatch.setattr(gil, "LONGEST_SECONDS", 0.001)
    gil.request_began()
    with ThreadPoolExecutor() as pool:
        pool.submit(gil.give_way).result(30)
        assert answered.waited_for.is_set()
        answered.waited_for.clear()
        pool.submit(gil.give_way).result(30)
    assert not answered.waited_for.is_set()
