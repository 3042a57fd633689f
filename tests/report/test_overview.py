"""The figures of the cluster page."""

import pytest

from kindred.model.graph import Graph, Notice, Service
from kindred.model.load import Load, NodeLoad
from kindred.model.plan import Plan
from kindred.model.snapshot import Snapshot
from kindred.placement.policy import Policy
from kindred.rebalance.moves import Move
from kindred.report.overview import PageData, overview
from kindred.report.page_advice import page_advice
from tests.builders import edge, node, pods, snapshot, workload

WEB, DB = workload("web", 2), workload("db", 2)


def seen(*webs, load=None, **fields):
    running = [*pods(DB, "a", "b"), *pods(WEB, *webs)]
    nodes = [node(name, zone="z") for name in "abc"]
    cluster = snapshot(nodes, [WEB, DB], running, [edge("web", "db")], load=load or Load())
    return overview(PageData(snapshot=cluster, **fields))


def test_an_empty_cluster_claims_no_figure():
    page = overview(PageData(snapshot=Snapshot()))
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
    moves = [Move(WEB.key, "c", "b"), Move(WEB.key, "a", "gone"), Move("shop/gone", "a", "b")]
    page = seen("a", "c", moves=moves)
    assert (page.now.traffic, page.planned.traffic) == ((0.5, 1, 1.5), (1, 1, 1))
    page = seen("a", "c", moves=moves, moves_ahead=False)
    assert (page.planned, len(page.view.scenes), page.moves) == (None, 1, moves)


def test_pressure_counts_towards_hot_and_unknown_load_stays_unknown():
    busy = NodeLoad({"cpu": 0.6}, 0, pressure={"cpu": 0.2})
    page = seen("a", "b", load=Load({"a": busy, "b": NodeLoad({"cpu": 0.6}, 0)}))
    shown = [(one.used, one.hot) for one in page.view.nodes]
    assert shown == [({"cpu": 0.6}, True), ({"cpu": 0.6}, False), ({}, False)]
    assert (page.size.hot, page.size.nodes_in_use) == (1, 2)


def test_replicas_with_no_room_come_before_mistakes_and_the_list_is_bounded():
    big = workload("big", 2, cpu=9000)
    graph = Graph(notices=tuple(Notice(big.key, "BadWeight", str(i)) for i in range(50)))
    cluster = Snapshot({"a": node("a")}, {big.key: big}, graph=graph)
    page = overview(PageData(snapshot=cluster, plan=Plan({}, {big.key: 2}), waiting={big.key: 2}))
    assert page.mistakes[0] == (big.key, "No room for 2 replicas (1 node: not enough cpu)")
    assert (page.unplaced, len(page.mistakes), page.all_mistakes) == (2, 20, 51)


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
    page = overview(PageData(snapshot=cluster, policy=Policy(manage_routing=True)))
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
