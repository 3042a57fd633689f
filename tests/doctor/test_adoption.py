from contextlib import closing

from kindred.doctor.checks import run_checks
from kindred.doctor.setup import Setup
from kindred.kube.client import Client
from kindred.model.claiming import Claiming
from kindred.sandbox import objects


def test_a_label_that_has_not_had_its_effect_is_named(cluster):
    def messages(claiming):
        with closing(Client.connect(cluster.kubeconfig)) as client:
            outcome = run_checks(Setup(client, claiming=claiming))["namespaces"]
        return [finding.message for finding in outcome.findings]

    assert messages(None) == []
    theirs = {"scheduler": "default-scheduler"}
    cluster.api.create_all(
        [
            objects.namespace("shop", labels={"kindred/schedule": "enabled"}),
            objects.pod("shop/claimed"),
            objects.pod("shop/exempt", labels={"kindred/schedule": "disabled"}, **theirs),
            objects.pod("elsewhere", **theirs),
        ]
    )
    assert messages(None) == ["Nothing gives the pods of shop to Kindred, despite the label."]
    assert messages(Claiming()) == []

    owner = cluster.api.create(objects.deployment("shop/web", **theirs) | {"kind": "ReplicaSet"})
    missed = objects.pod("shop/web", spec={"nodeName": "n1"}, **theirs)
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True}
    missed["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
    cluster.api.create_all([objects.node("n1"), missed])
    assert messages(Claiming()) == ["shop is labelled, but the default scheduler has 1 pod there."]
