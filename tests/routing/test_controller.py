import pytest

from kindred.kube.client import ApiError
from kindred.rebalance.client import Refused
from kindred.rebalance.live.client import ServiceClient
from kindred.rebalance.live.slots import SlotController
from kindred.routing.live import tracker
from kindred.sandbox import objects
from tests.routing.support import API, Offline, pod

NODE, ZONE = "PreferSameNode", "PreferClose"


@pytest.fixture
def rig():
    rig = Offline()
    rig.run(61)
    assert rig.writes == [NODE]
    rig.writes.clear()
    return rig


def test_each_change_leaves_an_event_and_a_count(rig):
    rig.load(pod("api-3", "a2"), pod("api-4", "b2"))
    rig.run(1)
    assert [message for reason, message in rig.events if reason == "RoutingChanged"] == [
        f"Changed trafficDistribution from none to {NODE}: "
        "no endpoint gets over 1.00 times its share",
        f"Changed trafficDistribution from {NODE} to none: "
        "an endpoint would get 1.67 times its share",
    ]
    assert [rig.metric("routing_changes_total", result=r) for r in ("nearer", "back")] == [1, 1]
    assert rig.metric("services_managed", routing="even") == 1


def test_it_steps_back_before_new_pods_are_ready(rig):
    rig.load(*(pod(f"api-{name}", name, ready=False) for name in ("a2", "b2", "c2")))
    rig.run(0.25)
    assert rig.writes == [ZONE]


def test_a_pod_that_is_not_ready_is_no_endpoint():
    rig = Offline(endpoints="a1 a1 b1 b1 c1 c1")
    rig.run(61)
    rig.load(pod("api-5", "c1", ready=False))
    rig.run(0.25)
    assert rig.writes == [NODE, ""]


def test_a_caller_leaving_counts_too(rig):
    rig.delete("web-0")
    rig.delete("web-1")
    rig.run(0.25)
    assert rig.writes == [""]


def test_a_move_waits_for_the_step_back():
    rig = Offline(endpoints="a1 a1 b1 b1 c1 c1")
    rig.run(61)
    old = rig.index.pods["api-0"]
    client = ServiceClient(rig, rig.cache, rig.controller.obstacle)
    client.now = rig.cache.clock
    client.hold(old, "a2", 60)
    assert not client.is_held(old)

    rig.error = lambda _: ApiError("the API server answered 403", status=403)
    rig.run(9)
    with pytest.raises(Refused, match=r"could not be stepped back first.*403"):
        client.is_held(old)
    client.hold(old, "a2", 60)
    rig.error, rig.lags = lambda _: None, True
    rig.run(3)
    assert (rig.writes, client.is_held(old)) == ([NODE, ""], False)
    rig.lags = False
    rig.set("")
    rig.run(0.25)
    assert client.is_held(old)


def test_a_move_that_a_command_asks_for_is_confirmed_only_then():
    rig = Offline(endpoints="a1 a1 b1 b1 c1 c1")
    rig.run(61)
    rig.events.clear()
    hooks = {"barred": str, "obstacle": rig.controller.obstacle, "ready": bool}
    slots = SlotController(rig.manager, rig.cache, rig.recorder, **hooks)
    rig.cache.reservations.add_replacement(rig.index.pods["api-0"], "a2", 60, "v1 a2 1")
    for reasons in (["RoutingChanged"], ["RoutingChanged", "SlotHeld"]):
        slots.reconcile()
        rig.run(0.5)
        assert [reason for reason, _ in rig.events] == reasons


def test_a_write_is_not_repeated_while_the_watch_lags():
    rig = Offline()
    rig.lags = True
    rig.run(80)
    assert rig.writes == [NODE]


def test_a_value_that_is_refused_gives_way_to_the_next():
    rig = Offline()
    rig.error = lambda value: value == NODE and ApiError("Unsupported value", status=422)
    rig.run(200)
    assert (rig.writes, rig.metric("routing_changes_total", result="failed")) == ([ZONE], 1)


def test_a_failed_step_nearer_does_not_delay_a_step_back():
    rig = Offline()
    rig.set(ZONE)
    rig.error = lambda value: value == NODE and ApiError("no answer")
    rig.run(200)
    assert 3 < rig.metric("routing_changes_total", result="failed") < 8
    rig.load(pod("api-3", "a2"), pod("api-4", "b2"))
    rig.run(0.25)
    assert rig.writes == [""]


@pytest.mark.parametrize(
    "opt_out",
    [
        lambda rig: rig.load(objects.namespace("shop")),
        lambda rig: rig.set(NODE, annotations={"kindred/routing": "off"}),
    ],
)
def test_opting_out_takes_the_setting_back(rig, opt_out):
    opt_out(rig)
    rig.run(1)
    assert rig.writes == [""]


def test_an_autoscaled_service_keeps_to_the_zone(rig):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "api"}, "maxReplicas": 9}
    scaler = {"kind": "HorizontalPodAutoscaler", "metadata": {"namespace": "shop", "name": "api"}}
    rig.load(objects.deployment(API, replicas=3), scaler | {"spec": spec})
    rig.run(200)
    assert rig.writes == [ZONE]


@pytest.mark.parametrize("kind", ["Ingress", "LoadBalancer"])
def test_an_exposed_service_must_bear_calls_from_every_node(kind):
    rig = Offline(endpoints="a1 a1 a1 a1 b1 c1", callers="a1 a1 a1 a1 b1 c1")
    paths = [{"backend": {"service": {"name": "api"}}}]
    ingress = {"kind": kind, "metadata": {"namespace": "shop", "name": "door"}}
    ingress["spec"] = {"rules": [{"http": {"paths": paths}}]}
    rig.load(ingress if kind == "Ingress" else objects.service(API, spec={"type": kind}))
    rig.run(200)
    assert rig.writes == []
    assert "calls from outside" in rig.status()["reason"]


def test_measured_use_steps_it_back(rig):
    rig.skews = {API: 2.5}
    rig.run(121)
    assert rig.writes == [ZONE]


def test_a_standby_writes_nothing_and_takes_over_at_once():
    rig = Offline()
    rig.leading = False
    rig.run(100)
    assert (rig.writes, rig.events) == ([], [])
    rig.leading = True
    rig.run(0.25)
    assert rig.writes == [NODE]


def test_nothing_steps_nearer_while_the_watch_is_down():
    rig = Offline()
    rig.current = False
    rig.run(100)
    assert rig.writes == []


def test_a_dry_run_tells_each_change_once():
    rig = Offline("dry-run")
    rig.run(200)
    rig.load(pod("api-3", "a2"), pod("api-4", "b2"))
    rig.run(200)
    assert (rig.writes, [reason for reason, _ in rig.events]) == ([], ["WouldChangeRouting"] * 2)


@pytest.mark.parametrize("mode", ["off", "on"])
def test_anyone_elses_routing_is_watched_and_left_alone(mode):
    rig = Offline(mode)
    rig.set(NODE, "kubectl-patch")
    rig.run(100)
    assert (rig.events, rig.metric("services_imbalanced", kind="overloaded")) == ([], 0)
    rig.load(*(pod(f"api-{name}", name) for name in ("a2", "b2", "c2")))
    rig.run(200)
    assert [reason for reason, _ in rig.events] == ["EndpointOverloaded", "EndpointStarved"]
    assert all("kubectl -n shop patch service/api" in message for _, message in rig.events)
    assert [rig.metric("services_imbalanced", kind=k) for k in ("overloaded", "starved")] == [1, 1]
    assert (rig.writes, rig.metric("peak_endpoint_load")) == ([], 2)
    rig.set("")
    rig.run(1)
    assert rig.metric("services_imbalanced", kind="overloaded") == 0


def test_a_setting_that_the_data_plane_ignores_is_reported():
    rig = Offline("off")
    rig.set(NODE, "helm")
    rig.load(objects.deployment("istio-system/istiod", labels={"app": "istiod"}))
    rig.run(10)
    assert rig.events == [
        ("RoutingIgnored", "Istio of unknown version ignores PreferSameNode. Upgrade to 1.27.")
    ]


def test_a_round_looks_only_at_what_has_changed(rig, monkeypatch):
    for i in range(20):
        rig.load(objects.service(f"shop/s{i}"), pod(f"s{i}-0", "a1"), pod(f"s{i}-1", "b1"))
    rig.run(200)
    seen, real = [], tracker.situation_of
    monkeypatch.setattr(tracker, "situation_of", lambda s, *a: seen.append(s.key) or real(s, *a))
    rig.run(200)
    rig.load(objects.node("d1", zone="d"), pod("s7-2", "c1"))
    rig.run(1)
    assert seen == ["shop/s7"]
