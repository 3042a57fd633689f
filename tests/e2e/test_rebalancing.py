"""The service moves pods, through a real scheduler and real controllers."""

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from tests.e2e import moving as m
from tests.e2e.moving import PINNED, SURGE, on_nodes
from tests.e2e.stack import Stack

FLAGS = ("--rebalance=on", "--rebalance-interval=0.2", "--rebalance-per-hour=1000")
ROUTING = ("--manage-routing=on", "--routing-quiet-time=0.2")


@pytest.fixture(scope="module")
def running_stack(control_plane):
    try:
        yield Stack(control_plane, *FLAGS, *ROUTING, "--rebalance-cooldown=0.2")
    finally:
        control_plane.reset()


def test_pods_join_their_partners_once_the_namespace_opts_in(stack):
    stateful, where = on_nodes("queue", "n1 n2", calls="db")
    stateful["kind"], stateful["spec"]["podManagementPolicy"] = "StatefulSet", "Parallel"
    m.apart(stack, (stateful, where), on_nodes("guarded", "n1 n2", calls="db"))
    m.budget(stack, "web", 1)
    m.budget(stack, "guarded", 0)
    before = m.uids(stack)
    assert list(m.rounds(stack)["staying"].values()) == [8]
    assert m.uids(stack) == before

    m.opt_in(stack)
    m.ends_on(stack, "web", "n3 n4")
    m.ends_on(stack, "queue", "n3 n4")
    # The budget of `web` allows none either, until its controller has counted the new pod.
    why = "its disruption budget allows none"
    wait_for(lambda: m.rounds(stack)["staying"].get(why) == 2, "only `guarded` to be held back")
    assert len(m.uids(stack) & before) == 4
    event = stack.events(reason="Rebalanced", involvedObject_name="web")[0]
    assert "to be near shop/db; gain 0.167, local traffic +16.7 points" in event["message"]


def test_a_service_steps_back_before_a_move_that_would_overload_it(stack):
    m.put(stack, on_nodes("web", "n1 n3", calls="db"), on_nodes("db", "n1 n2", PINNED))
    stack.api.create(objects.service("shop/db"))
    stack.api.patch("Namespace", "shop", {"metadata": {"labels": {"kindred/routing": "enabled"}}})
    stack.events(reason="RoutingChanged")
    m.opt_in(stack)
    m.ends_on(stack, "web", "n1 n2")
    # Once the pod is gone, the overload would be a present one.
    foreseen = "2.00 times its share while a pod is being moved"
    wait_for(
        lambda: any(foreseen in each["message"] for each in stack.events(reason="RoutingChanged")),
        "the step back",
    )


def test_pods_swap_on_a_full_cluster(stack):
    m.crossed(stack)
    moved = stack.metric("kindred_rebalance_moves_total", result="moved")
    m.opt_in(stack)
    m.ends_on(stack, "a", "n3 n4")
    m.ends_on(stack, "b", "n1 n2")
    m.rounds(stack)
    assert stack.metric("kindred_rebalance_moves_total", result="moved") == moved + 4
    assert stack.metric("kindred_rebalance_moves_total", result="elsewhere") == 0


def test_an_only_replica_stays_until_its_replacement_is_ready(stack):
    recreated, where = on_nodes("recreated", "n1", SURGE, calls="db")
    recreated["spec"]["strategy"] = {"type": "Recreate"}
    others = [(recreated, where), on_nodes("shy", "n1", calls="db"), on_nodes("db", "n3")]
    m.put(stack, on_nodes("web", "n1", SURGE, calls="db"), *others)
    stack.kubelet.pause()
    m.opt_in(stack)
    wait_for(lambda: stack.placement()["shop/web"] == {"n1": 1, "n3": 1}, "the replacement")
    assert not m.leaving(stack)
    stack.kubelet.resume()
    m.ends_on(stack, "web", "n3")
    assert m.rounds(stack)["staying"]["its rollout would stop the only replica first"] == 1
    assert stack.placement()["shop/shy"] == stack.placement()["shop/recreated"] == {"n1": 1}


@pytest.fixture
def slow_rounds(stack):
    """Five rounds make a shift, so they must take longer than a stall of the test."""
    stack.restart_kindred("--rebalance-interval=1")
    yield
    stack.kindred.kill()


@pytest.mark.usefixtures("slow_rounds")
def test_noise_moves_nothing_and_a_shift_is_followed(stack):
    def weigh(old, new):
        annotations = {"kindred/depends-on": f"old={old}, new={new}"}
        stack.api.patch("Deployment", "shop/web", {"metadata": {"annotations": annotations}})

    partners = on_nodes("old", "n1 n2", PINNED), on_nodes("new", "n3 n4", PINNED)
    m.put(stack, on_nodes("web", "n1 n2", calls="old=150, new=50"), *partners)
    before = m.uids(stack)
    m.opt_in(stack)
    for old, new in [(150, 50), (50, 150)] * 5:
        weigh(old, new)
        assert not m.rounds(stack, 1)["moves"]
    assert m.uids(stack) == before
    m.ends_on(stack, "web", "n3 n4")


def controllers(stack):
    return next(p for p in stack.cluster.processes if p.running and "controller" in p.name)


def holding(stack):
    """The eviction is answered with 429, since the budget's count is out of date."""
    m.apart(stack)
    m.budget(stack, "web", 1)
    controllers(stack).pause()
    stack.api.patch("PodDisruptionBudget", "shop/web", {"spec": {"maxUnavailable": "50%"}})
    m.opt_in(stack)
    wait_for(lambda: m.status(stack)["slots"], "a slot")
    assert not m.leaving(stack)


def unscheduled(scene):
    def reach(stack):
        scene(stack)
        stack.scheduler.pause()
        m.opt_in(stack)
        wait_for(lambda: any("nodeName" not in p["spec"] for p in m.pods(stack)), "a replacement")

    return reach


def unready(scene):
    def reach(stack):
        scene(stack)
        stack.kubelet.pause()
        m.opt_in(stack)
        wait_for(lambda: {"n3", "n4"} & set(stack.placement()["shop/web"]), "a bound replacement")

    return reach


def half_traded(stack):
    """One of two that trade places is gone, and its replacement waits for the other."""
    m.crossed(stack)
    stack.kubelet.pause()
    m.opt_in(stack)
    first, _ = wait_for(lambda: (pods := m.leaving(stack))[1:] and pods, "both evictions")
    stack.api.delete("Pod", f"shop/{first['metadata']['name']}", grace=0)

    def pending():
        return [p["metadata"]["labels"] for p in m.pods(stack) if "nodeName" not in p["spec"]]

    wait_for(lambda: len(m.pods(stack)) == 9 and len(pending()) == 1, "the other's replacement")
    assert pending() == [first["metadata"]["labels"]]


@pytest.mark.parametrize(
    "reach",
    [
        pytest.param(holding, id="slot held"),
        pytest.param(unscheduled(m.apart), id="evicted"),
        pytest.param(unready(m.apart), id="replacement bound"),
        pytest.param(unscheduled(m.single), id="surge begun"),
        pytest.param(unready(m.single), id="surge bound"),
        pytest.param(half_traded, id="half a swap"),
    ],
)
def test_a_crash_at_any_step_leaves_every_workload_whole(stack, reach):
    try:
        reach(stack)
        stack.kindred.kill()
    finally:
        for process in (controllers(stack), stack.scheduler, stack.kubelet):
            process.resume()
    m.whole(stack)
    assert not any(
        pod["metadata"].get("annotations", {}).get("kindred/move") for pod in m.pods(stack)
    )
    assert not any(node["spec"].get("taints") for node in stack.api.list("Node"))
