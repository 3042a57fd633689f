"""`doctor` says where the service's graph lacks what `kindred graph` shows."""

from contextlib import closing

from kindred.doctor.checks import run_checks
from kindred.doctor.setup import Setup
from kindred.kube.client import Client
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes.watch import watched_kinds
from tests.chart.support import token_of
from tests.cli.test_plan_workloads import reading_a_config_map

RBAC = "rbac.authorization.k8s.io"


def findings(kubeconfig, **settings):
    with closing(Client.connect(kubeconfig)) as client:
        outcome = run_checks(Setup(client, **settings))["labels"]
    return [each.message for each in outcome.findings if "ConfigMap" in each.message]


def test_an_address_that_is_only_in_a_config_map(cluster):
    cluster.api.create_all(reading_a_config_map())
    [message] = findings(cluster.kubeconfig)
    assert "lacks 1 edge that `kindred graph` shows, such as default/web to default/api" in message
    assert findings(cluster.kubeconfig, config_maps=True) == []

    named = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "blind"}}
    rule = {"apiGroups": ["*"], "resources": [k.plural for k in watched_kinds()], "verbs": ["list"]}
    account = {"kind": "ServiceAccount", "name": "blind", "namespace": "default"}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "blind"}
    cluster.api.create_all(
        [
            named | {"kind": "ClusterRole", "rules": [rule]},
            named | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [account]},
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "blind", "namespace": "default"},
            },
        ]
    )
    blind = cluster.write_kubeconfig("blind", token=token_of(cluster.api, "default/blind"))
    [message] = wait_for(lambda: findings(blind), "the role to count")
    assert "does not read the ConfigMaps of 1 workload, such as default/web" in message

    declared = {"metadata": {"annotations": {"kindred/depends-on": "api"}}}
    cluster.api.patch("Deployment", "web", declared)
    assert findings(cluster.kubeconfig) == findings(blind) == []
