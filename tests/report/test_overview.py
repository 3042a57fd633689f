"""The figures of the cluster page."""

import random

import pytest
from msgspec.structs import replace

from kindred.model.graph import Graph, Notice, Service
from kindred.model.load import Load, NodeLoad
from kindred.model.node import Taint
from kindred.model.plan import Plan
from kindred.placement.policy import Policy
from kindred.placement.replicas import status_of, statuses_of
from kindred.placement.routing import delivered
from kindred.rebalance.moves import Move, Step
from kindred.report.overview import Overviews, PageData, Problem
from kindred.report.page_advice import Advised, page_advice
from tests.builders import edge, node, pods, snapshot, workload

WEB, DB = workload("web", 2), workload("db", 2)


def data(cluster, **fields):
    return PageData(snapshot=cluster, statuses=statuses_of(cluster), **fields)


def overview(data):
    return Overviews().make(data, Advised())


def steps(*moves):
    return [Step(((move,),), 1.0) for move in moves]


def seen(*webs, load=None, **fields):
    running = [*pods(DB, "a", "b"), *pods(WEB, *webs)]
    nodes = [node(name, zone="z") for name in "abc"]
    cluster = snapshot(nodes, [WEB, DB], running, [edge("web", "db")], load=load or Load())
    return overview(data(cluster, **fields))


def test_an_empty_cluster_claims_no_figure():
    page = overview(PageData())
    assert (page.now.traffic, page.planned, page.size.nodes) == (None, None, 0)


@pytest.mark.parametrize("webs", [("a",), ("a", "")], ids=["no pod yet", "a pending pod"])
def test_waiting_replicas_are_planned_onto_their_slots(webs):
    page = seen(*webs, plan=Plan({WEB.key: {"a": 1, "b": 1}}), waiting={WEB.key: 1})
    assert (page.now.traffic, page.planned.traffic) == ((1, 1, 2), (1, 1, 1))
    assert [scene.pods[1] for scene in page.view.scenes] == [[(0, 1)], [(0, 1), (1, 1)]]
    assert [one.replicas for one in page.view.workloads] == [2, 2]


def test_an_outdated_plan_adds_no_more_than_is_waiting_and_only_on_known_nodes():
    page = seen("a", plan=Plan({WEB.key: {"gone": 1, "c": 3}}), waiting={WEB.key: 1, "shop/x": 1})
    assert page.view.scenes[1].pods[2] == [(1, 1)]


def test_only_moves_that_are_still_ahead_count_as_planned():
    moves = steps(Move(WEB.key, "c", "b"))
    page = seen("a", "c", steps=moves)
    assert (page.now.traffic, page.planned.traffic) == ((0.5, 1, 1.5), (1, 1, 1))
    page = seen("a", "c", steps=moves, steps_ahead=False)
    assert (page.planned, len(page.view.scenes), page.steps) == (None, 1, moves)


def test_moves_that_the_cluster_has_overtaken_are_left_out():
    big = workload("big", 3, cpu=2500)
    cordoned = node("cordoned", taints=(Taint("node.kubernetes.io/unschedulable"),))
    cluster = snapshot([*map(node, "abcd"), cordoned], [big], pods(big, *"abc"))
    first, *overtaken = steps(
        Move(big.key, "a", "d"),
        # The first has taken the room, and the pod.
        Move(big.key, "b", "d"),
        Move(big.key, "a", "b"),
        Move(big.key, "b", "cordoned"),
        Move(big.key, "b", "gone"),
        Move("shop/gone", "b", "a"),
    )
    trade = Step(((Move(big.key, "b", "c"), Move(big.key, "c", "b")),), 1.0)
    page = overview(data(cluster, steps=[first, *overtaken, trade]))
    assert (page.steps, page.overtaken) == ([first, trade], 5)
    assert max(cpu for cpu, _ in page.view.scenes[1].requested) == 0.625


def test_in_a_stuck_rollout_old_pods_hold_room_and_take_the_calls():
    web = workload("web", 2, outdated=frozenset({"old"}))
    running = [
        *pods(DB, "a", "b", ready=True),
        *pods(web, "a", "b", revision="old", ready=True),
        *pods(web, "c", start=2, revision="new"),
        *pods(web, "d", start=3, revision="old", ready=True, terminating=True),
    ]
    page = overview(data(snapshot(map(node, "abcde"), [web, DB], running, [edge("web", "db")])))
    assert [len(there) for there in page.view.scenes[0].pods] == [2, 2, 1, 1, 0]
    assert (page.now.traffic, page.size.nodes_in_use, page.size.waiting) == ((1, 1, 1), 4, 0)


@pytest.mark.parametrize("seed", range(10))
def test_reused_figures_equal_fresh_ones_and_the_models(seed):
    chance, names = random.Random(seed), [f"w{n}" for n in range(8)]
    nodes = [node(f"n{n}", zone=f"z{n % 3}") for n in range(6)]
    workloads = [workload(name, 3) for name in names]

    def placed(one):
        return status_of(one, pods(one, *(n.name for n in chance.choices(nodes, k=3)), ready=True))

    def calls():
        pairs = {tuple(chance.sample(names, 2)) for _ in range(10)}
        return [edge(a, b, chance.randint(1, 3), service=f"shop/{b}") for a, b in sorted(pairs)]

    def services():
        routings = ("even", "zone", "local")
        return {w.key: Service(w.key, (w.key,), chance.choice(routings)) for w in workloads}

    cluster = snapshot(nodes, workloads, edges=calls(), services=services())
    statuses, overviews = {one.key: placed(one) for one in workloads}, Overviews()
    for _ in range(12):
        one, moved = chance.choice(workloads), node(chance.choice(nodes).name, zone="z0")
        statuses = statuses | {one.key: placed(one)}
        cluster = replace(
            cluster,
            **chance.choice(
                [
                    {},
                    {"graph": Graph(tuple(calls()))},
                    {"services": services()},
                    {"nodes": {**cluster.nodes, moved.name: moved}},
                ]
            ),
        )
        now = PageData(snapshot=cluster, statuses=statuses)
        assert (page := overviews.make(now, Advised())) == overview(now)
        placement = {key: status.serving for key, status in statuses.items()}
        whole = delivered(cluster.graph.edges, cluster.services, placement, cluster.nodes, Policy())
        assert page.now.traffic == pytest.approx(whole[:3])


def test_pressure_counts_towards_hot_and_unknown_load_stays_unknown():
    busy = NodeLoad({"cpu": 0.6}, 0, pressure={"cpu": 0.2})
    page = seen("a", "b", load=Load({"a": busy, "b": NodeLoad({"cpu": 0.6}, 0)}))
    shown = [(one.used, one.hot) for one in page.view.nodes]
    assert shown == [({"cpu": 0.6}, True), ({"cpu": 0.6}, False), ({}, False)]
    assert (page.size.hot, page.size.nodes_in_use) == (1, 2)


def test_replicas_with_no_room_come_before_mistakes_and_the_list_is_bounded():
    big = workload("big", 2, cpu=9000)
    graph = Graph(notices=tuple(Notice(big.key, "BadWeight", str(i)) for i in range(500)))
    cluster = replace(snapshot([node("a")], [big], pods(big, "", "")), graph=graph)
    plan = {"plan": Plan({}, {big.key: 2}), "waiting": {big.key: 2}}
    page = overview(data(cluster, unplaced={big.key: "too big"}, **plan))
    assert page.problems[0] == Problem(
        big.key, "No room for 2 replicas", "By Kindred's plan: too big"
    )
    assert (page.size.waiting, len(page.problems), page.all_problems) == (2, 200, 501)


def three_zones(dbs, **service):
    web, db = workload("web", 3), workload("db", len(dbs))
    return snapshot(
        [node(name, zone=name) for name in "abc"],
        [web, db],
        [*pods(web, *"abc", ready=True), *pods(db, *dbs, ready=True)],
        [edge("web", "db", service=db.key, bytes_per_second=3e7)],
        services={db.key: Service(db.key, (db.key,), **service)},
    )


def test_now_has_the_routing_in_force_even_where_kindred_would_set_another():
    cluster = three_zones("abc", options=("local", "zone"))
    page = overview(data(cluster, policy=Policy(manage_routing=True)))
    assert page.now.traffic == pytest.approx((1 / 3, 1 / 3, 1))
    assert page.view.scenes[0].local == [(0.3333, 0.3333)]
    assert list(page_advice(cluster, Policy(manage_routing=True))) == []


@pytest.mark.parametrize(
    ("dbs", "change", "gain"),
    [
        ("abc", "label namespace shop kindred/routing=enabled", "100.0% in the zone"),
        ("a", "shop/db: 3 replicas instead of 1", "save $520.88 a month"),
        ("aabbc", "Run 6 replicas of shop/db", "loses $525.60 a month"),
    ],
)
def test_it_says_what_would_keep_more_calls_local(dbs, change, gain):
    *_, last = page_advice(three_zones(dbs), Policy())
    assert (change in last.change, gain in last.gain, [*last.workloads]) == (
        True,
        True,
        ["shop/db"],
    )
