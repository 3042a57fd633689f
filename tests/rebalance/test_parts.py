"""The service takes a large cluster a part at a time."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import replace

from kindred.model.load import Load, NodeLoad
from kindred.placement.excerpt import Excerpt
from kindred.placement.objective import evaluate
from kindred.placement.policy import Policy
from kindred.rebalance import parts
from kindred.rebalance.eviction_filter import NOT_OPTED_IN, OPT_IN
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import Limits
from kindred.rebalance.live import round as rounds
from kindred.rebalance.live.client import ServiceClient
from kindred.rebalance.trend import Trend, assume_load
from kindred.sandbox import objects
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.replication.cooldowns import Cooldowns

SPACES = ("a", "b", "c", "closed")


def cluster(policy=None):
    """In each namespace, `web` calls `db` from other nodes. Each has two replicas."""
    cache = SchedulerCache(policy or Policy(), scheduler="kindred")
    with cache.read() as state:
        load = state.index.load
    for number in range(8):
        load(objects.node(f"n{number}"))
    for first, space in enumerate(SPACES):
        load(objects.namespace(space, labels={} if space == "closed" else {OPT_IN: "enabled"}))
        for place, name in enumerate(("web", "db")):
            calls = {"kindred/depends-on": "db"} if name == "web" else {}
            made = objects.deployment(f"{space}/{name}", replicas=2, annotations=calls)
            load(made | {"kind": "StatefulSet"})
            owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name}
            for number in range(2):
                pod = made["spec"]["template"]
                identity = {"name": f"{name}-{number}", "uid": f"{space}-{name}-{number}"}
                owned = {"namespace": space, "ownerReferences": [owner | {"controller": True}]}
                ready = {"type": "Ready", "status": "True"}
                load(
                    {
                        "apiVersion": "v1",
                        "kind": "Pod",
                        "metadata": pod["metadata"] | identity | owned,
                        "spec": pod["spec"] | {"nodeName": f"n{first + 2 * place + number}"},
                        "status": {"phase": "Running", "conditions": [ready]},
                    }
                )
    cache.refresh(force=True)
    return cache


def client_of(cache):
    return ServiceClient(Mock(request=lambda *_: b'{"items": []}'), cache)


def proposed(cache, turns):
    journal = Journal(Cooldowns(), cooldown=600)
    made = rounds.Round(
        cache, SnapshotBuffer(), client_of(cache), Limits(), journal, Trend(), turns
    )
    made.propose(stop=lambda: False)
    return made


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(rounds, "WHOLE_PODS", 10)
    monkeypatch.setattr(parts, "PART_PODS", 5)


def test_each_application_has_its_turn_and_gains_what_it_does_in_the_whole_cluster():
    cache, turns = cluster(), parts.Parts()
    for space in "abca":
        made = proposed(cache, turns)
        moves = [move for step in made.steps for move in step.moves]
        assert {move.workload.partition("/")[0] for move in moves} == {space}
        assert sum(step.local for step in made.steps) == pytest.approx(1 / len(SPACES))
        assert (made.movable, made.staying) == (4, Counter({NOT_OPTED_IN: 4}))
        assert [each.result for each in made.dry_run()].count("moved") == len(moves)

        with cache.read() as state:
            ledger, pods = state.ledger, dict(state.ledger.pods)
        cost = evaluate(ledger).total
        for move in moves:
            members = ledger.members[move.workload].values()
            ledger.place(next(pod for pod in members if pod.node == move.source), move.target)
        assert cost - evaluate(ledger).total == pytest.approx(sum(s.gain for s in made.steps))
        for pod in pods.values():
            ledger.put_pod(pod)


def test_a_partner_outside_the_part_stays(monkeypatch):
    monkeypatch.setattr(parts, "PART_PODS", 2)
    cache, turns = cluster(), parts.Parts()
    for key in ("a/db", "a/web"):
        steps = proposed(cache, turns).steps
        assert {move.workload for step in steps for move in step.moves} == {key}


def test_to_save_nodes_the_tenants_of_the_emptiest_come_first(monkeypatch):
    monkeypatch.setattr(parts, "PART_PODS", 1)
    cache, turns = cluster(Policy(goal="cost")), parts.Parts()
    keys = [f"{space}/{name}" for space in "abc" for name in ("web", "db")]
    found = [turns.next(client_of(cache).reading, keys) for _ in range(3)]
    assert found == [{"a/web"}, {"c/db"}, {"a/web", "b/web"}]


def test_a_part_goes_by_the_cautious_load_as_the_whole_cluster_does():
    cache = cluster()
    hot = NodeLoad(used={"cpu": 0.9}, pressure={"cpu": 0.2}, sampled_at=1e12)
    cautious = Load(nodes={"n1": replace(hot, used={"cpu": 0.5}, pressure={})})
    with cache.read() as state:
        state.ledger.set_load(Load(nodes={"n1": hot}))
        _, rest = Excerpt(state.ledger, []).split()
        state.ledger.set_load(cautious)
    assume_load(rest, cautious)
    row = rest.table.rows["n1"]
    assert np.allclose(rest.table.utilization[row], state.ledger.table.utilization[row])
