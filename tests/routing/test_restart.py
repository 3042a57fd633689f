"""The minutes after a restart in which the agents have yet to report."""

import pytest

from tests.routing.support import Offline, pod

NODE = "PreferSameNode"


def restarted(**layout):
    rig = Offline(**layout)
    rig.measured = False
    rig.set(NODE)
    return rig


def test_a_service_that_its_known_callers_overload_is_stepped_back_at_once():
    rig = restarted(callers="a1")
    rig.run(0.25)
    assert rig.writes == [""]


def test_a_service_with_no_known_caller_is_kept_until_the_measurements_show_none():
    rig = restarted(callers="")
    rig.run(170)
    assert rig.writes == []
    rig.measured = True
    rig.run(0.25)
    assert rig.writes == [""]


@pytest.mark.parametrize("callers", ["", "a1 b1 c1"])
@pytest.mark.parametrize("change", ["one goes", "one comes", "one is starting"])
def test_it_is_stepped_back_if_its_endpoints_change(callers, change):
    rig = restarted(callers=callers)
    rig.run(1)
    assert rig.writes == []
    if change == "one goes":
        rig.delete("api-0")
    else:
        rig.load(pod("api-3", "a1", ready=change == "one comes"))
    rig.run(0.25)
    assert rig.writes == [""]


def test_nothing_steps_nearer_and_no_pod_is_moved():
    rig = Offline()
    rig.measured = False
    rig.cache.reserve_replacement(old := rig.index.pods["web-0"], "a1", 600)
    rig.run(170)
    assert rig.writes == []
    assert rig.controller.obstacle(old)
    rig.measured = True
    rig.run(0.25)
    assert not rig.controller.obstacle(old)
    rig.cache.unreserve([old])
    rig.run(61)
    assert rig.writes == [NODE]
