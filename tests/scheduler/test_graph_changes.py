"""Whoever follows the graph by its changes ends where one that reads it whole does."""

import random
from unittest.mock import patch

import pytest

from kindred.model.differences import changed_edges, changed_keys
from kindred.model.graph import Edge, Graph
from kindred.model.load import Load
from kindred.model.outside import is_outside, outside_key
from kindred.placement.ledger import Ledger
from kindred.routing.live.tracker import Tracker
from kindred.sandbox import objects
from kindred.scheduler.cache import graph as building
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.sources.graph import traffic_graph
from tests.scheduler.rig import Rig

KEYS = [f"{space}/{name}" for space in ("a", "a-b", "c") for name in ("web", "api", "db", "log")]


@pytest.mark.parametrize("seed", range(20))
def test_differences_are_those_of_the_sets(seed):
    chance = random.Random(seed)
    edges = [Edge(a, b, w) for a in "abc" for b in "xyz" for w in (1.0, 2.0)]
    old, new = (
        [chance.choice(edges[n : n + 2]) for n in range(0, 18, 2) if chance.random() < 0.8]
        for _ in range(2)
    )
    assert changed_edges(old, new) == (
        [edge for edge in old if edge not in new],
        [edge for edge in new if edge not in old],
    )
    one, other = ({e.source + e.target: e.weight for e in each} for each in (old, new))
    assert changed_keys(one, other) == {key for key, _ in one.items() ^ other.items()}


def change(rig, chance):
    key = chance.choice(KEYS)
    calls = ", ".join(f"{name}={chance.randint(1, 2)}" for name in chance.sample(KEYS, 2))
    routing = {"trafficDistribution": chance.choice(["PreferClose", "PreferSameNode", None])}
    match chance.randrange(10):
        case 0:
            rig.delete(chance.choice([objects.deployment, objects.service])(key))
        case 1:
            targets = [*KEYS, outside_key("10.9.9.9")]
            pairs = {(chance.choice(KEYS), chance.choice(targets)) for _ in range(3)}
            edges = (Edge(a, b, 5.0, "measured") for a, b in sorted(pairs) if a != b)
            rig.cache.set_measured(Graph(tuple(edges) * chance.randrange(2)), Load())
        case 2 | 3 | 4:
            rig.load(objects.service(key, spec=routing))
        case _:
            rig.load(objects.deployment(key, annotations={"kindred/depends-on": calls}))


def whole(state):
    known = state.index.workloads
    measured = state.graph_builder.measured.edges
    kept = (e for e in measured if e.source in known if e.target in known or is_outside(e.target))
    return state.index.located(traffic_graph(state.index.graph, prometheus=Graph(tuple(kept))))


def calls_of(tracker):
    return {key: tracker.situation(key)[:2] for key in tracker.services}


@pytest.mark.parametrize("seed", range(4))
def test_the_ledger_and_the_routing_follow_any_changes(seed):
    rig, chance = Rig(), random.Random(seed)

    def tracker():
        return Tracker(rig.cache, matters=lambda service: service.routing != "even")

    following, before = tracker(), {}
    for _ in range(100):
        change(rig, chance)
        rig.cache.refresh_graph(force=True)
        assert rig.state.graph == whole(rig.state)
        fresh = Ledger(rig.cache.snapshot(SnapshotBuffer()), rig.cache.policy)
        assert sorted(rig.ledger.edges, key=repr) == sorted(fresh.edges, key=repr)
        assert rig.ledger.services_of == fresh.services_of

        changed = set.union(*following.changes({}))
        (anew := tracker()).changes({})
        now = calls_of(following)
        assert now == calls_of(anew)
        assert all(following.services_of([key]) == anew.services_of([key]) for key in KEYS)
        assert changed >= changed_keys(before, now)
        before = now
    assert not rig.state.needs_resync


def test_a_change_during_the_merge_is_left_for_the_next_and_not_lost():
    rig = Rig()
    rig.load(*map(objects.deployment, ("web", "db", "log")))
    rig.cache.set_measured(Graph((Edge("default/web", "default/db", 5.0, "measured"),)), Load())
    rig.load(objects.deployment("db", annotations={"kindred/depends-on": "log"}))

    def merge(*args, **kwargs):
        rig.load(objects.deployment("log", annotations={"kindred/depends-on": "web"}))
        return traffic_graph(*args, **kwargs)

    with patch.object(building, "traffic_graph", side_effect=merge) as merged:
        rig.cache.refresh_graph()
    assert (merged.call_count, len(rig.ledger.edges)) == (1, 2)
    rig.cache.refresh_graph()
    assert len(rig.ledger.edges) == 3
