"""What a real API server lets the chart's account write, on the oldest and newest Kubernetes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from kindred.kube import webhooks
from kindred.kube.client import ApiError, Client
from kindred.kube.secrets import shared_password
from kindred.model.errors import KindredError
from kindred.model.graph import Service
from kindred.model.pod import Pod, PodSpec
from kindred.rebalance.live.surge import Surges
from kindred.routing.live.client import apply
from kindred.sandbox import objects
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import wait_for
from kindred.scaledown.writes import JSON_PATCH, Write
from kindred.sources.kubernetes.decode.deletion_cost import COST, MARK, DeletionCost, deletion_cost
from kindred.sources.kubernetes.gates import PodRef, open_gates
from tests.chart.support import render, shell, token_of
from tests.manual import example

STRATEGIC = "application/strategic-merge-patch+json"
IMAGE = {"spec": {"containers": [{"name": "main", "image": "another"}]}}
LABEL = {"metadata": {"labels": {"team": "another"}}}
ANNOTATION = {"metadata": {"annotations": {"team": "another"}}}
OWNER = {"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "1"}
METADATA = [
    LABEL,
    ANNOTATION,
    {"metadata": {"finalizers": ["example.com/hold"]}},
    {"metadata": {"ownerReferences": [OWNER]}},
]
REFUSED = {
    "Pod": [
        *METADATA,
        IMAGE,
        {"metadata": {"labels": None}},
        {"metadata": {"annotations": None}},
        {"metadata": {"annotations": {COST: "1"}, "labels": {"app": "another"}}},
        {"spec": {"activeDeadlineSeconds": 1}},
        {"spec": {"schedulingGates": None}},
    ],
    "Deployment": [
        *METADATA,
        *({"spec": {"template": change}} for change in (IMAGE, LABEL, ANNOTATION)),
        {"spec": {"replicas": 0}},
        {"spec": {"paused": True}},
    ],
    "Service": [
        *METADATA,
        {"metadata": {"annotations": {"kindred/routing": None}}},
        {"metadata": {"annotations": {"kindred/zone": "another"}}},
        {"spec": {"selector": {"app": "another"}}},
        {"spec": {"selector": None}},
        {"spec": {"externalIPs": ["192.0.2.1"]}},
        {"spec": {"internalTrafficPolicy": "Local"}},
    ],
}


class Account:
    def __init__(self, cluster, client):
        self.cluster, self.api, self.client = cluster, cluster.api, client

    def patch(self, kind, key, change):
        self.client.request("PATCH", self.api.path(kind, key), change, content_type=STRATEGIC)

    def refusal(self, kind, change, subresource="", name="web"):
        path = f"{self.api.path(kind, name)}{subresource}?dryRun=All"
        try:
            self.client.request("PATCH", path, change, content_type=STRATEGIC)
        except ApiError as error:
            return str(error)
        return ""

    def webhook_refusal(self, change):
        change = {"webhooks": [{"name": webhooks.read(self.client).name, **change}]}
        return self.refusal("MutatingWebhookConfiguration", change, name="kindred")

    def cost(self, name):
        metadata = self.api.get("Pod", name)["metadata"]
        return deletion_cost(metadata["uid"], metadata.get("annotations", {}))

    def write(self, name, old, value):
        write = Write("default", name, self.api.get("Pod", name)["metadata"]["uid"], old, value)
        self.client.request("PATCH", write.path, write.patch(), content_type=JSON_PATCH)


@pytest.fixture(scope="module", params=["1.31", "newest"])
def account(request):
    with ExitStack() as stack:
        if request.param == "newest":
            cluster = request.getfixturevalue("control_plane")
            stack.callback(cluster.reset)
        else:
            cluster = stack.enter_context(ControlPlane(kubernetes_version=request.param))
        values = {"rebalance": "on", "manageRouting": "on", "allow": {"surge": True}}
        chart = render(values | {"webhook": {"enabled": True}, "redis": {"bundled": True}})
        gates = {"schedulingGates": [{"name": "kindred/group"}, {"name": "example.com/other"}]}
        service = objects.service("web")
        service["metadata"]["annotations"] = {"kindred/routing": "off"}
        cluster.api.create_all(
            [
                objects.namespace("kindred"),
                *(
                    item
                    for key, item in chart.items()
                    if key.startswith(("Valid", "Mutating", "Cl", "Role", "ServiceA", "Secret"))
                ),
                objects.pod("web", annotations={"note": "kept"}, spec=gates),
                objects.deployment("web", annotations={"kindred/surge": "true"}),
                service,
            ]
        )
        kubeconfig = cluster.write_kubeconfig("own", token=token_of(cluster.api, "kindred/kindred"))
        found = Account(cluster, stack.enter_context(closing(Client.connect(kubeconfig))))
        for kind in REFUSED:
            wait_for(lambda kind=kind: "Kindred may" in found.refusal(kind, LABEL), "the policy")
        wait_for(lambda: found.webhook_refusal({"timeoutSeconds": 9}), "the webhook's policy")
        yield found


def test_other_changes_are_refused(account):
    for kind, changes in REFUSED.items():
        for change in changes:
            assert "Kindred may change only" in account.refusal(kind, change), (kind, change)
            account.api.request(
                "PATCH", account.api.path(kind, "web"), change, content_type=STRATEGIC, dryRun="All"
            )
    for change in (LABEL, ANNOTATION):
        assert "Kindred may change only" in account.refusal("Pod", change, "/status")


def test_of_its_webhook_only_the_bundle_can_change(account):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    for change in (
        {"rules": [rule | {"resources": ["configmaps"]}]},
        {"namespaceSelector": None},
        {"matchConditions": None},
        {"failurePolicy": "Fail"},
        {"clientConfig": {"service": {"name": "another"}}},
        {"clientConfig": {"service": None, "url": "https://another.test"}},
    ):
        assert "only its webhook's caBundle" in account.webhook_refusal(change), change
    assert "caBundle" in account.refusal("MutatingWebhookConfiguration", LABEL, name="kindred")
    for bundle in (b"first", b"second"):
        webhooks.set_ca_bundle(account.client, webhooks.read(account.client), bundle)
        assert webhooks.read(account.client).ca_bundle == bundle


def test_replicas_that_start_together_make_one_redis_password(account):
    def password(create):
        return shared_password(account.client, "kindred/kindred-redis", create=create)

    assert password(False) is None
    with ThreadPoolExecutor(8) as pool:
        (made,) = set(pool.map(password, [True] * 8))
    assert (len(made), password(False)) == (48, made)
    with pytest.raises(KindredError, match=r"kindred/another.*403"):
        shared_password(account.client, "kindred/another", create=True)


def test_pods_are_created_only_as_a_dry_run(account):
    path = account.api.collection("Pod", "default")
    account.client.request("POST", f"{path}?dryRun=All", objects.pod("trial"))
    with pytest.raises(ApiError, match="only as a dry run"):
        account.client.request("POST", path, objects.pod("trial"))


@pytest.mark.parametrize("annotations", [{}, {"note": "kept"}])
def test_a_deletion_cost_is_written_but_never_over_anothers(account, annotations):
    name = f"cost-{len(annotations)}"
    account.api.create(objects.pod(name, annotations=annotations))
    unset = account.cost(name)
    for value in (990, -5, None, 980):
        account.write(name, account.cost(name), value)
        assert account.cost(name)[:2] == (value, value is not None)
    account.api.patch("Pod", name, {"metadata": {"annotations": {COST: "7"}}})
    # What a watch that lags would still show.
    for stale in (unset, DeletionCost(980, True)):
        with pytest.raises(ApiError, match="422"):
            account.write(name, stale, 970)
    assert account.cost(name) == DeletionCost(7, False)
    assert annotations.items() <= account.api.get("Pod", name)["metadata"]["annotations"].items()


def test_the_manuals_command_takes_back_only_kindreds_costs(account):
    for name in ("ours", "theirs"):
        account.api.create(objects.pod(name))
        account.write(name, account.cost(name), 990)
    account.api.patch("Pod", "theirs", {"metadata": {"annotations": {COST: "7"}}})
    done = shell(account.cluster, example("scaling-down", "kubectl get pods"))
    assert done.returncode == 0, done.stderr
    assert (
        not {COST, MARK} & account.api.get("Pod", "ours")["metadata"].get("annotations", {}).keys()
    )
    assert account.cost("theirs").value == 7


def test_kindreds_other_writes_are_accepted(account):
    api, client = account.api, account.client
    gates = [{"name": "kindred/group"}, {"name": "example.com/other"}]
    for name, some in {"member": gates[:1], "twice-gated": gates}.items():
        uid = api.create(objects.pod(name, spec={"schedulingGates": some}))["metadata"]["uid"]
        assert not open_gates(client, [PodRef("default", name, uid)])
        assert api.get("Pod", name)["spec"].get("schedulingGates", []) == some[1:]
    account.patch("Pod", "member", {"metadata": {"annotations": {"kindred/move": "v1 n1 1"}}})
    account.patch("Pod", "member", {"metadata": {"annotations": {"kindred/retry": "1"}}})

    counts = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), 1)
    settled = {"status": {"observedGeneration": 1, **counts}}
    api.patch("Deployment", "web", settled, subresource="status")
    surges, pod = Surges(client), Pod("uid", "web-1", "default/web", PodSpec())
    surges.start(pod)
    surges.undo(pod)
    assert api.get("Deployment", "web")["metadata"]["generation"] == 3

    service = Service("default/web", (), uid=api.get("Service", "web")["metadata"]["uid"])
    for value in ("PreferClose", ""):
        assert not apply(client, {service: value})
        assert api.get("Service", "web")["spec"].get("trafficDistribution", "") == value


def test_the_scheduler_still_binds_marks_and_preempts(account):
    api, cluster = account.api, account.cluster
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    api.create_all([objects.node("n1"), urgent | {"metadata": {"name": "urgent"}}])
    cluster.start_scheduler(kubeconfig=cluster.directory / "own")
    big = {"cpu": "3", "scheduler": "default-scheduler"}
    api.create(objects.pod("victim", **big))
    wait_for(lambda: api.get("Pod", "victim")["spec"].get("nodeName"), "a binding")
    api.create(objects.pod("preemptor", **big, spec={"priorityClassName": "urgent"}))
    wait_for(lambda: api.get("Pod", "preemptor")["status"].get("nominatedNodeName"), "a nomination")
    wait_for(lambda: "deletionTimestamp" in api.get("Pod", "victim")["metadata"], "a preemption")
    assert "DisruptionTarget" in str(api.get("Pod", "victim")["status"]["conditions"])
    api.delete("Pod", "victim", grace=0)
    wait_for(lambda: api.get("Pod", "preemptor")["spec"].get("nodeName"), "another binding")
