"""A pod that the default scheduler placed may be moved only if Kindred would get its successor."""

from contextlib import closing

import pytest

from kindred.kube.client import ApiError, Client
from kindred.model.claiming import Claiming
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.replacement import admit_replacement
from kindred.sources.kubernetes.watch import read_cluster
from tests.sources.kubernetes.support import pod_of


def test_neither_a_missing_webhook_nor_a_full_quota_lets_it_move(cluster):
    api = cluster.api
    api.create(objects.namespace("shop", labels={"kindred/schedule": "enabled"}))
    owner = api.create(objects.deployment("shop/web", scheduler="") | {"kind": "ReplicaSet"})
    api.create(pod_of(owner, "1", nodeName="n1") | {"apiVersion": "v1"})
    with closing(Client.connect(cluster.kubeconfig)) as client:
        read_cluster(client, index := Cluster(claiming=Claiming()))
        [pod] = index.pods.values()

        def refusal():
            with pytest.raises(ApiError) as caught:
                admit_replacement(client, pod, surge=False)
            return str(caught.value)

        assert refusal() == "it would name the scheduler default-scheduler"
        hard, metadata = {"pods": "1"}, {"name": "full", "namespace": "shop"}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
        quota = api.create(quota | {"spec": {"hard": hard}})
        path = api.path("ResourceQuota", "shop/full") + "/status"
        api.request("PUT", path, quota | {"status": {"hard": hard, "used": hard}})
        wait_for(lambda: "its scheduler cannot be told" in refusal(), "the quota to count")
