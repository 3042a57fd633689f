"""Redis fails during a real burst, and Kindred restarts on what it shared."""

from types import SimpleNamespace

import pytest
from redis import ResponseError

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from kindred.store.formats import StoredDecision, from_json, unseal
from kindred.store.interface import Unusable
from testing.burst import Burst
from testing.exporters.series import Flow, istio
from testing.exporters.servers import Exporter, start_prometheus
from testing.redis_faults import FAULTS, striking
from testing.redis_server import RedisServer
from testing.scrape import await_filters, filters, get, metric
from tests.e2e.stack import patient

PASSWORD = "hunter2/@"


@pytest.fixture(scope="module")
def world(control_plane):
    def start(**options):
        flags = ("--redis-url", redis.url_for("", None), "--budget", "0")
        env = {"KINDRED_REDIS_PASSWORD": PASSWORD}
        return control_plane.start_kindred(*flags, env=env, **options)

    try:
        with RedisServer(password=PASSWORD) as redis:
            kindred = start()
            control_plane.start_scheduler(patient(kindred.url))
            yield SimpleNamespace(redis=redis, kindred=kindred, start=start)
    finally:
        control_plane.reset()


@pytest.fixture
def api(control_plane, world):
    yield control_plane.api
    print(world.kindred.log()[-3000:])
    control_plane.clear()
    wait_for(lambda: not get(world.kindred, "/debug/plan").json()["placement"], "it to forget")
    wait_for(lambda: not metric(world.kindred, "kindred_nodes"), "it to forget the nodes")


def store_of(kindred):
    return get(kindred, "/debug/cache").json()["store"]


def shared_decisions(world):
    try:
        value = world.redis.admin.get(store_of(world.kindred)["prefix"] + "decisions") or b""
        return {decision.uid for decision in from_json(unseal(value), list[StoredDecision])}
    except (Unusable, ResponseError):
        return set()


@pytest.mark.parametrize("fault", FAULTS)
def test_no_pod_is_lost_and_sharing_recovers(world, api, fault):
    kindred, burst = world.kindred, Burst.generated(api, 15, bare=True)
    corrupted, half = fault == "corrupted", burst.pods // 2
    noticed = "kindred_store_ignored_total" if corrupted else "kindred_store_failures_total"
    wait_for(lambda: store_of(kindred)["writing"], "Kindred to write")
    calls, before = filters(kindred), metric(kindred, noticed)
    # Kindred makes no decision among nodes that it has yet to see.
    api.create_all(burst.nodes)
    wait_for(lambda: metric(kindred, "kindred_nodes") == len(burst.nodes), "the nodes")
    api.create_all(burst.items[:half])
    await_filters(kindred, calls + 1)

    with striking(world.redis, fault):
        api.create_all(burst.items[half:])
        burst.finish()
        assert get(kindred, "/readyz").text == "ok\n"
        if fault != "flushed":
            wait_for(lambda: metric(kindred, noticed) > before, "Kindred to notice")

    # Kindred decided for every pod, and Redis has heard of it.
    bound = {pod["metadata"]["uid"] for pod in api.list("Pod")}
    wait_for(lambda: bound <= shared_decisions(world), "the decisions to be shared")
    assert metric(kindred, "kindred_errors_total") == 0
    assert "hunter2" not in kindred.log() + get(kindred, "/debug/cache").text
    assert "Traceback" not in kindred.log()


def test_the_same_manifests_are_not_searched_for_twice(world, api):
    kindred = world.kindred

    def hits():
        return metric(kindred, "kindred_cache_lookups_total", cache="plans", result="hit")

    def applied_again():
        api.create(objects.deployment("web", replicas=3))
        wait_for(lambda: get(kindred, "/debug/plan").json()["placement"], "a plan")
        api.delete("Deployment", "web")
        wait_for(lambda: not get(kindred, "/debug/plan").json()["placement"], "it to forget")
        wait_for(lambda: get(kindred, "/debug/plan").json()["current"], "an empty plan")
        return hits() > before

    before = hits()
    api.create_all(map(objects.node, "abc"))
    # A search that a busy machine delays skips steps, and is not kept.
    wait_for(applied_again, "a recalled plan")
    assert get(kindred, "/debug/cache").json()["caches"]["plans"]["bytes"] > 0


def test_a_restarted_kindred_knows_its_earlier_decisions(world, api):
    api.create_all([objects.node("a"), objects.node("b")])
    wait_for(lambda: metric(world.kindred, "kindred_nodes") == 2, "the nodes")
    api.create(objects.pod("web"))
    wait_for(lambda: api.list("Event", fields="reason=Placed,involvedObject.name=web"), "the pod")
    before = get(world.kindred, "/debug/decisions?limit=1").json()
    assert before["decisions"][0]["pod"] == "default/web"
    assert world.kindred.terminate() == 0

    world.kindred = world.start(port=int(world.kindred.url.rpartition(":")[2]))
    wait_for(lambda: store_of(world.kindred)["writing"], "the takeover")
    assert get(world.kindred, "/debug/decisions?limit=1").json() == before
    assert get(world.kindred, "/debug/explain/default/web").json()["basis"] == "recorded"


def test_learned_traffic_outlives_both_kindred_and_prometheus(world, api, control_plane):
    def edges(kindred):
        found = get(kindred, "/debug/graph").json()["edges"]
        return [(edge["source"], edge["target"], edge["origin"]) for edge in found]

    api.create_all([objects.namespace("shop"), *map(objects.deployment, ("shop/web", "shop/cart"))])
    with Exporter() as exporter:
        exporter.show(istio(Flow("web", "cart", 50, 1e5, 1e6)))
        prometheus = start_prometheus(control_plane, exporter.address)
        flags = ("--redis-url", world.redis.url, "--scheduler-name", "measuring")
        flags += ("--prometheus-url", prometheus.url, "--poll-interval", "0.5")
        first = control_plane.start_kindred(*flags)
        learned = wait_for(lambda: edges(first), "an edge")
        prometheus.kill()
    assert first.terminate() == 0
    second = control_plane.start_kindred(*flags)
    assert wait_for(lambda: edges(second), "the edge again") == learned
    assert learned == [("shop/web", "shop/cart", "measured")]
    second.kill()
