"""Asking about a pod changes nothing."""

import pytest

from kindred.placement.ledger import Ledger
from kindred.placement.preemption import Victims, cheapest
from kindred.sandbox import objects
from kindred.scheduler.debug.explain import Explainer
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


def test_a_running_pod_is_explained_as_if_it_were_pending(rig, frozen):
    calls = {"kindred/depends-on": "db"}
    rig.load(pod("db-1", "n2"), pod("web-1", "n2", cpu="3", annotations=calls))
    rig.load(pod("other-1", "n3", cpu="4"))
    rig.cache.refresh_graph()
    measuring = MeasuringController(rig.manager, rig.cache, rig.plans, None)
    frozen()
    found = Explainer(rig.cache, rig.plans, rig.decisions, measuring).explain("default", "web-1")
    assert [each["node"] for each in found["candidates"]] == ["n2", "n1"]
    assert found["refused"] == {"n3": "not enough cpu"}
    assert found["reason"].startswith("next to default/db")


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
