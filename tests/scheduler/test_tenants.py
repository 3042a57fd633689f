"""What one tenant's objects may cost. `benchmarks/tenants.py` measures the time and memory."""

import random
from itertools import count

import pytest

from kindred.kube.events import EventRecorder
from kindred.model.plan import Plan
from kindred.placement import peers
from kindred.placement.decision import decide
from kindred.placement.peer_index import MAX_FOREIGN_RULES, MAX_OWN_RULES
from kindred.placement.spread import caps_for
from kindred.sandbox import objects
from kindred.scheduler.housekeeping import MAX_WARNINGS, Housekeeping
from kindred.sources.kubernetes.decode.few import MAX_OF_A_KIND
from kindred.sources.kubernetes.workloads import MAX_IDLE_JOBS, MAX_OWNERS, Group
from testing.tenants import KINDS
from tests.scheduler.rig import pod

_DISK = "ephemeral-storage"


def hostile(kind, size):
    for document in KINDS[kind][1](size):
        document["metadata"]["uid"] = document["metadata"]["name"]
        yield document


def warnings(rig, *documents):
    recorder, sent = EventRecorder(None, clock=rig.cache.clock), []
    recorder.send = sent.append
    upkeep = Housekeeping(rig.manager, rig.cache, recorder)
    rig.load(*documents)
    for _ in range(2):
        upkeep.reconcile()
        rig.now += 3
    recorder.flush()
    return sent


@pytest.mark.parametrize(
    ("kind", "limit", "cause"),
    [
        ("affinity-terms", 32, "pod affinity terms"),
        ("node-terms-and-tolerations", 100, "expressions"),
        ("containers-and-resources", 64, "kinds of resource"),
        ("claims-of-one-pod", 128, "claims and disks"),
        ("device-claims", 128, "claims and disks"),
    ],
)
def test_a_pod_over_a_limit_gets_a_warning_and_every_offered_node(rig, kind, limit, cause):
    within, *_ = hostile(kind, limit)
    assert rig.choose(within).decision
    over, *rest = hostile(kind, limit + 1)
    over["metadata"]["uid"] = "over"
    [event] = warnings(rig, over, *rest)
    assert (event.reason, event.type) == ("OverLimit", "Warning")
    assert f"more than {limit} {cause}" in event.message
    assert rig.choose(over) == ("no_choice", None)


def test_a_pod_that_is_set_aside_keeps_its_room_and_is_never_moved(rig):
    running = pod("a-0", "n1", cpu="3")
    running["spec"]["tolerations"] = [{"key": f"k{n}"} for n in range(101)]
    rig.load(running)
    assert "set aside" in rig.ledger.pods["a-0"].immovable
    assert rig.choose(pod("b-0", cpu="3"), ["n1", "n2"]).decision.node == "n2"


def test_one_namespaces_warnings_leave_room_for_anothers(rig):
    slip = objects.deployment("shop/web", annotations={"kindred/depends-on": "nothing"})
    sent = warnings(rig, *hostile("jobs-that-name-each-other", 2 * MAX_WARNINGS), slip)
    assert (len(sent), sent[-1].subject.key) == (MAX_WARNINGS + 1, "shop/web")


@pytest.mark.parametrize("seed", range(3))
def test_huge_requests_that_come_and_go_leave_no_trace(rig, seed):
    draw, table = random.Random(seed), rig.ledger.table
    huge = [
        pod(f"huge-{n}", "n1", cpu="1e18", memory=f"{draw.randint(1, 9)}e15") for n in range(16)
    ]
    small = [pod(f"small-{n}", "n1", cpu="101m", memory="1001") for n in range(5)]
    rig.load(*draw.sample(huge + small, 21))
    assert table.requested[table.rows["n1"], 0] > 1e18
    for each in draw.sample(huge, 16):
        rig.delete(each)
    assert table.requested[table.rows["n1"]].tolist() == [505, 5005, 5]


def test_the_caps_of_any_number_of_replicas_are_found_at_once():
    assert caps_for(2**31 - 2, 1e-9, (1, 199)) == (2**30 - 1, 2**30 - 1)
    for replicas in range(1, 60):
        node, zone = caps_for(replicas, 0.01, (2, 7))
        least = next(n for n in count(1) if min(zone, 2 * n) + min(zone, 7 * n) >= replicas)
        assert node == least


def test_only_so_many_rules_of_placed_pods_count_for_a_pod(rig):
    *running, _ = hostile("running-pods-with-rules", 20)
    own, other = (objects.pod(key) for key in ("hostile/new", "shop/new"))
    rig.load(*running, own, other)

    def rules(key):
        return len(peers.rules_about(rig.ledger, rig.ledger.pods[key].spec))

    assert (rules("hostile/new"), rules("shop/new")) == (MAX_OWN_RULES, 0)
    for each in running:
        [terms] = each["spec"]["affinity"]["podAntiAffinity"].values()
        for term in terms:
            term["podAffinityTerm"]["namespaceSelector"] = {}
    rig.load(*running)
    assert rules("shop/new") == MAX_FOREIGN_RULES


def test_a_long_history_of_jobs_does_not_hide_the_one_that_runs(rig):
    running, *history = hostile("jobs-of-one-cron-job", 2 * MAX_OWNERS)
    running["spec"] |= {"suspend": False, "parallelism": 3}
    rig.load(running, *history)
    assert rig.ledger.size("hostile/cron") == 3
    assert len(rig.state.index._groups["hostile/cron"].owners) == MAX_IDLE_JOBS + 1
    for job in (running, *history):
        rig.delete(job)
    assert not rig.ledger.workloads


def test_only_so_many_running_jobs_of_a_cron_job_count(rig):
    rig.load(*hostile("running-jobs-of-one-cron-job", MAX_OWNERS + 5))
    assert rig.ledger.size("hostile/cron") == MAX_OWNERS


def test_a_new_user_of_a_claim_does_not_revisit_all_the_others(rig, monkeypatch):
    derived, derive = [], Group.derive
    monkeypatch.setattr(Group, "derive", lambda *all: derived.append(all) or derive(*all))
    rig.load(*hostile("users-of-one-claim", 50))
    assert 50 < len(derived) < 60


@pytest.mark.parametrize(
    ("kind", "counted"),
    [
        ("quotas", lambda index: "hostile" in index.quotas),
        ("limit-ranges", lambda index: index.workloads["hostile/w0"].spec.requests.get(_DISK)),
        ("autoscalers-of-one-workload", lambda index: index.workloads["hostile/scaled"].autoscaler),
    ],
)
def test_too_many_policies_are_ignored_until_they_are_few_again(rig, caplog, kind, counted):
    *few, last = hostile(kind, MAX_OF_A_KIND + 1)
    rig.load(*few)
    assert counted(rig.state.index)
    assert not caplog.messages
    rig.load(last)
    assert not counted(rig.state.index)
    [message] = caplog.messages
    assert f"more than {MAX_OF_A_KIND}" in message
    rig.delete(last)
    assert counted(rig.state.index)


def test_limit_ranges_past_the_limit_revisit_no_workload(rig, monkeypatch):
    documents = list(hostile("limit-ranges", 2 * MAX_OF_A_KIND))
    rig.load(*documents[:-1])
    monkeypatch.setattr(Group, "derive", lambda *_: pytest.fail("a workload was revisited"))
    rig.load(documents[-1])


@pytest.mark.parametrize("size", [2, 200])
def test_huge_weights_do_not_part_another_tenants_partners(rig, size):
    web = pod("web-0", annotations={"kindred/depends-on": "db"})
    rig.load(*hostile("huge-weights", size), pod("db-0", "n2", cpu="2"), web)
    rig.cache.refresh(force=True)
    assert decide(rig.ledger, rig.ledger.pods["web-0"], ["n1", "n2"], Plan()).node == "n2"


def test_closing_a_gap_keeps_the_proportions_of_a_services_callers(rig):
    def declare(key, calls):
        rig.load(objects.deployment(key, annotations={"kindred/depends-on": calls}))
        return {(edge.source, edge.target): edge.weight for edge in rig.state.index.graph.edges}

    rig.load(*map(objects.deployment, ("big/db", "shop/api", "shop/db")))
    declare("big/web", "db=1e15,shop/api=9")
    for own in (1, 3):
        found = declare("shop/web", f"api={own},db=1")
        assert found["big/web", "shop/api"] / found["shop/web", "shop/api"] == 9 / own
        shop = found["shop/web", "shop/db"], found["shop/web", "shop/api"]
        assert min(shop) / sum(found.values()) > 1e-4


def test_scaled_edges_stay_the_same_objects_while_others_change(rig):
    def declare(name, weight):
        calls = {"kindred/depends-on": f"db={weight}"}
        rig.load(objects.deployment(f"shop/{name}", annotations=calls))

    rig.load(*hostile("huge-weights", 2), objects.deployment("shop/db"))
    for name in "abc":
        declare(name, 1)
    before = rig.state.index.graph.edges
    declare("c", 1.01)
    after = rig.state.index.graph.edges
    assert [edge.weight for edge in after[2:]] == [1, 1, 1.01]
    assert after[0] is before[0]
    assert after[0].weight < 100
