"""Connections that are older than the agents: seen, and not counted."""

import pytest
from msgspec.structs import replace

from kindred.agent.protocol import Health
from kindred.model.graph import Edge, Graph
from kindred.placement.policy import Policy
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from kindred.sandbox import objects
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.sources.graph import measured_graph
from kindred.sources.prometheus.learned import Learned
from tests.agent.support import CART, MAIL, MB, WEB, World
from tests.scheduler.rig import pod

DB = "outside:default/db"
POOL = ("10.0.1.1", "172.16.0.5", "", 0)


def carried(**sizes):
    """By the interfaces of web on a1 and of mail on b1, each second."""
    addresses = {"web": "10.0.1.1", "mail": "10.0.3.9"}
    return {"uncounted": {addresses[name]: 30 * size for name, size in sizes.items()}}


def with_database(made, zone):
    made.start("mail-1", "b1", "10.0.3.9")
    made.now += 30
    endpoints = [{"addresses": ["172.16.0.5"], "zone": zone}]
    metadata = {"name": "db", "labels": {"kubernetes.io/service-name": "db"}}
    made.load(objects.service("db", spec={"selector": None}))
    made.load({"kind": "EndpointSlice", "metadata": metadata, "endpoints": endpoints})


def planned_zone(made, goal="traffic"):
    """Of web, if nothing else may move and it has zone a to itself."""
    for name, node in (("cart-1", "a1"), ("cart-2", "a2")):
        made.delete(pod(name, node))
    snapshot = made.cache.snapshot(SnapshotBuffer())
    workloads = {key: replace(one, pinned=key != WEB) for key, one in snapshot.workloads.items()}
    task = Task(
        snapshot=replace(snapshot, workloads=workloads), policy=Policy(goal=goal), move_running=True
    )
    (node,) = search(task, Effort(steps=5000)).placement[WEB]
    return node[0]


@pytest.mark.parametrize("goal", ["traffic", "cost"])
@pytest.mark.parametrize("zone", ["a", ""])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (carried(web=30 * MB), "a"),
        (carried(web=1000), "b"),
        ({"health": Health(link_bytes=30 * 31 * MB)}, "a"),
    ],
)
def test_an_old_pool_holds_its_caller_unless_it_is_idle(world, goal, zone, fields, expected):
    with_database(world, zone)
    world.reports(3, fields, a1=[POOL, ("10.0.1.1", "10.0.3.9", "", MB)], b1=[])
    assert world.edges[WEB, DB].bytes_per_second is None
    assert planned_zone(world, goal) == expected


def test_with_no_figure_for_it_no_counted_call_outbids_it(world):
    with_database(world, "a")
    world.reports(a1=[POOL, ("10.0.1.1", "10.0.3.9", "", 50 * MB)], b1=[])
    assert planned_zone(world) == "a"


def test_an_old_connection_to_another_zone_pulls_nobody(world):
    with_database(world, "a")
    old = ("10.0.1.1", "10.0.3.9", "", 0)
    world.reports(3, carried(web=30 * MB, mail=30 * MB), a1=[POOL, old], b1=[old])
    # The caller's bytes are not claimed twice.
    assert [world.edges[WEB, key].uncounted for key in (DB, MAIL)] == pytest.approx([15 * MB] * 2)
    assert planned_zone(world) == "a"


def test_the_quieter_end_bounds_a_connection_within_the_cluster(world):
    old = ("10.0.1.1", "10.0.2.2", "", 0)
    fields = {"uncounted": {"10.0.1.1": 30 * MB, "10.0.2.2": 30_000}}
    traffic = world.reports(3, fields, a1=[old], a2=[old], b1=[])
    edge = world.edges[WEB, CART]
    assert (edge.weight, edge.uncounted) == pytest.approx((1000, 1000))
    assert traffic.edges == ()


def test_it_outlasts_a_restart_and_gives_way_to_the_count(world):
    with_database(world, "a")
    world.reports(100, carried(web=30 * MB), a1=[POOL])
    standby = World()
    with_database(standby, "a")
    standby.collector.learned = Learned.decode(world.collector.learned.encode())
    standby.poll()
    assert standby.edges[WEB, DB] == world.edges[WEB, DB]
    for _ in range(14):
        world.reports(1, a1=[(*POOL[:3], 30 * MB)])
        assert world.edges[WEB, DB].weight >= 29.9 * MB
    edge = world.edges[WEB, DB]
    assert (edge.weight, edge.bytes_per_second, edge.uncounted) == pytest.approx(
        (30 * MB, 30 * MB, 0)
    )


def test_a_mesh_that_knows_its_bytes_is_believed():
    seen = Edge(WEB, CART, 1.0, "measured", uncounted=9 * MB)
    mesh = Edge(WEB, CART, 50.0, "measured", bytes_per_second=5 * MB)
    (edge,) = measured_graph(prometheus=Graph((mesh,)), agents=Graph((seen,))).edges
    assert (edge.weight, edge.bytes_per_second, edge.uncounted) == (5 * MB, 5 * MB, 0)
