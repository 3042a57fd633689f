import pytest
from frozendict import frozendict

from kindred.model.node import Node


def labelled(labels):
    return Node("n", frozendict(), frozendict(labels))


@pytest.mark.parametrize(
    ("key", "spot", "on_demand"),
    [
        ("karpenter.sh/capacity-type", "spot", "on-demand"),
        ("eks.amazonaws.com/capacityType", "SPOT", "ON_DEMAND"),
        ("cloud.google.com/gke-spot", "true", "false"),
        ("cloud.google.com/gke-provisioning", "preemptible", "standard"),
        ("kubernetes.azure.com/scalesetpriority", "spot", "regular"),
    ],
)
def test_a_spot_node_is_known_by_its_provider_s_label(key, spot, on_demand):
    assert labelled({key: spot}).spot
    assert not labelled({key: on_demand}).spot


def test_a_node_without_labels_is_on_demand_and_of_no_known_architecture():
    assert (labelled({}).spot, labelled({}).arch) == (False, "")
    assert labelled({"kubernetes.io/arch": "arm64"}).arch == "arm64"
