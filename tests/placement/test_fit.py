"""Whether a pod may go on a node."""

import random
import tracemalloc

import pytest
from frozendict import frozendict
from msgspec.structs import replace

from kindred.placement import fit
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from tests import builders as b
from tests.random_clusters import random_cluster

EFFORT = Effort(steps=2000)


def serving(name, *ports, replicas=1):
    return b.workload(name, replicas, spec={"host_ports": ports})


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        ("TCP/80", "TCP/80", True),
        ("TCP/80", "UDP/80", False),
        ("TCP/80", "TCP/8080", False),
        ("TCP/80@10.0.0.1", "TCP/80@10.0.0.2", False),
        ("TCP/80@10.0.0.1", "TCP/80@10.0.0.1", True),
        ("TCP/80@10.0.0.1", "TCP/80", True),
        ("TCP/80", "TCP/80@10.0.0.1", True),
    ],
)
def test_ports_clash_by_protocol_number_and_address(one, other, clash):
    first, second, nodes = serving("first", one), serving("second", other), [b.node("n1")]
    running = b.snapshot(nodes, [first, second], b.pods(first, "n1"))
    assert fit.feasible(Ledger(running, Policy()), second.spec).any() != clash
    for snapshot in (running, replace(running, pods={})):
        assert sum(search(Task(snapshot=snapshot), EFFORT).unplaced.values()) == clash


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_has_no_clash_of_ports_and_leaves_out_only_what_would(seed):
    rng = random.Random(seed)
    ports = [f"TCP/{n}{at}" for n in range(4) for at in ("", "@a", "@b")]
    workloads = [
        serving(f"w{i}", *rng.sample(ports, rng.randint(1, 3)), replicas=rng.randint(1, 3))
        for i in range(7)
    ]
    snapshot = b.snapshot([b.node(f"n{i}") for i in range(4)], workloads)
    plan, ledger = search(Task(snapshot=snapshot), EFFORT), Ledger(snapshot, Policy())
    for key, counts in plan.placement.items():
        nodes = [name for name, count in counts.items() for _ in range(count)]
        for pod in b.pods(snapshot.workloads[key], *nodes):
            assert fit.refusal(ledger, pod.spec, pod.node) is None
            ledger.put_pod(pod)
    assert not any(fit.feasible(ledger, snapshot.workloads[k].spec).any() for k in plan.unplaced)


@pytest.mark.parametrize("kind", ["ports", "resources"])
def test_a_pod_that_asks_for_very_many_things_costs_nothing_for_each_node(kind):
    many, nodes = 2000, [b.node(f"n{i}") for i in range(200)]
    greedy = serving("greedy", *(f"UDP/{n}" for n in range(many)), replicas=3)
    if kind == "resources":
        greedy = b.workload("greedy", 3, extra={f"example.com/r{n}": 1 for n in range(many)})
    snapshot = b.snapshot(nodes, [greedy], b.pods(greedy, "n0", ""))
    search(Task(snapshot=b.snapshot(nodes, [b.workload("warm")])), EFFORT)
    tracemalloc.start()
    try:
        ledger = Ledger(snapshot, Policy())
        refused, plan = fit.refusals(ledger, greedy.spec), search(Task(snapshot=snapshot), EFFORT)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * many * len(nodes)
    assert ledger.table.requested.shape[1] == 3
    expected = (1, 3) if kind == "ports" else (200, 1)
    assert (len(refused), len(plan.placement[greedy.key])) == expected


def test_a_resource_that_a_node_offers_only_later_counts_the_pods_already_there():
    user = b.workload("user", extra={"example.com/gpu": 1})
    ledger = Ledger(b.snapshot([b.node("n1")], [user], b.pods(user, "n1")), Policy())
    ledger.put_node(b.node("n1", extra={"example.com/gpu": 1}))
    assert fit.refusal(ledger, user.spec, "n1") == ("resources", "not enough example.com/gpu")
    ledger.remove_pod("uid-user-0")
    assert fit.refusal(ledger, user.spec, "n1") is None
    assert not ledger.table.requested.any()


def test_pods_that_come_too_take_room_and_ports():
    large, port = b.workload("large", cpu=3000).spec, serving("port", "TCP/80").spec
    ledger = Ledger(b.snapshot([b.node("n1")]), Policy())
    assert fit.refusal(ledger, large, "n1", beside=[port]) is None
    assert fit.refusal(ledger, large, "n1", beside=[large]).rule == "resources"
    assert fit.refusal(ledger, port, "n1", beside=[port]).rule == "ports"
    assert fit.refusal(ledger, port, "n2").rule == "node"


@pytest.mark.parametrize("seed", range(60))
def test_leaving_pods_out_is_like_removing_them_and_changes_nothing(seed):
    rng = random.Random(seed)
    snapshot, _ = random_cluster(seed)
    without = rng.sample(list(snapshot.pods.values()), len(snapshot.pods) // 2)
    ledger, fewer = Ledger(snapshot, Policy()), Ledger(snapshot, Policy())
    for pod in without:
        fewer.remove_pod(pod.uid)
    ledger.put_pod = ledger.remove_pod = None
    ledger.table.requested.flags.writeable = False
    specs = [workload.spec for workload in snapshot.workloads.values()]
    for spec in (*specs, replace(specs[0], requests=frozendict(unknown=1))):
        rows, reasons = fit.feasible(ledger, spec, without), fit.refusals(fewer, spec)
        for name in snapshot.nodes:
            found = fit.refusal(ledger, spec, name, without)
            assert (found and found.reason) == reasons.get(name)
            assert rows[ledger.table.rows[name]] == (found is None)
    assert ledger.table.columns == Ledger(snapshot, Policy()).table.columns
