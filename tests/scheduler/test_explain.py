"""What is said of pods and of bypasses. Asking changes nothing."""

import random

import pytest

from kindred.placement.decision import PARTS
from kindred.placement.ledger import Ledger
from kindred.placement.preemption import Victims, cheapest
from kindred.placement.replicas import statuses_of
from kindred.placement.weights import ALL_ON_SPOT, AT_SMALLER_SIZE, SPREAD
from kindred.sandbox import objects
from kindred.scheduler.debug.account import Account
from kindred.scheduler.debug.candidates import compared
from kindred.scheduler.debug.explain import Explainer
from kindred.scheduler.extender.bypass import BypassDetector
from kindred.scheduler.measuring import MeasuringController
from tests.scheduler.rig import pod


@pytest.fixture
def frozen(rig, monkeypatch):
    """Call it to make any change to the live ledger a failure."""

    def freeze():
        for name in ("put_pod", "remove_pod"):
            original = getattr(Ledger, name)

            def guarded(self, argument, original=original):
                assert self is not rig.ledger, "the live ledger was changed"
                original(self, argument)

            monkeypatch.setattr(Ledger, name, guarded)

    return freeze


def explainer(rig):
    measuring = MeasuringController(rig.manager, rig.cache, rig.plans, None)
    return Explainer(Account(rig.cache), rig.plans, rig.decisions, measuring)


def test_a_running_pod_is_explained_as_if_it_were_pending(rig, frozen):
    calls = {"kindred/depends-on": "db"}
    rig.load(pod("db-1", "n2"), pod("web-1", "n2", cpu="3", annotations=calls))
    rig.load(pod("other-1", "n3", cpu="4"))
    rig.cache.refresh_graph()
    frozen()
    found = explainer(rig).explain("default", "web-1")
    assert [each["node"] for each in found["candidates"]] == ["n2", "n1"]
    assert found["refused"] == {"n3": "not enough cpu"}
    assert found["reason"] == "no decision is on record; it is now next to default/db"


def test_a_choice_that_the_scheduler_overruled_is_not_claimed(rig):
    rig.load(pod("web-1"))
    assert rig.choose(pod("web-1"), ["n1"]).decision.node == "n1"
    assert explainer(rig).explain("default", "web-1")["bound"] is False
    rig.load(pod("web-1", "n2"))
    found = explainer(rig).explain("default", "web-1")
    assert found["reason"] == "the scheduler's own choice, where Kindred's was n1"


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({}, "no different"),
        ({"spread": SPREAD, "traffic": -0.5}, "breaks the spread rule; keeps more traffic local"),
        ({"spread": AT_SMALLER_SIZE}, "breaks the spread rule after a scale-down"),
        ({"spread": ALL_ON_SPOT, "balance": 1e-7}, "puts every replica on spot nodes"),
        ({"balance": 1e-7}, "balances the nodes worse"),
    ],
)
def test_costs_are_put_into_words(more, words):
    assert compared([more.get(part, 0.0) for part in PARTS]) == words


@pytest.mark.parametrize("seed", range(5))
def test_the_account_follows_the_watch_and_not_the_assumptions(rig, seed):
    chance, account = random.Random(seed), Account(rig.cache)
    for _ in range(200):
        app = chance.choice("abc")
        one = pod(f"{app}-{chance.randrange(4)}", chance.choice(["", "n1", "n2"]))
        owner = objects.deployment(app, replicas=chance.randrange(5))
        chance.choice([rig.load, rig.load, rig.delete])(chance.choice([one, one, owner]))
        if (known := rig.state.index.pods.get(one["metadata"]["uid"])) and not known.node:
            rig.assume(known.uid, "n3")
        if chance.random() < 0.3:
            fresh, kept = (
                {key: (s.workload, set(s.pods), s.placed) for key, s in statuses.items()}
                for statuses in (statuses_of(rig.state.index.snapshot()), account.statuses())
            )
            assert kept == fresh


def test_a_reading_makes_anew_only_what_has_changed(rig):
    rig.load(pod("db-1", "n1"), pod("web-1", "n1"))
    account = Account(rig.cache)
    before = account.statuses()
    rig.load(pod("web-2", "n2"))
    assert [key for key, one in account.statuses().items() if one is not before[key]] == [
        "default/web"
    ]


def test_only_a_leader_counts_pods_that_were_pending_and_never_asked_about(rig):
    bypass = BypassDetector(rig.cache, synced=lambda: rig.synced, leading=lambda: rig.leading)

    def bind(name, **fields):
        rig.load(pod(name, **fields), pod(name, "n1", **fields))

    bypass.asked("asked-1")
    bind("asked-1")
    bind("theirs-1", scheduler="default-scheduler")
    rig.load(pod("static-1", "n1"))
    rig.synced = False
    bind("early-1")
    rig.synced, rig.leading = True, False
    bind("standby-1")
    rig.leading = True
    assert (bypass.pods, bypass.is_bypassed) == (set(), False)
    bind("round-1")
    assert (bypass.pods, bypass.is_bypassed) == ({"round-1"}, True)
    bypass.asked("next-1")
    rig.delete(pod("round-1"))
    assert (bypass.pods, bypass.is_bypassed) == (set(), False)

    # What another replica's scheduler bound is no bypass once this one leads again.
    rig.leading = False
    bind("standby-2")
    assert bypass.in_a_row == 1
    rig.leading = True
    assert (bypass.in_a_row, bypass.is_bypassed) == (0, False)
    bind("round-2")
    assert (bypass.in_a_row, bypass.is_bypassed) == (1, True)


def test_victims_are_priced_on_a_copy(rig, frozen):
    rig.load(objects.deployment("db"), pod("db-1", "n1"), pod("job-1", "n2"))
    rig.load(pod("web-1", "n1", annotations={"kindred/depends-on": "db"}))
    urgent = pod("urgent-1")
    urgent["spec"]["priority"] = 5
    rig.load(urgent)
    rig.cache.refresh_graph()
    frozen()
    candidates = {"n1": Victims(["web-1"], 0), "n2": Victims(["job-1"], 0)}
    assert cheapest(rig.ledger, rig.ledger.pods["urgent-1"], candidates) == ["n2"]
