"""What `kindred plan` takes nodes and traffic to cost."""

import pytest

from kindred.sandbox import objects
from tests.cli.support import running

NODE = 4 * 20.2342 + 16 * 2.711
# Of 30 MB/s, in a month.
GB = 78_840
PINNED = {"kindred/pin": "true"}


def apart(*nodes):
    """A caller and its target that must stay on two nodes."""
    names = ("web", "api")
    items = [objects.deployment(f"shop/{name}", annotations=PINNED) for name in names]
    homes = (node["metadata"]["name"] for node in nodes)
    return [*nodes, *items, *map(running, names, homes)]


@pytest.fixture
def fee(plan, write):
    traffic = write("source,target,bytes_per_second\nweb,api,30000000\n", "calls.csv")
    return lambda nodes, *flags: (
        plan(apart(*nodes), "--traffic", traffic, *flags)["before"]["traffic_cost"] / GB
    )


def two(*, provider="", labels=None, regions=("", "")):
    nodes = [objects.node(name, zone=name, labels=labels) for name in "ab"]
    for node, region in zip(nodes, regions, strict=True):
        node["spec"]["providerID"] = provider
        node["metadata"]["labels"] |= {"topology.kubernetes.io/region": region} if region else {}
    return nodes


@pytest.mark.parametrize(
    ("provider", "labels", "per_gb"),
    [
        ("aws:///eu-west-1a/i-0abc", {}, 0.02),
        ("gce://project/europe-west1-b/node", {}, 0.01 / 1.073741824),
        ("azure:///subscriptions/0/vm/1", {}, 0),
        ("", {"eks.amazonaws.com/nodegroup": "main"}, 0.02),
        ("", {"kubernetes.azure.com/cluster": "main"}, 0),
        ("eks-hybrid:///eu-west-1/main/mi-0", {"eks.amazonaws.com/compute-type": "hybrid"}, 0.01),
        ("", {}, 0.01),
    ],
)
def test_the_cloud_is_read_from_the_nodes(fee, provider, labels, per_gb):
    assert fee(two(provider=provider, labels=labels)) == pytest.approx(per_gb, abs=1e-6)


def test_the_flag_outranks_the_nodes(fee):
    assert fee(two(provider="aws:///a/i-0"), "--cloud", "azure") == 0


def test_traffic_between_regions_has_a_price_where_zones_have_none(fee, write):
    far = two(regions=("westeurope", "northeurope"))
    assert fee(far, "--cloud", "azure") == pytest.approx(0.02)
    assert fee(two(regions=("westeurope", "westeurope")), "--cloud", "azure") == 0
    assert fee(two(regions=("westeurope", "")), "--cloud", "azure") == 0
    own = write("from,to,price_per_gb\nwesteurope,northeurope,0.05\n", "links.csv")
    assert fee(far, "--cloud", "azure", "--distances", own) == pytest.approx(0.05)


def bursting(labels, taints):
    huge = objects.node("v", cpu="10000", memory="4096Gi", labels=labels, taints=taints)
    size = {"cpu": "500m", "memory": "1Gi"}
    items = [huge, *(objects.node(f"n{n}") for n in range(3))]
    items += [objects.deployment("shop/web", replicas=3), objects.deployment("shop/job", **size)]
    return [*items, *(running("web", f"n{n}", n) for n in range(3)), running("job", "v", **size)]


@pytest.mark.parametrize(
    ("labels", "taints"),
    [
        ({"type": "virtual-kubelet"}, []),
        ({}, [{"key": "virtual-kubelet.io/provider", "value": "x", "effect": "NoSchedule"}]),
        ({"eks.amazonaws.com/compute-type": "fargate"}, []),
    ],
)
def test_a_virtual_nodes_pods_pay_for_their_requests(plan, write, labels, taints):
    job = 0.5 * 20.2342 + 2.711
    document = plan(bursting(labels, taints), "--goal", "cost")
    assert document["before"]["node_cost"] == pytest.approx(3 * NODE + job, abs=0.01)
    assert 2 * NODE < document["after"]["node_cost"] <= document["before"]["node_cost"]
    flat = plan(bursting(labels, taints), "--node-prices", write("node,price\n*,100", "p.csv"))
    assert flat["before"]["node_cost"] == pytest.approx(300 + job, abs=0.01)


def four_busy_nodes(mark, marked):
    nodes = [objects.node(f"n{n}") for n in range(4)]
    for n in marked:
        nodes[n]["metadata"]["annotations"] = {mark: "true"}
    items = [objects.deployment(f"shop/app{n}", cpu="1500m") for n in range(4)]
    return [*nodes, *items, *(running(f"app{n}", f"n{n}", cpu="1500m") for n in range(4))]


@pytest.mark.parametrize("marked", [(0, 1), (1, 3), (2, 3)])
@pytest.mark.parametrize(
    "mark", ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"]
)
def test_the_nodes_that_may_go_are_the_ones_emptied(plan, mark, marked):
    document = plan(four_busy_nodes(mark, marked), "--goal", "cost")
    used = {node for counts in document["placement"].values() for node in counts}
    assert used == {f"n{n}" for n in marked}
    assert document["after"]["node_cost"] == pytest.approx(2 * NODE, abs=0.01)


def test_emptying_a_protected_node_saves_nothing(plan):
    items = four_busy_nodes("karpenter.sh/do-not-disrupt", range(4))
    items[4]["metadata"]["annotations"] = {"kindred/depends-on": "app1"}
    document = plan(items)
    assert (document["before"]["nodes"], document["after"]["nodes"]) == (4, 3)
    assert document["after"]["node_cost"] == document["before"]["node_cost"]


def test_a_control_plane_that_takes_no_workload_is_not_on_the_bill(plan):
    role = "node-role.kubernetes.io/control-plane"
    master = objects.node("m", labels={role: ""}, taints=[{"key": role, "effect": "NoSchedule"}])
    document = plan([master, objects.node("n"), objects.deployment("web")])
    assert document["before"]["node_cost"] == pytest.approx(NODE, abs=0.01)
