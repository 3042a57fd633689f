import pytest

from kindred.model.graph import Service
from kindred.model.load import Load, NodeLoad
from kindred.model.node import ZONE_LABEL, Taint
from kindred.model.plan import Plan
from kindred.model.pod import NODE_NAME_FIELD, NodePreference, Toleration
from kindred.model.selectors import Requirement, equal_to
from kindred.placement import fit, rules
from kindred.placement.decision import decide, next_slot, reason
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from tests.builders import edge, node, pods, snapshot, workload
from tests.random_clusters import peer_rule

NODES = [node(name, zone=name[0]) for name in ("a1", "a2", "b1", "b2")]
NAMES = [one.name for one in NODES]
DB = workload("db")
NO_PLAN = Plan()


def choose(web, running=(), *, nodes=NODES, offered=NAMES, plan=NO_PLAN, others=(), **fields):
    [pod] = pods(web, "", start=9)
    cluster = snapshot(nodes, [web, DB, *others], [*running, pod], [edge("web", "db")], **fields)
    ledger = Ledger(cluster, Policy())
    decision = decide(ledger, pod, offered, plan)
    return decision, decision and reason(ledger, web.key, decision.node, plan)


def test_the_partners_node_then_its_zone_then_the_freest():
    web, big = workload("web"), workload("big", cpu=2000)
    running = [*pods(DB, "b2"), *pods(big, "a1")]
    answers = [choose(web, running, offered=NAMES[:n], others=[big]) for n in (4, 3, 2)]
    assert [(decision.node, why) for decision, why in answers] == [
        ("b2", "next to shop/db; 100% of its traffic stays local"),
        ("b1", "in the zone of shop/db; 100% of its traffic stays in a zone"),
        ("a2", "no place beside shop/db; 0% of its traffic stays local"),
    ]
    scores = answers[0][0].scores()
    assert 10 == scores["b2"] > scores["b1"] > scores["a2"] > scores["a1"]


def test_the_reason_gives_what_is_delivered_under_the_routing_that_all_callers_allow():
    web, api, cron = workload("web", 2), workload("api", 2), workload("cron")
    running = [*pods(web, "a1", "b1"), *pods(api, "a1", "b1"), *pods(cron, "a1")]
    services = {api.key: Service(api.key, (api.key,), options=("local", "zone"))}

    def said(other, *, managed=True):
        edges = [edge("web", "api", service=api.key), edge("cron", "api", other, service=api.key)]
        cluster = snapshot(NODES, [web, api, cron], running, edges, services=services)
        return reason(Ledger(cluster, Policy(manage_routing=managed)), web.key, "a1", NO_PLAN)

    assert said(0.5) == "next to shop/api; 100% of its traffic stays local"
    assert said(5) == said(0.5, managed=False) == "next to shop/api; 50% of its traffic stays local"


def test_a_node_that_is_closed_to_the_pod_comes_last_even_if_it_is_offered():
    nodes = [*NODES[:3], node("b2", zone="b", taints=(Taint("node.kubernetes.io/unschedulable"),))]
    for offered, expected in ((NAMES, "b1"), (["b2"], "b2")):
        decision, _ = choose(workload("web"), pods(DB, "b2"), nodes=nodes, offered=offered)
        assert decision.node == expected


def test_a_node_that_is_offered_twice_has_one_score():
    decision, _ = choose(workload("web"), pods(DB, "b2"), offered=["b2", "a1", "b2"])
    assert decision.scores() == {"b2": 10, "a1": 0}


def test_a_slot_beats_the_best_step_until_it_is_taken_or_not_offered():
    web, plan = workload("web", 2, max_share=1), Plan({"shop/web": {"a1": 1, "a2": 1}})
    running = [*pods(DB, "b2"), *pods(web, "a1")]
    decision, _ = choose(web, running, plan=plan)
    assert (decision.node, decision.planned) == ("a2", True)
    decision, _ = choose(web, running, plan=plan, offered=["a1", "b2"])
    assert (decision.node, decision.planned) == ("b2", False)


def test_a_plan_for_more_replicas_cannot_break_the_spread_rule():
    web, plan = workload("web", 2), Plan({"shop/web": {"a1": 4, "b1": 4}})
    decision, _ = choose(web, pods(web, "a1"), plan=plan, offered=["a1", "b2"])
    assert decision.node == "b2"


def test_the_spread_rule_and_a_full_node_give_way_when_nothing_else_is_offered():
    web = workload("web", 2, cpu=3000)
    assert choose(web, pods(web, "a1"), offered=["a1"])[0].node == "a1"
    assert choose(web, offered=["unseen"])[0] is None


@pytest.mark.parametrize("leaving", [{"terminating": True}, {"revision": "old"}])
def test_pods_on_their_way_out_neither_attract_nor_count_for_spread(leaving):
    web = workload("web", 2, outdated=frozenset({"old"}))
    assert choose(web, [*pods(DB, "b2"), *pods(web, "b2", **leaving)])[0].node == "b2"
    assert choose(web, pods(DB, "b2", terminating=True))[0].node == "a1"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"node_preferences": (NodePreference(1, equal_to({ZONE_LABEL: "a"})),)}, "a1"),
        ({"peer_rules": (peer_rule("anti-affinity", "db", weight=1),)}, "b1"),
    ],
)
def test_the_pods_own_preferences_outrank_traffic(spec, expected):
    assert choose(workload("web", spec=spec), pods(DB, "b2"))[0].node == expected


def test_a_node_marked_for_removal_is_avoided():
    marked = node("b2", zone="b", taints=(Taint("leaving", effect="PreferNoSchedule"),))
    assert choose(workload("web"), pods(DB, "b2"), nodes=[*NODES[:3], marked])[0].node == "b1"


@pytest.mark.parametrize(
    ("used", "expected"),
    [((0.1, 0.1, 0.1, 0.6), "b2"), ((0.1, 0.1, 0.1, 0.75), "b1"), ((0.9, 0.8, 0.9, 0.95), "a2")],
)
def test_partners_share_a_node_until_it_is_hot(used, expected):
    load = Load({name: NodeLoad({"cpu": u}, 0) for name, u in zip(NAMES, used, strict=True)})
    assert choose(workload("web", cpu=500), pods(DB, "b2"), load=load)[0].node == expected


@pytest.mark.parametrize(
    ("spec", "extra", "open_nodes", "why"),
    [
        ({}, {"example.com/gpu": 1}, "", "not enough example.com/gpu"),
        ({"host_ports": ("TCP/80",)}, {}, "a2 b1 b2", "host port TCP/80 is taken"),
        ({"node_terms": ((Requirement(NODE_NAME_FIELD, "In", ("b1",)),),)}, {}, "b1", "affinity"),
        ({"volume_terms": ((equal_to({ZONE_LABEL: "b"}),),)}, {}, "b1 b2", "volume"),
        ({"peer_rules": (peer_rule("affinity", "db", ZONE_LABEL),)}, {}, "b1 b2", "pod affinity"),
        ({"peer_rules": (peer_rule("anti-affinity", "db"),)}, {}, "a1 a2 b1", "anti-affinity"),
        ({"peer_rules": (peer_rule("spread", "web", ZONE_LABEL),)}, {}, "b1 b2", "pod spread"),
    ],
)
def test_hard_rules_and_their_reasons(spec, extra, open_nodes, why):
    web = workload("web", 2, spec=spec, extra=extra)
    ledger = Ledger(snapshot(NODES, [web, DB], [*pods(web, "a1"), *pods(DB, "b2")]), Policy())
    rows = fit.feasible(ledger, web.spec)
    assert [name for name in NAMES if rows[ledger.table.rows[name]]] == open_nodes.split()
    reasons = fit.refusals(ledger, web.spec)
    assert reasons.keys() == set(NAMES) - set(open_nodes.split())
    assert all(why in text for text in reasons.values())


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        (Toleration(), True),
        (Toleration("gpu"), True),
        (Toleration("gpu", "yes", "NoSchedule"), True),
        (Toleration("gpu", "no"), False),
        (Toleration("gpu", effect="NoExecute"), False),
        (Toleration("other"), False),
    ],
)
def test_tolerations(toleration, tolerated):
    spec = workload("web", spec={"tolerations": (toleration,)}).spec
    assert (rules.refusal(spec, node("n", taints=(Taint("gpu", "yes"),))) == "") == tolerated


def test_a_burst_takes_the_emptiest_slot_that_is_offered_and_has_room():
    web, big = workload("web", 5, max_share=1), workload("big", cpu=4000)
    plan = Plan({web.key: {"a1": 2, "a2": 1, "b1": 1, "b2": 1}})
    [pod] = pods(web, "", start=9)
    running = [pod, *pods(web, "a1"), *pods(big, "a2")]
    ledger = Ledger(snapshot(NODES, [web, big], running), Policy())
    assert next_slot(ledger, pod, ["a1", "a2", "b2"], plan).node == "b2"
    assert next_slot(ledger, pod, ["a1", "a2"], plan).node == "a1"
    assert next_slot(ledger, pod, ["a2"], plan) is None
    assert next_slot(ledger, pod, NAMES, Plan({web.key: {"b1": 9}})) is None


def test_slots_are_filled_evenly_since_some_may_stay_empty():
    web, plan = workload("web", 8, max_share=1), Plan({"shop/web": {"a1": 6, "b1": 2}})
    running = [*pods(DB, "a1"), *pods(web, "a1", "a1")]
    assert choose(web, running, plan=plan)[0].node == "b1"
    running = [*pods(DB, "b1"), *pods(web, "a1", "a1", "b1")]
    assert choose(web, running, plan=plan)[0].node == "a1"


def test_slots_are_filled_in_an_order_that_keeps_the_zones_level():
    slots = {"a1": 1, "a2": 1, "a3": 1, "a4": 1, "b1": 4, "c1": 4}
    nodes, web, placed = [node(name, zone=name[0]) for name in slots], workload("web", 12), []
    for _ in range(9):
        running, plan = pods(web, *placed), Plan({web.key: slots})
        placed.append(choose(web, running, nodes=nodes, offered=[*slots], plan=plan)[0].node)
        by_zone = [sum(name[0] == zone for name in placed) for zone in "abc"]
        assert max(by_zone) - min(by_zone) <= 1, placed
