"""Two pods trade places on full nodes, and the scheduler sees it later than Kindred."""

import pytest

from kindred.sandbox import objects
from tests.scheduler.rig import pod

WAITS, GOES_BACK, ARRIVES = ("awaiting_slot", None), ("narrowed", "n1"), ("narrowed", "n2")


def whole(name, node="", **metadata):
    made = pod(name, node, cpu="4")
    made["metadata"] |= metadata
    return made


def answer(rig, *offered):
    outcome, decision = rig.choose(whole("a-new"), list(offered))
    return outcome, decision and decision.node


@pytest.fixture
def trade(rig):
    """`a` has left n1 for n2, where `b` is terminating."""
    rig.load(*(objects.deployment(app, cpu="4") for app in "ab"))
    rig.load(whole("a-old", "n1"), whole("b-old", "n2"))
    for uid, node in (("a-old", "n2"), ("b-old", "n1")):
        assert rig.cache.reserve_replacement(rig.ledger.pods[uid], node, 60)
    rig.load(whole("b-old", "n2", deletionTimestamp="2026-01-01T00:00:00Z"), whole("a-new"))
    rig.delete(whole("a-old", "n1"))
    return rig


def test_a_replacement_waits_for_its_slot_and_that_is_no_failed_attempt(trade):
    assert [answer(trade, "n1") for _ in range(5)] == [WAITS] * 5
    trade.delete(whole("b-old", "n2"))
    assert answer(trade, "n1", "n2") == ARRIVES


def test_it_waits_on_while_the_scheduler_has_yet_to_see_the_room(trade):
    assert answer(trade, "n1") == WAITS
    trade.delete(whole("b-old", "n2"))
    assert answer(trade, "n1") == WAITS
    assert answer(trade, "n1", "n2") == ARRIVES


def test_it_waits_on_when_the_other_half_is_already_done(trade):
    other = trade.ledger.pods["b-old"]
    trade.delete(whole("b-old", "n2"))
    trade.cache.unreserve([other])
    assert answer(trade, "n1") == WAITS


def test_it_does_not_wait_for_room_that_another_pod_took(trade):
    trade.delete(whole("b-old", "n2"))
    trade.load(whole("other-1", "n2"))
    assert answer(trade, "n1") == GOES_BACK


def test_it_does_not_wait_for_a_node_that_the_scheduler_goes_on_refusing(trade):
    trade.delete(whole("b-old", "n2"))
    trade.now += 2
    assert answer(trade, "n1") == GOES_BACK


def test_it_does_not_wait_if_room_was_never_the_matter(trade):
    trade.load(objects.node("n2", cpu="8"))
    trade.delete(whole("b-old", "n2"))
    assert answer(trade, "n1") == GOES_BACK


def test_it_does_not_wait_for_a_node_that_is_gone(trade):
    trade.delete(objects.node("n2"))
    assert answer(trade, "n1") == GOES_BACK
