"""The running service, with labelled namespaces and with a database outside the cluster."""

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.decode.deletion_cost import COST
from tests.e2e import moving as m
from tests.e2e.moving import PINNED, SURGE, on_nodes
from tests.e2e.stack import Stack, needs, on, zoned

FLAGS = ("--claim-namespaces", "--rebalance=on", "--rebalance-interval=0.2")


@pytest.fixture(scope="module")
def running_stack(control_plane):
    try:
        yield Stack(control_plane, *FLAGS, "--rebalance-cooldown=0.2")
    finally:
        control_plane.reset()


def label(stack, value):
    stack.api.patch("Namespace", "shop", {"metadata": {"labels": {"kindred/schedule": value}}})


def test_a_live_namespace_is_labelled_and_unlabelled(stack):
    """No webhook acts on the label here, so every pod names the default scheduler."""
    theirs = {"scheduler": "default-scheduler"}
    m.put(
        stack,
        on_nodes("web", "n1 n2", calls="db", **theirs),
        on_nodes("db", "n3 n4", PINNED, **theirs),
    )
    stack.api.create(objects.deployment("shop/new", replicas=2, **needs("db"), **theirs))

    def costs():
        return sum(COST in pod["metadata"].get("annotations", {}) for pod in m.pods(stack))

    label(stack, "enabled")
    wait_for(lambda: stack.plan().get("shop/new") == {"n3": 1, "n4": 1}, "slots beside db")
    wait_for(lambda: costs() == 4, "a deletion order for the running pods")

    before = m.uids(stack)
    m.opt_in(stack)
    [event, *_] = stack.events(reason="RebalanceSkipped", involvedObject_name="web")
    assert "it would name the scheduler default-scheduler" in event["message"]

    label(stack, None)
    wait_for(lambda: not costs(), "the costs to be taken back")
    wait_for(lambda: "shop/new" not in stack.plan(), "the slots to be dropped")
    assert m.uids(stack) == before


def test_a_caller_follows_its_database_through_a_failover(stack):
    def database(zone):
        labels = {"kubernetes.io/service-name": "db"}
        stack.api.apply(
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": "db-1", "namespace": "shop", "labels": labels},
                "addressType": "IPv4",
                "endpoints": [{"addresses": ["192.0.2.7"], "zone": zone}],
            }
        )

    stack.add_nodes(*zoned("a1", "b1", "c1"))
    stack.api.create_all(
        [objects.namespace("shop"), objects.service("shop/db", spec={"selector": None})]
    )
    database("c")
    stack.deploy("shop/audit", **on("b1"))
    orders, _ = on_nodes("orders", "any", SURGE, calls="db=30, audit")
    stack.api.create(orders)
    assert stack.rolled_out("shop/orders") == {"c1": 1}
    assert stack.known_nodes() == {"a1", "b1", "c1"}
    assert any(
        "in the zone of outside:shop/db" in str(e)
        for e in stack.get("/debug/decisions").json().values()
    )

    m.opt_in(stack)
    m.rounds(stack)
    assert stack.placement()["shop/orders"] == {"c1": 1}
    database("a")
    m.ends_on(stack, "orders", "a1")
    [event] = stack.events(reason="Rebalanced", involvedObject_name="orders")
    assert "to be in the zone of outside:shop/db" in event["message"]
    stack.get("/debug/page")
