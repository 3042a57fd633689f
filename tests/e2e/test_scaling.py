"""Scaling up and down through the real scheduler and controllers."""

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.decode.deletion_cost import COST
from testing.scaling import Scaling, breaks_rule
from tests.e2e.stack import needs, zoned


def prepared(stack):
    """Waits until every pod of a Deployment has a cost, and no order waits to be worked out."""

    def done():
        pods = [p["metadata"] for p in stack.api.list("Pod", labels="pod-template-hash")]
        annotated = all(COST in pod.get("annotations", {}) for pod in pods)
        return annotated and not stack.metric("kindred_deletion_order_backlog")

    wait_for(done, "the deletion order")


def test_a_scale_down_leaves_one_replica_in_a_zone(stack):
    stack.add_nodes(*zoned(*(zone + number for zone in "abc" for number in "123"), cpu="16"))
    sizes = {"nine": (9, 3), "seven": (7, 3), "five": (5, 2)}
    for name, (size, _) in sizes.items():
        stack.api.create(objects.service(name))
        stack.api.create(objects.deployment(f"{name}-caller", replicas=size, **needs(name)))
        stack.api.create(objects.deployment(name, replicas=size))
    for name in sizes:
        stack.rolled_out(name)
        stack.rolled_out(f"{name}-caller")
    prepared(stack)
    for name, (_, size) in sizes.items():
        stack.api.patch("Deployment", name, {"spec": {"replicas": size}})
        nodes = stack.rolled_out(name)
        assert len({node[0] for node in nodes}) == size
        assert nodes.keys() <= stack.placement()[f"default/{name}-caller"].keys()


@pytest.mark.long
def test_the_rule_holds_after_every_step(stack):
    run = Scaling(stack.api, "kindred", workloads=4, seed=1)
    stack.add_nodes(*run.nodes())
    for step in range(3):
        prepared(stack)
        run.step()
        assert not {one: nodes for one, nodes in run.settled().items() if breaks_rule(nodes)}, step
