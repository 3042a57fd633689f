"""Who gets room in a plan: nominated, gated and non-preempting pods, and quotas."""

import pytest

from kindred.placement.quotas import quota_caps
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from kindred.sandbox import objects
from tests.builders import edge, node, pods, snapshot, workload
from tests.scheduler.rig import Rig, pod
from tests.sources.kubernetes.support import loaded, pod_of, remove, replica_set, thing


@pytest.fixture(params=["kindred", "greedy"])
def plan(request):
    def run(cluster, **options):
        return STRATEGIES[request.param](Task(snapshot=cluster, **options), Effort(steps=5000))

    return run


def quota(hard, name="q", **spec):
    return thing("ResourceQuota", name, spec={"hard": hard, **spec})


def admitted(*documents):
    found = loaded(*documents).snapshot()
    capped = quota_caps(found.quotas, found.workloads, found.pods.values())
    return {key.removeprefix("default/"): ceiling.replicas for key, ceiling in capped.items()}


def test_a_nominated_pod_keeps_its_room(plan):
    urgent, rival = workload("urgent", cpu=3000), workload("rival", cpu=3000)
    db = workload("db")
    cluster = snapshot(
        map(node, "ab"),
        [urgent, rival, db],
        [*pods(urgent, "", nominated_node="a"), *pods(db, "a")],
        [edge("rival", "db")],
    )
    placement = plan(cluster).placement
    assert (placement["shop/urgent"], placement["shop/rival"]) == ({"a": 1}, {"b": 1})


def test_a_nominated_pod_is_planned_while_its_victim_is_still_there(plan):
    urgent, victim = workload("urgent", cpu=3000), workload("victim", 0, cpu=3000)
    waiting = [*pods(urgent, "", nominated_node="a"), *pods(victim, "a", terminating=True)]
    found = plan(snapshot([node("a")], [urgent, victim], waiting), move_running=True)
    assert (found.placement, found.unplaced) == ({"shop/urgent": {"a": 1}}, {})


def test_a_nomination_to_a_node_that_is_gone_is_ignored(plan):
    urgent = workload("urgent")
    found = plan(snapshot([node("a")], [urgent], pods(urgent, "", nominated_node="gone")))
    assert found.placement == {"shop/urgent": {"a": 1}}


def test_a_nominated_pod_goes_to_its_node():
    rig = Rig()
    asking = pod("web-1", annotations={"kindred/depends-on": "db"})
    rig.load(pod("db-1", "n1"), asking | {"status": {"nominatedNodeName": "n3"}})
    assert rig.choose(asking).decision.node == "n3"
    assert rig.choose(asking, ["n1", "n2"]).decision.node == "n1"


def test_gated_pods_get_no_room(plan):
    queued, web = workload("queued", 3, cpu=3000, spec={"priority": 9}), workload("web", cpu=3000)
    found = plan(snapshot([node("a")], [queued, web], pods(queued, "", gates=("queue",))))
    assert (found.placement, found.unplaced) == ({"shop/web": {"a": 1}}, {})


def test_a_pod_is_planned_for_once_its_gate_opens():
    rig, gated = Rig(), pod("web-1")
    gated["spec"]["schedulingGates"] = [{"name": "queue"}]
    rig.load(gated)
    rig.run(2)
    assert (rig.plans.waiting(), rig.plans.plan.placement) == ({}, {})
    rig.load(pod("web-1"))
    rig.run(2)
    assert sum(rig.plans.plan.placement["default/web"].values()) == 1


@pytest.mark.parametrize(
    ("preempts", "unplaced"), [(True, {"shop/low": 1}), (False, {"shop/high": 1})]
)
def test_a_pod_that_never_preempts_takes_only_free_room(preempts, unplaced):
    high = workload("high", 2, cpu=3000, spec={"priority": 9, "preempts": preempts})
    low = workload("low", cpu=3000)
    cluster = snapshot(map(node, "ab"), [high, low], pods(low, "a"))
    task = Task(snapshot=cluster, move_running=True)
    assert STRATEGIES["kindred"](task, Effort(steps=5000)).unplaced == unplaced


def test_a_priority_class_can_forbid_preempting():
    patient = {"kind": "PriorityClass", "metadata": {"name": "p"}, "preemptionPolicy": "Never"}
    named = objects.deployment("web", spec={"priorityClassName": "p"})
    found = loaded(patient, named, objects.deployment("other")).workloads
    assert [one.spec.preempts for one in found.values()] == [False, True]


WEB = objects.deployment("web", replicas=10, cpu="500m", memory="1Gi", limits={"cpu": "1"})
BY_CLASS = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["p"]}]}


@pytest.mark.parametrize(
    ("document", "replicas"),
    [
        (quota({"pods": 4}), 4),
        (quota({"count/pods": "0"}), 0),
        (quota({"cpu": "1700m"}), 3),
        (quota({"requests.memory": "2Gi", "pods": "5"}), 2),
        (quota({"limits.cpu": "6"}), 6),
        (quota({"limits.memory": "1Ti"}), 0),
        (quota({"pods": 10}), None),
        (quota({"services": 0, "requests.storage": 0, "requests.nvidia.com/gpu": 0}), None),
        (quota({"pods": 1}, name="other/q"), None),
        (quota({"pods": 1}, scopes=["BestEffort"]), None),
        (quota({"pods": 1}, scopes=["NotBestEffort", "NotTerminating"]), 1),
        (quota({"pods": 1}, scopes=["CrossNamespacePodAffinity"]), None),
        (quota({"pods": 1}, scopeSelector=BY_CLASS), None),
    ],
)
def test_a_quota_admits(document, replicas):
    assert admitted(WEB, document).get("web") == replicas


def test_a_quota_sees_what_admission_adds():
    defaults = [{"type": "Container", "default": {"memory": "2Gi"}}]
    limit_range = thing("LimitRange", "l", spec={"limits": defaults})
    assert admitted(WEB, limit_range, quota({"limits.memory": "7Gi"})) == {"web": 3}
    default_class = {"kind": "PriorityClass", "metadata": {"name": "p"}, "globalDefault": True}
    assert admitted(WEB, default_class, quota({"pods": 1}, scopeSelector=BY_CLASS)) == {"web": 1}


def test_workloads_share_what_existing_pods_leave():
    cart = objects.deployment("cart", replicas=1_000_000_000)
    assert admitted(WEB, cart, pod("db-1", "n1"), quota({"pods": 7})) == {"web": 3, "cart": 3}


def test_a_rollout_counts_on_the_share_of_the_old_pods():
    old = replica_set(objects.deployment("web", cpu="1"), "old", replicas=4)
    new = replica_set(WEB, "new", sequence=2)
    running = [pod_of(old, n, nodeName="n1") for n in range(4)]
    assert admitted(WEB, old, new, *running, quota({"pods": 4})) == {"web": 4}


def test_replicas_over_a_quota_leave_their_room_to_others(plan):
    batch = objects.deployment("team/batch", replicas=8, cpu="1", spec={"priority": 9})
    documents = [*map(objects.node, "ab"), batch, objects.deployment("web", replicas=6, cpu="1")]
    cluster = loaded(*documents, quota({"pods": 2}, name="team/q")).snapshot()
    found = plan(cluster)
    assert (found.placement["team/batch"], found.unplaced) == ({"a": 1, "b": 1}, {})
    assert [notice.message for notice in cluster.graph.notices] == [
        "only 2 of 8 replicas are planned: ResourceQuota q has too little pods"
    ]


def test_the_service_follows_a_quota_that_changes():
    rig = Rig()
    rig.load(WEB)

    def planned():
        rig.cache.refresh()
        rig.run(2)
        return rig.plans.waiting()["default/web"], sum(
            rig.plans.plan.placement["default/web"].values()
        )

    for replicas in (2, 5):
        rig.load(quota({"pods": replicas}))
        assert planned() == (replicas, replicas)
    remove(rig.state.index, quota({}))
    assert planned() == (10, 10)
