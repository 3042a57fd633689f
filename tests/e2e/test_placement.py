"""Where pods end up, by the API server's account."""

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from tests.e2e.stack import needs, on, zoned

HOSTNAME = "kubernetes.io/hostname"
SIX_NODES = ("a1", "a2", "b1", "b2", "c1", "c2")


def labelled(app):
    return {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}


def named(node):
    return {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}


def required(kind, rule):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}}


def preferred(kind, **term):
    terms = [{"weight": 100, **term}]
    return {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


@pytest.mark.parametrize("order", [("booking", "payment"), ("payment", "booking")])
def test_partners_share_a_node_whichever_comes_first(stack, order):
    stack.add_nodes(*zoned(*SIX_NODES))
    labels = {"booking": {"kindred/depends-on": "payment"}, "payment": {}}
    first, second = (stack.deploy(name, cpu="1", labels=labels[name]) for name in order)
    assert first == second


def test_the_bind_event_says_why(stack):
    stack.add_nodes(*zoned(*SIX_NODES))
    stack.deploy("payment")
    stack.deploy("booking", **needs("payment"))
    [pod] = stack.api.list("Pod", labels="app=booking")
    why = "next to default/payment; 100% of its traffic stays local"
    wait_for(
        lambda: any(
            why in event["message"] and event["type"] == "Normal"
            for event in stack.events(involvedObject_uid=pod["metadata"]["uid"])
        ),
        "the reason",
    )


def test_beside_a_full_node_the_pod_stays_in_the_zone(stack):
    stack.add_nodes(*zoned("a1", "b1", "c1", cpu="16"), *zoned("b2", "b3", cpu="2"))
    stack.deploy("other", cpu="15500m", **on("b1"))
    stack.deploy("payment", cpu="1500m", **on("b2"))
    assert stack.deploy("booking", cpu="1", **needs("payment")) == {"b3": 1}


def test_with_the_zone_full_the_pod_takes_the_freest_node(stack):
    stack.add_nodes(*zoned("a1", "b1", "b2", "c1"))
    stack.deploy("payment", cpu="3500m", **on("a1"))
    for node, cpu in {"b1": "2", "b2": "500m", "c1": "1500m"}.items():
        stack.deploy(f"other-{node}", cpu=cpu, **on(node))
    assert stack.deploy("booking", cpu="1", **needs("payment")) == {"b2": 1}


@pytest.mark.parametrize("effect", ["NoSchedule", "PreferNoSchedule"])
def test_a_taint_keeps_out_all_but_the_partners_that_tolerate_it(stack, effect):
    tainted = objects.node("a1", zone="a", taints=[{"key": "pci", "effect": effect}])
    stack.add_nodes(tainted, *zoned("a2", "b1"))
    tolerant = {"tolerations": [{"key": "pci", "operator": "Exists"}]}
    stack.deploy("payment", **on("a1", **tolerant))
    assert stack.deploy("booking", **needs("payment")) == {"a2": 1}
    assert stack.deploy("audit", spec=tolerant, **needs("payment")) == {"a1": 1}


@pytest.mark.parametrize(
    ("spec", "node"),
    [
        pytest.param({"nodeSelector": {HOSTNAME: "b2"}}, "b2", id="selector"),
        pytest.param(
            required("nodeAffinity", {"nodeSelectorTerms": [named("b2")]}), "b2", id="required node"
        ),
        pytest.param(preferred("nodeAffinity", preference=named("b2")), "b2", id="preferred node"),
        pytest.param(required("podAffinity", [labelled("cache")]), "c1", id="required pod"),
        pytest.param(
            preferred("podAffinity", podAffinityTerm=labelled("cache")), "c1", id="preferred pod"
        ),
        pytest.param(required("podAntiAffinity", [labelled("payment")]), "a2", id="required anti"),
        pytest.param(
            preferred("podAntiAffinity", podAffinityTerm=labelled("payment")),
            "a2",
            id="preferred anti",
        ),
    ],
)
def test_the_pods_own_rules_come_before_its_partner(stack, spec, node):
    stack.add_nodes(*zoned(*SIX_NODES))
    stack.deploy("payment", **on("a1"))
    stack.deploy("cache", **on("c1"))
    assert stack.deploy("booking", spec=spec, **needs("payment")) == {node: 1}


@pytest.mark.parametrize("otherwise", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_spread_constraint_is_kept_where_kindreds_own_rule_is_off(stack, otherwise):
    stack.add_nodes(*zoned("a1", "a2", "b1", "c1"))
    stack.deploy("payment", **on("a1"))
    drawn = needs("payment", **{"kindred/max-share": "1"})
    assert stack.deploy("free", replicas=4, **drawn) == {"a1": 4}
    rule = labelled("booking") | {"maxSkew": 1, "whenUnsatisfiable": otherwise}
    spread = stack.deploy(
        "booking", replicas=4, spec={"topologySpreadConstraints": [rule]}, **drawn
    )
    assert spread == {"a1": 1, "a2": 1, "b1": 1, "c1": 1}


def test_gpus_are_counted(stack):
    gpu = {"nvidia.com/gpu": "1"}
    stack.add_nodes(*zoned("a1", "b1", "c1", resources=gpu), *zoned("a2", "b2", "c2"))
    stack.deploy("trainer", limits=gpu, **on("a1"))
    # Only one of the pair needs a GPU, and the node of their partner has none left.
    stack.scheduler.pause()
    stack.api.create(objects.deployment("gateway", **needs("model=10, trainer")))
    stack.api.create(objects.deployment("model", limits=gpu))
    wait_for(lambda: len(stack.plan()) == 3, "a plan for both")
    stack.scheduler.resume()
    assert stack.rolled_out("gateway") == stack.rolled_out("model") in ({"b1": 1}, {"c1": 1})


def test_a_pod_that_fits_nowhere_is_placed_when_a_node_comes(stack):
    stack.add_nodes(*zoned("a1"))
    stack.deploy("payment")
    stack.api.create(objects.deployment("booking", cpu="6", **needs("payment")))
    stack.events(reason="FailedScheduling")
    stack.add_nodes(*zoned("b1", cpu="8"))
    assert stack.rolled_out("booking") == {"b1": 1}


def test_a_dependency_crosses_namespaces_and_may_name_a_service(stack):
    stack.add_nodes(*zoned(*SIX_NODES))
    stack.api.create_all([objects.namespace("shop"), objects.namespace("billing")])
    stack.api.create(objects.service("billing/accounts", app="ledger"))
    stack.deploy("shop/ledger", **on("a1"))
    stack.deploy("billing/ledger", **on("c2"))
    assert stack.deploy("shop/booking", **needs("billing/ledger")) == {"c2": 1}
    assert stack.deploy("shop/refunds", **needs("billing/accounts")) == {"c2": 1}
    assert stack.deploy("shop/reports", **needs("ledger")) == {"a1": 1}


def test_a_cycle_ends_on_one_node(stack):
    stack.add_nodes(*zoned(*SIX_NODES))
    calls = {"one": "two", "two": "three", "three": "one"}
    stack.api.create_all(objects.deployment(k, cpu="1", **needs(v)) for k, v in calls.items())
    one, two, three = map(stack.rolled_out, calls)
    assert one == two == three


def test_the_heavier_dependency_wins(stack):
    stack.add_nodes(*zoned(*SIX_NODES))
    stack.deploy("mail", **on("a1"))
    stack.deploy("payment", **on("c2"))
    weights = {"depends-on.kindred/mail": "2", "depends-on.kindred/payment": "10"}
    assert stack.deploy("booking", labels=weights) == {"c2": 1}


def test_a_dependency_changed_while_running_steers_the_next_pod(stack):
    stack.add_nodes(*zoned(*SIX_NODES))
    stack.deploy("old", **on("a1"))
    stack.deploy("new", **on("c2"))
    booking = objects.deployment("booking")
    booking["metadata"] |= needs("old")
    stack.api.create(booking)
    assert stack.rolled_out("booking") == {"a1": 1}

    stack.api.patch("Deployment", "booking", {"metadata": needs("new")})
    wait_for(lambda: stack.edges() == {("default/booking", "default/new")}, "the new edge")
    [pod] = stack.api.list("Pod", labels="app=booking")
    stack.api.delete("Pod", pod["metadata"]["name"])
    assert wait_for(lambda: stack.placement().get("default/booking"), "a new pod") == {"c2": 1}


@pytest.mark.parametrize(
    ("dependency", "reason", "culprit"),
    [("paymnet", "UnknownDependency", "paymnet"), ("payment=lots", "BadWeight", "lots")],
)
def test_a_bad_dependency_gives_a_warning_and_the_pod_still_runs(
    stack, dependency, reason, culprit
):
    stack.add_nodes(*zoned("a1", "b1"))
    stack.deploy("payment")
    stack.deploy("booking", **needs(dependency))
    event = stack.events(type="Warning", reason=reason)[0]
    assert event["involvedObject"]["name"].startswith("booking")
    assert culprit in event["message"]
    assert stack.metric("kindred_notices", reason=reason) == 1


def test_callers_of_a_node_only_service_stay_beside_it_while_they_can(stack):
    stack.add_nodes(*map(objects.node, "abc"))
    stack.api.create(objects.service("cache", spec={"internalTrafficPolicy": "Local"}))
    stack.deploy("cache", **on("a"))
    stack.deploy("db", **on("b"))
    placed = stack.deploy("web", replicas=3, cpu="1500m", **needs("cache=1, db=10"))
    assert placed == {"a": 2, "b": 1}
