"""The standing target, with the production code among models of the controllers."""

from contextlib import ExitStack
from random import Random

import pytest

from kindred.model.node import HOSTNAME_LABEL
from kindred.model.pod import PodSpec
from kindred.placement.policy import Policy
from kindred.placement.traffic import Local
from kindred.planner.search import search
from kindred.sandbox import objects
from kindred.sandbox.practice import plain_shop
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.distance import Distance
from kindred.scheduler.planning.rooms import Rooms, Share
from kindred.scheduler.planning.state import PlanState
from testing.life import shapes
from testing.life.controllers import PRODUCTION, Pace
from testing.life.script import STEPS, Scenario, figures, live
from testing.life.simulated import Simulated
from tests.scheduler.rig import NODES, Rig, pod

CONTROLLER = "kindred.scheduler.planning.target_controller"


def app(name, *calls, cpu="1", replicas=1):
    annotations = {"kindred/depends-on": ", ".join(calls)} if calls else {}
    return objects.deployment(name, replicas=replicas, cpu=cpu, annotations=annotations)


class Site:
    def __init__(self, cluster):
        self.cluster, self.target = cluster, cluster.plans.target

    def where(self, name):
        with self.cluster.cache.read() as state:
            return state.ledger.placement_of(f"default/{name}")

    def finish(self, *names):
        keys = [f"default/{name}" for name in names]
        self.cluster.wait(lambda: all(map(self.cluster.is_complete, keys)), "the change")
        self.cluster.sleep(30)

    def release(self, *names):
        for name in names:
            self.cluster.release(f"default/{name}")
            self.finish(name)

    def scale(self, name, replicas):
        self.cluster.scale(f"default/{name}", replicas)
        self.finish(name)

    def waited(self):
        return self.cluster.metrics.waited.collect()[0].samples[0].value


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(cpus, apps, running=None, policy=Policy(), pace=PRODUCTION, services=()):  # noqa: B008
            """With `services`, each node is in a zone of its own."""
            nodes = [
                objects.node(f"n{n}", cpu=str(cpu), zone=f"z{n}" if services else "")
                for n, cpu in enumerate(cpus)
            ]
            running = running and {f"default/{key}": homes for key, homes in running.items()}
            scenario = Scenario(nodes, list(services), apps, [], running)
            cluster = Simulated(scenario, kindred=True, policy=policy, pace=pace, budget=0.3)
            stack.enter_context(cluster).sleep(30)
            return Site(cluster)

        yield start


@pytest.fixture
def slow_planner(monkeypatch):
    """As on a busy cluster, the pod comes before the plan for it."""
    monkeypatch.setattr(PlanningController, "_quick_is_due", _is_waited_for)


def _is_waited_for(planning, is_due=PlanningController._quick_is_due):
    return planning._is_needed() and is_due(planning)


def test_partners_on_full_nodes_meet_on_a_third_as_each_is_released(start):
    apps = [app("web", "db"), app("db"), app("idle0", cpu="3"), app("idle1", cpu="3")]
    running = {"web": {"n0": 1}, "db": {"n1": 1}, "idle0": {"n0": 1}, "idle1": {"n1": 1}}
    # The emptiest node would take only one of them.
    apps.append(app("idle2", cpu="5"))
    site = start([4, 4, 1.5, 8], apps, running | {"idle2": {"n3": 1}})
    assert site.target.placement == {"default/web": {"n3": 1}, "default/db": {"n3": 1}}
    assert site.target.off_target("default/web") == 1
    site.release("web")
    assert (site.where("web"), site.where("db")) == ({"n3": 1}, {"n1": 1})
    site.release("db")
    assert site.where("db") == {"n3": 1}


@pytest.mark.parametrize("first", ["web", "db"])
def test_a_gain_that_can_be_had_now_is_not_left_to_the_partner(start, first):
    site = start([4, 4], [app("web", "db"), app("db")], {"web": {"n0": 1}, "db": {"n1": 1}})
    site.release(first)
    assert site.where("web") == site.where("db")


def test_a_release_keeps_its_slots_and_waits_for_no_plan(start):
    apps = [app("web", "db", replicas=8), app("db", replicas=4)]
    site = start([4] * 4, apps)
    before, waited = (site.where("web"), site.where("db")), site.waited()
    assert sorted(before[0].values()) == [2] * 4
    site.release("db")
    assert site.waited() == waited
    site.release("web")
    assert (site.where("web"), site.where("db")) == before


@pytest.mark.parametrize("full", range(3))
def test_old_pods_on_full_nodes_go_first_so_that_a_release_keeps_its_slots(start, full):
    web, db = app("web", "db", replicas=3), app("db", replicas=3)
    db["metadata"]["annotations"] = {"kindred/pin": "true"}
    homes = {f"n{number}": 1 for number in range(3)}
    cpus = [3 - (number == full) for number in range(3)]
    site = start([*cpus, 8], [web, db], {"web": homes, "db": homes}, pace=Pace(5, 0))
    site.release("web")
    assert site.where("web") == homes


@pytest.mark.parametrize("full", range(3))
def test_the_deletion_order_follows_room_that_others_take_later(start, full):
    web, db = app("web", "db", replicas=3), app("db", replicas=3)
    db["metadata"]["annotations"] = {"kindred/pin": "true"}
    homes = {f"n{number}": 1 for number in range(3)}
    site = start([3, 3, 3, 8], [web, db], {"web": homes, "db": homes}, pace=Pace(5, 0))
    late = app("late")
    late["spec"]["template"]["spec"]["nodeSelector"] = {HOSTNAME_LABEL: f"n{full}"}
    site.cluster.create(late)
    site.finish("late")
    site.release("web")
    assert site.where("web") == homes


@pytest.mark.parametrize(("callers", "settled"), [(4, True), (2, False)])
def test_a_workload_returns_to_its_slots_before_a_partner_that_is_scaled_down_a_little(
    start, callers, settled
):
    site = start([8] * 6, [app("web", "db", replicas=6), app("db", replicas=6)])
    site.scale("web", callers)
    assert site.target.is_settled("default/db") == settled


def test_the_distance_from_the_target_is_shown(start):
    site = start([4, 4], [app("web", "db"), app("db")], {"web": {"n0": 1}, "db": {"n1": 1}})
    distance = Distance(site.cluster.cache, site.target)
    assert distance.measure() == (1, Local(0.0, 1.0), Local(1.0, 1.0))
    site.release("web")
    assert distance.measure() == (0, Local(0.0, 0.0), Local(0.0, 0.0))


def test_room_is_kept_for_a_scale_up_but_keeps_no_pod_pending(start):
    site = start([4] * 6, [app("web", "db", replicas=3, cpu="2"), app("db", replicas=3)])
    homes = site.where("web")
    site.scale("web", 1)
    site.scale("db", 1)
    site.cluster.create(app("batch", replicas=3, cpu="3"))
    site.finish("batch")
    assert site.where("batch").keys().isdisjoint(homes)
    site.scale("batch", 5)
    assert len(site.where("batch").keys() & homes.keys()) == 2


def test_a_peak_is_forgotten_after_a_day(start, monkeypatch):
    monkeypatch.setattr(f"{CONTROLLER}._PEAK_SECONDS", 200.0)
    site = start([4] * 3, [app("web", "db", replicas=3), app("db", replicas=3)])
    site.scale("web", 1)
    assert sum(site.target.placement["default/web"].values()) == 3
    site.cluster.sleep(500)
    assert site.target.placement["default/web"] == site.where("web")


def test_a_drained_nodes_partners_go_on_together(start):
    apps = [app("web", "db"), app("db"), app("idle", cpu="5")]
    site = start([4, 1.5, 8], apps, {"web": {"n0": 1}, "db": {"n0": 1}, "idle": {"n2": 1}})
    site.cluster.drain("n0", every=5.0)
    site.finish("web", "db")
    assert site.where("web") == site.where("db") == {"n2": 1}


def test_the_target_follows_a_drain_without_a_search(start, monkeypatch):
    site = start([4] * 3, [app("web", "db"), app("db")])
    monkeypatch.setattr(f"{CONTROLLER}._LEAST_REST", 1e6)
    (node,) = site.where("web")
    site.cluster.drain(node)
    site.finish("web", "db")
    assert node not in site.where("web")
    assert site.target.placement == {f"default/{name}": site.where(name) for name in ("web", "db")}


def test_a_pod_with_no_plan_keeps_out_of_the_headroom(start, monkeypatch):
    apps = [app("web", "db"), app("db"), app("idle", cpu="3"), app("job")]
    running = {"web": {"n0": 1}, "db": {"n0": 1}, "idle": {"n1": 1}, "job": {"n1": 1}}
    site = start([5, 5, 0.5], apps, running)
    monkeypatch.setattr(PlanningController, "_quick_is_due", lambda _: False)
    waited = site.waited()
    site.release("job")
    assert (site.where("job"), site.waited()) == ({"n1": 1}, waited)


def test_no_call_is_given_up_for_headroom_on_nodes_that_hold_a_handful_of_pods(start):
    apps = [app("a", "b=10", "c=10", "d=1"), *map(app, "bcd")]
    site = start([4.5] * 2, apps)
    assert len({node for name in "abcd" for node in site.where(name)}) == 1


def test_routing_that_kindred_sets_unsettles_no_workload(start, monkeypatch):
    labelled = objects.namespace("default", labels={"kindred/routing": "enabled"})
    apps = [app("web", "db", replicas=3), app("db", replicas=3)]
    managing = Policy(manage_routing=True)
    site = start([8] * 3, apps, policy=managing, services=[labelled, objects.service("db")])
    monkeypatch.setattr(f"{CONTROLLER}._LEAST_REST", 1e6)
    with site.cluster.cache.read() as state:
        assert state.ledger.services["default/db"].routing == "local"
    site.cluster.create(objects.service("db"))
    site.cluster.cache.refresh(force=True)
    assert state.ledger.services["default/db"].routing == "even"
    assert site.target.is_settled("default/web")
    assert site.target.is_settled("default/db")


def test_with_the_goal_cost_releases_empty_nodes(start):
    names = [f"app{number}" for number in range(6)]
    running = {name: {f"n{number // 2}": 1} for number, name in enumerate(names)}
    site = start([8] * 3, list(map(app, names)), running, Policy(goal="cost"))
    site.release(*names)
    assert len({node for name in names for node in site.where(name)}) == 1


@pytest.mark.parametrize(("weight", "moves"), [(1, False), (5, True)])
def test_a_light_replica_is_moved_only_for_a_gain_that_pays_an_average_ones_price(
    start, weight, moves
):
    apps = [app("a", "b=100"), app("b"), app("c", f"d={weight}"), app("d")]
    site = start([16] * 2, apps, {name: {f"n{int(name == 'd')}": 1} for name in "abcd"})
    assert (site.target.placement["default/c"] == site.target.placement["default/d"]) == moves


def test_noise_in_the_weights_leaves_the_target_alone(start):
    site = start([4] * 4, [app(name, cpu="2") for name in "abcd"])
    site.cluster.annotate("default/a", {"kindred/depends-on": "b=10, c=10"})
    site.cluster.sleep(60)
    target = dict(site.target.placement)
    assert target["default/a"] in (target["default/b"], target["default/c"])
    for noise in (0.01, -0.01):
        site.cluster.annotate(
            "default/a", {"kindred/depends-on": f"b={10 + noise}, c={10 - noise}"}
        )
        site.cluster.sleep(60)
        assert site.target.placement == target
    site.cluster.annotate("default/a", {"kindred/depends-on": "d=100"})
    site.cluster.sleep(60)
    assert site.target.placement["default/a"] == site.target.placement["default/d"]


@pytest.mark.usefixtures("slow_planner")
def test_a_caller_does_not_go_ahead_of_another_if_that_overloads_an_endpoint(start):
    apps = [app("a", "api", "a-db=50"), app("b", "api", "b-db=50"), app("api", replicas=2)]
    for name in ("a-db", "b-db"):
        apps.append(app(name))
        apps[-1]["metadata"]["annotations"] = {"kindred/pin": "true"}
    running = {"a": {"n0": 1}, "b-db": {"n0": 1}, "b": {"n1": 1}, "a-db": {"n1": 1}}
    by_zone = objects.service("api", spec={"trafficDistribution": "PreferClose"})
    site = start([8, 8], apps, running | {"api": {"n0": 1, "n1": 1}}, services=[by_zone])
    assert site.target.placement["default/a"] == site.where("b")
    site.release("a")
    assert site.where("a") != site.where("b")


@pytest.mark.usefixtures("slow_planner")
def test_a_target_found_on_a_full_cluster_does_not_outrank_the_spread_rule(start, monkeypatch):
    apps = [app("web", "db", replicas=3), app("db"), app("batch", replicas=2, cpu="4")]
    running = {"web": {"n0": 3}, "db": {"n0": 1}, "batch": {"n1": 1, "n2": 1}}
    site = start([8, 4, 4], apps, running)
    monkeypatch.setattr(f"{CONTROLLER}._LEAST_REST", 1e6)
    site.scale("batch", 0)
    assert site.target.placement["default/web"] == {"n0": 3}
    site.release("web")
    assert site.where("web") == {"n0": 1, "n1": 1, "n2": 1}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("full", ["", "b1"])
def test_a_slot_is_not_taken_in_the_zone_of_a_replica_that_is_off_target(monkeypatch, full, large):
    monkeypatch.setattr(PlanState, "is_large", large)
    rig, names = Rig(), ["a1", "a2", "b1", "b2", "c1"]
    for name in NODES:
        rig.delete(objects.node(name))
    rig.load(*(objects.node(name, zone=name[0]) for name in names))
    rig.load(app("web", "db", replicas=3), app("db"))
    rig.load(pod("web-0", "a2"), pod("web-1", "c1"), pod("db-0", "a1"), new := pod("web-2"))
    rig.now += 10
    rig.cache.refresh(force=True)
    slots = {"default/web": {"a1": 1, "b1": 1, "c1": 1}, "default/db": {"a1": 1}}
    target = rig.plans.target
    target.publish(slots, slots, target.changes, workloads=rig.ledger.workloads, emptying=())
    assert rig.plans.follows_target("default/web")
    chosen = rig.choose(new, [name for name in names if name != full]).decision.node
    assert chosen == ("b2" if full else "b1")


def test_rooms_that_are_kept_up_to_date_equal_those_worked_out_afresh():
    random, rooms, spec = Random(0), Rooms(), PodSpec(requests={"cpu": 100, "memory": 7})

    def counts():
        return {node: random.randint(1, 2) for node in random.sample("uvwxyz", 4)}

    for _ in range(200):
        share = Share(spec, random.choice([5, 5, 5, 9]), 0.0, counts(), counts(), expecting=False)
        rooms.put(random.choice("ab"), share if random.random() < 0.9 else None)
        afresh = Rooms()
        for key, share in rooms.shares.items():
            afresh.put(key, share)
        assert rooms.by_name(without=()) == afresh.by_name(without=())


def test_each_part_of_a_large_cluster_is_searched_again_after_the_nodes_change(start, monkeypatch):
    monkeypatch.setattr(f"{CONTROLLER}._MOST_PODS", 2)
    site = start([4] * 2, [app("a", "b"), app("b"), app("c", "d"), app("d")])

    def settled():
        return [site.target.is_settled(f"default/{name}") for name in "ac"]

    assert all(settled())
    site.cluster.create(objects.node("n2"))
    site.cluster.wait(lambda: any(settled()), "the first part")
    assert settled() == [True, False]
    site.cluster.create(objects.node("n3"))
    site.cluster.sleep(60)
    assert all(settled())


def test_a_workload_that_changes_during_the_search_is_not_settled(start, monkeypatch):
    site = start([4] * 2, [app("web", "db"), app("db")])
    assert site.target.is_settled("default/web")

    def changing(task, effort):
        site.cluster.annotate("default/web", {"kindred/max-share": "1"})
        monkeypatch.setattr(f"{CONTROLLER}._LEAST_REST", 1e6)
        return search(task, effort)

    monkeypatch.setattr("testing.life.simulated.search", changing)
    site.target.outdate()
    site.cluster.sleep(30)
    assert not site.target.is_settled("default/web")


def test_a_workload_that_fits_nowhere_does_not_cost_the_others_their_peaks(start):
    site = start([4] * 3, [app("web", "db", replicas=3), app("db", replicas=3)])
    site.scale("web", 1)
    site.cluster.create(app("huge", "db", cpu="64"))
    site.cluster.sleep(30)
    assert sum(site.target.placement["default/web"].values()) == 3


def test_a_peak_that_never_fitted_does_not_cost_the_others_theirs(start):
    apps = [app("web", "db", replicas=3), app("db", replicas=3), app("greedy", "db", cpu="2")]
    site = start([4] * 3, apps)
    site.scale("web", 1)
    site.cluster.scale("default/greedy", 50)
    site.cluster.sleep(30)
    site.scale("greedy", 1)
    site.cluster.sleep(60)
    assert sum(site.target.placement["default/web"].values()) == 3


def test_the_search_rests_after_a_workload_is_pinned(start, monkeypatch):
    monkeypatch.setattr(f"{CONTROLLER}._PEAK_SECONDS", 100.0)
    monkeypatch.setattr(f"{CONTROLLER}._MOST_DOUBLINGS", 1)
    site, searches = start([4] * 2, [app("web", "db"), app("db")]), []
    site.cluster.annotate("default/db", {"kindred/pin": "true"})
    site.cluster.sleep(30)
    monkeypatch.setattr(
        "testing.life.simulated.search", lambda *asked: searches.append(asked) or search(*asked)
    )
    site.cluster.sleep(150)
    assert len(searches) == 1


def test_a_standby_keeps_nothing_of_deleted_workloads():
    rig = Rig()
    rig.load(app("db"))
    for name in ("a", "b", "c"):
        documents = app(name, "db", "absent"), pod(f"{name}-0", "n1")
        rig.load(*documents)
        rig.cache.refresh(force=True)
        for document in documents:
            rig.delete(document)
        rig.cache.refresh(force=True)
    assert {*rig.plans.target._touched, *rig.plans.target.stale} == {"default/db"}


def test_a_generated_cluster_keeps_its_saving_and_beats_a_hard_zone_spread():
    # Its nodes hold a few dozen pods. With a handful, a surge often finds no room at all.
    shape = shapes.Shape(6, 120, (1, 2, 3, 4, 6, 9), silent=0.3, full=0.7)
    scenario, steps = shapes.generated(shape, seed=1), ("start", *STEPS)
    with Simulated(scenario, kindred=True, budget=1, steps_per_second=3_000_000) as cluster:
        ours = [found for _, found in live(cluster, scenario, steps, seed=1)]
    peer = shapes.for_default_scheduler(scenario, hard_spread=True)
    with Simulated(peer, kindred=False, budget=0) as cluster:
        theirs = [found for _, found in live(cluster, peer, steps, seed=1)]
    assert ours[-1].node >= 0.9 * ours[0].node > theirs[-1].node
    assert sum(found.zone for found in ours) > sum(found.zone for found in theirs)
    assert max(found.peak for found in ours) <= 1.5 + 1e-9


def test_an_application_with_inferred_calls_gets_the_routing_that_was_planned_for():
    items = plain_shop()

    def of(*kinds):
        return [item for item in items if item["kind"] in kinds]

    of("Namespace")[0]["metadata"]["labels"] = {"kindred/routing": "enabled"}
    for item in of("Deployment"):
        item["spec"]["template"]["spec"]["schedulerName"] = "kindred"
        item["spec"]["template"]["metadata"].setdefault("annotations", {})
        item["spec"].setdefault("replicas", 1)
    scenario = Scenario(of("Node"), of("Namespace", "Service"), of("Deployment"), edges := [])
    with Simulated(scenario, kindred=True, budget=0) as cluster:
        with cluster.cache.read() as state:
            edges += state.ledger.edges
            planned = figures(edges, state.ledger.placement(), state.index.nodes, None)
        assert cluster.checkpoint().node == pytest.approx(planned.node, abs=0.03)
